"""What the operator says of a show, and what a correction of the past means for its figures."""

from sqlalchemy import Connection, case, func, select

from presence_ws.history.rows import ShowRow
from presence_ws.history.schema import rooms, shows, tallies


def label(show: ShowRow, title: str, off_air: bool, *, started: bool) -> None:
    """As Redis has it. Only SQL hears of a new title, so one that SQL has already stays."""
    if show.title is None and title:
        show.title = title
    show.off_air |= off_air
    show.started |= started


def set_title(connection: Connection, name: str, show_id: int | None, title: str) -> int | None:
    """Without an id, of the current show. Returns the id, or None if there is no such show."""
    room = connection.execute(select(rooms.c.id, rooms.c.show_id).filter_by(name=name)).first()
    if room is None:
        return None
    key = {"room_id": room.id, "id": room.show_id if show_id is None else show_id}
    if not connection.scalar(select(func.count()).select_from(shows).filter_by(**key)):
        return None
    connection.execute(shows.update().filter_by(**key).values(title=title))
    return int(key["id"])


def unsettle(connection: Connection, shard: int, since: int) -> None:
    """The shard's visits and curves may have changed from that moment on. See settling.py."""
    affected = select(rooms.c.id).where(rooms.c.shard == shard, rooms.c.show_id > since)
    later = shows.update().where(shows.c.room_id.in_(affected), shows.c.id > since)
    connection.execute(later.values(settled=False))
    in_shard = select(rooms.c.shard).where(rooms.c.id == tallies.c.room_id).scalar_subquery()
    ahead = tallies.update().where(in_shard == shard, tallies.c.until > since)
    set_back = case((tallies.c.since > since, tallies.c.since), else_=since)
    connection.execute(ahead.values(until=set_back))
