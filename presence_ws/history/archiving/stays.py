"""Merges the stays that nodes report after an outage into visits, users' days and `uv`."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import select

from presence_ws.core.days import days_between
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.archiving.visits import VisitWriter
from presence_ws.history.database import chunks, insert, select_in, upsert
from presence_ws.history.rows import DayRow, RoomRow, ShardRow
from presence_ws.history.schema import SITE_ID, days, open_visits, visits
from presence_ws.history.sketch import Sketch

OPEN = 2**62  # the end of a visit that has none yet
Pair = tuple[int, str]  # a room's id and a viewer


class ReportedStay(NamedTuple):
    room: str
    viewer: str
    start: int
    end: int  # false if Redis has the viewer now, and so will tell when they leave
    continues: bool  # the viewer was there before `start`


@dataclass
class _Piece:
    """A visit, a stay, or several that touch."""

    start: int
    end: int
    joins_from: int  # it is one with an earlier piece that lasts until then
    roll: int = 0
    ids: list[int] = field(default_factory=list)


def merge_stays(cache: RoomCache, shard: ShardRow, stays: list[ReportedStay], since: int) -> None:
    """A stay that continues is part of the viewer's last visit, if that lasted until `since`."""
    if not stays:
        return
    named = cache.rooms(stay.room for stay in stays)
    writer = VisitWriter(cache, shard, ())
    pieces = defaultdict[Pair, list[_Piece]](list)
    seen = defaultdict[tuple[int, date], set[str]](set)
    day_of = cache.calendar.day_of
    for name, viewer, start, end, continues in stays:
        room = named[name]
        start = max(start, room.erased // 1000)
        if end and end < start:
            continue
        joins_from = min(since, start) if continues else start
        pieces[room.id, viewer].append(
            _Piece(start, end or OPEN, joins_from, 0 if end else shard.roll)
        )
        writer.welcome(room, viewer, start, ranked=not end or end >= room.show_id)
        room.active_at = max(room.active_at, shard.heard_at)
        for day in days_between(day_of(start), day_of(end or max(start, shard.heard_at))):
            writer.mark_day(viewer, cache.calendar.start_of(day))
            seen[room.id, day].add(viewer)
    if pieces:
        _rewrite_visits(cache, shard, {room.id: room for room in named.values()}, pieces)
        writer.save()
        _count_in_days(cache, seen)


def _rewrite_visits(
    cache: RoomCache, shard: ShardRow, by_id: dict[int, RoomRow], stays: dict[Pair, list[_Piece]]
) -> None:
    connection, site = cache.connection, cache.room("")
    stored = _load(cache, shard, stays)
    replaced: list[int] = []
    opened: list[dict[str, Any]] = []
    closed: list[dict[str, Any]] = []
    for (room_id, viewer), reported in stays.items():
        for piece in _union(stored[room_id, viewer] + reported):
            replaced += piece.ids
            visit = min(piece.ids) if piece.ids else cache.new_id()
            row = {"id": visit, "viewer": viewer, "room_id": room_id, "joined_at": piece.start}
            if piece.end == OPEN:
                opened.append(row | {"roll": piece.roll, "shard": shard.id})
            else:
                closed.append(row | {"left_at": piece.end})
                for room in (by_id[room_id], site):
                    room.longest_visit = max(room.longest_visit, piece.end - piece.start)
    for table, rows in ((open_visits, opened), (visits, closed)):
        for some in chunks(replaced, 500):
            connection.execute(table.delete().where(table.c.id.in_(some)))
        insert(connection, table.insert(), rows)


def _load(
    cache: RoomCache, shard: ShardRow, stays: dict[Pair, list[_Piece]]
) -> defaultdict[Pair, list[_Piece]]:
    """The visits that these stays may touch."""
    connection, viewers = cache.connection, {viewer for _, viewer in stays}
    earliest = min(piece.joins_from for pieces in stays.values() for piece in pieces)
    found = defaultdict[Pair, list[_Piece]](list)
    query = select(*visits.c["id", "room_id", "viewer", "joined_at", "left_at"])
    query = query.where(visits.c.left_at >= earliest)
    for visit, room_id, viewer, start, end in select_in(
        connection, query, visits.c.viewer, viewers
    ):
        found[room_id, viewer].append(_Piece(start, end, start, ids=[visit]))
    query = select(*open_visits.c["id", "room_id", "viewer", "joined_at", "roll"])
    query = query.where(open_visits.c.shard == shard.id)
    for visit, room_id, viewer, start, roll in select_in(
        connection, query, open_visits.c.viewer, viewers
    ):
        found[room_id, viewer].append(_Piece(start, OPEN, start, roll, [visit]))
    return found


def _union(pieces: Collection[_Piece]) -> list[_Piece]:
    merged: list[_Piece] = []
    for piece in sorted(pieces, key=attrgetter("start", "joins_from")):
        if merged and (last := merged[-1]).end >= piece.joins_from:
            last.end, last.roll = max(last.end, piece.end), max(last.roll, piece.roll)
            last.ids += piece.ids
        else:
            merged.append(piece)
    return merged


def _count_in_days(cache: RoomCache, seen: dict[tuple[int, date], set[str]]) -> None:
    """Redis counts only in the present day, and an outage may have begun on another."""
    sketches = defaultdict[tuple[int, date], Sketch](Sketch)
    for (room_id, day), viewers in seen.items():
        sketches[SITE_ID, day].add(sketches[room_id, day].add_items(viewers))
    query = select(days).where(days.c.day.in_({day for _, day in seen}))
    found = select_in(cache.connection, query, days.c.room_id, {key[0] for key in sketches})
    stored = {(row.room_id, row.day): DayRow(**row._asdict()) for row in found}
    rows = []
    for key, sketch in sketches.items():
        row = stored.get(key) or DayRow(*key)
        sketch.add_stored(row.uv_sketch)
        row.uv, row.uv_sketch = sketch.count(), sketch.to_stored()
        rows.append(vars(row))
    upsert(cache.connection, days, rows)
