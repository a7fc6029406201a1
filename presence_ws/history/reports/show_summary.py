"""The figures of a show that come from its visits. They hold no names, so they can outlive them."""

from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import Connection, select

from presence_ws.core.days import MINUTE
from presence_ws.history.gaps import Data
from presence_ws.history.reports.context import ReportContext
from presence_ws.history.reports.headcount import Headcount, headcount
from presence_ws.history.reports.show_spans import ShowSpan
from presence_ws.history.reports.tally import tally_of, untallied, with_returning
from presence_ws.history.reports.watch_time import watch_times
from presence_ws.history.schema import minutes


class ShowSummary(NamedTuple):
    """Stored as a JSON object in the show's `summary`."""

    users: int
    returning: int
    stayed: list[int]  # for each of STAYED_SECONDS
    peak: int
    peak_at: int | None
    watch_ms: int  # of the visits that were counted
    partial: bool  # some of the visits were gone before they were counted
    viewers: int | None = None  # a summary from before 0.3 lacks it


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
        viewers=max(earlier.viewers or 0, later.viewers or 0),
        users=max(earlier.users, later.users),
        returning=max(earlier.returning, later.returning),
        stayed=list(map(max, earlier.stayed, later.stayed)),
        peak=highest.peak,
        peak_at=highest.peak_at,
    )


def _count(context: ReportContext, span: ShowSpan) -> ShowSummary:
    connection = context.connection
    tally = tally_of(connection, span)
    sums = tally.sums.after(with_returning(connection, tally, untallied(connection, span, tally)))
    _, peak, peak_at = _peak(connection, span)
    return ShowSummary(
        sums.users, sums.returning, sums.stayed, peak, peak_at, sums.counted_ms, False, sums.viewers
    )


def _peak(connection: Connection, span: ShowSpan) -> Headcount:
    """Of the minute in which the highest count was first reached. The curve says where to look."""
    first, last = (moment - moment % MINUTE for moment in (span.since, span.until))
    highest = connection.scalar(
        select(minutes.c.at)
        .where(minutes.c.room_id == span.room.id, minutes.c.at > first, minutes.c.at < last)
        .order_by(minutes.c.peak.desc(), minutes.c.at)
        .limit(1)
    )
    counts = []
    # The rows of the first minute and the last also hold the shows before and after.
    for minute in sorted({first, highest or first, last}):
        since, until = max(minute, span.since), min(minute + MINUTE, span.until)
        ongoing = span.is_under_way and minute == last
        counts.append(headcount(connection, span.room, since, until, ongoing=ongoing))
    return max(counts, key=attrgetter("peak"))
