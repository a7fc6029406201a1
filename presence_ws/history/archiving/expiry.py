"""Deleting what is older than the retention. Figures of days and shows are not touched."""

from collections.abc import Collection, Iterator
from datetime import date, timedelta
from functools import partial

from sqlalchemy import Connection, func, select

from presence_ws.core.days import Calendar
from presence_ws.history.archiving.batches import in_batches
from presence_ws.history.archiving.erasure import IS_ORPHAN
from presence_ws.history.database import Database
from presence_ws.history.gaps import Data, record_gap
from presence_ws.history.profiles import is_unused_since
from presence_ws.history.schema import (
    bans,
    firsts,
    idempotency_keys,
    minutes,
    policies,
    profiles,
    rooms,
    sign_ins,
    user_days,
    visits,
)
from presence_ws.history.settling import ShowSettler
from presence_ws.history.tallying import recount_expired


def expire(database: Database, calendar: Calendar, now: int, retention: int) -> Iterator[None]:
    """Each step is one query or one short transaction, so that archiving can go on in between."""
    settler, cutoff = ShowSettler(database, calendar, now, retention), now - retention

    def keep_figures(room_ids: Collection[int]) -> Iterator[None]:
        """Only of the rooms that are about to lose rows, so that deleting begins at once."""
        yield from settler.settle(room_ids)
        yield from settler.summarise_long_shows(room_ids)

    day = calendar.day_of(cutoff)
    # Curves go by whole days: the row at midnight gives the count of the quiet minutes after it.
    midnight = calendar.start_of(day)
    old_visit = (visits.c.joined_at < cutoff) & (visits.c.left_at < cutoff)
    old_first = (firsts.c.at < cutoff) & (firsts.c.show_id < cutoff)
    for time, condition, lacks, until in (
        (visits.c.joined_at, old_visit, Data.VISITS, cutoff),
        (minutes.c.at, minutes.c.at < midnight, Data.CURVE, midnight),
        (firsts.c.at, old_first, Data.FIRSTS, cutoff),
    ):
        with database.reading() as connection:
            since = connection.scalar(select(time).where(condition).order_by(time).limit(1))
        if since is not None:
            mark = partial(_mark, since, until, lacks)
            yield from in_batches(database, time, condition, prepare=keep_figures, mark=mark)
    yield from recount_expired(database, cutoff)
    yield from _expire_user_days(database, calendar, day)

    # An erased room's row has only kept its old figures from coming back out of Redis.
    erased_room = (rooms.c.erased > 0) & (rooms.c.show_id == 0) & ~rooms.c.kept
    for order, condition in (
        (sign_ins.c.visit_id, IS_ORPHAN),
        (profiles.c.at, is_unused_since(cutoff)),
        (bans.c.viewer, bans.c.ends_at < now),
        (idempotency_keys.c.digest, idempotency_keys.c.ends_at < now),
        (policies.c.room, policies.c.deleted & (policies.c.changed_at < cutoff * 1000)),
        (rooms.c.id, erased_room & (rooms.c.viewers == 0) & (rooms.c.active_at < cutoff)),
    ):
        yield from in_batches(database, order, condition)


def _expire_user_days(database: Database, calendar: Calendar, first_kept: date) -> Iterator[None]:
    month, old_days = first_kept.replace(day=1), (1 << first_kept.day - 1) - 1
    with database.reading() as connection:
        oldest = oldest_user_day(connection)
    if oldest is None or oldest >= first_kept:
        return
    mark = partial(_mark, calendar.start_of(oldest), calendar.start_of(first_kept), Data.USER_DAYS)
    this_month = user_days.c.month == month
    yield from in_batches(database, user_days.c.month, user_days.c.month < month, mark=mark)
    wholly_old = this_month & (user_days.c.days <= old_days)
    yield from in_batches(database, user_days.c.viewer, wholly_old, mark=mark)
    partly_old = this_month & (user_days.c.days.bitwise_and(old_days) > 0)
    trimmed = user_days.update().values(days=user_days.c.days.bitwise_and(2**31 - 1 - old_days))
    yield from in_batches(database, user_days.c.viewer, partly_old, change=trimmed, mark=mark)


def oldest_user_day(connection: Connection) -> date | None:
    month: date | None = connection.scalar(select(func.min(user_days.c.month)))
    if month is None:
        return None
    bits = user_days.c.days
    lowest_bit = select(func.min(bits.bitwise_and(-bits))).where(user_days.c.month == month)
    return month + timedelta(int(connection.execute(lowest_bit).scalar_one()).bit_length() - 1)


def _mark(since: int, until: int, lacks: Data, connection: Connection) -> None:
    record_gap(connection, since, until, "retention", lacks)
