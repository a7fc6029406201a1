"""Push delay: from a newcomer's request to the moment the last viewer in the room knows.

`count` cannot tell which joins a push carries, because leaves cancel them. `recent` can: each
newcomer raises it by one, and nothing lowers it for five minutes. So the room's n-th join has
reached a viewer when that viewer first reads a `recent` n above where it stood. Both ends are
read from the machine's monotonic clock, and every viewer is a witness. Time that a frame waits
for a busy crowd is included, so a delay can be too long but not too short.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

# Later than this, departed viewers start to drop out of `recent`.
TIMED_SECONDS = 280.0


@dataclass(slots=True)
class Timing:
    """One process's record of one room."""

    # `recent` when timing began; None if the process had nobody there to read it.
    start: int | None = None
    # When each admitted newcomer sent its request.
    joins: list[float] = field(default_factory=list)
    # That time -> seconds since the newcomer's first try, if the server shed it before.
    shed_for: dict[float, float] = field(default_factory=dict)
    # (`recent` before, `recent` after) -> the last time that any viewer took that step.
    steps: dict[tuple[int, int], float] = field(default_factory=dict)


def push_delays(records: Iterable[Mapping[str, Timing]]) -> list[float]:
    """Seconds for each join that somebody else saw, in ascending order."""
    rooms = defaultdict(list)
    for record in records:
        for room, timing in record.items():
            rooms[room].append(timing)
    return sorted(delay for timings in rooms.values() for delay in _room_delays(timings))


def _room_delays(timings: Sequence[Timing]) -> list[float]:
    start = max((timing.start for timing in timings if timing.start is not None), default=None)
    if start is None:
        return []
    joins = sorted(sent for timing in timings for sent in timing.joins)
    shed_for = {sent: wait for timing in timings for sent, wait in timing.shed_for.items()}
    steps = sorted((step, at) for timing in timings for step, at in timing.steps.items())
    steps.reverse()
    # Steps that began at or below the join in hand, the latest on top.
    begun: list[tuple[float, int]] = []
    delays = []
    for recent_before, sent in enumerate(joins, start):
        while steps and steps[-1][0][0] <= recent_before:
            (_, after), at = steps.pop()
            heapq.heappush(begun, (-at, after))
        while begun and begun[0][1] <= recent_before:
            heapq.heappop(begun)
        if begun:
            delays.append(-begun[0][0] - sent + shed_for.get(sent, 0))
    return delays


def percentile_ms(ascending: Sequence[float], percent: float) -> float | None:
    """By nearest rank, so the answer is a delay that really happened."""
    if not ascending:
        return None
    return round(ascending[math.ceil(len(ascending) * percent / 100) - 1] * 1000, 2)
