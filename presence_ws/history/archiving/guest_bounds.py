"""Bounds on what strangers can make SQL keep. The least watched goes first, and leaves a gap.

Rooms that only guests have used are bounded in number. Their days and curves, and guests' visits,
are bounded by what days have beyond an allowance (see surplus.py).
"""

import logging
from collections.abc import Callable, Iterator
from datetime import date

from sqlalchemy import ColumnElement, Connection, false, func, literal, select, true

from presence_ws.core.days import HOUR, Calendar
from presence_ws.history.archiving.erasure import erase_rooms
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.archiving.surplus import Page, Query, Rows, Surplus
from presence_ws.history.database import IN_LIST, Database, chunks
from presence_ws.history.gaps import SOME_ROOM, Data, name_scope, read_gaps, record_gap, room_scope
from presence_ws.history.reports.attendees import select_stays
from presence_ws.history.schema import SITE_ID, days, is_user, minutes, rooms, shards, visits
from presence_ws.history.settling import ShowSettler
from presence_ws.history.tallying import recount

log = logging.getLogger(__name__)

ALLOWANCE = 20  # visits, and rooms used, for each address and day
MINUTES_PER_VISIT = 2  # a row where it begins, and one where it ends
DAYS_PER_ROOM = 20  # on average over --max-guest-rooms
ROOMS_PER_BATCH = 20
GAPS_PER_ROOM = 4
# A node's late report of an outage has the curve drawn again from the visits of that time.
CORRECTED_WITHIN = HOUR

_IS_EMPTY_GUEST_ROOM = ~rooms.c.kept & (rooms.c.viewers == 0)
_ONE = literal(1)
_ROWS_LEFT = 2  # of a day whose curve was dropped, at most
Drop = Callable[[Connection, date, Rows], None]


