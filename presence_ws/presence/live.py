"""Who is here now: figures of the site and of a room, and the status of viewers."""

from collections.abc import Iterable
from typing import NamedTuple

from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.core.statuses import STATUSES
from presence_ws.core.statuses import ViewerStatus as ViewerStatus
from presence_ws.presence.query import LiveQuery, score
from presence_ws.presence.scripts import script

SITE_READ = script("site_read")
ROOM_READ = script("room_read")
SCORES_READ = script("scores_read")
VIEWERS_READ = script("viewers_read")

MAX_ROOMS_LISTED = 1000


class ViewerCounts(NamedTuple):
    viewers: int
    recent: int
    connections: int


class ViewerPresence(NamedTuple):
    status: ViewerStatus
    rooms: list[str]
    last_seen: int | None


async def site_counts(query: LiveQuery, window: int) -> tuple[ViewerCounts, int]:
    """With the number of occupied rooms. A viewer is in one shard only, so shards add up."""
    shares = await query.many(SITE_READ, {s: {"window": window} for s in range(SHARDS)})
    viewers, departed, connections, rooms = map(sum, zip(*shares.values(), strict=True))
    return ViewerCounts(viewers, viewers + departed, connections), rooms


async def room_viewer_counts(query: LiveQuery, room: str, window: int) -> ViewerCounts:
    request = {"room": room, "window": window}
    viewers, departed, connections = await query.one(ROOM_READ, shard_of(room), request)
    return ViewerCounts(viewers, viewers + departed, connections)


async def room_counts(query: LiveQuery, rooms: Iterable[str]) -> dict[str, int]:
    scores = await query.by_name(SCORES_READ, rooms, lambda own: {"set": "rooms", "members": own})
    return {room: -score(text) if text else 0 for room, text in scores.items()}


async def arrival_stamp(query: LiveQuery, room: str, viewer: str) -> int | None:
    """With no room, that of arrival on the site."""
    request = {"set": f"room:{room}" if room else "online", "members": [viewer]}
    [text] = await query.one(SCORES_READ, shard_of(room or viewer), request)
    return score(text) if text else None


async def viewer_presence(query: LiveQuery, viewers: Iterable[str]) -> dict[str, ViewerPresence]:
    rows = await query.by_name(
        VIEWERS_READ, viewers, lambda own: {"viewers": own, "holds": MAX_ROOMS_LISTED}
    )
    return {
        viewer: ViewerPresence(
            STATUSES[status],
            sorted(filter(None, set(rooms))),
            query.now if status else score(left) // 1000 if left else None,
        )
        for viewer, (status, rooms, left) in rows.items()
    }
