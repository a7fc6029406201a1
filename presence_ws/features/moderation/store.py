"""Kicks and bans. They are stored in the viewer's shard, which every node reads as it renews."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from presence_ws.core.ids import NO_ROOM, SHARDS, shard_of
from presence_ws.features.moderation.bans import EVERYWHERE
from presence_ws.presence.outbox import BATCH
from presence_ws.presence.query import LiveQuery, by_shard, scored
from presence_ws.presence.registry import ROOM_SIDE, VIEWER_SIDE, hold_name
from presence_ws.presence.scripts import script
from presence_ws.presence.store import Store

KICK = script("kick")
KICK_CHECK = script("kick_check")
EXPIRE_NOW = script("expire_now")
BAN_LIFT = script("ban_lift")
BAN_RESTORE = script("ban_restore")
BANS_READ = script("bans_read")

# Every node keeps every ban in memory.
MAX_ROOMS_BANNED = 100
MAX_ACTIONS = 10_000  # per shard
_FULL = {
    "viewer": f"a viewer can be banned from {MAX_ROOMS_BANNED} rooms; ban them everywhere instead",
    "shard": f"about {MAX_ACTIONS * SHARDS:,} viewers are banned already; lift or shorten bans",
}


class TooManyBans(Exception):
    """The operator must make room. Nobody was kicked or banned."""


class Kicked(NamedTuple):
    rooms: list[str]
    banned_until: int | None


async def kick(
    store: Store,
    viewer: str,
    room: str | None = None,
    ban_ms: int | None = None,
    reason: str | None = None,
) -> Kicked:
    """Safe to repeat, and to be repeated if it fails half way."""
    request: dict[str, Any] = {"viewer": viewer, "room": room or EVERYWHERE}
    if reason:
        request["reason"] = reason
    if ban_ms:
        request |= {"ban": ban_ms, "rooms_banned": MAX_ROOMS_BANNED, "max_actions": MAX_ACTIONS}
    reply = await store.call(KICK, shard_of(viewer), request)
    if reply.get("full"):
        raise TooManyBans(_FULL[reply["full"]])
    places = sorted(set(reply["rooms"]))
    rooms = [name for name in places if name != NO_ROOM]
    await asyncio.gather(
        *(
            _expire_now(store, shard, ROOM_SIDE, own, viewer)
            for shard, own in by_shard(rooms).items()
        )
    )
    # The viewer's side goes last, because that is where a repeat would find the rooms.
    await _expire_now(store, shard_of(viewer), VIEWER_SIDE, places, viewer)
    return Kicked(rooms, reply.get("ends"))


async def _expire_now(
    store: Store, shard: int, side: str, rooms: Sequence[str], viewer: str
) -> None:
    for start in range(0, len(rooms), BATCH):
        holds = [hold_name(side, room, viewer) for room in rooms[start : start + BATCH]]
        await store.call(EXPIRE_NOW, shard, {"holds": holds})


async def may_enter(store: Store, viewer: str, room: str, *, resume: bool) -> bool:
    """After a kick, a new visit may. A resumed one may only if a new visit came before it."""
    request = {"viewer": viewer, "room": room, "resume": resume}
    return bool(await store.call(KICK_CHECK, shard_of(viewer), request))


async def lift_bans(store: Store, viewer: str, room: str | None) -> None:
    """Without a room, all of them."""
    request = {"viewer": viewer} | ({"room": room} if room else {})
    await store.call(BAN_LIFT, shard_of(viewer), request)


async def restore_ban(store: Store, viewer: str, room: str | None, ends: int) -> None:
    request = {"viewer": viewer, "room": room or EVERYWHERE, "ends": ends}
    await store.call(BAN_RESTORE, shard_of(viewer), request)


async def ban_end(store: Store, viewer: str, room: str) -> int | None:
    """When the viewer's ban from that room, or from EVERYWHERE, ends or ended."""
    ends = await store.link.command("HGET", store.key(shard_of(viewer), f"bans:{viewer}"), room)
    return int(ends) if ends else None


async def bans_of(query: LiveQuery, viewer: str) -> list[tuple[str, int]]:
    """The bans in force, by room, each with its end."""
    flat = await query.one(BANS_READ, shard_of(viewer), {"viewer": viewer})
    return sorted((room, ends) for room, ends in scored(flat) if ends > query.now)
