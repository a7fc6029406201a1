"""The `queue` message, and its pace. Everybody has another place, so no two share a frame."""

import asyncio
from collections.abc import Iterable
from time import monotonic
from typing import NamedTuple, Protocol

import orjson

from presence_ws import metrics
from presence_ws.core.errors import Refusal
from presence_ws.gateway.messages import shortest
from presence_ws.presence.waiters import Waiter
from presence_ws.transport.frames import text_frame

# The places that are told of every change, and the least seconds between two messages to them.
FRONT, FRONT_GAP = 100, 0.4
# About a millisecond's worth.
WRITES_PER_TURN = 100


class WaitingPage(Protocol):
    """One room on one socket, while it waits."""

    viewer: str

    @property
    def room(self) -> str: ...

    def on_place(self, frame: bytes) -> None: ...

    def on_seat(self) -> None:
        """It waits no longer, and must enter the room now."""

    def on_refused(self, refusal: Refusal) -> None:
        """It must leave the line."""


class LineState(NamedTuple):
    """What all the messages of one line have in common."""

    waiting: int | None  # None if it is hidden
    stale: bool
    interval: float


class ShownLine(Protocol):
    state: LineState


def queue_message(room: str, place: int, state: LineState) -> dict[str, object]:
    waiting, stale, interval = state
    message: dict[str, object] = {"type": "queue", "room": room, "place": place}
    if waiting is None:
        message["hidden"] = True
    else:
        # The place may be some seconds older than the length.
        message["waiting"] = max(waiting, place)
    message["interval"] = shortest(interval)
    if stale:
        message["stale"] = True
    return message


class LineEntrant:
    """A waiter who has open sockets."""

    __slots__ = ("line", "pages", "stamp", "told_place", "told_state", "waiter")

    def __init__(self, line: ShownLine, waiter: Waiter) -> None:
        self.line = line
        self.waiter = waiter
        self.stamp = waiter.stamp  # as it was when the node's list was sorted by it
        self.pages: tuple[WaitingPage, ...] = ()
        self.told_place, self.told_state = waiter.place, line.state

    def frame(self) -> bytes:
        waiter = self.waiter
        return text_frame(orjson.dumps(queue_message(waiter.room, waiter.place, self.line.state)))

    def tell_news(self) -> int:
        """Returns how many messages that took."""
        place, state = self.waiter.place, self.line.state
        if place == self.told_place and state == self.told_state:
            return 0
        self.told_place, self.told_state = place, state
        frame = self.frame()
        for page in self.pages:
            page.on_place(frame)
        return len(self.pages)


class _Passes:
    """Tells entrants their news, a few in each turn of the loop. Later ones share the next pass."""

    def __init__(self, gap: float) -> None:
        self._gap = gap
        self._next: dict[LineEntrant, None] = {}
        self._next_at = 0.0
        self._is_busy = False

    def add(self, entrant: LineEntrant) -> None:
        self._next[entrant] = None
        if not self._is_busy:
            self._plan()

    def _plan(self) -> None:
        self._is_busy = bool(self._next)
        if self._is_busy:
            asyncio.get_running_loop().call_later(max(0, self._next_at - monotonic()), self._begin)

    def _begin(self) -> None:
        remaining, self._next = list(reversed(self._next)), {}
        self._next_at = monotonic() + self._gap
        self._write(remaining)

    def _write(self, remaining: list[LineEntrant]) -> None:
        metrics.PUSHES.inc(sum(map(LineEntrant.tell_news, remaining[-WRITES_PER_TURN:])))
        del remaining[-WRITES_PER_TURN:]
        if remaining:
            asyncio.get_running_loop().call_soon(self._write, remaining)
        else:
            self._plan()


class LinePushes:
    def __init__(self) -> None:
        # Those behind need no gap of their own, since their places are read seldom.
        self._front, self._behind = _Passes(FRONT_GAP), _Passes(0)

    def tell(self, entrants: Iterable[LineEntrant]) -> None:
        for entrant in entrants:
            (self._front if entrant.waiter.place <= FRONT else self._behind).add(entrant)
