"""Fan-out: writes a group's newest frame to each of its sockets.

A pass is one write to every socket of a group. The first change in a quiet group starts a pass at
once. Later ones merge into the next pass, so the newest frame is always sent. Passes are cut into
small slices and interleaved, so the loop keeps running and a huge group holds up no other.
"""

import asyncio
from collections import deque
from time import monotonic, perf_counter
from typing import Protocol

from presence_ws import metrics
from presence_ws.core.pacing import PushPace

WRITES_PER_TURN = 64
# A write that seems to take longer means that the process was paused. That time must not lengthen
# the gap before the group's next pass.
MAX_WRITE_COST = 0.001
# Other work goes first. The next slice of writes waits until one turn of the loop takes under
# EMPTY_TURN seconds, which shows that nothing else is ready, or for LONGEST_PAUSE at most.
EMPTY_TURN = 0.00003
LONGEST_PAUSE = 0.002


class Recipient(Protocol):
    transport: asyncio.Transport
    writable: bool


class BroadcastGroup:
    """Sockets that all get the same frames."""

    __slots__ = ("changed_at", "frame", "next_push", "pushing", "sockets")

    def __init__(self) -> None:
        # Each with the last frame written to it. A dict keeps the order of arrival, which is also
        # their order in memory, so a pass misses the CPU's cache less than with a set.
        self.sockets: dict[Recipient, bytes | None] = {}
        self.frame = b""
        self.changed_at: float | None = None  # of the oldest change that no pass has taken up
        self.pushing = False  # a pass is under way, or waiting for its time
        self.next_push = 0.0

    def is_quiet(self, now: float) -> bool:
        return now > self.next_push and not self.pushing

    def waiting_time(self, now: float) -> float:
        """How long the oldest change has waited for a pass to begin."""
        return now - (self.changed_at or now)


class _Pass:
    __slots__ = ("changed_at", "cost", "group", "remaining", "started")

    def __init__(self, group: BroadcastGroup, now: float) -> None:
        self.group = group
        self.remaining = list(group.sockets)
        self.changed_at = group.changed_at or now
        self.started = now
        self.cost = 0.0


class Broadcaster:
    def __init__(self, push_interval: float) -> None:
        self._pacer = PushPace(push_interval)
        self._passes: deque[_Pass] = deque()
        self._loop = asyncio.get_running_loop()
        self._paused_at = self._last_turn = 0.0

    def publish(self, group: BroadcastGroup, frame: bytes) -> None:
        group.frame = frame
        if not group.sockets:
            return
        if group.changed_at is None:
            group.changed_at = monotonic()
        if not group.pushing:
            self._begin_when_allowed(group)

    def _begin_when_allowed(self, group: BroadcastGroup) -> None:
        group.pushing = True
        now = monotonic()
        if now < group.next_push:
            # The loop's timers count whole milliseconds.
            delay = group.next_push - now + 0.001
            self._loop.call_later(delay, self._begin_when_allowed, group)
            return
        if not self._passes:
            self._loop.call_soon(self._turn)
        self._passes.append(_Pass(group, now))
        group.changed_at = None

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
            _write(current.group, sockets)
            current.cost += min(perf_counter() - started, len(sockets) * MAX_WRITE_COST)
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
        now, group = monotonic(), done.group
        metrics.PUSH_DELAY.observe(now - done.changed_at)
        group.next_push = done.started + self._pacer.gap_after(done.cost, now)
        group.pushing = False
        if group.changed_at is not None:
            self._begin_when_allowed(group)


def _write(group: BroadcastGroup, sockets: list[Recipient]) -> None:
    """The hottest loop in the server."""
    frame, last_frames = group.frame, group.sockets
    written = skipped = 0
    for socket in sockets:
        if last_frames.get(socket, frame) == frame:
            continue  # it has this frame already, or has left the group
        if not socket.writable:
            skipped += not socket.transport.is_closing()
            continue
        last_frames[socket] = frame
        try:
            socket.transport.write(frame)
        except RuntimeError:
            continue  # the connection broke in this turn of the loop; connection_lost comes next
        written += 1
    metrics.PUSHES.inc(written)
    if skipped:
        metrics.SKIPPED_WRITES.inc(skipped)
