import json

from presence_ws.store.consumer import EventPage
from presence_ws.store.events import Event
from presence_ws.webhooks.batches import pack, wanted_types

EVERYTHING = wanted_types(["*"])


def page(shard, *types, lost=0):
    events = [Event("e", shard, n, kind, 1500, None, "a", None) for n, kind in enumerate(types, 1)]
    return EventPage(shard, events, lost, len(events), "token", "e")


def shards(batches):
    return [[each.shard for each in batch.pages] for batch in batches]


def test_pages_stay_whole_and_shards_that_failed_go_alone_and_last():
    pages = [page(shard, "room.occupied", "room.vacated") for shard in range(6)]
    assert shards(pack(pages, EVERYTHING, 5, {}, 0)) == [[0, 1], [2, 3], [4, 5]]
    assert shards(pack(pages, EVERYTHING, 99, {0: 2, 1: 1}, 0)) == [[2, 3, 4, 5], [1], [0]]


def test_a_body_has_one_reset_and_no_internal_event():
    pages = [page(0, "presence.reset", "ban.set"), page(1, "room.vacated", lost=3)]
    (batch,) = pack(pages, EVERYTHING, 99, {}, 2000)
    assert json.loads(batch.body())["events"] == [
        {"id": "e-1-0-reset", "type": "presence.reset", "at": "1970-01-01T00:00:02.000Z"},
        {"id": "e-1-1", "type": "room.vacated", "at": "1970-01-01T00:00:01.500Z", "room": "a"},
    ]
