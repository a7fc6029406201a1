"""The figures of a show that come from its visits. They hold no names, so they can outlive them."""

from collections import Counter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Table, and_, case, exists, false, func, or_, select, true

from presence_ws.core.days import MINUTE
from presence_ws.history.gaps import Data
from presence_ws.history.reports.attendance import attendance
from presence_ws.history.reports.context import ReportContext
from presence_ws.history.reports.show_spans import ShowSpan
from presence_ws.history.reports.visits import cut_visits
from presence_ws.history.reports.watch_time import watch_times
from presence_ws.history.schema import is_user, minutes, open_visits, shows, visits

STAYED_SECONDS = (60, 300, 900, 1800, 3600)


class ShowSummary(NamedTuple):
    """Stored as a JSON object in the show's `summary`."""

    users: int
    returning: int
    stayed: list[int]  # for each of STAYED_SECONDS
    peak: int
    peak_at: int | None
    watch_ms: int  # of the visits that were counted
    partial: bool  # some of the visits were gone before they were counted


def final_summary(span: ShowSpan) -> ShowSummary | None:
    is_final = span.next and span.next.settled
    return ShowSummary(**span.show.summary) if is_final and span.show.summary else None


def summary_of(context: ReportContext, span: ShowSpan) -> ShowSummary:
    if final := final_summary(span):
        return final
    is_recent = span.since >= context.now - context.retention
    # Only these take away visits that a stored summary may have counted.
    causes = {gap.cause for gap in span.gaps(context, Data.VISITS | Data.CURVE)}
    if is_recent and not causes & {"retention", "database_lost"}:
        return _count(context, span)
    # Watch time outlives visits, so it tells whether a summary has seen them all.
    [watched] = watch_times(context, [span])
    stored = ShowSummary(**span.show.summary) if span.show.summary else None
    if stored and stored.watch_ms >= watched.ms and not watched.partial:
        return stored
    counted = _count(context, span)
    is_partial = counted.watch_ms < watched.ms or watched.partial
    return (_larger(stored, counted) if stored else counted)._replace(partial=is_partial)


def _larger(earlier: ShowSummary, later: ShowSummary) -> ShowSummary:
    """Each has seen a part of the show. A viewer may be in both, so they cannot be added."""
    highest = later if later.peak > earlier.peak else earlier
    return later._replace(
        users=max(earlier.users, later.users),
        returning=max(earlier.returning, later.returning),
        stayed=list(map(max, earlier.stayed, later.stayed)),
        peak=highest.peak,
        peak_at=highest.peak_at,
    )


def _count(context: ReportContext, span: ShowSpan) -> ShowSummary:
    rows = attendance(span)
    conditions = (
        is_user(rows.c.viewer),
        and_(is_user(rows.c.viewer), _came_before(span, rows.c.viewer)),
        *(rows.c.watch_ms >= seconds * 1000 for seconds in STAYED_SECONDS),
    )
    counts = (func.count(case((condition, 1))) for condition in conditions)
    query = select(func.sum(rows.c.watch_ms), *counts)
    watch_ms, users, returning, *stayed = context.connection.execute(query).one()
    return ShowSummary(users, returning, stayed, *_peak(context, span), int(watch_ms or 0), False)


def _came_before(span: ShowSpan, viewer: ColumnElement[Any]) -> ColumnElement[bool]:
    if span.is_first:
        return false()
    room_id, start = span.room.id, span.show.id
    # `+ 0` keeps the planner to the index of viewers.
    ended = exists().where(
        visits.c.viewer == viewer,
        visits.c.joined_at + 0 < start,
        visits.c.room_id + 0 == room_id,
        _was_on_air(visits, case((visits.c.left_at < start, visits.c.left_at), else_=start)),
    )
    still_here = select(open_visits.c.viewer).where(
        open_visits.c.room_id == room_id,
        open_visits.c.joined_at < start,
        _was_on_air(open_visits, start),
    )
    return or_(ended, viewer.in_(still_here))


def _was_on_air(table: Table, until: Any) -> ColumnElement[bool]:
    """Whether a visit, up to that moment, was more than a wait between two shows."""
    last_show = (
        select(or_(~shows.c.off_air, shows.c.id > table.c.joined_at))
        .where(shows.c.room_id == table.c.room_id, shows.c.id < until)
        .order_by(shows.c.id.desc())
        .limit(1)
        .correlate(table)
    )
    return func.coalesce(last_show.scalar_subquery(), true())


def _peak(context: ReportContext, span: ShowSpan) -> tuple[int, int | None]:
    """The highest count, and when it was first reached. The curve says in which minutes to look."""
    first, last = (moment - moment % MINUTE for moment in (span.since, span.until))
    highest = context.connection.scalar(
        select(minutes.c.at)
        .where(minutes.c.room_id == span.room.id, minutes.c.at > first, minutes.c.at < last)
        .order_by(minutes.c.peak.desc(), minutes.c.at)
        .limit(1)
    )
    peak, peak_at = 0, None
    # The rows of the first minute and the last also hold the shows before and after.
    for minute in sorted({first, highest or first, last}):
        since, until = max(minute, span.since), min(minute + MINUTE, span.until)
        ongoing = span.is_under_way and minute == last
        cut = cut_visits(span.room, since, until, ongoing=ongoing)
        query = select(cut.c.first_at, cut.c.last_at, cut.c.is_open, func.count())
        changes = Counter[int]()
        for came, went, is_open, number in context.connection.execute(
            query.group_by(cut.c.first_at, cut.c.last_at, cut.c.is_open)
        ):
            changes[came] += number
            changes[went] -= 0 if is_open else number
        count = 0
        for at in sorted(changes):
            count += changes[at]
            if count > peak:
                peak, peak_at = count, at
    return peak, peak_at
