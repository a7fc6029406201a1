"""Taking things out of history: on request, or because they are older than the retention period."""

import logging
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Table, bindparam, func, select

from presence_ws.core.days import Calendar
from presence_ws.history import schema
from presence_ws.history.database import Database
from presence_ws.history.schema import (
    bans,
    firsts,
    minutes,
    open_visits,
    policies,
    rooms,
    user_days,
    visits,
)
from presence_ws.history.settling import ShowSettler

log = logging.getLogger(__name__)

BATCH = 2000
ROOMS_PER_BATCH = 100

# Empty rooms that only guests have ever used.
_GUEST_ROOMS = select(rooms.c.id).where(~rooms.c.kept, rooms.c.viewers == 0)


def erase_rooms(connection: Connection, ids: Sequence[int]) -> None:
    for table in (schema.days, minutes, schema.shows, firsts, open_visits, visits):
        connection.execute(table.delete().where(table.c.room_id.in_(ids)))


def erase_viewer(connection: Connection, viewer: str, shard: int) -> None:
    """Runs once for each shard, after the last of that shard's events about the viewer."""
    for table in (firsts, visits):
        in_shard = select(rooms.c.shard).where(rooms.c.id == table.c.room_id).scalar_subquery()
        connection.execute(table.delete().where(table.c.viewer == viewer, in_shard == shard))
    connection.execute(open_visits.delete().filter_by(shard=shard, viewer=viewer))
    # Month by month, which spares the archiver an index of users.
    earliest = select(func.min(user_days.c.month))
    month = connection.scalar(earliest)
    while month:
        connection.execute(user_days.delete().filter_by(month=month, viewer=viewer))
        month = connection.scalar(earliest.where(user_days.c.month > month))


def expire(
    database: Database,
    calendar: Calendar,
    now: int,
    retention: int,
    max_guest_rooms: int | None = None,
) -> Iterator[None]:
    """Each step is one short transaction, so that archiving can go on in between."""
    settler = ShowSettler(database, calendar, now, retention)
    yield from settler.settle()
    yield from settler.summarise_long_shows()

    cutoff = now - retention
    day = calendar.day_of(cutoff)
    month, old_days = day.replace(day=1), (1 << day.day - 1) - 1
    for table, condition in (
        (visits, (visits.c.joined_at < cutoff) & (visits.c.left_at < cutoff)),
        # By whole days: the row at midnight gives the count of the quiet minutes after it.
        (minutes, minutes.c.at < calendar.start_of(day)),
        (firsts, firsts.c.at < cutoff),
        (bans, bans.c.ends_at < now),
        (policies, policies.c.deleted & (policies.c.changed_at < cutoff * 1000)),
        (user_days, user_days.c.month < month),
        (user_days, (user_days.c.month == month) & (user_days.c.days <= old_days)),
    ):
        yield from _in_batches(database, table, condition, table.delete())

    partly_old = (user_days.c.month == month) & (user_days.c.days.bitwise_and(old_days) > 0)
    trimmed = user_days.update().values(days=user_days.c.days.bitwise_and(2**31 - 1 - old_days))
    yield from _in_batches(database, user_days, partly_old, trimmed)

    yield from _forget_guest_rooms(database, rooms.c.active_at < cutoff)
    if max_guest_rooms is not None:
        yield from _limit_guest_rooms(database, calendar, max_guest_rooms)


def _limit_guest_rooms(database: Database, calendar: Calendar, limit: int) -> Iterator[None]:
    """Keep the `limit` most recently used, and any that were used today."""
    newest_first = _GUEST_ROOMS.add_columns(rooms.c.active_at).order_by(
        rooms.c.active_at.desc(), rooms.c.id.desc()
    )
    with database.reading() as connection:
        first_over = connection.execute(newest_first.offset(limit).limit(1)).first()
        complete_at = connection.execute(select(func.min(schema.shards.c.complete_at))).scalar_one()
    if first_over is None:
        return
    is_over = (rooms.c.active_at < first_over.active_at) | (
        (rooms.c.active_at == first_over.active_at) & (rooms.c.id <= first_over.id)
    )
    # Redis may still add to the parts of a day that is not wholly archived. Without the room's
    # rows, SQL would take such a part for new, and the site would get its views twice.
    is_archived = rooms.c.active_at < calendar.start_of(calendar.day_of(complete_at))
    if forgotten := (yield from _forget_guest_rooms(database, is_over & is_archived)):
        log.warning(
            "Forgot the figures of the %d longest unused rooms: only guests had used them, "
            "and --max-guest-rooms keeps %d such rooms",
            forgotten,
            limit,
        )


def _forget_guest_rooms(database: Database, condition: Any) -> Generator[None, None, int]:
    """Returns how many there were. The site's figures keep their share."""
    forgotten = 0
    while True:
        with database.writing() as connection:
            ids = connection.scalars(_GUEST_ROOMS.where(condition).limit(ROOMS_PER_BATCH)).all()
            if not ids:
                return forgotten
            erase_rooms(connection, ids)
            connection.execute(rooms.delete().where(rooms.c.id.in_(ids)))
        forgotten += len(ids)
        yield


def _in_batches(database: Database, table: Table, condition: Any, change: Any) -> Iterator[None]:
    keys = select(*(key.label(f"old_{key.name}") for key in table.primary_key))
    by_key = change.where(*(key == bindparam(f"old_{key.name}") for key in table.primary_key))
    while True:
        with database.writing() as connection:
            rows = connection.execute(keys.where(condition).limit(BATCH)).all()
            if rows:
                connection.execute(by_key, [row._asdict() for row in rows])
        yield
        if len(rows) < BATCH:
            return
