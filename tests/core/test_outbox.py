"""What waits on a node while Redis is away, and the caps on it."""

from types import SimpleNamespace

import pytest

from presence_ws.core.ids import NO_ROOM, SHARDS
from presence_ws.features.moderation.bans import Bans
from presence_ws.presence import outbox as outbox_module
from presence_ws.presence.beats import Beat
from presence_ws.presence.outbox import BATCH, MAX_INCREMENTS, MAX_ROWS_OF_ONE
from presence_ws.presence.registry import Registry
from presence_ws.settings import Settings

MOST_WAITING = 100


@pytest.fixture
def clock():
    return SimpleNamespace(now=1000)


@pytest.fixture
def registry(clock, monkeypatch):
    monkeypatch.setattr(outbox_module, "MAX_WAITING", MOST_WAITING)
    return Registry(Settings(grace=0), lambda: clock.now, SHARDS)


@pytest.fixture
def outbox(registry):
    return registry.outboxes[0]


def take_all(outbox):
    return list(iter(lambda: outbox.take(10**6, lease=1), {}))


def rows(batches, name, room=None):
    """Of the batches, or of their parts for one room."""
    parts = [part for each in batches for part in each.get("places", ()) if part["room"] == room]
    return [row for each in (batches if room is None else parts) for row in each.get(name, ())]


def test_churn_during_an_outage_has_a_cap_and_what_is_dropped_is_a_gap(registry, outbox, clock):
    for number in range(10_000):
        clock.now += 1
        registry.disconnect(registry.connect("lobby", str(number), "online"))
    assert outbox.waiting(clock.now) == MOST_WAITING
    batches = take_all(outbox)
    kept = MOST_WAITING // 2  # Each waits for the room and for the site.
    assert [row[0] for row in rows(batches, "stays", "lobby")] == list(map(str, range(kept)))
    assert rows(batches, "gaps") == [(1001 + kept, clock.now, "backlog")]
    assert outbox.unsent_since() is None


def test_one_viewers_visits_have_a_cap_of_their_own(registry, outbox, clock):
    for _ in range(MAX_ROWS_OF_ONE + 2):
        clock.now += 1
        registry.disconnect(registry.connect("lobby", "ann", "online"))
    batches = take_all(outbox)
    assert len(rows(batches, "stays", "lobby")) == MAX_ROWS_OF_ONE
    assert rows(batches, "gaps") == [(clock.now - 1, clock.now, "backlog")]


def test_no_cap_drops_the_leave_of_somebody_whom_redis_holds(registry, outbox):
    crowd = [registry.connect("lobby", str(number), "online") for number in range(3 * MOST_WAITING)]
    take_all(outbox)
    for connection in crowd:
        registry.disconnect(connection)
    batches = take_all(outbox)
    for place in ("lobby", NO_ROOM):
        assert rows(batches, "leavers", place) == [each.viewer for each in crowd]
    assert (rows(batches, "gaps"), rows(batches, "emptied")) == ([], ["lobby"])


def test_a_batch_is_bounded_and_in_order_of_arrival(registry, outbox):
    crowd = [str(number) for number in range(BATCH // 2 + 1)]
    for viewer in crowd:
        registry.connect("lobby", viewer, "online")
    batch = outbox.take(0, lease=1)
    assert rows([batch], "viewers", "lobby") == rows([batch], "viewers", NO_ROOM) == crowd[:-1]
    assert registry.is_sent("lobby", crowd[0])
    assert not registry.is_sent("lobby", crowd[-1])


def test_a_goodbye_follows_a_beat_that_was_not_yet_sent(registry, outbox):
    def beat(*statuses):
        for status in statuses:
            registry.beats.add(Beat("lobby", "ann", "", status))
        return outbox.take(0, lease=1)

    batch = beat("online", "offline", "offline")
    first, *later = rows([batch], "beats", "lobby")
    assert (first["share"], first["goodbye"]) == ("\to", True)
    assert not any("share" in row for row in later)
    outbox.start_over(batch, 0, may_have_counted=False)
    assert outbox.take(0, lease=1) == batch

    last = rows([beat("online", "offline", "away")], "beats", "lobby")[-1]
    assert last["share"] == "\ta" and "goodbye" not in last


def test_beats_have_a_cap_and_one_tabs_take_one_row(registry, outbox):
    for number in [0] * 50 + list(range(MOST_WAITING)):
        registry.beats.add(Beat("lobby", str(number), "", "online"))
    batches = take_all(outbox)
    assert len(rows(batches, "beats", "lobby")) == MOST_WAITING // 2
    assert [cause for *_, cause in rows(batches, "gaps")] == ["backlog"]


def test_a_flood_of_addresses_loses_no_page_view(outbox):
    for number in range(2 * MAX_INCREMENTS):
        outbox.view("lobby", str(number), 0)
    assert outbox.waiting(0) <= MAX_INCREMENTS
    assert sum(number for _, number, _ in rows(take_all(outbox), "views")) == 2 * MAX_INCREMENTS


def test_increments_beyond_the_cap_are_a_gap_and_known_counters_still_count(outbox):
    for number in [*range(MAX_INCREMENTS + 1), 0]:
        outbox.add(f"room{number}", "likes", 1, now=5)
    batches = take_all(outbox)
    counters = rows(batches, "counters")
    assert (len(counters), counters[0]) == (MAX_INCREMENTS, ("room0", "likes", 2))
    assert rows(batches, "gaps") == [(5, 6, "backlog")]


def test_bans_cover_their_room_or_all_and_ended_ones_are_forgotten():
    bans = Bans()
    bans.replace("ann", {"lobby": 10**9}, 0)
    bans.replace("bob", {"": 5}, 0)
    assert (bans.end("ann", "lobby"), bans.end("ann", "hall")) == (10**9, 0)
    assert bans.end("bob", "hall") == 5
    for number in range(2000):
        bans.replace(str(number), {"": number + 1}, number)
    assert (bans.end("ann", "lobby"), bans.end("bob", "hall")) == (10**9, 0)
