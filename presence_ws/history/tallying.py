"""Keeps the tallies of shows with many visits, in steps of a bounded size. See reports/tally.py."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from sqlalchemy import Connection, func, select

from presence_ws.core.days import Calendar
from presence_ws.history.away import OPEN
from presence_ws.history.database import Database, execute_among, insert_tuples, select_in, upsert
from presence_ws.history.profiles import fold
from presence_ws.history.reports.context import ReportContext
from presence_ws.history.reports.show_spans import ShowSpan, find_show, show_id_at
from presence_ws.history.reports.tally import (
    Changes,
    Tally,
    next_step,
    nth_arrival,
    recounted,
    tally_of,
    with_returning,
)
from presence_ws.history.reports.visit_search import VisitSearch
from presence_ws.history.schema import attendees, rooms, tallies, visits

# Visits for each step. A show with fewer gets no tally.
STEP = 10_000
VIEWERS_PER_STEP = 500
ROOMS_PER_STEP = 1000


class Tallier:
    def __init__(self, database: Database, calendar: Calendar, now: int, retention: int) -> None:
        self._database = database
        self._calendar = calendar
        self._now = now
        self._retention = retention

    def keep_up(self) -> Iterator[None]:
        """With the shows under way in rooms that have had many visits since the last time."""
        due = select(rooms.c.id, rooms.c.show_id).where(rooms.c.untallied >= STEP)
        with self._database.reading() as connection:
            found = connection.execute(due).all()
        for room_id, show_id in found:
            with self._database.writing() as connection:
                connection.execute(rooms.update().filter_by(id=room_id).values(untallied=0))
            yield from self.catch_up(room_id, show_id)

    def look_everywhere(self) -> Iterator[None]:
        """For shows that lack a tally, as those from before 0.3 do, or whose tally was set back."""
        own = select(visits.c.joined_at).where(visits.c.room_id == rooms.c.id)
        beyond_a_step = own.order_by(visits.c.joined_at).offset(STEP).limit(1).scalar_subquery()
        query = select(rooms.c.id, beyond_a_step).order_by(rooms.c.id).limit(ROOMS_PER_STEP)
        last_room = 0
        while True:
            with self._database.reading() as connection:
                found = connection.execute(query.where(rooms.c.id > last_room)).all()
            yield
            for last_room, has_many in found:
                if has_many:
                    yield from self._look_in(last_room)
            if len(found) < ROOMS_PER_STEP:
                return

    def _look_in(self, room_id: int) -> Iterator[None]:
        """A show with many arrivals has one of those that are a step apart."""
        since = 0
        while True:
            with self._database.reading() as connection:
                if (moment := nth_arrival(connection, room_id, since, OPEN, STEP)) is None:
                    return
                span = self._span(connection, room_id, show_id_at(connection, room_id, moment))
            if span:
                yield from self.catch_up(room_id, span.show.id)
            if not (span and span.next):
                return
            since = span.next.id

    def catch_up(self, room_id: int, show_id: int) -> Iterator[None]:
        while True:
            with self._database.reading() as connection:
                span = self._span(connection, room_id, show_id)
                is_due = span and next_stop(connection, span)
            yield
            if not is_due:
                return
            while self._database.is_log_full():
                yield
            # Under the write lock, so that no correction comes between reading and writing.
            with self._database.writing() as connection:
                span = self._span(connection, room_id, show_id)
                if span and (stop := next_stop(connection, span)):
                    tally = tally_of(connection, span)
                    tally.until, changes = next_step(connection, span.room, tally, stop, STEP)
                    _save(connection, tally, changes)

    def _span(self, connection: Connection, room_id: int, show_id: int) -> ShowSpan | None:
        context = ReportContext(connection, self._calendar, self._now, self._retention)
        name = connection.scalar(select(rooms.c.name).filter_by(id=room_id))
        return find_show(context, context.room(name), show_id) if name else None


def next_stop(connection: Connection, span: ShowSpan) -> int | None:
    """The moment towards which the show's tally should take a step, if it should."""
    reached = tally_of(connection, span).until
    final = min(span.until, span.coverage.complete_at)
    if moment := nth_arrival(connection, span.room.id, reached, final, STEP):
        return moment + 1
    if not span.floor < reached < final:
        return None
    # Much of an audience leaves long after the last arrival.
    return final if span.next or _have_many_left(connection, span, reached, final) else None


