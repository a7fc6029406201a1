"""The watch time of shows.

It is that of their days, less what the first day had before the start, plus what the last day had
before the end. So a room's shows add up to its days, and keep their watch time as long as those do.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import exists, select

from presence_ws.core.days import MINUTE
from presence_ws.history.reports.context import ReportContext
from presence_ws.history.reports.headcount import headcount
from presence_ws.history.reports.series import read_steps
from presence_ws.history.reports.show_spans import ShowSpan
from presence_ws.history.rows import RoomRow, ShowRow
from presence_ws.history.schema import days, minutes


class WatchTime(NamedTuple):
    ms: int
    partial: bool  # it lacks a day that can no longer be divided among its shows


def watch_times(context: ReportContext, spans: Sequence[ShowSpan]) -> Iterator[WatchTime]:
    """The spans are of one room, oldest first."""
    room, oldest = spans[0].room, spans[0]
    daily = _DailySums(context, room, 0 if oldest.is_first else oldest.since, spans[-1].until)

    def before(show: ShowRow) -> int | None:
        return show.day_ms_before if show.settled else day_ms_before(context, room, show.id)

    for span in spans:
        head = 0 if span.is_first else before(span.show)
        tail = before(span.next) if span.next else day_ms_before(context, room, span.until)
        if span.is_first:
            start = 0
        elif head is None:
            start = daily.through_day_of(span.since)
        else:
            start = daily.before_day_of(span.since) + head
        end = daily.before_day_of(span.until) + (tail or 0)
        yield WatchTime(max(0, end - start), None in (head, tail))


def day_ms_before(context: ReportContext, room: RoomRow, moment: int) -> int | None:
    """The watch time of that day up to that moment. None if retention has taken the day's curve."""
    calendar, scalar = context.calendar, context.connection.scalar
    day = calendar.day_of(moment)
    midnight = calendar.start_of(day)
    written = scalar(select(days.c.watch_ms).filter_by(room_id=room.id, day=day)) or 0
    if moment >= room.since:
        return written + room.viewers * (moment - max(room.since, midnight))
    if not written or moment == midnight:
        return 0
    has_curve = exists().where(minutes.c.room_id == room.id, minutes.c.at < calendar.end_of(day))
    if not scalar(select(has_curve)):
        return None
    minute = moment - moment % MINUTE
    [(whole_minutes, _)] = read_steps(context, room, [midnight, minute])
    return whole_minutes + headcount(context.connection, room, minute, moment).viewer_ms


class _DailySums:
    """A room's watch time in whole days, counted from the day of `since`."""

    def __init__(self, context: ReportContext, room: RoomRow, since: int, until: int) -> None:
        self._calendar = calendar = context.calendar
        written = select(days.c.day, days.c.watch_ms).where(
            days.c.room_id == room.id,
            days.c.day.between(calendar.day_of(since), calendar.day_of(until)),
        )
        by_day = Counter(dict(context.connection.execute(written).all()))
        if room.viewers:
            for day, duration in calendar.split(room.since, until):
                by_day[day] += room.viewers * duration
        self._days = sorted(by_day)
        self._sums = [0, *accumulate(by_day[day] for day in self._days)]

    def before_day_of(self, moment: int) -> int:
        return self._sums[bisect_left(self._days, self._calendar.day_of(moment))]

    def through_day_of(self, moment: int) -> int:
        return self.before_day_of(self._calendar.end_of(self._calendar.day_of(moment)))
