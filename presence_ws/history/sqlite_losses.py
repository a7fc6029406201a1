"""After a salvage: puts back the rows that others depend on, and records the rest as gaps."""

from collections.abc import Iterator
from datetime import date
from time import time
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, func, select, union

from presence_ws.core.days import MINUTE, Calendar
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.history import schema
from presence_ws.history.gaps import Data, Gap, merged, record_gap
from presence_ws.history.rows import RoomRow, ShardRow, ShowRow
from presence_ws.history.schema import (
    archive,
    days,
    firsts,
    minutes,
    open_visits,
    rooms,
    shards,
    shows,
    visits,
)
from presence_ws.history.sqlite_shapes import is_sketch

# What answers lack if a table has lost rows. The other tables hold no past.
_LACKS = {
    days: Data.FIGURES,
    shows: Data.FIGURES,
    minutes: Data.CURVE,
    firsts: Data.FIRSTS,
    visits: Data.VISITS,
    open_visits: Data.VISITS,
    schema.user_days: Data.USER_DAYS,
    rooms: Data.ALL,
    schema.gaps: Data.ALL,
}
_SKETCHES = ((days, "uv_sketch"), (days, "ips_sketch"), (days, "alias_sketch"), (shows, "sketch"))


class Origin(NamedTuple):
    """What stands in for the archive's own row, should that be lost."""

    identity: str
    prefix: str
    timezone: str


class Loss(NamedTuple):
    rows: list[dict[str, Any]]  # those of each missing row's values that the indexes have
    is_exact: bool  # otherwise, any number of other rows may be missing too


def account_for(connection: Connection, losses: dict[str, Loss], origin: Origin) -> str:
    """Returns what was lost, as a sentence."""
    now = round(time() * 1000)
    _restore_bookkeeping(connection, origin)
    if lost_rooms := losses.get(rooms.name):
        _restore_rooms(connection, lost_rooms, now)
    _restore_shows(connection, losses.get(shows.name))
    # An old copy of a row may have come to light, and a visit cannot end twice.
    has_ended = select(visits).where(visits.c.id == open_visits.c.id).exists()
    connection.execute(open_visits.delete().where(has_ended))
    if losses.keys() & {rooms.name, open_visits.name}:
        # A reconciliation then tells who is present.
        certain = shards.update().where(shards.c.doubt_at == 0)
        connection.execute(certain.values(doubt_at=shards.c.heard_at, calling=False))
    if losses:
        # They are made again from the visits that are left.
        for table in (schema.tallies, schema.attendees):
            connection.execute(table.delete())
    _raise_last_id(connection)
    _drop_bad_sketches(connection, losses)
    calendar = Calendar(connection.execute(select(archive.c.timezone)).scalar_one())
    for table, lacks in _LACKS.items():
        if loss := losses.get(table.name):
            spans = _spans(connection, calendar, table, loss, now)
            for gap in merged(Gap(since, until, "database_lost") for since, until in spans):
                record_gap(connection, *gap, lacks)
    return _summary(losses)


def _summary(losses: dict[str, Loss]) -> str:
    if not losses:
        return "No row was lost."
    parts = [
        f"{name} ({len(loss.rows)})" if loss.is_exact else f"{name} (not known)"
        for name, loss in losses.items()
    ]
    return (
        "All that could be read was kept, and answers mark what is missing. "
        f"Rows lost: {', '.join(parts)}."
    )


