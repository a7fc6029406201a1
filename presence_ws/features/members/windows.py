"""The windows of members that a node follows in one shard. They ride on its sync calls."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from presence_ws.features.members.pages import Member, MemberPage

# In all the windows of one call, so that no script runs for long.
MEMBERS_PER_CALL = 500


def parse_member(row: list[Any]) -> Member:
    viewer, since, info, state, status = row
    return Member(viewer, int(since), info or None, state or None, status)


def parse_page(result: list[Any]) -> MemberPage:
    """From member_list.read."""
    users, rows, has_more, awaits_repair = result
    return MemberPage(users, tuple(map(parse_member, rows)), has_more, awaits_repair)


class WindowListener(Protocol):
    size: int  # how many members it wants

    def on_changed(self) -> None:
        """The list may have changed. It is for the listener to ask for a read."""

    def on_window(self, window: MemberPage, size: int, *, is_incomplete: bool) -> None:
        """`size` is what was asked for. `is_incomplete` means that Redis may lack members."""

    def on_stale(self, *, is_unanswered: bool) -> None:
        """The last window may be out of date, until the next one."""


class ShardWindows:
    def __init__(self, want_call: Callable[[], None]) -> None:
        self._want_call = want_call
        self._listeners: dict[str, WindowListener] = {}
        self._reads: dict[str, None] = {}
        self._in_flight: list[tuple[str, int]] = []
        self._is_stale = False

    def follow(self, room: str, listener: WindowListener) -> None:
        self._listeners[room] = listener

    def unfollow(self, room: str) -> None:
        del self._listeners[room]
        self._reads.pop(room, None)

    def read(self, room: str) -> None:
        self._reads[room] = None
        self._want_call()

    def on_changed(self, rooms: Iterable[str]) -> None:
        for listener in filter(None, map(self._listeners.get, rooms)):
            listener.on_changed()

    # From the shard's sync.

    def waiting(self) -> int:
        return len(self._reads)

    def add_to(self, request: dict[str, Any]) -> None:
        budget = MEMBERS_PER_CALL
        while self._reads and budget > 0:
            room = next(iter(self._reads))
            del self._reads[room]
            self._in_flight.append((room, self._listeners[room].size))
            budget -= self._listeners[room].size
        if self._in_flight:
            request["windows"] = self._in_flight

    def on_failure(self) -> None:
        asked, self._in_flight = self._in_flight, []
        self._reads.update({room: None for room, _ in asked if room in self._listeners})

    def on_outage(self) -> None:
        self._mark_stale(is_unanswered=True)

    def _mark_stale(self, *, is_unanswered: bool) -> None:
        self._is_stale = True
        for listener in list(self._listeners.values()):
            listener.on_stale(is_unanswered=is_unanswered)

    def on_reply(
        self, reply: dict[str, Any], *, stale: bool, is_incomplete: bool, missed_changes: bool
    ) -> None:
        asked, self._in_flight = self._in_flight, []
        is_current_again = self._is_stale and not stale
        if stale and not self._is_stale:
            self._mark_stale(is_unanswered=False)
        self._is_stale = stale
        if not self._listeners:
            return
        if missed_changes or is_current_again:
            changed = set(self._listeners)
        else:
            changed = {*reply["changed"], *reply.get("members_changed", ())}
        self.on_changed(changed.difference(room for room, _ in asked))
        for (room, size), result in zip(asked, reply.get("windows", ()), strict=True):
            if listener := self._listeners.get(room):
                window = parse_page(result)
                window = window._replace(stale=stale or window.stale)
                listener.on_window(window, size, is_incomplete=is_incomplete)
