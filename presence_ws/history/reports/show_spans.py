"""Finds shows, and the time that each one covers. A show ends when the next begins."""

from itertools import pairwise
from typing import Literal, NamedTuple

from sqlalchemy import Connection, func, select

from presence_ws.history.channel import Coverage
from presence_ws.history.gaps import Data, Gap
from presence_ws.history.reports.context import ReportContext
from presence_ws.history.rows import RoomRow, ShowRow
from presence_ws.history.schema import open_visits, shows, visits

# An id, or the room's current show, or the latest that is not off air.
ShowChoice = int | Literal["current", "last_on_air"]


class ShowSpan(NamedTuple):
    room: RoomRow
    show: ShowRow
    next: ShowRow | None
    is_first: bool
    since: int
    until: int  # of a show under way, how far the archive reaches
    coverage: Coverage

    @property
    def is_under_way(self) -> bool:
        return self.next is None

    @property
    def floor(self) -> int:
        """A visit that ended by then is none of this show's. The first has all before it."""
        return 0 if self.is_first else self.show.id

    def gaps(self, context: ReportContext, wanted: Data) -> list[Gap]:
        return context.gaps(wanted, self.room, self.since, self.coverage.until)


def find_show(context: ReportContext, room: RoomRow, choice: ShowChoice) -> ShowSpan | None:
    latest = select(func.max(shows.c.id)).where(shows.c.room_id == room.id)
    if choice == "last_on_air":
        latest = latest.where(~shows.c.off_air)
    elif choice != "current":
        latest = latest.where(shows.c.id == choice)
    found = context.connection.scalar(latest)
    return None if found is None else show_spans(context, room, found, found)[0]


def show_id_at(connection: Connection, room_id: int, moment: int) -> int:
    """Of the show that was under way then, or else of the first. 0 if the room has none."""
    before = select(func.max(shows.c.id)).where(shows.c.room_id == room_id, shows.c.id <= moment)
    first = select(func.min(shows.c.id)).where(shows.c.room_id == room_id)
    return connection.scalar(before) or connection.scalar(first) or 0


def show_spans(context: ReportContext, room: RoomRow, oldest: int, newest: int) -> list[ShowSpan]:
    """The shows from one id to another, both included, oldest first."""
    execute, own = context.connection.execute, shows.c.room_id == room.id
    earliest = select(func.min(shows.c.id)).where(own)
    first_id = execute(earliest).scalar()
    next_id = execute(earliest.where(shows.c.id > newest)).scalar()
    query = select(shows).where(own, shows.c.id.between(oldest, next_id or newest))
    rows = [ShowRow(**row._asdict()) for row in execute(query.order_by(shows.c.id))]
    complete_at = context.coverage([room.name]).complete_at
    spans = []
    for show, following in [*pairwise(rows), (rows[-1], None)]:
        if show.id > newest:
            break
        is_first, end = show.id == first_id, following.id if following else None
        since = _first_arrival(context, room, show) if is_first else show.id
        until = end or max(show.id, room.since, complete_at)
        coverage = Coverage(complete_at, end)
        spans.append(ShowSpan(room, show, following, is_first, since, until, coverage))
    return spans


def _first_arrival(context: ReportContext, room: RoomRow, first: ShowRow) -> int:
    """If a room opened during an outage, Redis dated its first show from the outage's end."""
    arrivals = (
        context.connection.scalar(select(func.min(table.c.joined_at)).filter_by(room_id=room.id))
        for table in (visits, open_visits)
    )
    return min(first.id, *(at or first.id for at in arrivals))