def _spans(
    connection: Connection, calendar: Calendar, table: Table, loss: Loss, now: int
) -> Iterator[tuple[int, int]]:
    """The times of which the lost rows told."""
    if not loss.is_exact:
        yield 0, now
        return
    for row in loss.rows:
        if table is days and "day" in row:
            day = date.fromisoformat(str(row["day"]))
            yield calendar.start_of(day), min(now, calendar.end_of(day))
        elif table in (shows, minutes):
            # Such a row holds until its room's next, or until now if its room is not known.
            column = shows.c.id if table is shows else minutes.c.at
            later = (table.c.room_id == row.get("room_id")) & (column > row[column.name])
            yield row[column.name], connection.scalar(select(func.min(column)).where(later)) or now
        elif table is rooms and "id" in row:
            # Only the watch time since its count last changed was in that row alone.
            own = select(minutes.c.at, minutes.c.closing).filter_by(room_id=row["id"])
            last = connection.execute(own.order_by(minutes.c.at.desc()).limit(1)).first()
            if last and last.closing:
                yield last.at, now
        elif table is firsts and "at" in row:
            yield row["at"], row["at"] + MINUTE
        else:
            yield row.get("joined_at", 0), row.get("left_at", now - 1) + 1


def _restore_bookkeeping(connection: Connection, origin: Origin) -> None:
    if not connection.execute(select(archive)).first():
        connection.execute(archive.insert(), {"id": 1, "last_id": 0, **origin._asdict()})
    fresh = [vars(ShardRow(number)) for number in range(SHARDS)]
    connection.execute(shards.insert().prefix_with("OR IGNORE"), fresh)


def _restore_rooms(connection: Connection, loss: Loss, now: int) -> None:
    """A room whose name is lost gets a new one, under which it can be read and erased."""
    names = {row["id"]: row["name"] for row in loss.rows if "name" in row} | {schema.SITE_ID: ""}
    tables = (days, shows, visits, open_visits)
    used = connection.scalars(union(*(select(table.c.room_id) for table in tables)))
    known = union(select(rooms.c.id), select(schema.erasures.c.old_room_id))
    for room_id in {*used, *names} - set(connection.scalars(known)):
        name = names.get(room_id, f"lost-room-{room_id}")
        room = RoomRow(room_id, name, shard_of(name) if name else -1, active_at=now, kept=True)
        room.show_id = _greatest(connection, shows.c.id, shows.c.room_id == room_id)
        in_show = (firsts.c.room_id == room_id) & (firsts.c.show_id == room.show_id)
        room.ranked = _greatest(connection, firsts.c.place, in_show)
        own = [visits.c.room_id == room_id] if name else []
        room.longest_visit = _greatest(connection, visits.c.left_at - visits.c.joined_at, *own)
        connection.execute(rooms.insert().prefix_with("OR IGNORE"), vars(room))


def _restore_shows(connection: Connection, loss: Loss | None) -> None:
    """They come back without their figures. A room cannot do without its current one."""
    if loss is None:
        return
    current = select(rooms.c.id, rooms.c.show_id).where(rooms.c.show_id > 0)
    named = [(row["room_id"], row["id"]) for row in loss.rows if "room_id" in row]
    if keys := [*connection.execute(current), *named]:
        blank = [vars(ShowRow(room_id, show_id)) for room_id, show_id in keys]
        connection.execute(shows.insert().prefix_with("OR IGNORE"), blank)


def _raise_last_id(connection: Connection) -> None:
    columns = (archive.c.last_id, rooms.c.id, visits.c.id, open_visits.c.id, schema.erasures.c.id)
    last_id = max(_greatest(connection, column) for column in columns)
    connection.execute(archive.update().values(last_id=last_id))


def _drop_bad_sketches(connection: Connection, losses: dict[str, Loss]) -> None:
    """The row keeps its figures, but can no longer be merged with others."""
    for table, name in _SKETCHES:
        found = connection.execute(select(table.c[name], *table.primary_key))
        columns = table.primary_key.columns.keys()
        keys = [
            dict(zip(columns, key, strict=True)) for value, *key in found if not is_sketch(value)
        ]
        for key in keys:
            connection.execute(table.update().filter_by(**key).values({name: b""}))
            losses.setdefault(table.name, Loss([], is_exact=True)).rows.append(key)


def _greatest(connection: Connection, value: Any, *conditions: Any) -> int:
    return connection.scalar(select(func.max(value)).where(*conditions)) or 0
