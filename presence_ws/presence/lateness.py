"""Whether a group's figures may be too old to pass as current, and whose doing that is."""

from collections.abc import Callable
from math import inf
from time import monotonic, thread_time
from typing import Any

from presence_ws.presence.scheduler import SHED_NEWCOMERS, STALE_AFTER
from presence_ws.presence.trust import Trust

# Seconds that a figure may be old when it reaches a viewer, unless it is marked.
OLDEST_UNMARKED = 5.0

NODE = "This node is short of CPU, so counts are stale; add workers or nodes"
REDIS = "Redis answers too slowly, so counts are stale; give it more CPU, or more primaries"
REDIS_TIMERS = "Redis is behind with removing those who have left, so counts are stale"
PEER_BEHIND = "A node is behind with sending its viewers to Redis, so counts are stale"
PEER_LAPSED = "Another node has stopped renewing its lease, so counts are stale until that ends"

# This follows every restart. Where a fault came first, that has had its own warning.
RETURNING = "Viewers who lost their node may still be coming back, so counts are stale"


class Lateness:
    """What the groups have in common: the state of the node itself."""

    def __init__(self) -> None:
        # Seconds for which viewers' sockets have had input waiting, such as their closing.
        self.input_delay: Callable[[], float] = float
        # Seconds for which a change that the node knows of may wait for its push.
        self.push_delay: Callable[[], float] = float
        self._sampled = (monotonic(), thread_time())
        self._is_busy = False
        # By group: seconds by which Redis was behind with its timers, at the last reply.
        self.timers_delays: dict[int, float] = {}

    def sample(self, timer_lag: float) -> None:
        """Called several times a second, by a timer that fired so many seconds late."""
        now, cpu = monotonic(), thread_time()
        sampled_at, cpu_before = self._sampled
        if now - sampled_at >= STALE_AFTER / 2:
            # Time in which the node could not run at all counts as busy.
            self._is_busy = cpu - cpu_before + timer_lag > (now - sampled_at) / 2
            self._sampled = (now, cpu)

    def own_cause(self) -> str:
        return NODE if self._is_busy else REDIS


class GroupLateness:
    def __init__(self, node: Lateness, group: int) -> None:
        self.peer_lapses_in = 0.0  # seconds from the last reply, unless it renews
        self._group = group
        self._node = node
        self._own_cause: str | None = None
        self._others_cause: str | None = None

    @property
    def cause(self) -> str | None:
        return self._own_cause or self._others_cause

    @property
    def is_own(self) -> bool:
        """Whether this node's own changes or reads are late."""
        return self._own_cause is not None

    @property
    def trust(self) -> Trust:
        return Trust.SLOW if self._own_cause else Trust.LATE if self.cause else Trust.CURRENT

    def update(self, delay: float) -> None:
        unread = self._node.input_delay()
        delay += unread
        # Where pushes are far apart, they use up part of the time that a figure may be late.
        allowed = min(STALE_AFTER, OLDEST_UNMARKED - self._node.push_delay())
        if delay > allowed:
            # Unread input and slow pushes are never Redis's doing.
            cause = NODE if unread > delay / 2 or delay <= STALE_AFTER else self._node.own_cause()
            self._own_cause = self._own_cause or cause
        # It ends at a lower delay than it begins at, so that the mark does not flicker.
        elif delay < allowed * SHED_NEWCOMERS / STALE_AFTER:
            self._own_cause = None

    def on_down(self) -> None:
        self._node.timers_delays.pop(self._group, None)

    def on_reply(self, reply: dict[str, Any], delay: float) -> None:
        self.update(delay)
        lapses_in = reply["peer_lapses_in"] / 1000
        self.peer_lapses_in = lapses_in if lapses_in >= 0 else inf
        timers_delay = self._node.timers_delays[self._group] = reply["overdue"] / 1000
        if lapses_in < 0:
            self._others_cause = PEER_LAPSED
        elif timers_delay > STALE_AFTER:
            self._others_cause = REDIS_TIMERS
        elif reply["returning"]:
            self._others_cause = RETURNING
        else:
            self._others_cause = PEER_BEHIND if reply["peer_late"] else None
