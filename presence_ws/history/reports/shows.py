"""A room's shows, and the first users of each."""

from sqlalchemy import func, select

from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.schema import firsts, shows


def list_shows(context: ReportContext, name: str, after: tuple[int] | None, limit: int) -> Report:
    """The newest first. A show ends when the next begins."""
    own = shows.c.room_id == context.room(name).id
    query = select(*shows.c["id", "total", "peak", "counters"]).where(own)
    if after:
        query = query.where(shows.c.id < after[0])
    rows = context.connection.execute(query.order_by(shows.c.id.desc()).limit(limit + 1)).all()
    coverage = context.coverage([name])
    if not rows:
        return Report({"items": []}, coverage)
    ended = context.connection.scalar(
        select(func.min(shows.c.id)).where(own, shows.c.id > rows[0].id)
    )
    items = []
    for row in rows[:limit]:
        items.append(
            {
                "id": str(row.id),
                "started_at": context.calendar.format(row.id),
                "ended_at": context.calendar.format(ended) if ended else None,
                "total": row.total,
                "peak": row.peak,
                "counters": row.counters,
            }
        )
        ended = row.id
    return Report({"items": items}, coverage, (rows[limit - 1].id,) if len(rows) > limit else None)


def list_first(
    context: ReportContext, name: str, show: int | None, after: tuple[int, int] | None, limit: int
) -> Report | None:
    """None if there is no such show. Later pages stay with the show of the first."""
    room, execute = context.room(name), context.connection.execute
    named = select(shows.c.id).where(shows.c.room_id == room.id, shows.c.id == show)
    if show is not None and not execute(named).first():
        return None
    show_id, place = after or (room.show_id if show is None else show, 0)
    rows = execute(
        select(*firsts.c["place", "viewer", "at"])
        .where(firsts.c.room_id == room.id, firsts.c.show_id == show_id)
        .where(firsts.c.place > max(0, min(place, 2**31 - 1)))
        .order_by(firsts.c.place)
        .limit(limit + 1)
    ).all()
    items = [
        {"rank": row.place, "viewer": row.viewer, "at": context.calendar.format(row.at)}
        for row in rows[:limit]
    ]
    # "The current show" may be one that SQL has yet to hear of, so only a named one has an end.
    later = select(func.min(shows.c.id)).where(shows.c.room_id == room.id, shows.c.id > show_id)
    coverage = context.coverage([name], None if show is None else execute(later).scalar())
    last = (show_id, rows[limit - 1].place) if len(rows) > limit else None
    return Report({"items": items}, coverage, last)
