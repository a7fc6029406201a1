"""Finding users by their profiles, and profiles by their users."""

from collections.abc import Collection

import orjson
from sqlalchemy import ColumnElement, Connection, Select, exists, or_, select, union

from presence_ws.core.ids import shard_of
from presence_ws.history.database import select_in
from presence_ws.history.profiles import has_in_profile
from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.schema import open_visits, profiles, rooms, visits

# Up to this many, reading a room's visits is quicker than asking about each user who matches.
FEW_VISITS = 100_000


def list_profiles(
    context: ReportContext, name: str | None, part: str, after: tuple[str] | None, limit: int
) -> Report:
    query = select(profiles.c.viewer, profiles.c.profile).where(has_in_profile(part))
    if after:
        query = query.where(profiles.c.viewer > after[0])
    if name is not None:
        room_id = context.room(name).id
        ended, going_on = (
            select(table.c.viewer).filter_by(room_id=room_id) for table in (visits, open_visits)
        )
        if context.connection.scalar(ended.offset(FEW_VISITS).limit(1)) is None:
            query = query.where(profiles.c.viewer.in_(union(ended, going_on)))
        else:
            query = query.where(_has_visited([name]))
    found = context.connection.execute(query.order_by(profiles.c.viewer).limit(limit + 1)).all()
    items = [{"viewer": viewer, "profile": orjson.loads(text)} for viewer, text in found[:limit]]
    position = (found[limit - 1].viewer,) if len(found) > limit else None
    return Report({"items": items}, context.coverage(), position)


def dated_profiles(
    connection: Connection, users: Collection[str], visited: Collection[str] | None
) -> dict[str, tuple[int, str]]:
    """With `visited`, only of those who have been in one of these rooms."""
    query = select(*profiles.c["viewer", "issued_at", "profile"])
    if visited is not None:
        query = query.where(_has_visited(visited))
    found = select_in(connection, query, profiles.c.viewer, users)
    return {viewer: (issued_at, text) for viewer, issued_at, text in found}


def _has_visited(names: Collection[str]) -> ColumnElement[bool]:
    ids: Select[int] = select(rooms.c.id).where(rooms.c.name.in_(names))
    # `+ 0` keeps the planner to the indexes of viewers.
    ended, going_on = (
        exists().where(table.c.viewer == profiles.c.viewer, (table.c.room_id + 0).in_(ids))
        for table in (visits, open_visits)
    )
    return or_(ended, going_on.where(open_visits.c.shard.in_({shard_of(each) for each in names})))
