"""Days and times in the deployment's time zone. Moments are milliseconds since 1970."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def format_time(milliseconds: int, timezone: str) -> str:
    moment = (_EPOCH + milliseconds * _MILLISECOND).astimezone(ZoneInfo(timezone))
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def numbered_day(number: int) -> date:
    """Scripts count days from 1970."""
    return _EPOCH.date() + timedelta(days=number)


def days_between(first: date, last: date) -> list[date]:
    return [first + timedelta(days=n) for n in range((last - first).days + 1)]


class Calendar:
    def __init__(self, timezone: str) -> None:
        self.timezone = timezone
        self._zone = ZoneInfo(timezone)
        self._latest = (date.min, 0, 0)

    def format(self, moment: int) -> str:
        return format_time(moment, self.timezone)

    def start_of(self, day: date) -> int:
        """Where a clock change skips midnight, this is the moment of the change."""
        return (datetime.combine(day, time(), self._zone) - _EPOCH) // _MILLISECOND

    def end_of(self, day: date) -> int:
        return self.start_of(day + timedelta(days=1))

    def add_days(self, moment: int, days: int) -> int:
        """The same time on the clock, so many days later. A day's start gives a day's start."""
        local = self._local(moment)
        if moment == self.start_of(local.date()):
            return self.start_of(local.date() + timedelta(days=days))
        return (local + timedelta(days=days) - _EPOCH) // _MILLISECOND if days else moment

    def day_of(self, moment: int) -> date:
        return self._around(moment)[0]

    def split(self, since: int, until: int) -> Iterator[tuple[date, int]]:
        """Each day that [since, until) touches, with its share of the span."""
        while since < until:
            day, _, end = self._around(since)
            yield day, min(end, until) - since
            since = end

    def offsets(self, now: int) -> tuple[int, int, int]:
        """The offset from UTC, when it changes, and to what: good for a day either way of `now`."""
        seconds = range((now - 2 * DAY) // SECOND * SECOND, now + 2 * DAY, SECOND)
        before, after = self._offset(seconds[0]), self._offset(seconds[-1])
        change = bisect_left(seconds, True, key=lambda moment: self._offset(moment) == after)
        return before, seconds[change], after

    def _offset(self, moment: int) -> int:
        return (self._local(moment).utcoffset() or timedelta()) // _MILLISECOND

    def _local(self, moment: int) -> datetime:
        return (_EPOCH + moment * _MILLISECOND).astimezone(self._zone)

    def _around(self, moment: int) -> tuple[date, int, int]:
        """The archiver asks for every event, and nearly always about the same day."""
        found = self._latest
        if not found[1] <= moment < found[2]:
            day = self._local(moment).date()
            found = self._latest = (day, self.start_of(day), max(self.end_of(day), moment + 1))
        return found
