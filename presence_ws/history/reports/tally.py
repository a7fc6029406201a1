"""A show's attendees: those that its tally has stored, and what later visits change.

A show with many visits has a tally, which tallying.py keeps: a row in `attendees` for each viewer,
made of their visits that ended before `until`, and the sums of those rows. So a report reads only
the visits that have ended since, and the open ones. Any other show has an empty tally.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from operator import add, sub
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, select

from presence_ws.core.days import SECOND
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import is_guest
from presence_ws.history.away import OPEN
from presence_ws.history.database import execute_among
from presence_ws.history.reports.attendees import (
    Attended,
    Stay,
    add_up,
    returning,
    select_stays,
    stays_of,
)
from presence_ws.history.reports.show_spans import ShowSpan
from presence_ws.history.reports.visit_search import VisitSearch
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import attendees, shards, tallies, visits

STAYED_SECONDS = (60, 300, 900, 1800, 3600)
# Of visits that have begun and ended beyond the tally. More would take a report's time and memory.
MOST_UNTALLIED = 250_000

_STAYED_MS = [seconds * SECOND for seconds in STAYED_SECONDS]
# `attendees`, in the order in which `to_attendee` takes them.
ATTENDEE_COLUMNS = attendees.c["viewer", "minus_watch_ms", *Attended._fields[1:]]


class NotTallied(StoreUnavailable):
    pass


class Sums(NamedTuple):
    viewers: int
    users: int
    returning: int
    counted_ms: int
    stayed: list[int]  # for each of STAYED_SECONDS

    @classmethod
    def of(cls, rows: Mapping[str, Attended]) -> "Sums":
        times = sorted(each.watch_ms for each in rows.values())
        return cls(
            viewers=len(rows),
            users=sum(not is_guest(viewer) for viewer in rows),
            returning=sum(each.is_returning for each in rows.values()),
            counted_ms=sum(each.counted_ms for each in rows.values()),
            stayed=[len(times) - bisect_right(times, least - 1) for least in _STAYED_MS],
        )

    def after(self, changes: "Changes") -> "Sums":
        sums: list[Any] = list(self)
        for apply, rows in ((sub, changes.old), (add, changes.new)):
            *numbers, stayed = Sums.of(rows)
            sums = [*map(apply, sums, numbers), list(map(apply, sums[-1], stayed))]
        return Sums(*sums)


class Changes(NamedTuple):
    """The stored rows that no longer hold, and the rows that stand in their place."""

    old: dict[str, Attended]
    new: dict[str, Attended]


@dataclass
class Tally:
    room_id: int
    show_id: int
    since: int  # the span's `floor`
    until: int
    sums: Sums = field(default_factory=lambda: Sums.of({}))

    @classmethod
    def from_row(cls, row: Row[*tuple[Any, ...]]) -> "Tally":
        return cls(row.room_id, row.show_id, row.since, row.until, Sums(**row.sums))

    @classmethod
    def empty(cls, span: ShowSpan) -> "Tally":
        return cls(span.room.id, span.show.id, span.floor, span.floor)

    @property
    def rows_sql(self) -> str:
        return f"room_id = {self.room_id:d} AND show_id = {self.show_id:d}"

    @property
    def rows(self) -> ColumnElement[bool]:
        return (attendees.c.room_id == self.room_id) & (attendees.c.show_id == self.show_id)

    def stored(self, connection: Connection, viewers: Collection[str]) -> dict[str, Attended]:
        if not self.sums.viewers:
            return {}
        columns = ", ".join(each.name for each in ATTENDEE_COLUMNS)
        query = f"SELECT {columns} FROM {attendees.name} WHERE {self.rows_sql} AND viewer IN"
        return dict(map(to_attendee, execute_among(connection, query, sorted(viewers))))


def to_attendee(row: Iterable[Any]) -> tuple[str, Attended]:
    viewer, minus_watch_ms, active_ms, counted_ms, first_at, last_at, is_returning = row
    times = (-minus_watch_ms, active_ms, counted_ms, first_at, last_at)
    return viewer, Attended(*times, bool(is_returning))


def tally_of(connection: Connection, span: ShowSpan) -> Tally:
    key = {"room_id": span.room.id, "show_id": span.show.id}
    if row := connection.execute(select(tallies).filter_by(**key)).first():
        return Tally.from_row(row)
    return Tally.empty(span)


def nth_arrival(connection: Connection, room_id: int, since: int, until: int, n: int) -> int | None:
    """When the visit began that has n before it, of the ended ones that began in that span."""
    joined_at = visits.c.joined_at
    query = select(joined_at).where(
        visits.c.room_id == room_id, joined_at.between(since, until - 1)
    )
    found: int | None = connection.scalar(query.order_by(joined_at).offset(n).limit(1))
    return found


def untallied(connection: Connection, span: ShowSpan, tally: Tally) -> Changes:
    """What brings the tally to the span's end, which may also lie before the tally's own."""
    start = min(tally.until, span.until)
    if tally.sums.viewers:
        # Late events have changed visits, and have yet to set the tally back.
        changed_from = select(shards.c.redraw_from).filter_by(id=span.room.shard)
        start = min(start, connection.scalar(changed_from) or start)
    end = span.next.id if span.next else OPEN
    if nth_arrival(connection, span.room.id, start, end, MOST_UNTALLIED):
        raise NotTallied("this show's visits are still being added up; ask again in a few minutes")
    stays: list[Any] = []
    for table, conditions in VisitSearch(span.room, max(start - 1, tally.since), end).parts():
        stays += connection.execute(select_stays(table).where(*conditions)).all()
    return _changes(connection, tally, stays, start, OPEN + 1, span)


def next_step(
    connection: Connection, room: RoomRow, tally: Tally, until: int, most: int
) -> tuple[int, Changes]:
    """Towards that moment, by about so many visits. Returns the moment that it has reached."""
    parts = [
        [*conditions, visits.c.left_at < until]
        for conditions in VisitSearch(room, max(tally.until - 1, tally.since), until).ended()
    ]
    ends = [
        end for each in parts for end in connection.scalars(select(visits.c.left_at).where(*each))
    ]
    if len(ends) > most:
        until = sorted(ends)[most] + 1
    stays: list[Any] = []
    for conditions in parts:
        query = select_stays(visits).where(*conditions, visits.c.left_at < until)
        stays += connection.execute(query).all()
    return until, _changes(connection, tally, stays, tally.until, until, None)


def recounted(connection: Connection, tally: Tally, viewers: Collection[str]) -> Changes:
    """For viewers whose visits within the tally have changed."""
    stays = stays_of(connection, tally.room_id, viewers, tally.since, tally.until)
    return Changes(tally.stored(connection, viewers), add_up(stays, tally.since, OPEN))


def one_attendee(connection: Connection, span: ShowSpan, viewer: str) -> Changes:
    """As changes to an empty tally."""
    stays = stays_of(connection, span.room.id, [viewer], span.floor, OPEN + 1)
    return _changes(connection, Tally.empty(span), stays, span.floor, OPEN + 1, span)


def _changes(
    connection: Connection,
    tally: Tally,
    stays: list[Stay],
    start: int,
    ended_before: int,
    span: ShowSpan | None,
) -> Changes:
    """`stays` are those that ended from `start` on. With a span, they are cut at its end."""
    until = span.until if span else OPEN
    # Whoever comes at the very moment that the archive has reached is there.
    begun_before = until + bool(span and span.is_under_way)
    old = tally.stored(connection, {stay[0] for stay in stays})
    # A row may have one of these visits already, or another that overlaps it.
    unsure = {viewer for viewer, row in old.items() if row.last_at >= start}
    unsure.update(stay[0] for stay in stays if stay[0] in old and stay[1] < old[stay[0]].last_at)
    if unsure:
        stays = [stay for stay in stays if stay[0] not in unsure]
        stays += stays_of(connection, tally.room_id, unsure, tally.since, ended_before)
    new = add_up((stay for stay in stays if stay[1] < begun_before), tally.since, until)
    for viewer, row in old.items():
        if viewer not in unsure:
            new[viewer] = row.plus(new[viewer]) if viewer in new else row
    return Changes(old, new)


def with_returning(connection: Connection, tally: Tally, changes: Changes) -> Changes:
    """A stored row knows best, since the visits that told it may have expired."""
    old, new = changes
    found = returning(connection, tally.room_id, tally.show_id, new.keys() - old.keys())
    found.update(viewer for viewer, row in old.items() if row.is_returning and viewer in new)
    marked = {viewer: new[viewer]._replace(is_returning=True) for viewer in found}
    return Changes(old, new | marked)
