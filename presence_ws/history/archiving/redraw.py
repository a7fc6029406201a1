"""Makes a shard's curves and days agree with its visits, after late events have changed those."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import date
from itertools import groupby
from operator import attrgetter

from sqlalchemy import bindparam, literal, select

from presence_ws.core.days import MINUTE, days_between
from presence_ws.history import away
from presence_ws.history.archiving.curve import CurveWriter
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.archiving.shows import unsettle
from presence_ws.history.archiving.unique_viewers import count_in_days
from presence_ws.history.archiving.visits import VisitWriter
from presence_ws.history.away import OPEN
from presence_ws.history.database import chunks, execute_among, insert_tuples, select_in
from presence_ws.history.rows import RoomRow, ShardRow
from presence_ws.history.schema import open_visits, rooms, shows, sign_ins, visits

ROOMS_PER_STEP = 500


@dataclass(order=True, slots=True)
class _Visit:
    room_id: int
    viewer: str
    start: int
    end: int
    id: int
    away: str | None


def redraw(cache: RoomCache, shard: ShardRow, now: int) -> None:
    """From `shard.redraw_from` on. All events up to now must have been applied."""
    since, shard.redraw_from = shard.redraw_from, 0
    in_use = (rooms.c.viewers > 0) | (rooms.c.active_at >= since)
    for some in chunks(cache.where(rooms.c.shard == shard.id, in_use), ROOMS_PER_STEP):
        starts = {room.id: _start_of(room, since) for room in some}
        found = _unite(cache, shard, some, _load(cache, some, min(starts.values())))
        _draw(cache, some, starts, found, now)
        if cache.calendar.day_of(since) != cache.calendar.day_of(now):
            _count_in_each_day(cache, shard, found, since, now)
    unsettle(cache.connection, shard.id, since)
    # By this, settling.py tells that a summary which it was making is out of date.
    shard.roll += 1


def _start_of(room: RoomRow, since: int) -> int:
    """As late as can be, since an erased viewer's time is in the curve and in no visit.

    Steps that were taken after `since` can only be undone by whole minutes.
    """
    return since if room.since <= since else since - since % MINUTE


def _load(cache: RoomCache, some: list[RoomRow], since: int) -> list[_Visit]:
    ids, longest = [room.id for room in some], max(room.longest_visit for room in some)
    ended = select(*visits.c["room_id", "viewer", "joined_at", "left_at", "id", "away"]).where(
        visits.c.room_id.in_(ids), visits.c.joined_at >= since - longest, visits.c.left_at >= since
    )
    going_on = select(
        *open_visits.c["room_id", "viewer", "joined_at"],
        literal(OPEN, literal_execute=True),
        *open_visits.c["id", "away"],
    ).where(open_visits.c.room_id.in_(ids))
    return [_Visit(*row) for query in (ended, going_on) for row in cache.connection.execute(query)]


def _unite(
    cache: RoomCache, shard: ShardRow, some: list[RoomRow], found: list[_Visit]
) -> list[_Visit]:
    """Make one of each viewer's visits that overlap or touch. Returns the visits that remain."""
    united: list[_Visit] = []
    parts: list[tuple[_Visit, list[_Visit]]] = []  # each that has grown, with its parts
    for _, theirs in groupby(sorted(found), attrgetter("room_id", "viewer")):
        last = None
        for visit in theirs:
            if last is None or last.end < visit.start:
                united.append(last := visit)
                continue
            if not parts or parts[-1][0] is not last:
                parts.append((last, [replace(last)]))
            parts[-1][1].append(visit)
            last.end = max(last.end, visit.end)
    if parts:
        _replace(cache, shard, {room.id: room for room in some}, parts)
    return united


def _replace(
    cache: RoomCache,
    shard: ShardRow,
    by_id: dict[int, RoomRow],
    parts: list[tuple[_Visit, list[_Visit]]],
) -> None:
    connection, site = cache.connection, cache.room("")
    replaced = [part.id for _, own in parts for part in own]
    claims = select_in(connection, select(sign_ins.c.visit_id), sign_ins.c.visit_id, replaced)
    claimed = {row.visit_id for row in claims}
    opened, closed = [], []
    for visit, own in parts:
        ids = [part.id for part in own]
        known = [(part.away, part.start, part.end) for part in own if part.away is not None]
        turns = away.united(known, visit.end) if len(known) == len(own) else None
        # A user's claim on a guest's visit goes by its id.
        row = (min(claimed.intersection(ids) or ids), visit.viewer, visit.room_id, visit.start)
        if visit.end == OPEN:
            opened.append((*row, shard.roll, shard.id, turns))
        else:
            closed.append((*row, visit.end, turns))
            for room in (by_id[visit.room_id], site):
                room.longest_visit = max(room.longest_visit, visit.end - visit.start)
    for table in (open_visits, visits):
        execute_among(connection, f"DELETE FROM {table.name} WHERE id IN", replaced)
    insert_tuples(connection, open_visits, opened)
    insert_tuples(connection, visits, closed)


def _draw(
    cache: RoomCache, some: list[RoomRow], starts: dict[int, int], found: list[_Visit], now: int
) -> None:
    changes = defaultdict[int, Counter[int]](Counter)  # of each room's count, at each moment
    for visit in found:
        steps, start = changes[visit.room_id], starts[visit.room_id]
        steps[min(max(visit.start, start), now)] += 1
        if visit.end != OPEN:
            steps[min(max(visit.end, start), now)] -= 1
    curve, peaks = CurveWriter(cache), []
    for room in some:
        steps, start = changes[room.id], starts[room.id]
        count, peak = steps.pop(start, 0), 0
        curve.go_back(room, start, count)
        for at in sorted({*steps, now}):
            if at > room.show_id:
                peak = max(peak, count)
            count += steps[at]
            curve.step(room, at, count)
        peaks.append({"room": room.id, "show": room.show_id, "highest": max(peak, count)})
    curve.save()
    lower = shows.update().where(
        shows.c.room_id == bindparam("room"),
        shows.c.id == bindparam("show"),
        shows.c.peak < bindparam("highest"),
    )
    cache.connection.execute(lower.values(peak=bindparam("highest")), peaks)


def _count_in_each_day(
    cache: RoomCache, shard: ShardRow, found: list[_Visit], since: int, now: int
) -> None:
    calendar, writer = cache.calendar, VisitWriter(cache, shard, ())
    seen = defaultdict[tuple[int, date], list[str]](list)
    for visit in found:
        first, last = max(visit.start, since), min(visit.end, now)
        for day in days_between(calendar.day_of(first), calendar.day_of(last)):
            seen[visit.room_id, day].append(visit.viewer)
            writer.mark_day(visit.viewer, calendar.start_of(day))
    writer.save()
    count_in_days(cache.connection, seen)
