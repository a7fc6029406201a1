"""Who watched a show, and for how long: its visits, cut at its edges and added up by viewer."""

from sqlalchemy import Subquery, func, select

from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.reports.show_spans import ShowChoice, ShowSpan, find_show
from presence_ws.history.reports.visits import cut_visits, visits_of
from presence_ws.history.schema import is_user


def attendance(span: ShowSpan, viewer: str | None = None, *, users: bool = False) -> Subquery:
    """A row for each viewer: `viewer`, `watch_ms`, `first_at` and `last_at`."""
    cut = cut_visits(span.room, span.since, span.until, viewer, ongoing=span.is_under_way)
    query = select(
        cut.c.viewer,
        func.sum(cut.c.last_at - cut.c.first_at).label("watch_ms"),
        func.min(cut.c.first_at).label("first_at"),
        func.max(cut.c.last_at).label("last_at"),
    )
    if users:
        query = query.where(is_user(cut.c.viewer))
    return query.group_by(cut.c.viewer).subquery()


def list_attendance(
    context: ReportContext,
    name: str,
    show: ShowChoice,
    min_ms: int,
    viewer: str | None,
    users: bool,
    after: tuple[int, int, int, str] | None,
    limit: int,
) -> Report | None:
    """The longest first. None if there is no such show.

    Later pages keep to the show and the moment of the first, or those still watching would move.
    """
    span = find_show(context, context.room(name), after[0] if after else show)
    if span is None:
        return None
    if after:
        span = span._replace(until=max(span.since, min(span.until, after[1])))
    rows = attendance(span, viewer, users=users)
    watch_ms = rows.c.watch_ms
    query = select(rows).where(watch_ms >= min_ms)
    if after:
        query = query.where(
            watch_ms <= after[2], (watch_ms < after[2]) | (rows.c.viewer > after[3])
        )
    query = query.order_by(watch_ms.desc(), rows.c.viewer).limit(limit + 1)
    found = context.connection.execute(query).all()
    items = [
        {
            "viewer": who,
            "watch_seconds": int(watched) // 1000,
            "first_at": context.calendar.format(first_at),
            "last_at": context.calendar.format(last_at),
        }
        for who, watched, first_at, last_at in found[:limit]
    ]
    position = None
    if len(found) > limit:
        last = found[limit - 1]
        position = (span.show.id, span.until, int(last.watch_ms), last.viewer)
    gaps = span.gaps(context, visits_of(viewer, users=users))
    return Report({"items": items}, span.coverage, position).lacking(gaps)
