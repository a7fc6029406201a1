"""Watches a class of descriptors, and serves the ready ones for a slice of each turn of the loop.

The event loop serves all that is ready before it goes on, so a flood would make its turns long. It
also keeps about a kilobyte for each connection. So it sees only one descriptor for each poller.
"""

import asyncio
import select
import selectors
from collections import deque
from time import monotonic
from typing import Protocol

from presence_ws.transport.rests import REST, Rests

READ, WRITE = select.POLLIN, select.POLLOUT
# Seconds of each turn. Joins in a row cost less, so it is as long as it can be: a call to Redis
# takes about five turns, in which a node must not let in more viewers than one call carries.
SLICE = 0.004


class Polled(Protocol):
    def on_ready(self, events: int) -> None:
        """The events may be out of date, or those of an earlier descriptor with this number."""


class PortableSelector:
    """epoll's interface for systems without it. `selectors` costs 90 bytes more for each."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self.close, self.unregister = self._selector.close, self._selector.unregister

    def fileno(self) -> int:
        return self._selector.fileno()

    def register(self, fd: int, events: int) -> None:
        reads = selectors.EVENT_READ if events & READ else 0
        self._selector.register(fd, reads | (selectors.EVENT_WRITE if events & WRITE else 0))

    def poll(self, timeout: float, most: int) -> list[tuple[int, int]]:
        return [(key.fd, READ | WRITE) for key, _ in self._selector.select(timeout)]


Selector = getattr(select, "epoll", PortableSelector)


class Poller:
    def __init__(self, rests: Rests | None = None) -> None:
        self._rests = rests
        self._selector = Selector()
        self._owners: dict[int, Polled] = {}
        # A round serves all that were ready when it began, so none is passed over.
        self._round: deque[tuple[int, int]] = deque()
        self._woken: list[tuple[int, int]] = []  # for the next round, so that this one ends
        self._round_began = 0.0
        self._waiting_since = 0.0  # no input of this round is older
        self._loop = asyncio.get_running_loop()
        self._is_scheduled = False
        self._is_closed = False
        # Seldom removed: to add it again, Linux goes through every descriptor in it.
        self._loop.add_reader(self._selector.fileno(), self._on_readable)

    def close(self) -> None:
        self._loop.remove_reader(self._selector.fileno())
        self._round.clear()
        self._selector.close()
        self._is_closed = True

    def add(self, fd: int, events: int, owner: Polled) -> None:
        self._selector.register(fd, events)
        self._owners[fd] = owner

    def remove(self, fd: int) -> None:
        self._selector.unregister(fd)
        del self._owners[fd]

    def wake(self, fd: int) -> None:
        """Serve a descriptor in its turn, though the kernel has nothing new for it."""
        self._woken.append((fd, READ))
        self._schedule()

    def delay(self) -> float:
        """Seconds for which some input may have been waiting to be read."""
        return monotonic() - self._waiting_since if self._round else 0.0

    def _begin_round(self) -> None:
        self._round.extend(self._selector.poll(0, len(self._owners) + 1))
        if self._woken:
            self._round.extend(self._woken)
            self._woken.clear()
        self._round_began = self._waiting_since = monotonic()

    def _on_readable(self) -> None:
        if not self._is_scheduled:
            self._begin_round()
            self._serve()
            if self._rests and self._rests.should_begin(self._round_began):
                self._loop.remove_reader(self._selector.fileno())
                self._loop.call_later(REST, self._end_rest, self._rests)

    def _end_rest(self, rests: Rests) -> None:
        if self._is_closed:
            return
        if not self._is_scheduled:
            self._begin_round()
        if rests.should_go_on(self._round_began, {fd for fd, _ in self._round}):
            self._loop.call_later(REST, self._end_rest, rests)
        else:
            self._loop.add_reader(self._selector.fileno(), self._on_readable)
        if not self._is_scheduled:
            self._serve()

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._resume)

    def _resume(self) -> None:
        self._is_scheduled = False
        if self._is_closed:
            return
        if not self._round:
            self._begin_round()
            self._serve()
            return
        self._serve()
        if not self._round:
            # What came during a long round has been waiting for as long as that took.
            began = self._round_began
            self._begin_round()
            self._waiting_since = began
            if self._round:
                self._schedule()

    def _serve(self) -> None:
        ends = monotonic() + SLICE
        while self._round:
            fd, events = self._round.popleft()
            if owner := self._owners.get(fd):
                owner.on_ready(events)
            if self._round and monotonic() > ends:
                self._schedule()
                return
