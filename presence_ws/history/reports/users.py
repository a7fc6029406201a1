"""On which days users were seen: a bit for each day, in a row for each user and month."""

from calendar import monthrange
from collections.abc import Collection, Sequence
from datetime import date

from sqlalchemy import Connection, and_, func, literal, or_, select

from presence_ws.core.ids import is_guest
from presence_ws.history.database import select_in
from presence_ws.history.gaps import Data
from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.reports.erased import erased_rooms, erased_viewers
from presence_ws.history.schema import user_days, visits


def days_of(context: ReportContext, viewer: str, month: date) -> Report:
    own = select(user_days.c.days).where(user_days.c.month == month, user_days.c.viewer == viewer)
    bits = context.connection.scalar(own) or 0
    days = [str(month.replace(day=n + 1)) for n in range(31) if bits >> n & 1]
    end = context.calendar.end_of(month.replace(day=monthrange(month.year, month.month)[1]))
    fields = {"viewer": viewer, "month": str(month)[:7], "days": days}
    gaps = context.gaps(Data.USER_DAYS, None, context.calendar.start_of(month), end)
    return Report(fields, context.coverage(until=end)).lacking([] if is_guest(viewer) else gaps)


def last_visits(connection: Connection, users: Collection[str]) -> dict[str, int]:
    """When each of them last left a room, if they ever did."""
    latest = select(visits.c.viewer, func.max(visits.c.left_at)).group_by(visits.c.viewer)
    latest = latest.where(visits.c.room_id.not_in(erased_rooms(connection)))
    wanted = set(users) - erased_viewers(connection)
    return {row[0]: row[1] for row in select_in(connection, latest, visits.c.viewer, wanted)}


def returning(
    context: ReportContext, days: Sequence[date], after: tuple[str] | None, limit: int
) -> Report:
    masks: dict[date, int] = {}
    for day in days:
        month = day.replace(day=1)
        masks[month] = masks.get(month, 0) | 1 << day.day - 1
    # Written into the statement: as parameters, 400 months would be too many for an old SQLite.
    bits = {month: literal(mask, literal_execute=True) for month, mask in masks.items()}
    matches = (
        and_(user_days.c.month == month, user_days.c.days.bitwise_and(mask) == mask)
        for month, mask in bits.items()
    )
    users = select(user_days.c.viewer).where(or_(*matches))
    if len(masks) > 1:
        users = users.group_by(user_days.c.viewer).having(func.count() == len(masks))
    count = context.connection.scalar(select(func.count()).select_from(users.subquery()))
    if after:
        users = users.where(user_days.c.viewer > after[0])
    page = context.connection.scalars(users.order_by(user_days.c.viewer).limit(limit + 1)).all()
    fields = {"count": count, "items": [{"viewer": viewer} for viewer in page[:limit]]}
    coverage = context.coverage(until=context.calendar.end_of(max(days)))
    report = Report(fields, coverage, (page[limit - 1],) if len(page) > limit else None)
    gaps = context.gaps(Data.USER_DAYS, None)
    return report.lacking(gap for gap in gaps if any(context.touches(gap, day) for day in days))
