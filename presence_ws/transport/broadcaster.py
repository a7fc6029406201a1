"""Fan-out: writes a group's newest frame to each of its sockets.

A pass is one write to every socket of a group. The first change in a quiet group starts a pass at
once. Later ones merge into the next pass, so the newest frame is always sent. Passes are cut into
small slices and interleaved, so the loop keeps running and a huge group holds up no other.
"""

import asyncio
import math
from collections import deque
from collections.abc import Hashable
from time import monotonic, thread_time
from typing import NamedTuple, Protocol

from presence_ws import metrics
from presence_ws.core.pacing import PushPace
from presence_ws.transport.descriptor import Descriptor

# A slice takes under a millisecond, which each step of a join may have to wait. With fewer writes
# in it, the turn of the loop between two slices would add much to their cost.
WRITES_PER_SLICE = 32
# To save CPU, a room is never made to wait longer: its pages would show an old number as current.
LONGEST_GAP = 2.0
# Writes this many seconds apart are noted in one object, so that a socket has none of its own.
SHARED_FOR = 0.1


class Recipient(Protocol):
    transport: Descriptor
    writable: bool


class Written(NamedTuple):
    version: Hashable
    at: float


class BroadcastGroup:
    """Sockets that all get the same frames."""

    __slots__ = (
        "_written",
        "changed_at",
        "frame",
        "least_gap",
        "next_push",
        "pushed_at",
        "pushing",
        "sockets",
        "version",
    )

    def __init__(self, least_gap: float) -> None:
        self.least_gap = least_gap
        # Each with what was last written to it. A dict keeps the order of arrival, which is also
        # their order in memory, so a pass misses the CPU's cache less than with a set.
        self.sockets: dict[Recipient, Written] = {}
        self.frame = b""
        self.version: Hashable = None  # a socket that has this version needs no push
        self.changed_at: float | None = None  # of the oldest change that no pass has taken up
        self.pushing = False  # a pass is under way, or waiting for its time
        self.pushed_at = -math.inf  # when the last pass began
        self.next_push = 0.0
        self._written = NOTHING

    def written_now(self) -> Written:
        now, last = monotonic(), self._written
        if last.version != self.version or now - last.at > SHARED_FOR:
            last = self._written = Written(self.version, now)
        return last

    def frame_for(self, socket: Recipient) -> bytes:
        """The newest frame, which the caller is about to write. This adds the socket if need be."""
        self.sockets[socket] = self.written_now()
        metrics.SINGLE_PUSHES.inc()
        return self.frame

    def begin_pass(self, now: float) -> None:
        self.changed_at, self.pushed_at = None, now


NOTHING = Written(None, -math.inf)


class _Pass:
    __slots__ = ("changed_at", "cost", "group", "remaining")

    def __init__(self, group: BroadcastGroup, now: float) -> None:
        self.group = group
        self.remaining = list(group.sockets)
        self.changed_at = group.changed_at or now
        self.cost = 0.0


class Broadcaster:
    def __init__(self) -> None:
        self._pacer = PushPace(LONGEST_GAP)
        self._passes: deque[_Pass] = deque()
        self._loop = asyncio.get_running_loop()
        self._yielded_at = 0.0

    def publish(self, group: BroadcastGroup, frame: bytes, version: Hashable) -> None:
        """A frame with the same version as the last is kept, and starts no pass."""
        is_news = version != group.version
        group.frame, group.version = frame, version
        if is_news and group.sockets:
            self.push(group)

    def push(self, group: BroadcastGroup) -> None:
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
            self._yield(now)
        self._passes.append(_Pass(group, now))
        group.begin_pass(now)

    def _yield(self, now: float) -> None:
        self._yielded_at = now
        self._loop.call_soon(self._turn)

    def _turn(self) -> None:
        """Write for as long as all other work has just taken, so pushes get half of a full loop."""
        now = monotonic()
        ends = now + (now - self._yielded_at)
        finished = []
        while self._passes:
            current = self._passes.popleft()
            sockets = current.remaining[-WRITES_PER_SLICE:]
            del current.remaining[-WRITES_PER_SLICE:]
            started = thread_time()
            _write(current.group, sockets)
            current.cost += thread_time() - started
            if current.remaining:
                self._passes.append(current)
            else:
                finished.append(current)
            if (now := monotonic()) >= ends:
                break
        if self._passes:
            self._yield(now)
        for current in finished:
            self._finish(current, now)

    def _finish(self, done: _Pass, now: float) -> None:
        group = done.group
        metrics.PUSH_DELAY.observe(now - done.changed_at)
        affordable = self._pacer.gap_after(done.cost, now)
        group.next_push = group.pushed_at + max(group.least_gap, affordable)
        group.pushing = False
        if group.changed_at is not None:
            self._begin_when_allowed(group)


def _write(group: BroadcastGroup, sockets: list[Recipient]) -> None:
    """The hottest loop in the server."""
    frame, version, last_written, now = (
        group.frame,
        group.version,
        group.sockets,
        group.written_now(),
    )
    written = skipped = 0
    for socket in sockets:
        if last_written.get(socket, now).version == version:
            continue  # it has this version already, or has left the group
        if socket.writable:
            last_written[socket] = now
            socket.transport.write(frame)
            written += 1
        else:
            skipped += 1
    metrics.PUSHES.inc(written)
    if skipped:
        metrics.SKIPPED_WRITES.inc(skipped)
