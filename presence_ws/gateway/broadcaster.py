"""Writes each room's newest frame to its sockets.

The first change in a quiet room goes out at once. Later ones merge into the next pass, and the last
is always sent. Passes take turns in small slices, so the loop keeps running and a huge room holds
up nobody.
"""

import asyncio
from collections import deque
from time import monotonic, perf_counter
from typing import Protocol

from presence_ws import metrics
from presence_ws.core.pacing import PushPace

WRITES_PER_TURN = 64
# Time beyond this is not a write's cost: the process was paused, and its room must not pay for it.
DEAREST_WRITE = 0.001
# A join takes a dozen turns of the loop. So while turns are finding other work to do, the next
# slice stands back, up to a limit.
EMPTY_TURN = 0.00003
LONGEST_PAUSE = 0.002


class Receiver(Protocol):
    transport: asyncio.Transport
    writable: bool
    frame: bytes  # the last one written


class Audience:
    """The sockets that get one room's frames."""

    __slots__ = ("changed_at", "frame", "next_push", "pushing", "sockets")

    def __init__(self) -> None:
        # In order of arrival, which is also their order in memory, ours and the kernel's.
        self.sockets: dict[Receiver, None] = {}
        self.frame = b""
        self.changed_at: float | None = None  # of the oldest change that no pass has taken up
        self.pushing = False  # a pass is under way, or waiting for its time
        self.next_push = 0.0


class _Pass:
    __slots__ = ("audience", "changed_at", "cost", "remaining", "started")

    def __init__(self, audience: Audience, now: float) -> None:
        self.audience = audience
        self.remaining = list(audience.sockets)
        self.changed_at = audience.changed_at or now
        self.started = now
        self.cost = 0.0


class Broadcaster:
    def __init__(self, push_interval: float) -> None:
        self._pacer = PushPace(push_interval)
        self._passes: deque[_Pass] = deque()
        self._loop = asyncio.get_running_loop()
        self._paused_at = self._last_turn = 0.0

    def publish(self, audience: Audience, frame: bytes) -> None:
        audience.frame = frame
        if not audience.sockets:
            return
        if audience.changed_at is None:
            audience.changed_at = monotonic()
        if not audience.pushing:
            self._begin_when_allowed(audience)

    def _begin_when_allowed(self, audience: Audience) -> None:
        audience.pushing = True
        now = monotonic()
        if now < audience.next_push:
            # The loop's timers count whole milliseconds.
            delay = audience.next_push - now + 0.001
            self._loop.call_later(delay, self._begin_when_allowed, audience)
            return
        if not self._passes:
            self._loop.call_soon(self._turn)
        self._passes.append(_Pass(audience, now))
        audience.changed_at = None

    def _turn(self) -> None:
        now = perf_counter()
        if now - self._last_turn > EMPTY_TURN and now - self._paused_at < LONGEST_PAUSE:
            self._last_turn = now
            self._loop.call_soon(self._turn)
            return
        budget = WRITES_PER_TURN
        finished = []
        while self._passes and budget > 0:
            current = self._passes.popleft()
            sockets = current.remaining[-budget:]
            del current.remaining[-budget:]
            budget -= len(sockets) or 1
            started = perf_counter()
            _write(sockets, current.audience.frame)
            current.cost += min(perf_counter() - started, len(sockets) * DEAREST_WRITE)
            if current.remaining:
                self._passes.append(current)
            else:
                finished.append(current)
        if self._passes:
            self._paused_at = self._last_turn = perf_counter()
            self._loop.call_soon(self._turn)
        for current in finished:
            self._finish(current)

    def _finish(self, done: _Pass) -> None:
        now, audience = monotonic(), done.audience
        metrics.PUSH_DELAY.observe(now - done.changed_at)
        audience.next_push = done.started + self._pacer.gap_after(done.cost, now)
        audience.pushing = False
        if audience.changed_at is not None:
            self._begin_when_allowed(audience)


def _write(sockets: list[Receiver], frame: bytes) -> None:
    """The hottest loop in the server."""
    written = skipped = 0
    for socket in sockets:
        if socket.frame == frame:
            continue
        if not socket.writable:
            skipped += not socket.transport.is_closing()
            continue
        socket.frame = frame
        try:
            socket.transport.write(frame)
        except RuntimeError:
            continue  # it broke earlier in this turn of the loop, and is about to say so
        written += 1
    metrics.PUSHES.inc(written)
    if skipped:
        metrics.SKIPPED_WRITES.inc(skipped)
