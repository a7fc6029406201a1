"""When a group asks to be called, and when it is late. The test is the clock and the loop."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from presence_ws.core.errors import StoreUnavailable
from presence_ws.features import SYNC
from presence_ws.features.counts.topics import RoomTopics
from presence_ws.presence import group_sync, lateness, topic
from presence_ws.presence import store as client
from presence_ws.presence.group_sync import (
    ANSWER_GAP,
    BURST,
    BUSY_GAP,
    LONGEST_RETRY_GAP,
    ROOM_GAP,
    SITE_GAP,
    GroupSync,
)
from presence_ws.presence.lateness import NODE, PEER_LAPSED, REDIS, GroupLateness, Lateness
from presence_ws.presence.scheduler import SHED_NEWCOMERS, STALE_AFTER, CallScheduler
from presence_ws.presence.store import Store
from presence_ws.presence.sync import CHECK_PERIOD, Sync
from presence_ws.settings import Settings
from tests.presence.harness import names

[ROOM] = names("room", 1, shard=0)


class SteppedGroup:
    """The first group of a node, with a scheduler to itself."""

    def __init__(self):
        self.now = 100.0
        self.unread = 0.0  # the age of input on the node's sockets

    async def open(self, link, settings):
        self.sync = sync = Sync(Store(link, settings), SYNC)
        sync.lateness.input_delay = lambda: self.unread
        sync.scheduler = CallScheduler(1, sync.store.renewal)
        self.group = sync.groups[0] = GroupSync(sync, 0)
        sync.group_by_shard[0] = self.group
        self.rooms = RoomTopics(sync, {})
        await self.group.open()
        self.group.wake()
        await self.call()

    async def call(self):
        """Go on to the next call, and make it. Returns the seconds that this took."""
        start, scheduler = self.now, self.sync.scheduler
        while not (answer := scheduler.next_round(self.now, lambda _: self.group.waiting()))[0]:
            self.now = answer[1]
        with suppress(StoreUnavailable):
            await self.group.call()
        return pytest.approx(self.now - start, abs=0.01)


@pytest.fixture
def stepped(link, prefix, monkeypatch):
    async def stepped(**flags):
        node = SteppedGroup()
        monkeypatch.setattr(group_sync, "monotonic", lambda: node.now)
        await node.open(link, Settings(prefix=prefix, **flags))
        return node

    return stepped


async def test_a_group_waits_for_the_shortest_gap_of_what_it_has_to_send(stepped):
    node = await stepped()
    node.group.lease.outbox.on_change(room_changed=False)
    assert await node.call() == SITE_GAP
    node.group.lease.outbox.on_change(room_changed=False)
    node.group.lease.outbox.on_change(room_changed=True)
    assert await node.call() == ROOM_GAP
    node.group.wake()
    node.group.lease.outbox.on_change(room_changed=True)
    assert await node.call() == ANSWER_GAP
    assert await node.call() == node.sync.store.renewal - SITE_GAP - ROOM_GAP - ANSWER_GAP
    assert ANSWER_GAP < ROOM_GAP < Settings().push_interval / 2


async def test_a_group_that_stays_busy_is_called_less_often_until_it_is_quiet_again(stepped):
    async def gap():
        node.group.wake()
        return await node.call()

    node = await stepped()
    gaps = [await gap() for _ in range(2 * BURST)]
    assert gaps[: BURST // 2] == [ANSWER_GAP] * (BURST // 2)
    assert gaps[-5:] == [BUSY_GAP] * 5
    await node.call()
    assert [await gap() for _ in range(3)][-1] == ANSWER_GAP


async def test_a_quiet_room_hurries_a_busy_group_unless_many_do(stepped, monkeypatch):
    async def wait_for(changed):
        node.rooms.on_changed(node.group, changed)
        return await node.call()

    node = await stepped()
    monkeypatch.setattr(topic, "monotonic", lambda: node.now)
    busy, *quiet = rooms = names("room", 300, shard=0)
    for room in rooms:
        node.rooms.acquire(room)
    await wait_for(rooms)
    monkeypatch.setattr(node.rooms, "read_gap", lambda _: 0)
    assert [await wait_for([busy]) for _ in range(2 * BURST)][-1] == BUSY_GAP

    assert await wait_for([quiet.pop()]) == ANSWER_GAP
    await wait_for([busy])
    assert await wait_for([busy]) == BUSY_GAP

    waits = [await wait_for([quiet.pop() for _ in range(10)]) for _ in range(20)]
    assert waits[-10:] == [BUSY_GAP] * 10
    for _ in range(2 * BURST):
        await wait_for([busy])
    assert await wait_for([quiet.pop()]) == ANSWER_GAP


async def test_a_status_waits_for_a_small_part_of_a_short_grace_period(stepped):
    node = await stepped(grace=0.6)
    node.group.lease.outbox.on_change(room_changed=False)
    assert await node.call() == 0.1


@pytest.mark.parametrize(("lease", "gap"), [(60, LONGEST_RETRY_GAP), (2, 0.1)])
async def test_a_failed_call_is_repeated_at_once_and_then_at_a_gap(stepped, lease, gap):
    async def fail(*_):
        raise StoreUnavailable("refused")

    node = await stepped(lease=lease)
    node.sync.store.call = fail
    await node.call()
    assert not node.group.down
    assert [await node.call() for _ in range(3)] == [0, gap, gap]
    assert node.group.down


@pytest.mark.parametrize("noticed", ["by the timer", "at a reply"])
async def test_a_late_node_marks_its_rooms_at_once_and_tells_redis(stepped, noticed):
    node = await stepped()
    topic = node.rooms.acquire(ROOM)
    node.group.read(node.rooms, ROOM)
    await node.call()
    node.unread = STALE_AFTER + 0.1
    if noticed == "by the timer":
        node.group.check_delay(node.now)
    else:
        await node.call()
    assert topic.stale
    assert node.sync.monitor.current.detail == NODE
    assert await node.call() == 0

    # Once it has caught up, only Redis's note of it is left, and no room is read again for that.
    node.unread = 0
    await node.call()
    assert topic.stale and node.group.waiting() == 0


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
    node = Lateness()
    node.sample(lag)
    group, causes = GroupLateness(node, 0), []
    for delay in (STALE_AFTER, STALE_AFTER + 0.1, SHED_NEWCOMERS, SHED_NEWCOMERS - 0.1):
        group.update(delay)
        causes.append(group.cause)
    assert causes == [None, cause, cause, None]


def test_a_node_whose_pushes_are_far_apart_is_marked_before_a_figure_is_five_seconds_old():
    node = Lateness()
    node.push_delay = lambda: 4.0
    group, causes = GroupLateness(node, 0), []
    for delay in (0.9, 1.1, 0.4, 0.3):
        group.update(delay)
        causes.append(group.cause)
    assert causes == [None, NODE, NODE, None]


@pytest.mark.parametrize(("silent", "cause"), [(3900, None), (4100, PEER_LAPSED)])
async def test_a_silent_peer_is_marked_within_five_seconds(harness, silent, cause):
    node, _ = await harness.node(), await harness.node()
    await harness.wait(silent, node)
    group = GroupLateness(Lateness(), 0)
    group.on_reply(await node.call(), delay=0)
    assert group.cause == cause
    assert cause or group.peer_lapses_in == pytest.approx(0.1)
