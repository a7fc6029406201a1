"""Who is here now: figures of the site and of a room, and the status of viewers."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.store.reading import Reading, score
from presence_ws.store.scripts import script

SITE_READ = script("site_read")
ROOM_READ = script("room_read")
SCORES_READ = script("scores_read")
VIEWERS_READ = script("viewers_read")

MAX_ROOMS_LISTED = 1000

Status = Literal["offline", "away", "online"]
_STATUSES: tuple[Status, ...] = ("offline", "away", "online")


class Audience(NamedTuple):
    viewers: int
    recent: int
    connections: int


class Whereabouts(NamedTuple):
    status: Status
    rooms: list[str]
    last_seen: int | None


async def site_audience(reading: Reading, window: int) -> tuple[Audience, int]:
    """With the number of occupied rooms. A viewer is in one shard only, so shards add up."""
    shares = await reading.many(SITE_READ, {s: {"window": window} for s in range(SHARDS)})
    viewers, departed, connections, rooms = map(sum, zip(*shares.values(), strict=True))
    return Audience(viewers, viewers + departed, connections), rooms


async def room_audience(reading: Reading, room: str, window: int) -> Audience:
    request = {"room": room, "window": window}
    viewers, departed, connections = await reading.one(ROOM_READ, shard_of(room), request)
    return Audience(viewers, viewers + departed, connections)


async def room_counts(reading: Reading, rooms: Iterable[str]) -> dict[str, int]:
    scores = await reading.by_name(SCORES_READ, rooms, lambda own: {"set": "rooms", "members": own})
    return {room: -score(text) if text else 0 for room, text in scores.items()}


async def arrival_stamp(reading: Reading, room: str, viewer: str) -> int | None:
    request = {"set": f"room:{room}", "members": [viewer]}
    [text] = await reading.one(SCORES_READ, shard_of(room), request)
    return score(text) if text else None


async def whereabouts(reading: Reading, viewers: Iterable[str]) -> dict[str, Whereabouts]:
    rows = await reading.by_name(
        VIEWERS_READ, viewers, lambda own: {"viewers": own, "holds": MAX_ROOMS_LISTED}
    )
    return {
        viewer: Whereabouts(
            _STATUSES[status],
            sorted(set(rooms)),
            reading.now if status else score(left) // 1000 if left else None,
        )
        for viewer, (status, rooms, left) in rows.items()
    }
