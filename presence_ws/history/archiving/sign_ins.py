"""Notes which of a guest's visits are a user's, because that browser signed in."""

from sqlalchemy import Connection, select

from presence_ws.history.away import OPEN
from presence_ws.history.database import insert_tuples
from presence_ws.history.reports.attendees import select_stays
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import open_visits, shows, sign_ins, visits
from presence_ws.history.tallying import recount

MOST_CLAIMED = 100


def claim_visits(connection: Connection, room: RoomRow, guest: str, user: str, at: int) -> None:
    """The guest's latest visit to the room, and the earlier ones in a show that somebody started.

    No more, and none from before another claim: a browser may be shared, and a user may name any
    guest id.
    """
    going_on = select_stays(open_visits).add_columns(open_visits.c.id)
    going_on = going_on.where(
        open_visits.c.shard == room.shard,
        open_visits.c.viewer == guest,
        open_visits.c.room_id == room.id,
    )
    # `+ 0` keeps the planner to the index of viewers.
    ended = select_stays(visits).add_columns(visits.c.id)
    ended = ended.where(visits.c.viewer == guest, visits.c.room_id + 0 == room.id)
    ended = ended.order_by(visits.c.joined_at.desc()).limit(MOST_CLAIMED)
    is_on_air = select(shows.c.started & ~shows.c.off_air).filter_by(
        room_id=room.id, id=room.show_id
    )

    claims: list[tuple[int, str, int | None]] = []
    changed, earliest = [], OPEN
    for attendee, joined_at, left_at, _, visit in [
        *connection.execute(going_on),
        *connection.execute(ended),
    ]:
        is_too_early = claims and not (left_at > room.show_id and connection.scalar(is_on_air))
        if attendee != guest or is_too_early:
            break
        claims.append((visit, user, None if claims else at))
        changed += [(room.id, guest, left_at), (room.id, user, left_at)]
        earliest = joined_at
    insert_tuples(connection, sign_ins, claims)
    recount(connection, changed)
    if earliest < room.show_id:
        later = shows.update().where(shows.c.room_id == room.id, shows.c.id > earliest)
        connection.execute(later.values(settled=False))
        room.roll += 1
