import asyncio
import math
import random

import pytest

from presence_ws.transport import broadcaster, pacing
from presence_ws.transport.broadcaster import WRITES_PER_SLICE, Broadcaster, BroadcastGroup
from presence_ws.transport.pacing import BYTES_PER_SECOND
from tests.support import eventually

WRITE_COST = 20e-6


class WriteClock:
    """Only writes and the test move it."""

    def __init__(self):
        self.now, self.frames = 100.0, []

    def write_to_all(self, sockets, frame):
        self.now += WRITE_COST * len(sockets)
        self.frames += [frame] * len(sockets)
        return []

    def group(self, sockets):
        group = BroadcastGroup(least_gap=0)
        for number in range(sockets):
            group.frame_for(number)
        return group


@pytest.fixture
def clock(monkeypatch):
    clock = WriteClock()
    monkeypatch.setattr(broadcaster, "monotonic", lambda: clock.now)
    monkeypatch.setattr(broadcaster, "write_to_all", clock.write_to_all)
    return clock


@pytest.mark.parametrize(("other_work", "writes"), [(0, WRITES_PER_SLICE), (0.02, 1000)])
async def test_pushes_get_as_much_of_a_turn_as_other_work_took(clock, other_work, writes):
    Broadcaster().publish(clock.group(5000), b"frame", 1)
    for _ in range(3):
        clock.frames.clear()
        clock.now += other_work
        await asyncio.sleep(0)
        assert writes <= len(clock.frames) < writes + WRITES_PER_SLICE


async def test_a_small_group_does_not_wait_for_a_huge_one(clock):
    pushes = Broadcaster()
    pushes.publish(clock.group(5000), b"huge", 1)
    pushes.publish(clock.group(1), b"small", 1)
    await eventually(lambda: b"small" in clock.frames, interval=0)
    assert clock.frames.index(b"small") == WRITES_PER_SLICE


@pytest.mark.parametrize(("size", "writes"), [(100_000, 11), (2_000_000, 1)])
async def test_a_slice_has_fewer_long_frames(clock, size, writes):
    group = clock.group(50)
    group.companion = clock.group(50)
    Broadcaster().publish_with(group, bytes(size))
    await asyncio.sleep(0)
    assert len(clock.frames) == writes


async def test_a_node_paused_in_the_middle_of_a_push_delays_the_next_by_the_longest_gap_at_most(
    clock, monkeypatch
):
    monkeypatch.setattr(f"{__name__}.WRITE_COST", 3600)
    group, pushes = clock.group(1), Broadcaster()
    pushes.publish(group, b"frame", 1)
    await eventually(lambda: not group.pushing, interval=0)
    assert group.affordable_at - group.all_pushed_at == broadcaster.LONGEST_GAP


async def test_the_gap_pays_for_the_bytes_of_a_pass_and_of_its_companion(clock):
    group, pushes = clock.group(1000), Broadcaster()
    group.companion = clock.group(500)
    for version in (1, 2):
        clock.now += 10
        pushes.publish(group, bytes(10_000), version)
        pushes.publish_with(group, bytes([version]) * 100_000)
        await eventually(lambda: not group.pushing, interval=0)
        gap = group.affordable_at - group.all_pushed_at
        assert gap == pytest.approx((1000 * 10_000 + 500 * 100_000) / BYTES_PER_SECOND)
        assert pushes.delay() == pytest.approx(gap)
    clock.now += gap + 0.01
    assert pushes.delay() == 0


@pytest.mark.parametrize("turns", [10, 200], ids=["during a pass", "after it"])
async def test_a_new_stale_mark_waits_for_the_least_gap_but_not_for_the_budget(clock, turns):
    group, pushes = clock.group(1000), Broadcaster()
    group.least_gap = 0.01
    pushes.publish(group, bytes(150_000), 1)
    for _ in range(turns):
        await asyncio.sleep(0)
    first = group.all_pushed_at
    pushes.publish(group, b"stale".ljust(150_000), 2)
    pushes.set_stale(group, True)
    await eventually(lambda: not group.pushing, interval=0)
    assert first + 0.01 <= group.all_pushed_at < first + 1

    pushes.publish(group, b"next", 3)
    clock.now += 1
    await asyncio.sleep(0.02)
    assert b"next" not in clock.frames
    group.wait.cancel()


