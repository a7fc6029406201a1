"""The viewers whose sockets on this node wait in a room's line.

A place is an entry in the node's share of their record, which holds nobody (lua/lib/entries.lua).
It has the grace period that a connection has. Times are milliseconds on Redis's clock.
"""

from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import NamedTuple

from presence_ws.presence.entries import WAITING, WAS_USER
from presence_ws.presence.outbox import Key


class Turn(NamedTuple):
    """Where somebody stands in a line, as Redis has said."""

    stamp: int  # orders the line
    place: int  # from 1
    waiting: int


class Waiter:
    __slots__ = ("left_from", "place", "room", "stamp", "until", "viewer")

    def __init__(self, room: str, viewer: str, turn: Turn) -> None:
        self.room = room
        self.viewer = viewer
        self.stamp = turn.stamp
        self.place = turn.place
        self.until = 0  # zero while they have an open socket
        self.left_from: str | None = None  # the guest id of a user's browser, once that has closed


class Waiters:
    def __init__(
        self,
        clock: Callable[[], int],
        grace: int,
        restate: Callable[[str, str], None],
        on_room: Callable[[str], object],
    ) -> None:
        """`on_room` is told when a room gets its first waiter, and when it loses its last."""
        self.by_room: dict[str, dict[str, Waiter]] = {}
        self.is_releasing = True  # as Registry.stop_releasing
        self._clock = clock
        self._grace = grace
        self._restate = restate
        self._on_room = on_room
        self._closed: dict[str, dict[Waiter, None]] = {}  # by room; the first to end is first
        self._leavers: dict[Key, Waiter] = {}  # by a room and `left_from`

    def get(self, room: str, viewer: str) -> Waiter | None:
        return self.by_room[room].get(viewer) if room in self.by_room else None

    def rooms_of(self, viewer: str) -> list[str]:
        return [room for room, waiters in self.by_room.items() if viewer in waiters]

    def entries(self, room: str, viewer: str, *, is_seated: bool) -> list[str]:
        """What the node's share of that record has because of the line."""
        waiter, leaver = self.get(room, viewer), self._leavers.get((room, viewer))
        entries = [f"{WAITING}{waiter.stamp}"] if waiter and not is_seated else []
        return [*entries, WAS_USER + leaver.viewer] if leaver else entries

    def keys_in(self, room: str) -> Iterator[Key]:
        """Of all the records that have such entries."""
        for waiter in self.by_room[room].values():
            yield room, waiter.viewer
            if waiter.left_from:
                yield room, waiter.left_from

    def add(self, room: str, viewer: str, turn: Turn) -> Waiter:
        """For each of their sockets. Whoever has a place here already keeps the better one."""
        if room not in self.by_room:
            self.by_room[room] = {}
            self._on_room(room)
        waiter = self.by_room[room].get(viewer)
        if waiter:
            self._reopen(waiter)
            waiter.stamp, waiter.place = (
                min(waiter.stamp, turn.stamp),
                min(waiter.place, turn.place),
            )
        else:
            waiter = self.by_room[room][viewer] = Waiter(room, viewer, turn)
        self._restate(room, viewer)
        return waiter

    def leave(self, waiter: Waiter, browser: str | None) -> None:
        """Their last socket has closed. Whoever is next in that browser may take the place."""
        room = waiter.room
        if self.get(room, waiter.viewer) is not waiter or not self.is_releasing:
            return
        waiter.until = self._clock() + self._grace
        self._closed.setdefault(room, {})[waiter] = None
        if browser:
            waiter.left_from, self._leavers[room, browser] = browser, waiter
            self._restate(room, browser)

    def _reopen(self, waiter: Waiter) -> None:
        room, browser = waiter.room, waiter.left_from
        if waiter.until:
            del self._closed[room][waiter]
            if not self._closed[room]:
                del self._closed[room]
        waiter.until, waiter.left_from = 0, None
        if browser and self._leavers.get((room, browser)) is waiter:
            del self._leavers[room, browser]
            self._restate(room, browser)

    def dismiss(self, room: str, viewer: str) -> None:
        if waiter := self.get(room, viewer):
            self._reopen(waiter)
            del self.by_room[room][viewer]
            self._restate(room, viewer)
            if not self.by_room[room]:
                del self.by_room[room]
                self._on_room(room)

    def expire(self, now: int, is_kept: Callable[[str], bool]) -> None:
        """End the grace periods that are over, but for rooms whose places must stay for now."""
        for room, closed in list(self._closed.items()):
            if not is_kept(room):
                for waiter in list(takewhile(lambda each: each.until <= now, closed)):
                    self.dismiss(room, waiter.viewer)
