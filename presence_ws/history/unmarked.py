"""What a history from before 0.3 shows of its retention. It stored neither that nor its gaps.

The site's days stayed for good, so they tell what else there once was.
"""

from datetime import date

from sqlalchemy import Connection, func, select

from presence_ws.core.days import DAY, HOUR, MINUTE, Calendar
from presence_ws.history.archiving.expiry import oldest_user_day
from presence_ws.history.gaps import ANY_NAME, SOME_ROOM, Data, record_gap
from presence_ws.history.schema import SITE_ID, days, minutes, rooms, shards, visits
from presence_ws.settings import DEFAULT_RETENTION_DAYS


class UnmarkedHistory:
    def __init__(self, connection: Connection, calendar: Calendar) -> None:
        self._connection = connection
        self._calendar = calendar
        self._last_ran: int = connection.scalar(select(func.max(shards.c.heard_at))) or 0
        self._first_minute: int | None = connection.scalar(select(func.min(minutes.c.at)))
        self._first_visit: int | None = connection.scalar(select(func.min(visits.c.joined_at)))
        site = select(days.c.day, days.c.watch_ms).filter_by(room_id=SITE_ID).order_by(days.c.day)
        used = connection.execute(site).all()
        self._days: list[date] = [row.day for row in used]
        # Whoever was watched left minute rows, and only retention takes the site's.
        curve_begins = calendar.day_of(self._first_minute) if self._first_minute else date.max
        self._lost: list[date] = [
            row.day for row in used if row.watch_ms and row.day < curve_begins
        ]

    @property
    def is_used(self) -> bool:
        return bool(self._days)

    def fits(self, retention_days: int, now: int) -> bool:
        """Whether that retention deletes nothing that the history was keeping."""
        retention, calendar = retention_days * DAY, self._calendar
        # It was already deleting days as young as that.
        if self._lost and calendar.end_of(self._lost[-1]) > self._last_ran - retention - DAY - HOUR:
            return True
        # At start, `now` is still this machine's. History goes by Redis's clock.
        cutoff = max(now, self._last_ran) - retention
        user_day = oldest_user_day(self._connection)
        oldest = self._first_minute, self._first_visit, user_day and calendar.end_of(user_day)
        return not any(at and at < cutoff for at in oldest)

    def mark_losses(self) -> None:
        connection, calendar = self._connection, self._calendar
        if not self._days:
            return
        since = calendar.start_of(self._days[0])
        if self._lost:
            until = calendar.end_of(self._lost[-1])
            record_gap(connection, since, until, "retention", Data.ALL & ~Data.FIGURES)
        if visits_until := self._visits_lost_until():
            record_gap(connection, since, visits_until, "retention", Data.VISITS | Data.FIRSTS)
        for day in self._days_of_forgotten_rooms():
            span = calendar.start_of(day), calendar.end_of(day)
            for scope in (SOME_ROOM, ANY_NAME):
                record_gap(connection, *span, "retention", Data.OF_GUEST_ROOMS, scope)

    def _visits_lost_until(self) -> int | None:
        """Visits went by the hour and curves by the day, so the curve's first day may lack some."""
        if self._first_minute is None:
            return None
        end = self._calendar.end_of(self._calendar.day_of(self._first_minute))
        first_left = select(func.min(visits.c.left_at)).where(visits.c.joined_at < end)
        until = min(end, self._connection.scalar(first_left) or end)
        emptied = select(func.min(minutes.c.at)).where(
            minutes.c.at < end, minutes.c.room_id != SITE_ID, minutes.c.peak > minutes.c.closing
        )
        # Did somebody leave before any visit that is still there had ended?
        left_at = self._connection.scalar(emptied)
        if not left_at or left_at + MINUTE > until:
            return None
        # In a young history that has lost no day, an erased viewer is the cause.
        is_old = left_at < self._last_ran - DEFAULT_RETENTION_DAYS * DAY
        return until if self._lost or is_old else None

    def _days_of_forgotten_rooms(self) -> list[date]:
        """On these, the site has more than its rooms add up to."""
        execute, calendar = self._connection.execute, self._calendar
        sums = select(days.c.day, func.sum(days.c.pv), func.sum(days.c.watch_ms))
        sums = sums.group_by(days.c.day)
        of_rooms = set(map(tuple, execute(sums.where(days.c.room_id != SITE_ID))))
        of_site = execute(sums.where(days.c.room_id == SITE_ID))
        short = [row[0] for row in of_site if any(row[1:]) and tuple(row) not in of_rooms]
        # An erased room explains that as well, but for the days that retention had reached.
        erased_at = (execute(select(func.max(rooms.c.erased))).scalar() or 0) // 1000
        return [day for day in short if calendar.start_of(day) > erased_at or day in self._lost]
