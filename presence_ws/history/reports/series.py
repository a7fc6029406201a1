"""The count over time, from minute rows that exist only where it changed."""

from sqlalchemy import select

from presence_ws.core.days import MINUTE
from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.schema import SITE_ID, minutes, shards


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
    room, execute = context.room(name), context.connection.execute
    if not room.viewers:
        known = context.now
    elif room.id == SITE_ID:
        known = room.active_at + 1
    else:
        complete = execute(select(shards.c.complete_at).where(shards.c.id == room.shard))
        known = max(complete.scalar_one(), room.since + 1)
    end = min(until + -until % MINUTE, max(known, room.since + 1))
    since -= since % MINUTE
    starts = range(max(since, after[0] + step) if after else since, end, step)
    page = starts[:limit]
    if not page:
        return Report({"items": []})

    own = select(*minutes.c["at", "viewer_ms", "peak", "closing"]).where(
        minutes.c.room_id == room.id
    )
    before = execute(own.where(minutes.c.at < page[0]).order_by(minutes.c.at.desc()).limit(1))
    count = last.closing if (last := before.first()) else 0
    within = own.where(minutes.c.at >= page[0], minutes.c.at < min(end, page[-1] + step))
    rows = iter(execute(within.order_by(minutes.c.at)))
    row = next(rows, None)
    items = []
    for start in page:
        stop = min(start + step, end)
        reached, viewer_ms, peak = start, 0, 0
        while row and row[0] < stop:
            at, minute_ms, minute_peak, closing = row
            viewer_ms += count * (at - reached) + minute_ms
            peak = max(peak, minute_peak, count if at > reached else 0)
            reached, count, row = at + MINUTE, closing, next(rows, None)
        # Negative in a minute under way, whose row takes the count to last to its end.
        viewer_ms += count * (stop - reached)
        items.append(
            {
                "at": context.calendar.format(start),
                "mean": round(viewer_ms / (stop - start), 3),
                "peak": max(peak, count),
            }
        )
    return Report({"items": items}, (page[-1],) if len(starts) > limit else None)
