"""Stores the figures of shows, so that they are quick to read and outlive visits and curves.

A show is `settled` once two things about its start are stored: its day's watch time before it, and
the summary of the show that it ended. Until then, reports work both out for themselves. When late
events change the past, the archiver takes the mark off again.

A summary may take seconds, so it is made without the write lock. Each step stores one show.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Update, bindparam, func, select

from presence_ws.core.days import Calendar
from presence_ws.history.database import Database
from presence_ws.history.reports.context import ReportContext
from presence_ws.history.reports.show_spans import ShowSpan, find_show
from presence_ws.history.reports.show_summary import final_summary, summary_of
from presence_ws.history.reports.watch_time import day_ms_before
from presence_ws.history.schema import rooms, shards, shows

BATCH = 200

_earlier = shows.alias()
_PREVIOUS_ID = (
    select(func.max(_earlier.c.id))
    .where(_earlier.c.room_id == shows.c.room_id, _earlier.c.id < shows.c.id)
    .scalar_subquery()
)
# Oldest first: those are the next to lose their visits.
_UNSETTLED = (
    select(shows.c.room_id, shows.c.id, _PREVIOUS_ID.label("previous_id"))
    .filter_by(settled=False)
    .order_by(shows.c.id)
)
_MARK_SETTLED = (
    shows.update().filter_by(room_id=bindparam("room"), id=bindparam("show")).values(settled=True)
)


class ShowSettler:
    def __init__(self, database: Database, calendar: Calendar, now: int, retention: int) -> None:
        self._database = database
        self._calendar = calendar
        self._now = now
        self._retention = retention
        self._cutoff = now - retention

    def settle(self, room_ids: Collection[int] | None = None) -> Iterator[None]:
        """The shows of these rooms, or of all."""
        due = _UNSETTLED if room_ids is None else _UNSETTLED.where(shows.c.room_id.in_(room_ids))
        while True:
            with self._database.reading() as connection:
                found = connection.execute(due.limit(BATCH)).all()
            # A room's first show has nothing before it.
            firsts = [{"room": room, "show": show} for room, show, before in found if not before]
            if firsts:
                with self._database.writing() as connection:
                    connection.execute(_MARK_SETTLED, firsts)
                yield
            for row in found:
                if row.previous_id:
                    self._store(row.room_id, row.previous_id, _ending)
                    yield
            if len(found) < BATCH:
                return

    def summarise_long_shows(self, room_ids: Collection[int]) -> Iterator[None]:
        """Those still under way whose visits are about to expire. Each is due once a retention."""
        return self._summarise(self._cutoff, rooms.c.id.in_(room_ids) & (shows.c.id < self._cutoff))

    def summarise_rooms(self, ids: Collection[int], until: int) -> Iterator[None]:
        """Their shows under way, which are about to lose some of what came before that moment."""
        return self._summarise(until, rooms.c.id.in_(ids))

    def _summarise(self, until: int, condition: ColumnElement[bool]) -> Iterator[None]:
        due = (
            select(shows.c.room_id, shows.c.id)
            .join(rooms, (rooms.c.id == shows.c.room_id) & (rooms.c.show_id == shows.c.id))
            .where(condition, shows.c.summary_until < until)
            .where((rooms.c.viewers > 0) | (rooms.c.active_at > shows.c.summary_until))
        )
        last_room = 0
        while True:
            with self._database.reading() as connection:
                later = due.where(rooms.c.id > last_room).order_by(rooms.c.id)
                found = connection.execute(later.limit(BATCH)).all()
            for last_room, show_id in found:
                self._store(last_room, show_id, _summarising)
                yield
            if len(found) < BATCH:
                return

    def _store(
        self, room_id: int, show_id: int, changes: Callable[[ReportContext, ShowSpan], list[Update]]
    ) -> None:
        with self._database.reading() as connection:
            before = _corrections(connection, room_id)
            context = ReportContext(connection, self._calendar, self._now, self._retention)
            span = before and find_show(context, context.room(before.name), show_id)
            if not span:
                return
            updates = changes(context, span)
        with self._database.writing() as connection:
            if _corrections(connection, room_id) == before:
                for update in updates:
                    connection.execute(update)


def _corrections(connection: Connection, room_id: int) -> Row[*tuple[Any, ...]] | None:
    """This changes whenever the room's past has been corrected."""
    state = select(rooms.c.name, shards.c.roll, shards.c.doubt_at)
    query = state.join(shards, shards.c.id == rooms.c.shard).where(rooms.c.id == room_id)
    return connection.execute(query).first()


def _update(room_id: int, show_id: int, **values: Any) -> Update:
    return shows.update().filter_by(room_id=room_id, id=show_id).values(values)


def _summarising(context: ReportContext, span: ShowSpan) -> list[Update]:
    summary = summary_of(context, span)._asdict()
    return [_update(span.room.id, span.show.id, summary=summary, summary_until=span.until)]


def _ending(context: ReportContext, span: ShowSpan) -> list[Update]:
    if final_summary(span):
        return []  # Another job has settled it meanwhile.
    before = day_ms_before(context, span.room, span.until)
    start = _update(span.room.id, span.until, day_ms_before=before, settled=True)
    return [*_summarising(context, span), start]