async def test_a_change_that_is_undone_before_its_pass_is_not_written(clock):
    group, pushes = clock.group(3), Broadcaster()
    pushes.publish(group, b"first", 1)
    await eventually(lambda: not group.pushing, interval=0)
    pushes.publish(group, b"second", 2)
    pushes.publish(group, b"third", 1)
    clock.now += 10
    await eventually(lambda: not group.pushing, interval=0)
    assert clock.frames == [b"first"] * 3


@pytest.mark.parametrize("seed", range(20))
async def test_all_who_stay_end_with_the_newest_version_and_leavers_get_nothing(monkeypatch, seed):
    chance, received, blocked = random.Random(seed), {}, set()

    class Socket:
        def is_closing(self):
            return False

    def write_to_all(sockets, frame):
        for socket in set(sockets) - blocked:
            received[socket].append(frame)
        return [socket for socket in sockets if socket in blocked]

    def unblock(socket):
        blocked.remove(socket)
        if group.was_skipped(socket):
            received[socket].append(group.frame_for(socket))

    monkeypatch.setattr(broadcaster, "write_to_all", write_to_all)
    monkeypatch.setattr(BroadcastGroup, "writes_per_slice", 2)
    monkeypatch.setattr(broadcaster, "monotonic", lambda: 100.0)
    # This clock stands still, so it would never pay for a byte.
    monkeypatch.setattr(pacing, "BYTES_PER_SECOND", math.inf)
    group, pushes = BroadcastGroup(least_gap=0), Broadcaster()
    pushes.publish(group, b"0", b"0")
    for _ in range(300):
        step = chance.choice(["join", "join", "leave", "block", "change", "turn", "turn"])
        socket = chance.choice(list(received) or [None])
        if step == "join" or socket is None:
            socket = Socket()
            received[socket] = [group.frame_for(socket)]
        elif step == "leave":
            del received[socket]
            blocked.discard(socket)
            group.remove(socket)
        elif step == "block":
            unblock(socket) if socket in blocked else blocked.add(socket)
        elif step == "change":
            pushes.publish(group, version := b"%d" % chance.randrange(3), version)
        else:
            await asyncio.sleep(0)
    for socket in list(blocked):
        unblock(socket)
    await eventually(lambda: not group.pushing, interval=0)
    assert {frames[-1] for frames in received.values()} == {group.version}


async def test_a_companions_frame_shares_the_write_and_goes_only_where_it_is_lacking(clock):
    group, pushes = clock.group(3), Broadcaster()
    group.companion = clock.group(2)

    async def written():
        await eventually(lambda: not group.pushing, interval=0)
        frames, clock.frames = sorted(clock.frames), []
        clock.now += broadcaster.LONGEST_GAP
        return frames

    pushes.publish_with(group, b"+window2")
    assert await written() == [b"+window2"] * 2
    pushes.publish(group, b"count2", 2)
    assert await written() == [b"count2"] * 3

    group.next_push = clock.now + 0.001
    pushes.publish(group, b"count3", 3)
    pushes.publish_with(group, b"+window3")
    clock.now += 1
    assert await written() == [b"count3", b"count3+window3", b"count3+window3"]


async def test_passes_that_are_due_together_begin_in_turns(monkeypatch):
    """To begin one may mean encoding a long list."""
    monkeypatch.setattr("presence_ws.transport.broadcaster.monotonic", lambda: 1.0)
    begun = []

    class Group(BroadcastGroup):
        def begin_pass(self, now):
            begun.append(self)
            return super().begin_pass(now)

    broadcaster, groups = Broadcaster(), [Group(least_gap=0) for _ in range(3)]
    for group in groups:
        broadcaster.push(group)
    for number in range(len(groups) + 1):
        assert begun == groups[:number]
        await asyncio.sleep(0)
