"""A limit on the work that one node has waiting in Redis.

If every node sent a large call to every shard at once, as after a flush, renewals would queue
behind them until live leases ran out.
"""

import asyncio
from time import monotonic

from presence_ws.core.outbox import BATCH

# Calls with no more changes and reads than this bypass the window.
LIGHT_WORK = 20
# The window's size, in full batches.
FULL_CALLS = 2
# A call slower than PROMPT_ANSWER keeps its place for longer: so many seconds per second of delay.
PROMPT_ANSWER, PAUSE_PER_DELAY = 0.15, 6
# However quick Redis is, a call takes this many turns of the node's own loop.
LOOP_TURNS_PER_CALL = 4


class CallWindow:
    def __init__(self, longest_pause: float) -> None:
        self._longest_pause = longest_pause
        self._in_flight = 0
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()

    async def wait(self, timeout: float) -> bool:
        """Wait for room, in order of arrival. Then `begin` at once. False if time ran out."""
        try:
            async with asyncio.timeout(timeout), self._queue:
                while self._in_flight >= FULL_CALLS * BATCH:
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            return False
        return True

    def begin(self, work: int) -> None:
        self._in_flight += work

    def end(self, work: int, took: float) -> None:
        if took <= PROMPT_ANSWER:
            self._free(work)
        else:
            asyncio.get_running_loop().call_soon(self._pause, work, took, monotonic())

    def _pause(self, work: int, took: float, turn_began: float) -> None:
        # A slow answer means a queue in Redis, which a pause here shortens. The part of the delay
        # that was this node's own slow loop is left out: pausing for that would not help.
        queued = took - LOOP_TURNS_PER_CALL * (monotonic() - turn_began)
        pause = min(PAUSE_PER_DELAY * (queued - PROMPT_ANSWER), self._longest_pause)
        asyncio.get_running_loop().call_later(max(pause, 0), self._free, work)

    def _free(self, work: int) -> None:
        self._in_flight -= work
        self._freed.set()
