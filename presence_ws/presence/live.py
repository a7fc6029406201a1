"""Who is here now: figures of the site and of a room, and the status of viewers."""

from collections.abc import Iterable
from typing import NamedTuple

from presence_ws.core.ids import shard_of
from presence_ws.core.statuses import ViewerStatus
from presence_ws.presence import entries
from presence_ws.presence.connection import MAX_ROOMS_LISTED
from presence_ws.presence.query import LiveQuery, score
from presence_ws.presence.scripts import script

SITE_READ = script("site_read")
ROOM_READ = script("room_read")
SCORES_READ = script("scores_read")
VIEWERS_READ = script("viewers_read")


class ViewerCounts(NamedTuple):
    viewers: int
    recent: int
    connections: int


class ViewerPresence(NamedTuple):
    status: ViewerStatus
    rooms: list[str]
    last_seen: int | None


async def site_counts(query: LiveQuery, window: int) -> tuple[ViewerCounts, int]:
    """With the number of occupied rooms. A viewer is in one group only, so groups add up."""
    shares = await query.many(SITE_READ, {group[0]: {"window": window} for group in query.groups})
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
    [text] = await query.one(
        SCORES_READ, shard_of(room) if room else query.site_shard(viewer), request
    )
    return score(text) if text else None


async def is_waiting(query: LiveQuery, room: str, viewer: str) -> bool:
    request = {"set": f"line:{room}", "members": [viewer]}
    return bool(room) and any(await query.one(SCORES_READ, shard_of(room), request))


async def viewer_presence(query: LiveQuery, viewers: Iterable[str]) -> dict[str, ViewerPresence]:
    rows = await query.by_name(VIEWERS_READ, viewers, lambda own: {"viewers": own})
    found = {}
    for viewer, (record, left) in rows.items():
        status = entries.status_in(record)
        if status == "offline":
            found[viewer] = ViewerPresence(status, [], score(left) // 1000 if left else None)
        else:
            rooms = list(filter(None, entries.rooms_in(record)))
            found[viewer] = ViewerPresence(status, rooms[:MAX_ROOMS_LISTED], query.now)
    return found