def _have_many_left(connection: Connection, span: ShowSpan, since: int, until: int) -> bool:
    found = 0
    for conditions in VisitSearch(span.room, since - 1, until).ended():
        ended = select(visits.c.left_at).where(*conditions, visits.c.left_at < until)
        counting = select(func.count()).select_from(ended.limit(STEP).subquery())
        found += connection.execute(counting).scalar_one()
    return found >= STEP


def recount(connection: Connection, changed: Iterable[tuple[int, str, int]]) -> None:
    """After ended visits have changed or gone. Each is its room, its attendee and its end."""
    by_room = defaultdict[int, list[tuple[str, int]]](list)
    for room_id, viewer, left_at in changed:
        by_room[room_id].append((viewer, left_at))
    for row in list(select_in(connection, select(tallies), tallies.c.room_id, by_room)):
        if viewers := {who for who, end in by_room[row.room_id] if row.since < end < row.until}:
            _recount(connection, Tally.from_row(row), viewers)


def recount_erased(database: Database, viewer: str) -> Iterator[None]:
    """After the viewer's visits have been deleted."""
    for tally in _all_tallies(database):
        with database.reading() as connection:
            is_listed = bool(tally.stored(connection, [viewer]))
        if is_listed:
            _recount_now(database, tally, [viewer])
        yield


def recount_expired(database: Database, cutoff: int) -> Iterator[None]:
    """After the visits that ended before that moment have been deleted."""
    viewer = attendees.c.viewer
    for tally in (each for each in _all_tallies(database) if each.since < cutoff):
        query = select(viewer).where(tally.rows, attendees.c.first_at < cutoff)
        query, last = query.order_by(viewer).limit(VIEWERS_PER_STEP), ""
        while True:
            with database.reading() as connection:
                viewers = connection.scalars(query.where(viewer > last)).all()
            yield
            if not viewers:
                break
            while database.is_log_full():
                yield
            _recount_now(database, tally, viewers)
            last = viewers[-1]


def _all_tallies(database: Database) -> list[Tally]:
    with database.reading() as connection:
        return [Tally.from_row(row) for row in connection.execute(select(tallies))]


def _recount_now(database: Database, outdated: Tally, viewers: Collection[str]) -> None:
    key = {"room_id": outdated.room_id, "show_id": outdated.show_id}
    with database.writing() as connection:
        if row := connection.execute(select(tallies).filter_by(**key)).first():
            tally = Tally.from_row(row)
            _recount(connection, tally, viewers)
            if not tally.sums.viewers:
                connection.execute(tallies.delete().filter_by(**key))


def _recount(connection: Connection, tally: Tally, viewers: Collection[str]) -> None:
    _save(connection, tally, recounted(connection, tally, viewers))


def _save(connection: Connection, tally: Tally, changes: Changes) -> None:
    changes = with_returning(connection, tally, changes)
    tally.sums = tally.sums.after(changes)
    upsert(connection, tallies, [vars(tally) | {"sums": tally.sums._asdict()}])
    outdated = f"DELETE FROM {attendees.name} WHERE {tally.rows_sql} AND viewer IN"
    execute_among(connection, outdated, sorted(changes.old))
    rows = [
        (tally.room_id, tally.show_id, viewer, _folded(viewer), -watch_ms, *rest)
        for viewer, (watch_ms, *rest) in sorted(changes.new.items())
    ]
    insert_tuples(connection, attendees, rows)


def _folded(viewer: str) -> str | None:
    folded = fold(viewer)
    return None if folded == viewer else folded
