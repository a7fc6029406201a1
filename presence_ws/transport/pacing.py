"""How often a room's pushes can be afforded, in CPU and in bytes."""

from heapq import heappop, heappush
from typing import NamedTuple

# Of the node's core. The rest is for joins, and for Redis and history where they share the machine.
CORE_SHARE = 0.5
# Likewise a little under half of a gigabit link.
BYTES_PER_SECOND = 50_000_000
# Bytes alone never make a longer gap. Long frames take a while to arrive, and must do so within 5 s
# of the change.
LONGEST_GAP_FOR_BYTES = 3.5


class _BudgetClaim(NamedTuple):
    ends: float
    shares: float  # 1 for a room that waits for the budget, and less for one that needs less


class PushPace:
    """A room's gap grows with what its own pass cost, so a huge room slows only itself.

    The rooms that are pushing divide the budget into equal shares, and what one does not need goes
    to the others. A pass claims its part for the length of its gap, so a burst is not forgotten.
    """

    def __init__(self, cores: float = 1) -> None:
        self._core_share = CORE_SHARE * min(1, cores)
        self._claims: dict[int, _BudgetClaim] = {}  # by room
        self._endings: list[tuple[float, int]] = []  # a heap
        self._shares = 0.0  # of all claims

    def gap_after(
        self, room: int, now: float, *, seconds: float, size: int, least: float, longest: float
    ) -> float:
        """Account for a pass that took `seconds` and wrote `size` bytes.

        Returns the gap from its start. That is never under `least`, which wins over `longest`.
        """
        self._end_claims(now)
        self._release(room)
        # The times in which the whole budget would pay for it.
        for_cpu, for_bytes = seconds / self._core_share, size / BYTES_PER_SECOND
        alone = max(for_cpu, for_bytes)
        own_shares = min(1.0, alone / least) if least else 1.0
        shares = max(1.0, self._shares + own_shares)
        wanted = max(for_cpu * shares, min(for_bytes * shares, LONGEST_GAP_FOR_BYTES))
        gap = max(least, min(longest, wanted))
        if alone:
            claim = self._claims[room] = _BudgetClaim(now + gap, min(1.0, alone * shares / gap))
            self._shares += claim.shares
            heappush(self._endings, (claim.ends, room))
        return gap

    def _end_claims(self, now: float) -> None:
        while self._endings and self._endings[0][0] <= now:
            _, room = heappop(self._endings)
            if room in self._claims and self._claims[room].ends <= now:
                self._release(room)

    def _release(self, room: int) -> None:
        if claim := self._claims.pop(room, None):
            self._shares -= claim.shares
