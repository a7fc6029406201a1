"""One browser is one viewer: a user counts in place of its guest. See lua/lib/browsers.lua."""

from collections.abc import Callable

from presence_ws.core.ids import NO_ROOM
from presence_ws.presence.beats import Beats
from presence_ws.presence.connection import Connection
from presence_ws.presence.connection_index import ConnectionIndex
from presence_ws.presence.entries import COVERED, WAS_USER
from presence_ws.presence.outbox import Key, Outbox


class Browsers:
    """A browser goes by the id of its guest."""

    def __init__(
        self,
        connections: ConnectionIndex,
        beats: Beats,
        clock: Callable[[], int],
        *,
        outbox_of: Callable[[str], Outbox],
        restate: Callable[[str, str], None],
        remove: Callable[[Connection], None],
    ) -> None:
        self._connections = connections
        self._beats = beats
        self._clock = clock
        self._outbox_of = outbox_of
        self._restate = restate
        self._remove = remove
        # By a place and a guest: users' connections from that browser, which its record must show.
        self.in_browser: dict[Key, set[Connection]] = {}
        # By a guest: the last user to come from that browser, and how many connections did.
        self._user_in: dict[str, tuple[str, int]] = {}

    def _all(self, room: str, viewer: str) -> list[Connection]:
        return list(self._connections.in_room(room, viewer))

    def sign_in(self, connection: Connection, guest: str) -> None:
        room, user = connection.room, connection.viewer
        self._user_in[guest] = user, self._user_in.get(guest, ("", 0))[1] + 1
        is_known, is_here = False, guest in self._connections.viewers
        for each in self._connections.in_place(NO_ROOM, user):
            if each.browser == guest and each is not connection:
                is_known |= each.room == room
                is_here |= each.covers
        for place in (room, NO_ROOM) if room else (NO_ROOM,):
            if is_here:
                self.on_signed_in(place, guest, user)
            if not is_known:
                self._outbox_of(place or guest).sign_in(place, guest, user)

    def on_signed_in(self, place: str, guest: str, user: str) -> None:
        """The guest is, or was just now, in the browser that the user is in.

        A user who only sends heartbeats is not named, and has changed no node's share.
        """
        for each in self._connections.in_place(place, user):
            if each.browser == guest:
                each.covers = True
                self.in_browser.setdefault((place, guest), set()).add(each)
        for each in self._all(place, guest):
            each.has_grace = False
            if each.until:
                self._remove(each)
        if user:
            self._restate(place, guest)

    def seek_user(self, guest: str) -> None:
        """The guest has come to a browser whose user was here first, perhaps in another room."""
        self._outbox_of(guest).note(NO_ROOM, "sought", NO_ROOM, guest)

    def on_user_sought(self, guest: str) -> None:
        if guest in self._user_in:
            self.on_signed_in(NO_ROOM, guest, self._user_in[guest][0])

    def on_signed_out(self, room: str, user: str) -> None:
        """Somebody else has taken the user's place, from the browser that they had left."""
        self._outbox_of(user).note(NO_ROOM, "replaced", room, user)
        for each in self._all(room, user):
            if each.until:
                self._remove(each)
        self._restate(room, user)

    def on_covered(self, room: str, guest: str) -> None:
        """A user is in the guest's browser. From now on the guest's time there is no visit."""
        self._beats.set_covered(room, guest, True)
        for each in self._all(room, guest):
            each.is_covered = True

    def on_uncovered(self, place: str, guest: str) -> None:
        """No user is in the guest's browser any more: a visit begins, and pages may reload."""
        self._beats.set_covered(place, guest, False)
        for each in self._all(place, guest):
            each.has_grace = True
            if each.is_covered:
                each.is_covered = False
                each.since = each.place = self._clock()

    def on_change(self, connection: Connection, *, has_ended: bool = False) -> None:
        guest = connection.browser or ""
        for place in dict.fromkeys((connection.room, NO_ROOM)) if guest else ():
            listed = self.in_browser.get((place, guest))
            if listed and connection in listed:
                if has_ended:
                    listed.remove(connection)
                if not listed:
                    del self.in_browser[place, guest]
                self._restate(place, guest)

    def on_close(self, connection: Connection, guest: str) -> None:
        """Its grace period begins, in which somebody else may come from that browser."""
        if connection.room != NO_ROOM:
            self.in_browser.setdefault((connection.room, guest), set()).add(connection)
            self._restate(connection.room, guest)

    def on_end(self, connection: Connection, guest: str) -> None:
        self.on_change(connection, has_ended=True)
        user, connections = self._user_in.pop(guest)
        if connections > 1:
            self._user_in[guest] = user, connections - 1

    def entries(self, place: str, guest: str) -> set[str]:
        entries, users = set(), set()
        for each in self.in_browser[place, guest]:
            if each.covers and (place == NO_ROOM or not each.until):
                entries.add(COVERED)
            elif each.status:
                users.add(each.viewer)
        for user in users:
            if all(each.until for each in self._connections.in_room(place, user)):
                entries.add(WAS_USER + user)
        return entries
