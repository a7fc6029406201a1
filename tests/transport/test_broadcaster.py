import asyncio
from types import SimpleNamespace

import pytest

from presence_ws.transport import broadcaster
from presence_ws.transport.broadcaster import NOTHING, WRITES_PER_SLICE, Broadcaster, BroadcastGroup
from tests.support import eventually

WRITE_COST = 20e-6


class WriteClock:
    """Only writes and the test move it."""

    def __init__(self):
        self.now, self.frames = 100.0, []

    def write(self, frame):
        self.now += WRITE_COST
        self.frames.append(frame)

    def group(self, sockets):
        class Socket:
            transport, writable = SimpleNamespace(write=self.write), True

        group = BroadcastGroup(least_gap=0)
        group.sockets = {Socket(): NOTHING for _ in range(sockets)}
        return group


@pytest.fixture
def clock(monkeypatch):
    clock = WriteClock()
    monkeypatch.setattr(broadcaster, "monotonic", lambda: clock.now)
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


async def test_a_node_paused_in_the_middle_of_a_push_does_not_delay_the_next(clock, monkeypatch):
    monkeypatch.setattr(f"{__name__}.WRITE_COST", 3600)
    group, pushes = clock.group(1), Broadcaster()
    pushes.publish(group, b"frame", 1)
    await eventually(lambda: not group.pushing, interval=0)
    assert group.next_push - group.pushed_at < broadcaster.LONGEST_GAP / 2


async def test_a_change_that_is_undone_before_its_pass_is_not_written(clock):
    group, pushes = clock.group(3), Broadcaster()
    pushes.publish(group, b"first", 1)
    await eventually(lambda: not group.pushing, interval=0)
    clock.now += 10
    pushes.publish(group, b"second", 2)
    pushes.publish(group, b"third", 1)
    await eventually(lambda: group.next_push > clock.now, interval=0)
    assert clock.frames == [b"first"] * 3


def test_sockets_written_at_about_one_time_share_one_note_of_it(clock):
    group = clock.group(0)
    first = group.written_now()
    clock.now += broadcaster.SHARED_FOR / 2
    assert group.written_now() is first
    clock.now += broadcaster.SHARED_FOR
    assert group.written_now().at == clock.now
