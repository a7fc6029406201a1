"""The count over time, from minute rows that exist only where it changed."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from sqlalchemy import select

from presence_ws.core.days import DAY, MINUTE, Calendar
from presence_ws.history.channel import Coverage
from presence_ws.history.gaps import Data
from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.reports.turnover import read_turnover
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import SITE_ID, minutes


def series(
    context: ReportContext,
    name: str | None,
    since: int,
    until: int,
    step: int,
    after: tuple[int] | None,
    limit: int,
) -> Report:
    """Steps run from the minute that `since` falls in, and end where the archive does."""
    room = context.room(name)
    if room.id == SITE_ID:
        # The site's curve is made of samples, which can stop while rooms go on.
        coverage = Coverage(room.active_at, until)
        known = room.active_at + 1
    else:
        coverage = context.coverage([name], until)
        known = max(coverage.complete_at, room.since + 1)
    end = min(until + -until % MINUTE, known)
    since -= since % MINUTE
    gaps = context.gaps(Data.CURVE, room, since, until)
    starts = _starts(context.calendar, since, end, step, after)
    page = starts[:limit]
    if not page:
        return Report({"items": []}, coverage).lacking(gaps)
    more = len(starts) > limit
    edges = [*page, starts[limit] if more else end]
    items = [
        {
            "at": context.calendar.format(start),
            "mean": round(viewer_ms / (stop - start), 3),
            "peak": peak,
            "joined": joined,
            "left": left,
        }
        for (start, stop), (viewer_ms, peak), (joined, left) in zip(
            pairwise(edges),
            read_steps(context, room, edges),
            read_turnover(context, room, edges),
            strict=True,
        )
    ]
    return Report({"items": items}, coverage, (page[-1],) if more else None).lacking(gaps)


def read_steps(
    context: ReportContext, room: RoomRow, edges: Sequence[int]
) -> Iterator[tuple[int, int]]:
    """Watch time and peak between each two edges, which are whole minutes or the present."""
    execute = context.connection.execute
    own = select(*minutes.c["at", "viewer_ms", "peak", "closing"]).where(
        minutes.c.room_id == room.id
    )
    before = execute(own.where(minutes.c.at < edges[0]).order_by(minutes.c.at.desc()).limit(1))
    count = last.closing if (last := before.first()) else 0
    within = own.where(minutes.c.at >= edges[0], minutes.c.at < edges[-1])
    rows = iter(execute(within.order_by(minutes.c.at)))
    row = next(rows, None)
    for start, stop in pairwise(edges):
        reached, viewer_ms, peak = start, 0, 0
        while row and row[0] < stop:
            at, minute_ms, minute_peak, closing = row
            viewer_ms += count * (at - reached) + minute_ms
            peak = max(peak, minute_peak, count if at > reached else 0)
            reached, count, row = at + MINUTE, closing, next(rows, None)
        # Negative in a minute under way, whose row takes the count to last to its end.
        viewer_ms += count * (stop - reached)
        yield viewer_ms, max(peak, count)


def _starts(
    calendar: Calendar, since: int, end: int, step: int, after: tuple[int] | None
) -> Sequence[int]:
    """Steps of whole days follow the calendar, whose days are not all equally long."""
    if step % DAY:
        return range(max(since, after[0] + step) if after else since, end, step)
    starts, days = [], 0
    while since < end and (start := calendar.add_days(since, days)) < end:
        starts.append(start - start % MINUTE)
        days += step // DAY
    # Samoa once skipped a whole day, which would be a step of no length.
    return [start for start in dict.fromkeys(starts) if not after or start > after[0]]
