"""A node's connections, by viewer and room.

One id may have thousands of them, so adding, finding or removing one never reads the others.
"""

from collections.abc import Collection, KeysView, Sequence
from itertools import chain

from presence_ws.core.ids import NO_ROOM
from presence_ws.presence.connection import Connection


class InRoom(dict[Connection, None]):
    """A set with an order, which counts its connections' statuses."""

    __slots__ = ("away", "online")

    def __init__(self, first: Connection) -> None:
        self[first] = None
        self.online = self.away = 0
        self.count(first, 1)

    def count(self, connection: Connection, more: int) -> None:
        if connection.status == "online":
            self.online += more
        elif connection.status:
            self.away += more


class ConnectionIndex:
    def __init__(self) -> None:
        # Most viewers have one connection, and a dict would be the largest object that they own.
        self._by_viewer: dict[str, Connection | dict[str, InRoom]] = {}
        self.viewers: KeysView[str] = self._by_viewer.keys()

    def in_room(self, room: str, viewer: str) -> InRoom | tuple[Connection, ...]:
        """In the order of `add`. Copy it before adding or removing any."""
        own = self._by_viewer.get(viewer)
        if isinstance(own, dict):
            return own.get(room, ())
        return (own,) if own and own.room == room else ()

    def rooms_of(self, viewer: str) -> Collection[str]:
        own = self._by_viewer.get(viewer)
        return own.keys() if isinstance(own, dict) else (own.room,) if own else ()

    def in_place(self, place: str, viewer: str) -> Sequence[Connection]:
        """Those in a room, or all of them on the site."""
        own = self._by_viewer.get(viewer)
        if isinstance(own, dict):
            return list(own.get(place, ()) if place else chain.from_iterable(own.values()))
        return (own,) if own and place in (own.room, NO_ROOM) else ()

    def add(self, connection: Connection) -> None:
        """As the last in its room, even if it is there already."""
        own = self._by_viewer.setdefault(connection.viewer, connection)
        if own is connection:
            return
        if isinstance(own, Connection):
            own = self._by_viewer[connection.viewer] = {own.room: InRoom(own)}
        in_room = own.get(connection.room)
        if in_room is None:
            own[connection.room] = InRoom(connection)
            return
        if connection in in_room:
            del in_room[connection]
        else:
            in_room.count(connection, 1)
        in_room[connection] = None

    def set_status(self, connection: Connection, status: str | None) -> None:
        in_room = self.in_room(connection.room, connection.viewer)
        if isinstance(in_room, tuple):
            connection.status = status
            return
        in_room.count(connection, -1)
        connection.status = status
        in_room.count(connection, 1)

    def is_away(self, room: str, viewer: str) -> bool:
        """On all of their connections to that room."""
        in_room = self.in_room(room, viewer)
        if isinstance(in_room, tuple):
            return any(each.status == "away" for each in in_room)
        return in_room.away > 0 and not in_room.online

    def remove(self, connection: Connection) -> None:
        room, viewer = connection.room, connection.viewer
        own = self._by_viewer[viewer]
        if isinstance(own, Connection):
            del self._by_viewer[viewer]
            return
        del own[room][connection]
        own[room].count(connection, -1)
        if not own[room]:
            del own[room]
        if len(own) == 1:
            [in_room] = own.values()
            if len(in_room) == 1:
                [self._by_viewer[viewer]] = in_room
