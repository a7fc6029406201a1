"""How many sockets a node should send back to the balancer, so that the nodes even out.

A node cannot choose where a socket lands. So it moves a few, sees where connections then arrive,
and goes on in larger rounds for as long as that helps. Nothing here does I/O or reads a clock.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, sqrt
from typing import NamedTuple

# A node begins when it is this far above the mean, and ends when it is this near to its target.
BEGIN_ABOVE, END_WITHIN = 0.15, 0.05
FEW = 20  # sockets, which are not worth beginning for
# The first round is a share of the excess, up to a limit. Each other is a multiple of all before.
FIRST_SHARE, FIRST_AT_MOST, GROWTH = 0.1, 200, 8
# The shares of moved sockets that must come back at all, and that must find an emptier node.
LEAST_RETURN, LEAST_GAIN = 0.5, 0.1
# Seconds after an attempt. They grow while the nodes stay the same, so churn dies out.
FIRST_PAUSE, PAUSE_GROWTH = 10.0, 3


class NodeLoad(NamedTuple):
    sockets: int
    joins: int  # sockets admitted since it started
    spare: int  # how many more it can well take
    is_fit: bool  # it listens, keeps up and reaches Redis


Loads = Mapping[str, NodeLoad]  # by node


def mean_of(loads: Loads) -> float:
    return sum(load.sockets for load in loads.values()) / len(loads)


def _surplus(loads: Loads) -> float:
    """The sockets above the mean, as a multiple of it, so that the audience's size is left out."""
    mean = mean_of(loads) or 1
    return sum(max(0, load.sockets / mean - 1) for load in loads.values())


@dataclass
class _Attempt:
    before: Loads
    moved: int = 0


class Balance:
    def __init__(self, node: str, settling: float) -> None:
        """`settling` is the seconds until a moved socket shows in another node's load."""
        self._node = node
        self._settling = settling
        self._nodes: set[str] = set()
        self._attempt: _Attempt | None = None
        self._not_before = 0.0
        self._pause = FIRST_PAUSE

    @property
    def is_under_way(self) -> bool:
        return self._attempt is not None

    def room_in(self, loads: Loads) -> int:
        """The most that may be on their way at once. Any node may be the one that gets them."""
        if loads.keys() != self._nodes or not all(load.is_fit for load in loads.values()):
            return 0
        return min((load.spare for node, load in loads.items() if node != self._node), default=0)

    def to_move(self, now: float, loads: Loads) -> int:
        """The size of the next round. Unless that is zero, call `on_moved` after it."""
        room = self.room_in(loads)
        if loads.keys() != self._nodes:
            self._nodes, self._attempt = set(loads), None
            self._not_before, self._pause = now, FIRST_PAUSE
        mean = mean_of(loads)
        excess = loads[self._node].sockets - mean
        if not room or (self._attempt is None and excess <= max(mean * BEGIN_ABOVE, FEW)):
            # The excess must last: it may be the viewers of a node whose death does not show yet.
            self._not_before = max(self._not_before, now + self._settling)
        if now < self._not_before:
            return 0
        if self._attempt is None:
            self._attempt = _Attempt(loads)
            return min(max(int(excess * FIRST_SHARE), FEW), FIRST_AT_MOST, room)
        if wanted := self._next_round(self._attempt, loads):
            return min(wanted, room)
        self._end(now)
        return 0

    def on_moved(self, now: float, sockets: int) -> None:
        """They may be fewer than were asked for."""
        if self._attempt and sockets:
            self._attempt.moved += sockets
            self._not_before = now + self._settling
        else:
            self._end(now)

    def _end(self, now: float) -> None:
        self._attempt, self._not_before = None, now + self._pause
        self._pause *= PAUSE_GROWTH

    def _next_round(self, attempt: _Attempt, loads: Loads) -> int:
        arrivals = {node: load.joins - attempt.before[node].joins for node, load in loads.items()}
        arrived = sum(arrivals.values())
        if arrived < attempt.moved * LEAST_RETURN:
            self._pause = inf  # Another attempt would lose more viewers.
            return 0
        gain = (_surplus(attempt.before) - _surplus(loads)) * mean_of(loads)
        if gain < attempt.moved * LEAST_GAIN:
            return 0
        # A balancer that favours this node, by a weight or by leaving another out, has its way.
        share, fair = arrivals[self._node] / arrived, 1 / len(loads)
        chance = sqrt(fair * (1 - fair) / arrived)  # one standard deviation of a fair share
        is_favoured = share > fair + 2 * chance
        target = mean_of(loads) * ((share + chance) / fair if is_favoured else 1)
        excess = loads[self._node].sockets - target
        if excess <= max(target * END_WITHIN, FEW / 2):
            return 0
        # Some of the round will come straight back.
        return min(int(excess / (1 - min(share, fair))), attempt.moved * GROWTH)
