"""What a node can tell a shard about a time in which it could not reach it.

Redis knows only that nobody called. That is the same whether the nodes were off, or were serving
viewers and trying to call, and only the second is watch time. So a node that comes through an
outage, or finds that Redis has lost data, says when it was running. Times are milliseconds.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

RUNS_KEPT = 8
# The longest that a running node takes to notice that a call has failed. Also in silence.lua.
NOTICE = 4000


class Witness:
    def __init__(self, clock: Callable[[], int], lease: int) -> None:
        self._clock = clock
        self._longest_pause = lease + NOTICE
        # The start and end of each stretch in which the node kept calling, answered or not.
        self._runs = deque([[clock(), clock()]], maxlen=RUNS_KEPT)
        self._down = False
        self._owes_runs = False

    def has_work(self) -> bool:
        return self._owes_runs

    def on_down(self) -> None:
        self._tick()
        self._down = True

    def report(self) -> dict[str, Any] | None:
        """Called for every request. Returns what it should carry, as outages.lua reads it."""
        self._tick()
        if self._down or not self._owes_runs:
            return None
        return {"runs": list(self._runs)}

    def on_reply(self, *, new_epoch: bool) -> None:
        self._tick()
        self._owes_runs, self._down = self._down or new_epoch, False

    def _tick(self) -> None:
        now, run = self._clock(), self._runs[-1]
        if abs(now - run[1]) <= self._longest_pause:
            run[1] = now
        else:
            # The process was frozen, or its machine suspended.
            self._runs.append([now, now])
