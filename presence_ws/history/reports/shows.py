"""A room's shows, the report of one, and its first users."""

from typing import Any

from sqlalchemy import select

from presence_ws.history.gaps import Data, Gap
from presence_ws.history.profiles import profiles_of
from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.reports.show_spans import ShowChoice, ShowSpan, find_show, show_spans
from presence_ws.history.reports.show_summary import (
    ShowSummary,
    final_summary,
    summary_of,
)
from presence_ws.history.reports.tally import STAYED_SECONDS
from presence_ws.history.reports.watch_time import WatchTime, watch_times
from presence_ws.history.schema import FIRST_PLACES, firsts, shows


def list_shows(
    context: ReportContext, name: str, off_air: bool, after: tuple[int] | None, limit: int
) -> Report:
    """The newest first."""
    room = context.room(name)
    query = select(shows.c.id).where(shows.c.room_id == room.id)
    if not off_air:
        query = query.where(~shows.c.off_air)
    if after:
        query = query.where(shows.c.id < after[0])
    ids = context.connection.scalars(query.order_by(shows.c.id.desc()).limit(limit + 1)).all()
    coverage = context.coverage([name])
    gaps = context.gaps(Data.FIGURES, room)
    if not ids:
        return Report({"items": []}, coverage).lacking(gaps)
    page = ids[:limit]
    spans = show_spans(context, room, page[-1], page[0])
    spans = [span for span in spans if off_air or not span.show.off_air]
    items = []
    for span, watched in zip(spans, watch_times(context, spans), strict=True):
        if watched.partial:
            gaps += span.gaps(context, Data.CURVE)
        items.append(_item(context, span, watched, gaps))
    position = (page[-1],) if len(ids) > limit else None
    return Report({"items": items[::-1]}, coverage, position).lacking(gaps)


def read_show(context: ReportContext, name: str, show: ShowChoice) -> Report | None:
    """As an item of the list. Here and below, None means that there is no such show."""
    if span := find_show(context, context.room(name), show):
        [watched] = watch_times(context, [span])
        gaps, summary = span.gaps(context, Data.FIGURES), summary_of(context, span)
        return Report(_item(context, span, watched, gaps, summary), span.coverage)
    return None


def read_span(context: ReportContext, name: str, show: ShowChoice) -> Report | None:
    """In milliseconds. A show under way has no `until`."""
    if span := find_show(context, context.room(name), show):
        return Report({"since": span.since, "until": span.coverage.until}, span.coverage)
    return None


def report_show(context: ReportContext, name: str, show: ShowChoice) -> Report | None:
    span = find_show(context, context.room(name), show)
    if span is None:
        return None
    [watched] = watch_times(context, [span])
    summary = summary_of(context, span)
    stayed = zip(STAYED_SECONDS, summary.stayed, strict=True)
    gaps = span.gaps(context, Data.FIGURES)
    fields = _item(context, span, watched, gaps, summary) | {
        "mean": round(watched.ms / max(1, span.until - span.since), 3),
        "peak_at": summary.peak_at and context.calendar.format(summary.peak_at),
        "users": summary.users,
        "returning": summary.returning,
        "stayed": [{"seconds": seconds, "viewers": viewers} for seconds, viewers in stayed],
    }
    if summary.partial or watched.partial:
        fields["partial"] = True
        gaps += span.gaps(context, Data.VISITS | Data.CURVE)
    return Report(fields, span.coverage).lacking(gaps)


def _item(
    context: ReportContext,
    span: ShowSpan,
    watched: WatchTime,
    gaps: list[Gap],
    summary: ShowSummary | None = None,
) -> dict[str, Any]:
    show, calendar = span.show, context.calendar
    total, peak = show.total, show.peak
    has_gap = any(gap.is_loss and gap.since < span.until and gap.until > span.since for gap in gaps)
    is_partial = watched.partial or has_gap
    if summary := summary or final_summary(span):
        # After an outage the visits may have viewers whom Redis never counted, or has lost.
        peak = max(peak, summary.peak)
        # Redis estimates a large total, and cannot take back a guest who proves to be a user.
        is_whole = summary.watch_ms >= watched.ms and not is_partial
        if summary.viewers and is_whole:
            total = summary.viewers
        else:
            total = max(total, summary.viewers or summary.users, peak)
    item = {
        "id": str(show.id),
        "title": show.title or None,
        "off_air": show.off_air,
        "started_at": calendar.format(show.id),
        "ended_at": calendar.format(span.next.id) if span.next else None,
        "total": total,
        "peak": peak,
        "watch_seconds": watched.ms // 1000,
        "counters": show.counters,
    }
    return item | ({"partial": True} if is_partial else {})


def list_first(
    context: ReportContext,
    name: str,
    show: ShowChoice,
    viewer: str | None,
    after: tuple[int, int] | None,
    limit: int,
    is_fresh: bool = True,
    with_profiles: bool = True,
) -> Report | None:
    """Later pages stay with the show of the first. `is_fresh` says that SQL has all of Redis's."""
    room = context.room(name)
    # "The current show" may be one that SQL has yet to hear of, so only a named one has an end.
    show_id, coverage = room.show_id, context.coverage([name])
    if show != "current":
        if (span := find_show(context, room, show)) is None:
            return None
        show_id, coverage = span.show.id, span.coverage
    show_id, place = after or (show_id, 0)
    query = (
        select(*firsts.c["place", "viewer", "at"])
        .where(firsts.c.room_id == room.id, firsts.c.show_id == show_id)
        .where(firsts.c.place > max(0, min(place, 2**31 - 1)))
    )
    if viewer:
        query = query.where(firsts.c.viewer == viewer)
    rows = context.connection.execute(query.order_by(firsts.c.place).limit(limit + 1)).all()
    known = profiles_of(context.connection, [row.viewer for row in rows if with_profiles])
    items = [
        {
            "rank": row.place,
            "viewer": row.viewer,
            "profile": known.get(row.viewer),
            "at": context.calendar.format(row.at),
        }
        for row in rows[:limit]
    ]
    last = (show_id, rows[limit - 1].place) if len(rows) > limit else None
    gaps = context.gaps(Data.FIRSTS, room, show_id, coverage.until)
    fields: dict[str, Any] = {"items": items}
    has_free_places = show_id == room.show_id and room.ranked < FIRST_PLACES
    if has_free_places and not (is_fresh or last or (viewer and items)):
        fields["pending"] = True
    return Report(fields, coverage, last).lacking(gaps)
