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
    """From the minute of `since`. `until` is the time of the latest event."""
    since -= since % MINUTE
    in_use = (rooms.c.viewers > 0) | (rooms.c.active_at >= since)
    for some in chunks(cache.where(rooms.c.shard == shard, in_use), ROOMS_PER_STEP):
        changes = _changes(cache, some, since, until)
        curve, peaks = CurveWriter(cache), []
        for room in some:
            steps = changes[room.id]
            count, peak = steps.pop(since, 0), 0
            curve.go_back(room, since, count)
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


def _changes(
    cache: RoomCache, some: list[RoomRow], since: int, until: int
) -> defaultdict[int, Counter[int]]:
    """For each room, by how much its count changes at each moment. It starts from zero."""
    ids, longest = [room.id for room in some], max(room.longest_visit for room in some)
    ended = select(*visits.c["room_id", "joined_at", "left_at"]).where(
        visits.c.room_id.in_(ids), visits.c.joined_at >= since - longest, visits.c.left_at > since
    )
    going_on = select(*open_visits.c["room_id", "joined_at"], null())
    changes = defaultdict[int, Counter[int]](Counter)
    for query in (ended, going_on.where(open_visits.c.room_id.in_(ids))):
        for room_id, joined_at, left_at in cache.connection.execute(query):
            changes[room_id][min(max(joined_at, since), until)] += 1
            if left_at is not None:
                changes[room_id][min(left_at, until)] -= 1
    return changes
