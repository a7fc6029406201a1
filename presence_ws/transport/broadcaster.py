"""Fan-out: writes a group's newest frame to each of its sockets.

A pass is one write to every socket of a group. The first change in a quiet group starts a pass at
once. Later ones merge into the next pass, so the newest frame is always sent. Passes are cut into
small slices and interleaved, so the loop keeps running and a huge group holds up no other.
"""

import asyncio
import math
from collections import deque
from collections.abc import Hashable
from itertools import filterfalse
from time import monotonic

from presence_ws import metrics
from presence_ws.transport.batch_writes import BATCH
from presence_ws.transport.descriptor import Descriptor, write_to_all
from presence_ws.transport.pacing import PushPace

# A slice takes about a millisecond, which each of a join's ten or so steps may have to wait. With
# fewer writes in it, each would cost more. Long frames take longer, so a slice has fewer of them.
WRITES_PER_SLICE = BATCH
BYTES_PER_SLICE = 1024 * 1024
# To save CPU or bytes, no room waits longer: its pages would show a number over 5 s old.
LONGEST_GAP = 4.0


class BroadcastGroup:
    """Sockets that all get the same frames. One that has a frame's version needs no push.

    Nearly all have the version of the last pass, so only the exceptions are noted one by one.
    """

    longest_gap = LONGEST_GAP
    writes_per_slice = WRITES_PER_SLICE

    __slots__ = (
        "_exceptions",
        "_left",
        "_usual_version",
        "affordable_at",
        "all_pushed_at",
        "bytes_written",
        "changed_at",
        "companion",
        "frame",
        "is_stale",
        "is_urgent",
        "least_gap",
        "next_push",
        "pushing",
        "sockets",
        "version",
        "wait",
    )

    def __init__(self, least_gap: float) -> None:
        self.least_gap = least_gap
        # A dict keeps the order of arrival, which is also their order in memory, so a pass misses
        # the CPU's cache less than with a set.
        self.sockets: dict[Descriptor, None] = {}
        self.frame = b""
        self.version: Hashable = None
        self.changed_at: float | None = None  # of the oldest change that no pass has taken up
        self.pushing = False  # a pass is under way, or waiting for its time
        self.all_pushed_at = -math.inf  # when the last pass began that was for every socket
        self.next_push = 0.0  # the earliest that its least gap allows
        self.affordable_at = 0.0  # the earliest that the node's budget allows
        self.is_stale = False  # as its newest frame says
        self.is_urgent = False  # the next pass does not wait for the budget
        self.wait: asyncio.TimerHandle | None = None
        self.bytes_written = 0  # since the last pass began
        # A group of the same sockets, or some of them, that has no passes but this one's.
        self.companion: BroadcastGroup | None = None
        self._usual_version: Hashable = None
        self._exceptions: dict[Descriptor, Hashable] = {}
        self._left: set[Descriptor] | None = None  # during a pass, since it began

    def frame_for(self, socket: Descriptor) -> bytes:
        """The newest frame, which the caller is about to write. This adds the socket if need be."""
        if not self.sockets:
            self._usual_version = self.version
        self.sockets[socket] = None
        if self.version == self._usual_version:
            self._exceptions.pop(socket, None)
        else:
            self._exceptions[socket] = self.version
        metrics.SINGLE_PUSHES.inc()
        return self.frame

    def was_skipped(self, socket: Descriptor) -> bool:
        return self._exceptions.get(socket) is _SKIPPED

    def remove(self, socket: Descriptor) -> None:
        del self.sockets[socket]
        self._exceptions.pop(socket, None)
        if self._left is not None:
            self._left.add(socket)

    def forget_versions(self) -> None:
        """The next pass then writes to every socket."""
        self._usual_version, self._exceptions = None, {}

    def begin_pass(self, now: float) -> list[Descriptor]:
        """Returns the sockets that lack the newest version."""
        version, exceptions = self.version, self._exceptions
        if version == self._usual_version:
            lacking = [socket for socket, theirs in exceptions.items() if theirs != version]
        else:
            current = {socket for socket, theirs in exceptions.items() if theirs == version}
            lacking = list(
                filterfalse(current.__contains__, self.sockets) if current else self.sockets
            )
            self.all_pushed_at = now
        self._usual_version, self._exceptions, self._left = version, {}, set()
        self.changed_at, self.bytes_written = None, 0
        return lacking

    def slice_size(self) -> int:
        frames = len(self.frame) + (len(self.companion.frame) if self.companion else 0)
        return min(self.writes_per_slice, 1 + BYTES_PER_SLICE // max(1, frames))

    def write(self, sockets: list[Descriptor]) -> int:
        """Part of a pass. Returns how many were written to."""
        sockets = self.still_in(sockets)
        return self.note_written(sockets, write_to_all(sockets, self.frame))

    def write_one(self, socket: Descriptor) -> None:
        """The newest frame, outside any pass. A socket whose buffer is full is skipped."""
        if frame := self.frame_for(socket):
            self.note_written([socket], write_to_all([socket], frame))

    def still_in(self, sockets: list[Descriptor]) -> list[Descriptor]:
        """Those that have not left since the pass began."""
        return list(filterfalse(self._left.__contains__, sockets)) if self._left else sockets

    def note_written(self, sockets: list[Descriptor], skipped: list[Descriptor]) -> int:
        if self.version != self._usual_version:
            self._exceptions.update(dict.fromkeys(sockets, self.version))
        elif self._exceptions:
            for socket in self._exceptions.keys() & sockets:
                del self._exceptions[socket]
        if skipped:
            self._exceptions.update(dict.fromkeys(skipped, _SKIPPED))
            metrics.SKIPPED_WRITES.inc(sum(not socket.is_closing() for socket in skipped))
        written = len(sockets) - len(skipped)
        self.bytes_written += written * len(self.frame)
        return written

    def end_pass(self) -> None:
        self.pushing, self._left = False, None


_SKIPPED = object()


class _GroupPair:
    """A group and its companion, for one pass. A socket that lacks both frames gets them in one
    write, which costs hardly more than either."""

    def __init__(self, first: BroadcastGroup, second: BroadcastGroup) -> None:
        self._first, self._second = first, second
        self._lack_first: set[Descriptor] = set()
        self._lack_second: set[Descriptor] = set()

    @property
    def bytes_written(self) -> int:
        return self._first.bytes_written + self._second.bytes_written

    def begin_pass(self, now: float) -> list[Descriptor]:
        first, second = self._first.begin_pass(now), self._second.begin_pass(now)
        self._lack_first, self._lack_second = set(first), set(second)
        return [*first, *filterfalse(self._lack_first.__contains__, second)]

    def write(self, sockets: list[Descriptor]) -> int:
        first = set(self._first.still_in(list(self._lack_first.intersection(sockets))))
        second = set(self._second.still_in(list(self._lack_second.intersection(sockets))))
        both = list(first & second)
        skipped = write_to_all(both, self._first.frame + self._second.frame)
        written = 0
        for group, only in ((self._first, first - second), (self._second, second - first)):
            written += group.note_written(both, skipped) + group.write(list(only))
        return written

    def end_pass(self) -> None:
        self._first.end_pass()
        self._second.end_pass()


class _Pass:
    __slots__ = ("began", "changed_at", "cost", "group", "remaining", "writer", "written")

    def __init__(self, group: BroadcastGroup, now: float) -> None:
        self.group = group
        self.began = now
        self.changed_at = group.changed_at or now
        group.is_urgent = False
        self.writer = _GroupPair(group, group.companion) if group.companion else group
        self.remaining = self.writer.begin_pass(now)
        self.cost = 0.0
        self.written = 0


class Broadcaster:
    def __init__(self, cores: float = 1) -> None:
        """`cores` is how much of a core this node can count on."""
        self._pacer = PushPace(cores)
        # A group stands for a pass that has yet to begin, which may mean encoding a long list.
        self._passes: deque[_Pass | BroadcastGroup] = deque()
        self._loop = asyncio.get_running_loop()
        self._yielded_at = 0.0
        self._delay = self._delay_ends = 0.0  # the longest of any group, until its next pass

    def publish(self, group: BroadcastGroup, frame: bytes, version: Hashable) -> None:
        """A frame with the same version as the last is kept, and starts no pass."""
        is_news = version != group.version
        group.frame, group.version = frame, version
        if is_news and group.sockets:
            self.push(group)

    def publish_with(self, group: BroadcastGroup, frame: bytes) -> None:
        """A frame for the group's companion. It is its own version."""
        companion = group.companion
        assert companion is not None
        is_news = frame != companion.version
        companion.frame = companion.version = frame
        if is_news and companion.sockets:
            self.push(group)

    def push(self, group: BroadcastGroup) -> None:
        if group.changed_at is None:
            group.changed_at = monotonic()
        if not group.pushing:
            self._begin_when_allowed(group)

    def set_stale(self, group: BroadcastGroup, is_stale: bool) -> None:
        """For the change that is waiting. Only the least gap holds up a new stale mark."""
        was_stale, group.is_stale = group.is_stale, is_stale
        if is_stale and not was_stale:
            group.is_urgent = group.changed_at is not None
            if group.wait:
                group.wait.cancel()
                self._begin_when_allowed(group)

    def delay(self) -> float:
        """Seconds for which a change may now wait for its push, because the node is busy."""
        return self._delay if monotonic() < self._delay_ends else 0.0

    def _begin_when_allowed(self, group: BroadcastGroup) -> None:
        group.pushing, group.wait = True, None
        now = monotonic()
        allowed = group.next_push if group.is_urgent else max(group.next_push, group.affordable_at)
        if now < allowed:
            # The loop's timers count whole milliseconds.
            delay = allowed - now + 0.001
            group.wait = self._loop.call_later(delay, self._begin_when_allowed, group)
            return
        if not self._passes:
            self._yield(now)
        self._passes.append(group)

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
            if isinstance(current, BroadcastGroup):
                current = _Pass(current, now)
            size = current.group.slice_size()
            sockets = current.remaining[-size:]
            del current.remaining[-size:]
            current.written += current.writer.write(sockets)
            # By the wall clock, so that a node which has to share its core pushes less often.
            started, now = now, monotonic()
            current.cost += now - started
            if current.remaining:
                self._passes.append(current)
            else:
                finished.append(current)
            if now >= ends:
                break
        if self._passes:
            self._yield(now)
        for current in finished:
            self._finish(current, now)

    def _finish(self, done: _Pass, now: float) -> None:
        group = done.group
        metrics.PUSH_DELAY.observe(now - done.changed_at)
        metrics.PUSHES.inc(done.written)
        group.next_push = done.began + group.least_gap
        group.affordable_at = done.began + self._pacer.gap_after(
            id(group),
            now,
            seconds=done.cost,
            size=done.writer.bytes_written,
            least=group.least_gap,
            longest=group.longest_gap,
        )
        is_held_back = group.affordable_at > group.next_push
        delay = (max(now, group.affordable_at) if is_held_back else now) - done.began
        if delay >= self.delay():
            self._delay, self._delay_ends = delay, now + delay
        done.writer.end_pass()
        if group.changed_at is not None:
            self._begin_when_allowed(group)
