"""The list of visits, and how many viewers made them."""

from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, exists, func, null, select, union, union_all

from presence_ws.core.days import MINUTE
from presence_ws.core.ids import is_guest
from presence_ws.history.database import select_in
from presence_ws.history.gaps import Data
from presence_ws.history.profiles import profiles_of
from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.reports.erased import erased_rooms
from presence_ws.history.reports.visit_search import VisitSearch
from presence_ws.history.schema import open_visits, rooms, visits

# Among more visits than this, viewers are counted only on request.
MOST_COUNTED = 100_000
# SQLite counts distinct viewers about this many times faster along the index of viewers than by
# sorting. Its planner does not take that into account, so _distinct chooses for it.
_SORTING_COST = 8


def visits_of(viewer: str | None, *, users: bool) -> Data:
    """The kinds of visit that these filters let through."""
    wanted = Data.USER_VISITS if users else Data.VISITS
    if viewer:
        wanted &= Data.GUEST_VISITS if is_guest(viewer) else Data.USER_VISITS
    return wanted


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
    at_any_cost: bool = False,
    with_profiles: bool = True,
) -> Report:
    coverage = context.coverage([name], until)
    # An open visit has not reached the future. The minute allows for the asker's clock.
    if since is not None and (since == until or since > context.now + MINUTE):
        return Report({"items": [], "distinct": 0}, coverage)
    hidden = erased_rooms(context.connection)
    search = VisitSearch(context.room(name), since, until, viewer, users, hidden)
    found: list[Any] = []
    for table, conditions in search.parts():
        left_at = table.c.get("left_at", null())
        joined_at, visit = table.c["joined_at", "id"]
        query = select(joined_at, visit, table.c.viewer, table.c.room_id, left_at)
        query = query.where(*conditions)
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
    known = profiles_of(context.connection, {row[2] for row in page if with_profiles})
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
            _distinct(context.connection, search, at_any_cost=at_any_cost)
            if more or after
            else len({row[2] for row in page})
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
    search = VisitSearch(context.room(name), since, until, viewer, users, hidden)
    has_more = _exceeds(context.connection, search, most)
    return Report({"has_more": has_more}, context.coverage([name], until))


def _exceeds(connection: Connection, search: VisitSearch, most: int) -> bool:
    """Whether it finds more visits than that. It stops counting there."""
    found = union_all(*(select(table.c.joined_at).where(*each) for table, each in search.parts()))
    return connection.scalar(found.offset(most).limit(1)) is not None


def _distinct(connection: Connection, search: VisitSearch, *, at_any_cost: bool) -> int | None:
    is_large = not search.viewer and _exceeds(connection, search, MOST_COUNTED)
    if is_large and not at_any_cost:
        return None
    parts = [select(table.c.viewer).where(*each) for table, each in search.parts()]
    if is_large and _is_quicker_by_viewer(connection, search):
        [by_viewer] = replace(search, by_viewer=True).ended()
        came_before = exists().where(visits.c.viewer == open_visits.c.viewer, *by_viewer)
        ended = select(visits.c.viewer).where(*by_viewer)
        viewers = union_all(ended.distinct(), parts[-1].where(~came_before).distinct())
    else:
        viewers = union(*parts)
    return connection.scalar(select(func.count()).select_from(viewers.subquery()))


def _is_quicker_by_viewer(connection: Connection, search: VisitSearch) -> bool:
    if connection.dialect.name != "sqlite":
        return False
    newest, oldest = (
        connection.scalar(select(end(visits.c.id))) or 0 for end in (func.max, func.min)
    )
    return _exceeds(connection, search, (newest - oldest) // _SORTING_COST)
