"""Whether each count that was not marked stale could have been true.

A crowd cannot see the moment at which the server counts a viewer, so the truth is a band. A viewer
is *surely* in a room from a count that includes it until its link ends, and *possibly* in it from
its first request that was not refused until its grace period ends. A count is right if it is at
least the fewest who were surely there at one time in the 5 s before it arrived, and at most all who
were possibly there at any time in them.

Each process logs times from the machine's monotonic clock, and the logs are judged afterwards.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

# The protocol's promise: figures that may be older than this are marked stale.
MOST_BEHIND = 5.0
TICKS_PER_SECOND = 10
# A message whose arrival is known less exactly than this is reported as undated.
DATED_WITHIN = 0.5
MOST_EXAMPLES = 3


def tick(seconds: float) -> int:
    return int(seconds * TICKS_PER_SECOND)


@dataclass(slots=True)
class RoomLog:
    """One process's record of one room. Every time in it is a tick."""

    # The change in the number who are surely there.
    sure: Counter[int] = field(default_factory=Counter)
    # How many begin to be possibly there, and how many cease to.
    possible: Counter[int] = field(default_factory=Counter)
    gone: Counter[int] = field(default_factory=Counter)
    # (count, earliest arrival, latest arrival) -> messages that were not marked stale.
    fresh: Counter[tuple[int, int, int]] = field(default_factory=Counter)
    stale: int = 0

    def note(self, count: int, stale: bool, earliest: float, latest: float) -> None:
        if stale:
            self.stale += 1
        else:
            self.fresh[count, tick(earliest), tick(latest)] += 1


class Attendance:
    """Writes one viewer's part of the band into its room's log."""

    __slots__ = ("_asked_at", "_is_sure", "_log", "_requests", "_sure_changed_at")

    def __init__(self, log: RoomLog) -> None:
        self._log = log
        # Those that were not refused, and when the first of them was sent.
        self._requests = 0
        self._asked_at = 0
        self._is_sure = False
        self._sure_changed_at = 0

    def asks(self, now: float) -> None:
        self._requests += 1
        if self._requests == 1:
            self._asked_at = tick(now)
            self._log.possible[self._asked_at] += 1

    def is_refused(self) -> None:
        self._requests -= 1
        if self._requests == 0:
            self._log.possible[self._asked_at] -= 1

    def is_admitted(self, now: float, stale: bool) -> None:
        """A stale first count need not include the newcomer, but a fresh one 5 s later must."""
        self._set_sure(True, tick(now + (MOST_BEHIND if stale else 0)) + 1)

    def loses_link(self, counted_until: float) -> None:
        self._set_sure(False, tick(counted_until))

    def leaves(self, now: float, counted_until: float) -> None:
        self.loses_link(now)
        if self._requests:
            self._log.gone[tick(counted_until) + 1] += 1

    def _set_sure(self, is_sure: bool, at: int) -> None:
        if is_sure != self._is_sure:
            self._is_sure, self._sure_changed_at = is_sure, max(at, self._sure_changed_at)
            self._log.sure[self._sure_changed_at] += 1 if is_sure else -1


@dataclass
class BandVerdict:
    messages: int = 0
    stale: int = 0
    # Fresh messages that a lagging crowd could not date, and so gave the benefit of the doubt.
    undated: int = 0
    wrong: int = 0
    examples: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return (
            f"{self.wrong:,} of {self.messages:,} wrong and unmarked, "
            f"{self.stale / max(self.messages, 1):.1%} stale, {self.undated:,} undated"
            + "".join(f"; {example}" for example in self.examples)
        )


class _RunningTotal:
    def __init__(self, changes: Mapping[int, int]) -> None:
        self._ticks = sorted(changes)
        self._totals = list(accumulate((changes[each] for each in self._ticks), initial=0))

    def at(self, when: int) -> int:
        return self._totals[bisect_right(self._ticks, when)]

    def lowest(self, start: int, end: int) -> int:
        first, last = bisect_right(self._ticks, start), bisect_right(self._ticks, end)
        return min(self._totals[first : last + 1])


def judge(logs: Iterable[Mapping[str, RoomLog]], began: float) -> BandVerdict:
    """`logs` are those of every process. Examples are timed from `began`."""
    rooms: dict[str, RoomLog] = defaultdict(RoomLog)
    for by_room in logs:
        for room, log in by_room.items():
            _merge(rooms[room], log)
    verdict, faults = BandVerdict(), []
    for room, log in rooms.items():
        sure, possible, gone = map(_RunningTotal, (log.sure, log.possible, log.gone))
        verdict.stale += log.stale
        verdict.messages += log.stale + log.fresh.total()
        for (count, earliest, latest), messages in log.fresh.items():
            if latest - earliest > tick(DATED_WITHIN):
                verdict.undated += messages
            start = earliest - tick(MOST_BEHIND)
            low, high = sure.lowest(start, latest), possible.at(latest) - gone.at(start)
            if not low <= count <= high:
                verdict.wrong += messages
                at = latest / TICKS_PER_SECOND - began
                example = f"at {at:.1f} s {room} read {count:,}, not {low:,} to {high:,}"
                faults.append((max(low - count, count - high), example))
    verdict.examples = [example for _, example in sorted(faults, reverse=True)[:MOST_EXAMPLES]]
    return verdict


def _merge(whole: RoomLog, part: RoomLog) -> None:
    # Adding counters would drop the negative changes.
    whole.sure.update(part.sure)
    whole.possible.update(part.possible)
    whole.gone.update(part.gone)
    whole.fresh.update(part.fresh)
    whole.stale += part.stale
