"""Watches a descriptor: each input at once on a quiet node, and many together on a busy one.

Each wake-up of the process finds the CPU's caches cold, so work in a row costs a fraction of the
same work one piece at a time.
"""

import asyncio
from collections.abc import Callable
from time import monotonic

# Seconds for which input gathers: what a join in a busy room would wait for Redis anyway.
GATHERING = 0.01


class GatheringReader:
    def __init__(self, fd: int, serve: Callable[[], bool], gathering: float = GATHERING) -> None:
        """`serve` says whether it found input. If it leaves some, it must call `serve_after`."""
        self._fd = fd
        self._serve = serve
        self._gathering = gathering
        self._loop = asyncio.get_running_loop()
        self._served_at = 0.0
        self._next: asyncio.Handle | None = None
        self._is_watching = False
        self._watch(True)

    def close(self) -> None:
        if self._next:
            self._next.cancel()
        self._watch(False)

    def serve_after(self, seconds: float) -> None:
        """In place of when it would have been. With zero, in the next turn of the loop."""
        if self._next:
            self._next.cancel()
        self._watch(False)
        self._next = self._loop.call_later(seconds, self._run)

    def _run(self) -> None:
        now = monotonic()
        is_busy = not self._is_watching or now - self._served_at < self._gathering / 2
        self._next, self._served_at = None, now
        found = self._serve()
        if self._next:
            return
        if found and is_busy and self._gathering:
            # At round times, so that all readers and the calls to Redis share one wake-up.
            self.serve_after(self._gathering - monotonic() % self._gathering)
        else:
            self._watch(True)

    def _watch(self, watching: bool) -> None:
        if watching and not self._is_watching:
            self._loop.add_reader(self._fd, self._run)
        elif self._is_watching and not watching:
            self._loop.remove_reader(self._fd)
        self._is_watching = watching
