"""Stores the figures of shows, so that they are quick to read and outlive visits and curves.

A show is `settled` once two things about its start are stored: its day's watch time before it, and
the summary of the show that it ended. Until then, reports work both out for themselves. When late
events change the past, the archiver takes the mark off again.

A summary may take seconds, so it is made without the write lock. Each step stores several.
"""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import suppress
from time import monotonic
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Update, bindparam, func, select

from presence_ws.core.days import Calendar
from presence_ws.history.database import Database, select_in
from presence_ws.history.reports.context import ReportContext
from presence_ws.history.reports.show_spans import ShowSpan, find_show
from presence_ws.history.reports.show_summary import final_summary, summary_of
from presence_ws.history.reports.tally import NotTallied
from presence_ws.history.reports.watch_time import day_ms_before
from presence_ws.history.schema import rooms, shards, shows
from presence_ws.history.tallying import Tallier, next_stop

BATCH = 200
STEP_SECONDS = 0.25

ShowKey = tuple[int, int]  # the room's id and the show's
Corrections = Row[*tuple[Any, ...]]
Summariser = Callable[[ReportContext, ShowSpan], list[Update]]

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
        self.tallier = Tallier(database, calendar, now, retention)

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
            ended = [(room, before) for room, _, before in found if before]
            stored = yield from self._store(ended, _ending)
            if len(found) < BATCH or not (firsts or stored):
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
            yield from self._store(found, _summarising)
            if len(found) < BATCH:
                return
            last_room = found[-1].room_id

    def _store(self, chosen: Iterable[ShowKey], changes: Summariser) -> Generator[None, None, int]:
        """Returns how many were stored."""
        waiting, stored = deque(chosen), 0
        while waiting:
            with self._database.reading() as connection:
                summaries, lagging = self._summarise_some(connection, waiting, changes)
            with self._database.writing() as connection:
                corrections = _corrections(connection, summaries)
                for room_id, (before, updates) in summaries.items():
                    for update in updates if corrections.get(room_id) == before else ():
                        connection.execute(update)
                        stored += 1
            yield
            if lagging:
                yield from self.tallier.catch_up(*lagging)
        return stored

    def _summarise_some(
        self, connection: Connection, waiting: deque[ShowKey], changes: Summariser
    ) -> tuple[dict[int, tuple[Corrections, list[Update]]], ShowKey | None]:
        """Returns the updates by room, and any show whose tally must catch up first."""
        context = ReportContext(connection, self._calendar, self._now, self._retention)
        corrections = _corrections(connection, {room_id for room_id, _ in waiting})
        summaries: dict[int, tuple[Corrections, list[Update]]] = {}
        deadline = monotonic() + STEP_SECONDS
        while waiting:
            room_id, show_id = waiting[0]
            before = corrections.get(room_id)
            if before and (span := find_show(context, context.room(before.name), show_id)):
                if next_stop(connection, span):
                    return summaries, (room_id, show_id)
                # A tally cannot go beyond what is wholly archived. The show's turn comes again.
                with suppress(NotTallied):
                    summaries.setdefault(room_id, (before, []))[1].extend(changes(context, span))
            waiting.popleft()
            if monotonic() > deadline:
                break
        return summaries, None


def _corrections(connection: Connection, room_ids: Iterable[int]) -> dict[int, Corrections]:
    """A room's entry changes whenever its past has been corrected."""
    state = select(*rooms.c["id", "name", "roll"], shards.c.roll, shards.c.doubt_at)
    query = state.join(shards, shards.c.id == rooms.c.shard)
    return {row[0]: row for row in select_in(connection, query, rooms.c.id, room_ids)}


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
