import json

from presence_ws.presence.events import Event
from presence_ws.settings import Settings
from presence_ws.webhooks.batches import body, pack
from presence_ws.webhooks.consumer import EventPage
from presence_ws.webhooks.event_filter import EventFilter

EVERYTHING = EventFilter(Settings(webhook_event="*"))


def page(shard, *types, lost=0):
    events = [Event("e", shard, n, kind, 1500, None, "a", None) for n, kind in enumerate(types, 1)]
    return EventPage(shard, events, lost, len(events), "token", "e")


def shards(batches):
    return [[each.shard for each in batch.pages] for batch in batches]


def test_pages_stay_whole():
    pages = [page(shard, "room.occupied", "room.vacated") for shard in range(6)]
    assert shards(pack(pages, EVERYTHING, 5)) == [[0, 1], [2, 3], [4, 5]]


def test_a_body_has_no_internal_event_and_no_reset_of_a_single_shard():
    pages = [page(0, "presence.reset", "ban.set"), page(1, "room.vacated", lost=3)]
    batch, empty = pack(pages, EVERYTHING, 99)
    assert (shards([batch, empty]), empty.events) == ([[1], [0]], [])
    assert json.loads(body(batch.events))["events"] == [
        {"id": "e-1-1", "type": "room.vacated", "at": "1970-01-01T00:00:01.500Z", "room": "a"},
    ]
