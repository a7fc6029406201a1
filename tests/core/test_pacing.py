import heapq

from presence_ws.transport.pacing import PushPace


def simulate(costs, seconds=30):
    """Rooms that always have a change. Returns the share of a core and each room's last gap."""
    pacer, now, spent, gaps = PushPace(longest_gap=2), 0.0, 0.0, {}
    due = [(0.0, room) for room in range(len(costs))]
    while now < seconds:
        at, room = heapq.heappop(due)
        started = max(now, at)
        now = started + costs[room]
        spent += costs[room] * (started > seconds / 2)
        gaps[room] = max(0.25, pacer.gap_after(costs[room], now))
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


def test_workers_that_share_a_core_share_its_half():
    assert [PushPace(9, cores).gap_after(0.1, 0) for cores in (4, 1, 0.25)] == [0.2, 0.2, 0.8]


def test_no_room_waits_past_the_longest_gap_and_the_stretch_does_not_run_away():
    assert set(simulate([0.01] * 150)[1].values()) == {2}
    pacer = PushPace(longest_gap=2)
    for second in range(1, 3000):
        pacer.gap_after(1.5, second)
    assert pacer.gap_after(0.001, 3000) < 0.25
