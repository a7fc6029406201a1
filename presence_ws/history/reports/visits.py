"""Visits that overlap a span, ended ones and open ones together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Subquery,
    Table,
    case,
    exists,
    false,
    func,
    literal,
    null,
    select,
    true,
    union_all,
)

from presence_ws.core.days import MINUTE
from presence_ws.core.ids import SHARDS, is_guest
from presence_ws.history.database import select_in
from presence_ws.history.gaps import Data
from presence_ws.history.profiles import profiles_of
from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.reports.erased import erased_rooms
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import SITE_ID, is_user, open_visits, rooms, visits

# SQLite counts distinct viewers about this many times faster along the index of viewers than by
# sorting. Its planner does not take that into account, so _distinct chooses for it.
_SORTING_COST = 8


@dataclass
class _Search:
    room: RoomRow
    viewer: str | None
    since: int | None
    until: int | None
    users: bool = False
    erased_rooms: Sequence[int] = ()

    def conditions(self, table: Table, *, by_viewer: bool = False) -> list[ColumnElement[bool]]:
        """`by_viewer` hides the other indexes from the planner."""
        room_id, joined_at = (
            column + 0 if by_viewer or self.viewer else column
            for column in table.c["room_id", "joined_at"]
        )
        found = []
        if self.room.id != SITE_ID:
            found.append(room_id == self.room.id)
        elif self.erased_rooms:
            found.append(table.c.room_id.not_in(self.erased_rooms))
        if self.viewer:
            found.append(table.c.viewer == self.viewer)
        if self.viewer and table is open_visits:
            found.append(open_visits.c.shard.in_(range(SHARDS)))
        if self.users:
            found.append(is_user(table.c.viewer))
        if self.until is not None:
            found.append(joined_at < self.until)
        if self.since is not None and table is visits:
            found.append(visits.c.left_at > self.since)
            if not by_viewer:
                found.append(joined_at >= self.since - self.room.longest_visit)
        return found


def visits_of(viewer: str | None, *, users: bool) -> Data:
    """The kinds of visit that these filters let through."""
    wanted = Data.USER_VISITS if users else Data.VISITS
    if viewer:
        wanted &= Data.GUEST_VISITS if is_guest(viewer) else Data.USER_VISITS
    return wanted


def cut_visits(
    room: RoomRow, since: int, until: int, viewer: str | None = None, *, ongoing: bool = False
) -> Subquery:
    """The part of each visit that lies in a span: `viewer`, `first_at`, `last_at` and `is_open`.

    With `ongoing`, `until` is the present, and whoever has come at that very moment is included.
    """
    search = _Search(room, viewer, since, until + ongoing)
    start, end = literal(since, BigInteger), literal(until, BigInteger)
    left_at = case((visits.c.left_at < end, visits.c.left_at), else_=end)
    parts = (
        select(
            table.c.viewer,
            case((table.c.joined_at > start, table.c.joined_at), else_=start).label("first_at"),
            last_at.label("last_at"),
            is_open.label("is_open"),
        ).where(*search.conditions(table))
        for table, last_at, is_open in ((visits, left_at, false()), (open_visits, end, true()))
    )
    return union_all(*parts).subquery()


def list_visits(
    context: ReportContext,
    name: str | None,
    viewer: str | None,
    since: int | None,
    until: int | None,
    users: bool,
    newest: bool,
    distinct: bool,
    after: tuple[int, int] | None,
    limit: int,
) -> Report:
    coverage = context.coverage([name], until)
    # An open visit has not reached the future. The minute allows for the asker's clock.
    if since is not None and (since == until or since > context.now + MINUTE):
        return Report({"items": [], "distinct": 0}, coverage)
    search = _Search(
        context.room(name), viewer, since, until, users, erased_rooms(context.connection)
    )
    found: list[Any] = []
    for table, left_at in ((visits, visits.c.left_at), (open_visits, null())):
        joined_at, visit = table.c["joined_at", "id"]
        query = select(joined_at, visit, table.c.viewer, table.c.room_id, left_at)
        query = query.where(*search.conditions(table))
        if after and newest:
            query = query.where(joined_at <= after[0], (joined_at < after[0]) | (visit < after[1]))
        elif after:
            query = query.where(joined_at >= after[0], (joined_at > after[0]) | (visit > after[1]))
        order = (joined_at.desc(), visit.desc()) if newest else (joined_at, visit)
        found += map(tuple, context.connection.execute(query.order_by(*order).limit(limit + 1)))
    found.sort(reverse=newest)
    page = found[:limit]
    named = select(rooms.c.id, rooms.c.name)
    rows = select_in(context.connection, named, rooms.c.id, {row[3] for row in page})
    names = {row.id: row.name for row in rows}
    known = profiles_of(context.connection, {row[2] for row in page})
    fields: dict[str, Any] = {
        "items": [
            {
                "viewer": who,
                "profile": known.get(who),
                "room": names[room_id],
                "joined_at": context.calendar.format(joined),
                "left_at": None if left is None else context.calendar.format(left),
            }
            for joined, _, who, room_id, left in page
        ]
    }
    more = len(found) > limit
    if distinct:
        fields["distinct"] = (
            _distinct(context, search) if more or after else len({row[2] for row in page})
        )
    wanted = visits_of(viewer, users=users)
    gaps = context.gaps(wanted, search.room if name else None, since, until)
    return Report(fields, coverage, page[-1][:2] if more else None).lacking(gaps)


def has_more_than(
    context: ReportContext,
    name: str | None,
    viewer: str | None,
    since: int | None,
    until: int | None,
    users: bool,
    most: int,
    **_: object,
) -> Report:
    """Whether a list with these options is longer than that. It stops counting there."""
    hidden = erased_rooms(context.connection)
    search = _Search(context.room(name), viewer, since, until, users, hidden)
    parts = (
        select(table.c.joined_at).where(*search.conditions(table))
        for table in (visits, open_visits)
    )
    beyond = context.connection.scalar(union_all(*parts).offset(most).limit(1))
    return Report({"has_more": beyond is not None}, context.coverage([name], until))


def _distinct(context: ReportContext, search: _Search) -> int:
    scalar = context.connection.scalar
    by_viewer = False
    if context.connection.dialect.name == "sqlite" and not search.viewer:
        newest, oldest = (scalar(select(end(visits.c.id))) or 0 for end in (func.max, func.min))
        many = select(1).select_from(visits).where(*search.conditions(visits))
        by_viewer = bool(scalar(many.offset((newest - oldest) // _SORTING_COST).limit(1)))
    ended = select(visits.c.viewer).where(*search.conditions(visits, by_viewer=by_viewer))
    came_before = exists().where(
        visits.c.viewer == open_visits.c.viewer, *search.conditions(visits, by_viewer=True)
    )
    only_open = select(open_visits.c.viewer).where(*search.conditions(open_visits), ~came_before)
    return sum(
        scalar(select(func.count()).select_from(viewers.distinct().subquery())) or 0
        for viewers in (ended, only_open)
    )
