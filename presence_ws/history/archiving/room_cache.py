"""The rooms that one transaction works on: read once, written once."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from sqlalchemy import Connection, select

from presence_ws.core.days import Calendar
from presence_ws.core.ids import shard_of
from presence_ws.history.database import execute_among, upsert
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import archive, rooms

_NAMED = (
    f"SELECT {', '.join(each.name for each in fields(RoomRow))} FROM {rooms.name} WHERE name IN"
)
_LAST_ID, _SET_LAST_ID = select(archive.c.last_id), archive.update()


class RoomCache:
    def __init__(self, connection: Connection, calendar: Calendar) -> None:
        self.connection = connection
        self.calendar = calendar
        self._rooms: dict[str, RoomRow] = {}
        self._stored_shows: dict[str, int] = {}  # each room's `show_id`, as the table has it
        self._last_id = 0

    def new_id(self) -> int:
        """For a room or a visit. Ids keep visits of the same millisecond in order of arrival."""
        if not self._last_id:
            self._last_id = self.connection.execute(_LAST_ID).scalar_one()
        self._last_id += 1
        return self._last_id

    def rooms(self, names: Iterable[str]) -> dict[str, RoomRow]:
        """The rooms of these names, new ones too. The site's name is empty."""
        wanted = dict.fromkeys(names)
        missing = [name for name in wanted if name not in self._rooms]
        for row in execute_among(self.connection, _NAMED, missing):
            room = RoomRow(*row)
            room.kept = bool(room.kept)
            self._rooms[room.name], self._stored_shows[room.name] = room, room.show_id
        for name in missing:
            if name not in self._rooms:
                self._rooms[name] = RoomRow(self.new_id(), name, shard_of(name))
        return {name: self._rooms[name] for name in wanted}

    def room(self, name: str) -> RoomRow:
        return self.rooms([name])[name]

    def where(self, *conditions: Any) -> list[RoomRow]:
        self.save()
        found = self.connection.scalars(select(rooms.c.name).where(*conditions)).all()
        return list(self.rooms(found).values())

    def save_new_shows(self) -> None:
        """Make the table say which show each room is in, for a query that goes by that."""
        stored = self._stored_shows
        moved = [room for room in self._rooms.values() if room.show_id != stored.get(room.name, 0)]
        upsert(self.connection, rooms, [vars(room) for room in moved], _changing)
        stored.update((room.name, room.show_id) for room in moved)

    def save(self) -> None:
        upsert(self.connection, rooms, [vars(room) for room in self._rooms.values()], _changing)
        self._rooms.clear()
        self._stored_shows.clear()
        if self._last_id:
            self.connection.execute(_SET_LAST_ID, {"last_id": self._last_id})


def _changing(new: Any) -> dict[str, Any]:
    """SQLite rewrites the index of a column that is set, even to the value that it has."""
    return {column.name: column for column in new if column.name not in ("id", "name")}
