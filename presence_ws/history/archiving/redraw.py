"""Draws the curves of a shard's rooms again from their visits, after those were corrected."""

from collections import Counter, defaultdict

from sqlalchemy import bindparam, null, select

from presence_ws.core.days import MINUTE
from presence_ws.history.archiving.curve import CurveWriter
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.database import chunks
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import open_visits, rooms, shows, visits

ROOMS_PER_STEP = 500


def redraw(cache: RoomCache, shard: int, since: int, until: int) -> None:
    """`until` is the time of the latest event."""
    in_use = (rooms.c.viewers > 0) | (rooms.c.active_at >= since)
    for some in chunks(cache.where(rooms.c.shard == shard, in_use), ROOMS_PER_STEP):
        starts = {room.id: _start_of(room, since) for room in some}
        changes = _changes(cache, some, starts, until)
        curve, peaks = CurveWriter(cache), []
        for room in some:
            steps, start = changes[room.id], starts[room.id]
            count, peak = steps.pop(start, 0), 0
            curve.go_back(room, start, count)
            for at in sorted({*steps, until}):
                if at > room.show_id:
                    peak = max(peak, count)
                count += steps[at]
                curve.step(room, at, count)
            peaks.append({"room": room.id, "show": room.show_id, "highest": max(peak, count)})
        curve.save()
        lower = shows.update().where(
            shows.c.room_id == bindparam("room"),
            shows.c.id == bindparam("show"),
            shows.c.peak < bindparam("highest"),
        )
        cache.connection.execute(lower.values(peak=bindparam("highest")), peaks)


def _start_of(room: RoomRow, since: int) -> int:
    """As late as can be, since an erased viewer's time is in the curve and in no visit.

    Steps that were taken after `since` can only be undone by whole minutes.
    """
    return since if room.since <= since else since - since % MINUTE


def _changes(
    cache: RoomCache, some: list[RoomRow], starts: dict[int, int], until: int
) -> defaultdict[int, Counter[int]]:
    """For each room, by how much its count changes at each moment. It starts from zero."""
    ids, since = list(starts), min(starts.values())
    longest = max(room.longest_visit for room in some)
    ended = select(*visits.c["room_id", "joined_at", "left_at"]).where(
        visits.c.room_id.in_(ids), visits.c.joined_at >= since - longest, visits.c.left_at > since
    )
    going_on = select(*open_visits.c["room_id", "joined_at"], null())
    changes = defaultdict[int, Counter[int]](Counter)
    for query in (ended, going_on.where(open_visits.c.room_id.in_(ids))):
        for room_id, joined_at, left_at in cache.connection.execute(query):
            changes[room_id][min(max(joined_at, starts[room_id]), until)] += 1
            if left_at is not None:
                changes[room_id][min(max(left_at, starts[room_id]), until)] -= 1
    return changes
