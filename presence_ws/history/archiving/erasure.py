"""Taking things out of history: on request, or because they are older than the retention period."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Table, bindparam, func, select

from presence_ws.core.days import Calendar
from presence_ws.history import schema
from presence_ws.history.database import Database
from presence_ws.history.schema import bans, firsts, minutes, open_visits, rooms, user_days, visits

BATCH = 2000
ROOMS_PER_BATCH = 100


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


def expire(database: Database, calendar: Calendar, now: int, retention: int) -> Iterator[None]:
    """Each step is one short transaction, so that archiving can go on in between."""
    cutoff = now - retention
    day = calendar.day_of(cutoff)
    month, old_days = day.replace(day=1), (1 << day.day - 1) - 1
    for table, condition in (
        (visits, (visits.c.joined_at < cutoff) & (visits.c.left_at < cutoff)),
        # By whole days: the row at midnight gives the count of the quiet minutes after it.
        (minutes, minutes.c.at < calendar.start_of(day)),
        (firsts, firsts.c.at < cutoff),
        (bans, bans.c.ends_at < now),
        (user_days, user_days.c.month < month),
        (user_days, (user_days.c.month == month) & (user_days.c.days <= old_days)),
    ):
        yield from _in_batches(database, table, condition, table.delete())

    partly_old = (user_days.c.month == month) & (user_days.c.days.bitwise_and(old_days) > 0)
    trimmed = user_days.update().values(days=user_days.c.days.bitwise_and(2**31 - 1 - old_days))
    yield from _in_batches(database, user_days, partly_old, trimmed)

    idle = select(rooms.c.id).where(~rooms.c.kept, rooms.c.viewers == 0, rooms.c.active_at < cutoff)
    while True:
        with database.writing() as connection:
            ids = connection.scalars(idle.limit(ROOMS_PER_BATCH)).all()
            if not ids:
                return
            erase_rooms(connection, ids)
            connection.execute(rooms.delete().where(rooms.c.id.in_(ids)))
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
