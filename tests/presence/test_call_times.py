"""When a shard asks to be called, and when it is late. The test is the clock and the loop."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import shard_of
from presence_ws.features.counts.topics import RoomTopics
from presence_ws.presence import group_sync as shard_sync
from presence_ws.presence import lateness
from presence_ws.presence import store as client
from presence_ws.presence.group_sync import (
    ANSWER_GAP,
    LONGEST_RETRY_GAP,
    ROOM_GAP,
    STATUS_GAP,
    ShardSync,
)
from presence_ws.presence.lateness import NODE, PEER_LAPSED, REDIS, Lateness, ShardLateness
from presence_ws.presence.registry import Registry
from presence_ws.presence.scheduler import SHED_NEWCOMERS, STALE_AFTER, CallScheduler
from presence_ws.presence.store import Store
from presence_ws.presence.sync import CHECK_PERIOD, Sync
from presence_ws.settings import Settings

ROOM = next(name for number in range(1000) if shard_of(name := f"room{number}") == 0)


class SteppedShard:
    """Shard 0 of a node, with a scheduler to itself."""

    def __init__(self):
        self.now = 100.0
        self.unread = 0.0  # the age of input on the node's sockets

    async def open(self, link, settings):
        self.sync = sync = Sync(Store(link, settings), Registry())
        sync.lateness.input_delay = lambda: self.unread
        sync.scheduler = CallScheduler(1, sync.store.renewal)
        self.shard = sync.shards[0] = ShardSync(sync, 0)
        sync.rooms = RoomTopics(settings, sync.registry, sync)
        await self.shard.open()
        self.shard.wake()
        await self.call()

    async def call(self):
        """Go on to the next call, and make it. Returns the seconds that this took."""
        start, scheduler = self.now, self.sync.scheduler
        while not (answer := scheduler.next_round(self.now, lambda _: self.shard.waiting()))[0]:
            self.now = answer[1]
        with suppress(StoreUnavailable):
            await self.shard.call()
        return pytest.approx(self.now - start, abs=0.01)


@pytest.fixture
def stepped(link, prefix, monkeypatch):
    async def stepped(**flags):
        node = SteppedShard()
        monkeypatch.setattr(shard_sync, "monotonic", lambda: node.now)
        await node.open(link, Settings(prefix=prefix, **flags))
        return node

    return stepped


async def test_a_busy_shard_waits_for_the_shortest_gap_of_what_it_has_to_send(stepped):
    node = await stepped()
    node.shard.on_change(room_changed=False)
    assert await node.call() == STATUS_GAP
    node.shard.on_change(room_changed=False)
    node.shard.on_change(room_changed=True)
    assert await node.call() == ROOM_GAP
    node.shard.read(ROOM)
    node.shard.on_change(room_changed=True)
    assert await node.call() == ANSWER_GAP
    assert await node.call() == node.sync.store.renewal - STATUS_GAP - ROOM_GAP - ANSWER_GAP
    assert ANSWER_GAP < ROOM_GAP < Settings().push_interval / 2


async def test_a_status_waits_for_a_small_part_of_a_short_grace_period(stepped):
    node = await stepped(grace=0.6)
    node.shard.on_change(room_changed=False)
    assert await node.call() == 0.1


@pytest.mark.parametrize(("lease", "gap"), [(60, LONGEST_RETRY_GAP), (2, 0.1)])
async def test_a_failed_call_is_repeated_at_once_and_then_at_a_gap(stepped, lease, gap):
    async def fail(*_):
        raise StoreUnavailable("refused")

    node = await stepped(lease=lease)
    node.sync.store.call = fail
    await node.call()
    assert not node.shard.down
    assert [await node.call() for _ in range(3)] == [0, gap, gap]
    assert node.shard.down


@pytest.mark.parametrize("noticed", ["by the timer", "at a reply"])
async def test_a_late_node_marks_its_rooms_at_once_and_tells_redis(stepped, noticed):
    node = await stepped()
    topic = node.sync.rooms.acquire(ROOM)
    node.shard.read(ROOM)
    await node.call()
    node.unread = STALE_AFTER + 0.1
    if noticed == "by the timer":
        node.shard.check_delay(node.now)
    else:
        await node.call()
    assert topic.stale
    assert node.sync.monitor.current.detail == NODE
    assert await node.call() == 0

    # Once it has caught up, only Redis's note of it is left, and no room is read again for that.
    node.unread = 0
    await node.call()
    assert topic.stale and node.shard.waiting() == 0


async def test_a_slow_reply_does_not_set_the_clock_back_but_a_real_step_does(link, monkeypatch):
    store = Store(link, Settings())
    monkeypatch.setattr(client, "time", SimpleNamespace(monotonic=lambda: 50.0))
    store.set_time(1_000_000)
    store.set_time(999_800, took=0.3)
    assert store.now() == pytest.approx(1_000_000, abs=2)
    store.set_time(900_000, took=0.01)
    assert store.now() == pytest.approx(900_010, abs=2)
    store.set_time(2_000_000, took=0.3)
    assert store.now() == pytest.approx(2_000_000, abs=2)


def test_the_delay_is_looked_at_often_beside_the_least_that_matters():
    assert CHECK_PERIOD <= SHED_NEWCOMERS / 10


@pytest.mark.parametrize(("cpu", "lag", "cause"), [(0.2, 0, REDIS), (1.8, 0, NODE), (0, 1.8, NODE)])
def test_a_delay_is_put_down_to_the_node_if_it_was_busy_or_could_not_run(
    monkeypatch, cpu, lag, cause
):
    monkeypatch.setattr(lateness, "monotonic", iter([0, 2]).__next__)
    monkeypatch.setattr(lateness, "thread_time", iter([0, cpu]).__next__)
    node = Lateness(store=None)
    node.sample(lag)
    shard, causes = ShardLateness(node, 0), []
    for delay in (STALE_AFTER, STALE_AFTER + 0.1, SHED_NEWCOMERS, SHED_NEWCOMERS - 0.1):
        shard.update(delay)
        causes.append(shard.cause)
    assert causes == [None, cause, cause, None]


@pytest.mark.parametrize(("silent", "cause"), [(3900, None), (4100, PEER_LAPSED)])
async def test_a_silent_peer_is_marked_within_five_seconds(link, silent, cause):
    store = Store(link, Settings())
    store.shortest_lease = Settings().lease
    shard = ShardLateness(Lateness(store), 0)
    shard.on_reply({"peer_silent": silent, "overdue": 0, "peer_late": False}, delay=0)
    assert shard.cause == cause
    assert cause or shard.peer_lapses_in == pytest.approx(0.1)
