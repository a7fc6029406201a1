import random

import pytest

from presence_ws.features.lobbies.leaders import LEADERS_KEPT, LONGEST_RANKING, Leaders, RoomRank


def ranked(counts):
    return sorted(RoomRank(-count, room) for room, count in counts.items() if count)


@pytest.mark.parametrize("rooms", [50, 3 * LEADERS_KEPT])
def test_the_leaders_are_right_unless_they_say_that_they_are_short(rooms):
    chance = random.Random(rooms)
    counts = {f"room{number}": chance.randrange(40) for number in range(rooms)}
    leaders, scans = Leaders(ranked(counts)[: LEADERS_KEPT + 1]), 0
    for step in range(400):
        # Rooms empty for a while, and then fill again.
        drift = -8 if step % 200 < 100 else 8
        changed = chance.sample(sorted(counts), 20)
        changes = {room: max(0, counts[room] + drift + chance.randint(-9, 9)) for room in changed}
        counts |= changes
        leaders.update(changes)
        if leaders.is_short:
            leaders, scans = Leaders(ranked(counts)[: LEADERS_KEPT + 1]), scans + 1
        assert leaders.ranks[:LONGEST_RANKING] == ranked(counts)[:LONGEST_RANKING]
        assert len(leaders.ranks) <= LEADERS_KEPT
    assert 0 < scans < 20 if rooms > LEADERS_KEPT else scans == 0
