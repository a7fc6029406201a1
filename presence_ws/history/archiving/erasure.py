"""Taking a room or a viewer out of history.

The archiver deletes what is small, and leaves a row in `erasures` for the rest. Reports show none
of that, and `finish_erasure` deletes it in batches, however often the server restarts.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, exists, func, select

from presence_ws.core.ids import shard_of
from presence_ws.history.archiving import batches
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.archiving.visits import end_visits
from presence_ws.history.database import Database
from presence_ws.history.gaps import room_scope
from presence_ws.history.rows import ShardRow
from presence_ws.history.schema import (
    days,
    erasures,
    firsts,
    gaps,
    metadata,
    open_visits,
    profiles,
    rooms,
    shows,
    sign_ins,
    user_days,
    visits,
)
from presence_ws.history.settling import ShowSettler
from presence_ws.history.tallying import recount_erased

# A sign-in whose visit has gone.
IS_ORPHAN = ~exists().where(visits.c.id == sign_ins.c.visit_id) & ~exists().where(
    open_visits.c.id == sign_ins.c.visit_id
)
# A room has few rows in these, and much code counts on their room being there.
_FIGURES = (days, shows)
_DETAILS = [t for t in metadata.sorted_tables if "room_id" in t.c and t not in _FIGURES]


class Erasure(NamedTuple):
    id: int
    name: str
    old_room_id: int | None  # None for a viewer
    at: int


def erase_rooms(cache: RoomCache, names: dict[int, str], at: int) -> None:
    """By id. A room that is used again gets a new id, so it has nothing of what is left here."""
    connection = cache.connection
    for table in _FIGURES:
        connection.execute(table.delete().where(table.c.room_id.in_(names)))
    connection.execute(gaps.delete().where(gaps.c.scope.in_(map(room_scope, names))))
    connection.execute(rooms.delete().where(rooms.c.id.in_(names)))
    if any(_has_many(connection, table, names) for table in _DETAILS):
        for room_id, name in names.items():
            _note(connection, Erasure(cache.new_id(), name, room_id, at))
    else:
        for table in _DETAILS:
            connection.execute(table.delete().where(table.c.room_id.in_(names)))


def erase_viewer(cache: RoomCache, viewer: str, shard: ShardRow, at: int) -> None:
    """Runs once for each shard, after the last of that shard's events about the viewer."""
    connection = cache.connection
    end_visits(cache, shard, at, open_visits.c.viewer == viewer)
    claimed = select(sign_ins.c.visit_id).filter_by(viewer=viewer)
    end_visits(cache, shard, at, open_visits.c.id.in_(claimed))
    cache.save()
    connection.execute(firsts.delete().where(firsts.c.viewer == viewer, _is_in(firsts, shard.id)))
    if shard.id == shard_of(viewer):
        connection.execute(profiles.delete().filter_by(viewer=viewer))
    # Month by month, which spares the archiver an index of users.
    earliest = select(func.min(user_days.c.month))
    month = connection.scalar(earliest)
    while month:
        connection.execute(user_days.delete().filter_by(month=month, viewer=viewer))
        month = connection.scalar(earliest.where(user_days.c.month > month))
    # One row stands for all shards. Under a new id it outlasts a job that has missed this one.
    earlier = (erasures.c.name == viewer) & erasures.c.old_room_id.is_(None)
    at = max(at, connection.scalar(select(func.max(erasures.c.at)).where(earlier)) or 0)
    connection.execute(erasures.delete().where(earlier))
    _note(connection, Erasure(cache.new_id(), viewer, None, at))


def unfinished_erasures(connection: Connection, limit: int, name: str | None) -> list[Erasure]:
    query = select(erasures).order_by(erasures.c.id.desc()).limit(limit)
    if name is not None:
        query = query.filter_by(name=name)
    return [Erasure(*row) for row in connection.execute(query)]


def finish_erasure(database: Database, settler: ShowSettler, erasure: Erasure) -> Iterator[None]:
    if erasure.old_room_id is None:
        yield from _delete_viewer(database, settler, erasure.name, erasure.at)
    else:
        for table in _DETAILS:
            # What comes after the room in the table's index.
            order = table.c.joined_at if "joined_at" in table.c else table.primary_key.columns[1]
            yield from batches.in_batches(database, order, table.c.room_id == erasure.old_room_id)
    with database.writing() as connection:
        connection.execute(erasures.delete().filter_by(id=erasure.id))


def _delete_viewer(
    database: Database, settler: ShowSettler, viewer: str, at: int
) -> Iterator[None]:
    """Shows that have ended are settled first, so that they keep the viewer's share."""
    # `+ 0` keeps the planner from the index of times.
    is_earlier = visits.c.joined_at + 0 <= at
    is_claimed = visits.c.id.in_(select(sign_ins.c.visit_id).filter_by(viewer=viewer))
    for order, theirs in (
        (visits.c.id, is_claimed),
        (visits.c.joined_at, visits.c.viewer == viewer),
    ):
        yield from batches.in_batches(database, order, theirs & is_earlier, prepare=settler.settle)
    yield from recount_erased(database, viewer)
    yield from batches.in_batches(
        database, sign_ins.c.viewer, (sign_ins.c.viewer == viewer) & IS_ORPHAN
    )


def _note(connection: Connection, erasure: Erasure) -> None:
    connection.execute(erasures.insert(), erasure._asdict())


def _has_many(connection: Connection, table: Table, room_ids: Collection[int]) -> bool:
    own = select(table.c.room_id).where(table.c.room_id.in_(room_ids))
    return connection.scalar(own.offset(batches.BATCH).limit(1)) is not None


def _is_in(table: Table, shard: int) -> ColumnElement[bool]:
    """A row of an erased room is in every shard."""
    own = select(rooms.c.shard).where(rooms.c.id == table.c.room_id).scalar_subquery()
    return func.coalesce(own, shard) == shard
