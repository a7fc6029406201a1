"""Taking a room or a viewer out of history."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, Table, exists, func, select

from presence_ws.core.ids import shard_of
from presence_ws.history.database import chunks
from presence_ws.history.gaps import room_scope
from presence_ws.history.schema import (
    days,
    firsts,
    gaps,
    minutes,
    open_visits,
    profiles,
    rooms,
    shows,
    sign_ins,
    user_days,
    visits,
)

# A sign-in whose visit has gone.
IS_ORPHAN = ~exists().where(visits.c.id == sign_ins.c.visit_id) & ~exists().where(
    open_visits.c.id == sign_ins.c.visit_id
)


def erase_rooms(connection: Connection, ids: Sequence[int]) -> None:
    for table in (days, minutes, shows, firsts, open_visits, visits):
        connection.execute(table.delete().where(table.c.room_id.in_(ids)))
    connection.execute(gaps.delete().where(gaps.c.scope.in_([room_scope(each) for each in ids])))


def erase_viewer(connection: Connection, viewer: str, shard: int) -> None:
    """Runs once for each shard, after the last of that shard's events about the viewer."""
    for table in (firsts, visits):
        connection.execute(table.delete().where(table.c.viewer == viewer, _is_in(table, shard)))
    connection.execute(open_visits.delete().filter_by(shard=shard, viewer=viewer))
    _erase_visits_as_guest(connection, viewer, shard)
    if shard == shard_of(viewer):
        connection.execute(profiles.delete().filter_by(viewer=viewer))
    # Month by month, which spares the archiver an index of users.
    earliest = select(func.min(user_days.c.month))
    month = connection.scalar(earliest)
    while month:
        connection.execute(user_days.delete().filter_by(month=month, viewer=viewer))
        month = connection.scalar(earliest.where(user_days.c.month > month))


def _erase_visits_as_guest(connection: Connection, user: str, shard: int) -> None:
    claimed = select(sign_ins.c.visit_id).filter_by(viewer=user)
    for some in chunks(connection.scalars(claimed)):
        for table in (visits, open_visits):
            connection.execute(table.delete().where(table.c.id.in_(some), _is_in(table, shard)))
    connection.execute(sign_ins.delete().where(sign_ins.c.viewer == user, IS_ORPHAN))


def _is_in(table: Table, shard: int) -> ColumnElement[bool]:
    return select(rooms.c.shard).where(rooms.c.id == table.c.room_id).scalar_subquery() == shard
