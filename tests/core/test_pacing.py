import heapq
from typing import NamedTuple

import pytest

from presence_ws.transport.pacing import BYTES_PER_SECOND, PushPace

MB = 1_000_000


class Room(NamedTuple):
    seconds: float
    size: int = 0


class Spent(NamedTuple):
    core: float
    bytes_per_second: float
    gaps: list[float]  # each room's last


def simulate(rooms, seconds=60, longest=4):
    """Rooms that always have a change. The first half of the time is not counted."""
    pacer, now, cpu, written, gaps = PushPace(), 0.0, 0.0, 0, [0.0] * len(rooms)
    due = [(0.0, number) for number in range(len(rooms))]
    while now < seconds:
        at, number = heapq.heappop(due)
        room, started = rooms[number], max(now, at)
        now = started + room.seconds
        if started > seconds / 2:
            cpu, written = cpu + room.seconds, written + room.size
        gaps[number] = pacer.gap_after(number, now, **room._asdict(), least=0.25, longest=longest)
        heapq.heappush(due, (started + gaps[number], number))
    return Spent(cpu / (now - seconds / 2), written / (now - seconds / 2), gaps)


def gap(pacer, room, now, seconds):
    return pacer.gap_after(room, now, seconds=seconds, size=0, least=0, longest=4)


def test_a_cheap_room_is_pushed_every_interval():
    assert simulate([Room(0.002)]).gaps == [0.25]


def test_a_huge_room_slows_itself_and_not_a_small_one():
    spent = simulate([Room(0.4), Room(0.002)])
    assert 0.4 < spent.core < 0.52
    assert spent.gaps[0] >= 0.8
    assert spent.gaps[1] == 0.25


@pytest.mark.parametrize("rooms", [[Room(0.002)] * 200, [Room(0.1)] * 4, [Room(0.0001)] * 2000])
def test_many_middling_rooms_together_keep_to_half_a_core(rooms):
    assert 0.4 < simulate(rooms, seconds=20).core < 0.52


def test_workers_that_share_a_core_share_its_half():
    assert [gap(PushPace(cores), 0, 0, 0.1) for cores in (4, 1, 0.25)] == [0.2, 0.2, 0.8]


@pytest.mark.parametrize("count", [1, 2, 10, 100])
def test_long_frames_keep_to_the_bytes_in_one_room_or_many_and_slow_no_small_room(count):
    spent = simulate([Room(0.0001, 1000), *[Room(0.2 / count, 130 * MB // count)] * count], 120)
    assert 0.9 < spent.bytes_per_second / BYTES_PER_SECOND < 1.1
    assert spent.gaps[0] == 0.25
    assert max(spent.gaps) < 3


def test_no_room_waits_past_the_longest_gap_and_one_that_would_takes_only_one_share():
    assert set(simulate([Room(0.01)] * 150, longest=2).gaps) == {2}
    assert simulate([Room(0.5, 2000 * MB), Room(0.01)]).gaps == [3.5, 0.25]
    pacer = PushPace()
    for second in range(1, 3000):
        gap(pacer, 0, second, 15)
    assert gap(pacer, 1, 3000, 0.001) == pytest.approx(0.004)


def test_rooms_that_have_gone_quiet_slow_nobody_and_are_forgotten():
    pacer = PushPace()
    for room in range(1000):
        gap(pacer, room, 0, 0.1)
    assert gap(pacer, 0, 4, 0.1) == pytest.approx(0.2)
    assert len(pacer._claims) == len(pacer._endings) == 1
