"""A node's connections, by viewer and room.

One id may have thousands of them, so adding, finding or removing one never reads the others.
"""

from collections.abc import Collection, KeysView, Sequence
from itertools import chain

from presence_ws.core.ids import NO_ROOM
from presence_ws.presence.connection import Connection

# A dict serves as a set with an order.
InRoom = dict[Connection, None]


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
            own = self._by_viewer[connection.viewer] = {own.room: {own: None}}
        in_room = own.setdefault(connection.room, {})
        in_room.pop(connection, None)
        in_room[connection] = None

    def remove(self, connection: Connection) -> None:
        room, viewer = connection.room, connection.viewer
        own = self._by_viewer[viewer]
        if isinstance(own, Connection):
            del self._by_viewer[viewer]
            return
        del own[room][connection]
        if not own[room]:
            del own[room]
        if len(own) == 1:
            [in_room] = own.values()
            if len(in_room) == 1:
                [self._by_viewer[viewer]] = in_room
