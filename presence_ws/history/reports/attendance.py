"""Who watched a show, and for how long: its visits, cut at its edges and added up by viewer."""

from sqlalchemy import Subquery, func, literal, select

from presence_ws.core.ids import is_guest
from presence_ws.history.database import select_in
from presence_ws.history.profiles import fold, has_in_profile, profiles_of
from presence_ws.history.reports.attendees import Stay, add_up
from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.reports.show_spans import ShowChoice, ShowSpan, find_show
from presence_ws.history.reports.visits import _Search, cut_visits, visits_of
from presence_ws.history.schema import open_visits, profiles, sign_ins, visits


def attendance(span: ShowSpan) -> Subquery:
    """A row for each viewer: `viewer` and `watch_ms`."""
    cut = cut_visits(span.room, span.since, span.until, ongoing=span.is_under_way)
    query = select(cut.c.viewer, func.sum(cut.c.last_at - cut.c.first_at).label("watch_ms"))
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
    min_active_ms: int = 0,
    part: str = "",
) -> Report | None:
    """The longest first. None if there is no such show.

    Later pages keep to the show and the moment of the first, or those still watching would move.
    """
    connection = context.connection
    span = find_show(context, context.room(name), after[0] if after else show)
    if span is None:
        return None
    if after:
        span = span._replace(until=max(span.since, min(span.until, after[1])))
    search = _Search(span.room, None, span.since, span.until + span.is_under_way)
    stays: list[Stay] = []
    for table, end in ((visits, visits.c.left_at), (open_visits, literal(span.until))):
        owner = func.coalesce(sign_ins.c.viewer, table.c.viewer)
        query = select(owner, table.c.joined_at, end, table.c.away).where(*search.conditions(table))
        joined = table.outerjoin(sign_ins, sign_ins.c.visit_id == table.c.id)
        stays += connection.execute(query.select_from(joined)).all()
    everybody = add_up(stays, span.since, span.until)
    named = select(profiles.c.viewer).where(has_in_profile(part))
    by_profile = {row[0] for row in select_in(connection, named, profiles.c.viewer, everybody)}
    matching = sorted(
        (-each.watch_ms, who)
        for who, each in everybody.items()
        if each.watch_ms >= min_ms
        and (each.active_ms or 0) >= min_active_ms
        and viewer in (None, who)
        and not (users and is_guest(who))
        and (who in by_profile or fold(part) in fold(who))
    )
    found = [key[1] for key in matching if not after or key > (-after[2], after[3])]
    page = {who: everybody[who] for who in found[:limit]}
    known = profiles_of(connection, page)
    items = [
        {
            "viewer": who,
            "profile": known.get(who),
            "watch_seconds": each.watch_ms // 1000,
            "active_seconds": each.active_ms and each.active_ms // 1000,
            "first_at": context.calendar.format(each.first_at),
            "last_at": context.calendar.format(each.last_at),
        }
        for who, each in page.items()
    ]
    position = None
    if len(found) > limit:
        last = found[limit - 1]
        position = (span.show.id, span.until, page[last].watch_ms, last)
    gaps = span.gaps(context, visits_of(viewer, users=users))
    fields = {"items": items} | ({} if after else {"total": len(matching)})
    return Report(fields, span.coverage, position).lacking(gaps)
