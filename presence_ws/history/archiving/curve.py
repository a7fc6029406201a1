"""A room's count over time: minute rows, and each day's peak and watch time.

The count is a step function. Nothing is written between steps: a minute with no row had the
closing count of the row before, and readers add the watch time since the last step themselves.
"""

from collections import defaultdict
from datetime import date
from typing import Any

from sqlalchemy import case, select

from presence_ws.core.days import MINUTE
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.database import upsert
from presence_ws.history.rows import DayRow, RoomRow
from presence_ws.history.schema import SITE_ID, days, minutes

_EMPTY_DAY = vars(DayRow(SITE_ID, date.min))


class CurveWriter:
    def __init__(self, cache: RoomCache) -> None:
        self._cache = cache
        self._minutes: dict[tuple[int, int], dict[str, int]] = {}
        # By room and day: its peak, and the watch time to add.
        self._days = defaultdict[tuple[int, date], list[int]](lambda: [0, 0])

    def step(self, room: RoomRow, at: int, viewers: int) -> None:
        calendar, before = self._cache.calendar, room.viewers
        if at < room.since:
            at = room.since
        today = calendar.day_of(at)
        # An unchanged count still gets a row each day, since retention takes the old ones.
        if viewers == before and (not viewers or today == calendar.day_of(room.since)):
            return
        if before:
            for day, duration in calendar.split(room.since, at):
                self._add(room, day, before, before * duration)
        if viewers:
            self._add(room, today, viewers, 0)

        minute = at - at % MINUTE
        if room.since < minute:
            room.minute_ms, room.minute_peak = before * MINUTE, before if at > minute else 0
        room.minute_ms += (viewers - before) * (minute + MINUTE - at)
        if viewers > room.minute_peak:
            room.minute_peak = viewers
        room.viewers, room.since = viewers, at
        if at > room.active_at:
            room.active_at = at
        self._write_minute(room)

    def go_back(self, room: RoomRow, minute: int, viewers: int) -> None:
        """Undo the steps after the start of a minute, and have this count there instead.

        If there are none, any time will do. Peaks of days stay. It must come before any step of
        that room in this writer.
        """
        if room.since <= minute:
            self.step(room, minute, viewers)
            return
        execute, own = self._cache.connection.execute, minutes.c.room_id == room.id
        before = select(minutes.c.closing).where(own, minutes.c.at < minute)
        count = execute(before.order_by(minutes.c.at.desc()).limit(1)).scalar() or 0
        undone = select(*minutes.c["at", "viewer_ms", "closing"]).where(own, minutes.c.at >= minute)
        reached, calendar = minute, self._cache.calendar
        for at, viewer_ms, closing in execute(undone.order_by(minutes.c.at)).all():
            for day, duration in calendar.split(reached, at):
                self._add(room, day, 0, -count * duration)
            # The last row runs to its minute's end, and the day's watch time only to `since`.
            viewer_ms -= closing * max(0, at + MINUTE - max(at, room.since))
            self._add(room, calendar.day_of(at), 0, -viewer_ms)
            reached, count = at + MINUTE, closing
        execute(minutes.delete().where(own, minutes.c.at >= minute))
        room.viewers, room.since = viewers, minute
        room.minute_ms, room.minute_peak = viewers * MINUTE, viewers
        self._write_minute(room)

    def _write_minute(self, room: RoomRow) -> None:
        minute = room.since - room.since % MINUTE
        self._minutes[room.id, minute] = {
            "room_id": room.id,
            "at": minute,
            "viewer_ms": room.minute_ms,
            "peak": room.minute_peak,
            "closing": room.viewers,
        }

    def _add(self, room: RoomRow, day: date, peak: int, watch_ms: int) -> None:
        figures = self._days[room.id, day]
        if peak > figures[0]:
            figures[0] = peak
        if room.id != SITE_ID:
            figures[1] += watch_ms

    def save(self) -> None:
        # The site's watch time is its rooms' sum, and its peak is at least theirs.
        for (room_id, day), (peak, watch_ms) in list(self._days.items()):
            if room_id != SITE_ID:
                site = self._days[SITE_ID, day]
                site[:] = max(site[0], peak), site[1] + watch_ms
        rows = [
            {**_EMPTY_DAY, "room_id": room_id, "day": day, "peak": peak, "watch_ms": watch_ms}
            for (room_id, day), (peak, watch_ms) in self._days.items()
        ]
        upsert(self._cache.connection, minutes, list(self._minutes.values()))
        upsert(self._cache.connection, days, rows, _added)


def _added(new: Any) -> dict[str, Any]:
    return {
        "peak": case((new.peak > days.c.peak, new.peak), else_=days.c.peak),
        "watch_ms": days.c.watch_ms + new.watch_ms,
    }
