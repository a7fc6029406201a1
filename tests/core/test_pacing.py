import heapq

import pytest

from presence_ws.core.pacing import CALL_BURST, CallPace, PushPace


def simulate(costs, seconds=30):
    """Rooms that always have a change. Returns the share of a core and each room's last gap."""
    pacer, now, spent, gaps = PushPace(0.25), 0.0, 0.0, {}
    due = [(0.0, room) for room in range(len(costs))]
    while now < seconds:
        at, room = heapq.heappop(due)
        started = max(now, at)
        now = started + costs[room]
        spent += costs[room] * (started > seconds / 2)
        gaps[room] = pacer.gap_after(costs[room], now)
        heapq.heappush(due, (started + gaps[room], room))
    return spent / (now - seconds / 2), gaps


def test_a_cheap_room_is_pushed_every_interval():
    assert simulate([0.002])[1] == {0: 0.25}


def test_a_huge_room_slows_itself_and_not_a_small_one():
    share, gaps = simulate([0.4, 0.002])
    assert 0.4 < share < 0.52
    assert gaps[0] >= 0.8
    assert gaps[1] == 0.25


def test_many_middling_rooms_together_keep_to_half_a_core():
    share, _ = simulate([0.002] * 200, seconds=60)
    assert 0.4 < share < 0.52


def test_a_shard_is_called_at_once_until_it_gets_busy_and_again_after_a_rest():
    pace, now, gaps = CallPace(0.02), 100.0, []
    for _ in range(20):
        pace.note_call(now)
        gaps.append(pace.gap)
        now += pace.gap
    burst = CALL_BURST - 1
    assert gaps == pytest.approx([0] * burst + [0.02] * (20 - burst), abs=1e-9)
    pace.note_call(now + 1)
    assert pace.gap == 0