class GuestBounds:
    """Each step is one query or one short transaction, so that archiving can go on in between."""

    def __init__(self, database: Database, calendar: Calendar, now: int, retention: int) -> None:
        self._database = database
        self._calendar = calendar
        self._settler = ShowSettler(database, calendar, now, retention)
        [(complete_at,)] = self._read(select(func.min(shards.c.complete_at)))
        self._final_until = complete_at - CORRECTED_WITHIN
        # Redis may still add to the parts of a day that is not wholly archived. Without the room's
        # rows, SQL would take such a part for new, and the site would get its views twice.
        self._open_day = calendar.day_of(complete_at)

    def enforce(self, max_rooms: int, max_visits: int) -> Iterator[None]:
        yield from self._limit_rooms(max_rooms)

        surplus = Surplus(self._database, ALLOWANCE, self._all_visits, self._guest_visits)
        pages = surplus.pages(max_visits, IN_LIST)
        yield from self._drop("visits of guests", "--max-guest-visits", pages, self._drop_visits)

        allowance = MINUTES_PER_VISIT * ALLOWANCE
        surplus = Surplus(self._database, allowance, self._all_minutes, self._guest_curves)
        pages = surplus.pages(MINUTES_PER_VISIT * max_visits, ROOMS_PER_BATCH)
        yield from self._drop("days' curves", "--max-guest-visits", pages, self._drop_curves)

        surplus = Surplus(self._database, ALLOWANCE, self._all_days, self._guest_days)
        pages = surplus.pages(DAYS_PER_ROOM * max_rooms, ROOMS_PER_BATCH)
        yield from self._drop("days of guests' rooms", "--max-guest-rooms", pages, self._drop_days)

    def _read(self, query: Query) -> Rows:
        with self._database.reading() as connection:
            return connection.execute(query).all()

    def _drop(self, what: str, flag: str, pages: Iterator[Page], drop: Drop) -> Iterator[None]:
        dropped = 0
        for day, rows in pages:
            if rows:
                # So that shows keep the figures that are made from visits and curves.
                until = max(row.ended_at for row in rows)
                room_ids = {row.room_id for row in rows}
                yield from self._settler.settle(room_ids)
                yield from self._settler.summarise_rooms(room_ids, until)
                with self._database.writing() as connection:
                    drop(connection, day, rows)
                dropped += len(rows)
            yield
        _warn(dropped, what, flag)

    def _limit_rooms(self, limit: int) -> Iterator[None]:
        [(count,)] = self._read(select(func.count()).where(_IS_EMPTY_GUEST_ROOM))
        if count <= limit:
            return
        watched = select(func.sum(days.c.watch_ms)).where(days.c.room_id == rooms.c.id)
        order = func.coalesce(watched.scalar_subquery(), 0), rooms.c.active_at, rooms.c.id
        # Today's rooms are ranked too. They go tomorrow, and no better room goes in their place.
        least = select(rooms.c.id).where(_IS_EMPTY_GUEST_ROOM).order_by(*order)
        is_archived = rooms.c.active_at < self._calendar.start_of(self._open_day)
        idle = select(rooms.c.id, rooms.c.name).where(_IS_EMPTY_GUEST_ROOM, is_archived)
        dropped = 0
        for some in chunks(self._read(least.limit(count - limit)), ROOMS_PER_BATCH):
            with self._database.writing() as connection:
                found = connection.execute(idle.where(rooms.c.id.in_([row.id for row in some])))
                dropped += self._forget_rooms(connection, dict(found.all()))
            yield
        _warn(dropped, "rooms that only guests had used", "--max-guest-rooms")

    def _forget_rooms(self, connection: Connection, names: dict[int, str]) -> int:
        """The site's figures keep their share."""
        used = select(days.c.room_id, func.min(days.c.day), func.max(days.c.day))
        used = used.where(days.c.room_id.in_(names)).group_by(days.c.room_id)
        for room_id, name in names.items():
            # What it had lost before is still lost.
            for gap in read_gaps(connection, [room_scope(room_id)], Data.ALL):
                record_gap(connection, *gap, Data.OF_GUEST_ROOMS, name_scope(name), most=1)
        for room_id, first, last in connection.execute(used).all():
            span = self._calendar.start_of(first), self._calendar.end_of(last)
            scope = name_scope(names[room_id])
            record_gap(connection, *span, "retention", Data.OF_GUEST_ROOMS, scope, most=1)
            record_gap(connection, *span, "retention", Data.OF_GUEST_ROOMS, SOME_ROOM)
        cache = RoomCache(connection, self._calendar)
        erase_rooms(cache, names, self._final_until)
        cache.save()
        return len(names)

    def _on(self, day: date, time: ColumnElement[int]) -> ColumnElement[bool]:
        return (time >= self._calendar.start_of(day)) & (time < self._calendar.end_of(day))

    def _all_visits(self, day: date) -> Query:
        return select(func.count()).where(self._on(day, visits.c.joined_at))

    def _guest_visits(self, day: date) -> Query:
        return select(
            visits.c.joined_at.label("position"),
            (visits.c.left_at - visits.c.joined_at).label("watch_ms"),
            _ONE.label("size"),
            visits.c.left_at.label("ended_at"),
            *visits.c["id", "room_id"],
        ).where(
            self._on(day, visits.c.joined_at),
            visits.c.left_at < self._final_until,
            ~is_user(visits.c.viewer),
        )

    def _drop_visits(self, connection: Connection, day: date, rows: Rows) -> None:
        chosen = visits.c.id.in_([row.id for row in rows])
        stays = connection.execute(select_stays(visits).add_columns(visits.c.room_id).where(chosen))
        dropped = [(room_id, attendee, left_at) for attendee, _, left_at, _, room_id in stays]
        connection.execute(visits.delete().where(chosen))
        recount(connection, dropped)
        until = max(row.ended_at for row in rows) + 1
        # One span for the page, so that a flood over many rooms leaves few gaps.
        span = min(row.position for row in rows), until
        _mark_rooms(connection, rows, *span, Data.GUEST_VISITS)

    def _all_days(self, day: date) -> Query:
        return select(func.count()).where(days.c.day == day, days.c.room_id != SITE_ID)

    def _guest_days(self, day: date, size: ColumnElement[int] = _ONE) -> Query:
        end = self._calendar.end_of(day)
        is_final = end <= self._final_until
        return (
            select(days.c.room_id.label("position"), days.c.watch_ms, size.label("size"))
            .add_columns(literal(end).label("ended_at"), days.c.room_id)
            .join(rooms, rooms.c.id == days.c.room_id)
            .where(days.c.day == day, ~rooms.c.kept, true() if is_final else false())
        )

    def _drop_days(self, connection: Connection, day: date, rows: Rows) -> None:
        self._drop_curves(connection, day, rows)
        ids = [row.room_id for row in rows]
        connection.execute(days.delete().where(days.c.day == day, days.c.room_id.in_(ids)))
        span = self._calendar.start_of(day), self._calendar.end_of(day)
        _mark_rooms(connection, rows, *span, Data.FIGURES)

    def _all_minutes(self, day: date) -> Query:
        return select(func.count()).where(self._on(day, minutes.c.at))

    def _guest_curves(self, day: date) -> Query:
        size = self._all_minutes(day).where(minutes.c.room_id == days.c.room_id).scalar_subquery()
        return self._guest_days(day, size).where(size > _ROWS_LEFT)

    def _drop_curves(self, connection: Connection, day: date, rows: Rows) -> None:
        """A minute with no row has the count of the row before, so rows at the edges may stay."""
        start, end = self._calendar.start_of(day), self._calendar.end_of(day)
        for row in rows:
            own = minutes.c.room_id == row.room_id
            latest = select(minutes).where(own).order_by(minutes.c.at.desc()).limit(1)
            before, last = (
                connection.execute(latest.where(minutes.c.at < edge)).first()
                for edge in (start, end)
            )
            kept_from = last.at if last and last.closing else end
            doomed = minutes.delete().where(own, minutes.c.at >= start, minutes.c.at < kept_from)
            connection.execute(doomed)
            if before and before.closing and kept_from > start:
                empty = {"viewer_ms": 0, "peak": 0, "closing": 0}
                connection.execute(minutes.insert().values(room_id=row.room_id, at=start, **empty))
        _mark_rooms(connection, rows, start, end, Data.CURVE)


def _mark_rooms(connection: Connection, rows: Rows, since: int, until: int, lacks: Data) -> None:
    record_gap(connection, since, until, "retention", lacks, SOME_ROOM)
    for room_id in {row.room_id for row in rows}:
        record_gap(connection, since, until, "retention", lacks, room_scope(room_id), GAPS_PER_ROOM)


def _warn(dropped: int, what: str, flag: str) -> None:
    if dropped:
        log.warning("Dropped the %d least watched %s, which were beyond %s", dropped, what, flag)
