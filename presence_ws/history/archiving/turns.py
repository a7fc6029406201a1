"""Writes into visits when their viewers turned away, and back. See away.py."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Table, bindparam, select

from presence_ws.history.away import with_turn
from presence_ws.history.database import select_in
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import open_visits, visits


class TurnWriter:
    def __init__(self) -> None:
        # By a room's id and a viewer: when, and whether they were away from then on.
        self._turns = defaultdict[tuple[int, str], list[tuple[int, bool]]](list)
        self._by_shard = defaultdict[int, set[str]](set)

    def turn(self, room: RoomRow, viewer: str, at: int, *, is_away: bool) -> None:
        self._turns[room.id, viewer].append((at, is_away))
        self._by_shard[room.shard].add(viewer)

    def save(self, connection: Connection) -> None:
        """After the visits are saved, since a turn goes into whichever one has its moment."""
        for table in (open_visits, visits) if self._turns else ():
            changes = []
            for visit, room_id, viewer, stored, joined_at, *end in self._load(connection, table):
                away = stored
                for at, is_away in self._turns.get((room_id, viewer), ()):
                    if not end or at < end[0]:
                        away = with_turn(away, max(at, joined_at), is_away=is_away)
                if away != stored:
                    changes.append({"visit": visit, "away": away})
            if changes:
                connection.execute(table.update().filter_by(id=bindparam("visit")), changes)

    def _load(self, connection: Connection, table: Table) -> Iterator[Any]:
        query = select(*table.c["id", "room_id", "viewer", "away", "joined_at"])
        query = query.where(table.c.away.is_not(None))
        if table is open_visits:
            for shard, viewers in self._by_shard.items():
                yield from select_in(
                    connection, query.filter_by(shard=shard), table.c.viewer, viewers
                )
            return
        earliest = min(at for turns in self._turns.values() for at, _ in turns)
        query = query.add_columns(visits.c.left_at).where(visits.c.left_at > earliest)
        yield from select_in(connection, query, table.c.viewer, {key[1] for key in self._turns})
