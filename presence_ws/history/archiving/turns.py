"""Writes into visits when their viewers turned away, and back. See away.py."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, bindparam, literal, select

from presence_ws.history.away import OPEN, restated
from presence_ws.history.database import select_in
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import open_visits, visits
from presence_ws.history.tallying import recount


class _News(NamedTuple):
    away: str
    since: int
    until: int | None  # or else until the end of the visit that has `since`


class TurnWriter:
    def __init__(self) -> None:
        self._news = defaultdict[tuple[int, str], list[_News]](list)  # by a room's id and a viewer
        self._by_shard = defaultdict[int, set[str]](set)

    def turn(self, room: RoomRow, viewer: str, at: int, *, is_away: bool) -> None:
        self._add(room, viewer, _News(str(at) if is_away else "", at, None))

    def correct(self, room: RoomRow, viewer: str, account: list[Any], doubt_at: int) -> None:
        """By a node's own account, as in away.lua. What history knew already stays."""
        unsent_from, held_until, spells = account
        since = max(spells[0][0], min(unsent_from, doubt_at or OPEN))
        away = " ".join(str(moment or OPEN) for spell in spells for moment in spell)
        self._add(room, viewer, _News(away, since, held_until or OPEN))

    def _add(self, room: RoomRow, viewer: str, news: _News) -> None:
        self._news[room.id, viewer].append(news)
        self._by_shard[room.shard].add(viewer)

    def save(self, connection: Connection) -> None:
        """After the visits are saved, since a turn goes into whichever one has its moment."""
        for table in (open_visits, visits) if self._news else ():
            changes, changed = [], []
            for visit, room_id, viewer, stored, start, end in self._load(connection, table):
                away = stored
                for news, since, until in self._news.get((room_id, viewer), ()):
                    if until or start <= since:
                        away = restated(away, (start, end), (news, since, until or end))
                if away != stored:
                    changes.append({"visit": visit, "away": away})
                    changed.append((room_id, viewer, end))
            if changes:
                connection.execute(table.update().filter_by(id=bindparam("visit")), changes)
            if table is visits:
                recount(connection, changed)

    def _load(self, connection: Connection, table: Table) -> Iterator[Any]:
        query = select(*table.c["id", "room_id", "viewer", "away", "joined_at"])
        query = query.where(table.c.away.is_not(None))
        if table is open_visits:
            query = query.add_columns(literal(OPEN, literal_execute=True))
            for shard, viewers in self._by_shard.items():
                in_shard = query.where(table.c.shard == shard)
                yield from select_in(connection, in_shard, table.c.viewer, viewers)
            return
        earliest = min(each.since for news in self._news.values() for each in news)
        query = query.add_columns(visits.c.left_at).where(visits.c.left_at > earliest)
        yield from select_in(connection, query, table.c.viewer, {key[1] for key in self._news})
