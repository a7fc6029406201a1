"""The count over time, from minute rows that exist only where it changed."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from sqlalchemy import select

from presence_ws.core.days import DAY, MINUTE, Calendar
from presence_ws.history.channel import Coverage
from presence_ws.history.gaps import Data
from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.reports.headcount import headcount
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
    cut: bool = False,
) -> Report:
    """Steps run from the minute that `since` falls in, and end where the archive does.

    With `cut`, the first begins at `since` itself, and the last ends at `until`.
    """
    room = context.room(name)
    if room.id == SITE_ID:
        # The site's curve is made of samples, which can stop while rooms go on.
        coverage = Coverage(room.active_at, until)
        known = room.active_at + 1
    else:
        coverage = context.coverage([name], until)
        known = max(coverage.complete_at, room.since + 1)
    minute = since - since % MINUTE
    begin, end = (since, until) if cut else (minute, until + -until % MINUTE)
    end = min(end, known)
    # Parts of a minute are counted from visits, which may be gone while the curve stays.
    gaps = context.gaps(Data.CURVE | Data.VISITS if cut else Data.CURVE, room, begin, until)
    starts = _starts(context.calendar, minute, end, step, after) if begin < end else []
    page = starts[:limit]
    if not page:
        return Report({"items": []}, coverage).lacking(gaps)
    more = len(starts) > limit
    edges = [max(begin, page[0]), *page[1:], starts[limit] if more else end]
    counts = _read_cut_steps(context, room, edges, reaches_present=edges[-1] == known)
    turnover = read_turnover(context.connection, room, edges, since if cut else 0)
    lost = [gap for gap in context.gaps(Data.VISITS, room if name else None) if gap.is_loss]
    items = []
    for (start, stop), (viewer_ms, peak), moves in zip(
        pairwise(edges), counts, turnover, strict=True
    ):
        is_known = not any(gap.since < stop and gap.until > start for gap in lost)
        joined, left = moves if is_known else (None, None)
        at, mean = context.calendar.format(start), round(viewer_ms / (stop - start), 3)
        items.append({"at": at, "mean": mean, "peak": peak, "joined": joined, "left": left})
    return Report({"items": items}, coverage, (page[-1],) if more else None).lacking(gaps)


def _read_cut_steps(
    context: ReportContext, room: RoomRow, edges: Sequence[int], *, reaches_present: bool
) -> list[tuple[int, int]]:
    """As `read_steps`, but the outer edges may lie anywhere in a minute."""
    since, *inner, until = edges
    first = min(since + -since % MINUTE, until)
    last = max(until if reaches_present else until - until % MINUTE, first)
    steps = [(0, 0)] * (len(edges) - 1)
    if first < last:
        whole = [first, *inner, last]
        found = zip(pairwise(whole), read_steps(context, room, whole), strict=True)
        steps = [figures if start < stop else (0, 0) for (start, stop), figures in found]
    for place, start, stop in ((0, since, first), (-1, last, until)):
        viewer_ms, peak, _ = headcount(context.connection, room, start, stop)
        steps[place] = steps[place][0] + viewer_ms, max(steps[place][1], peak)
    return steps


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
