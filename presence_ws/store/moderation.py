"""Kicks and bans. They are orders in the viewer's shard, which every node reads as it renews."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from presence_ws.core.bans import EVERYWHERE
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.core.outbox import BATCH
from presence_ws.store.client import Store
from presence_ws.store.reading import Reading, by_shard, scored
from presence_ws.store.scripts import script

KICK = script("kick")
HURRY = script("hurry")
BAN_LIFT = script("ban_lift")
BAN_RESTORE = script("ban_restore")
BANS_READ = script("bans_read")

# Every node keeps every ban in memory.
MAX_ROOMS_BANNED = 100
MAX_ORDERS = 10_000  # per shard
_FULL = {
    "viewer": f"a viewer can be banned from {MAX_ROOMS_BANNED} rooms; ban them everywhere instead",
    "shard": f"about {MAX_ORDERS * SHARDS:,} viewers are banned already; lift or shorten bans",
}


class TooManyBans(Exception):
    """The operator must make room. Nobody was kicked or banned."""


class Kicked(NamedTuple):
    rooms: list[str]
    banned_until: int | None


async def kick(
    store: Store, viewer: str, room: str | None = None, ban_ms: int | None = None
) -> Kicked:
    """Safe to repeat, and to be repeated if it fails half way."""
    request: dict[str, Any] = {"viewer": viewer, "room": room or EVERYWHERE}
    if ban_ms:
        request |= {"ban": ban_ms, "rooms_banned": MAX_ROOMS_BANNED, "orders": MAX_ORDERS}
    reply = await store.call(KICK, shard_of(viewer), request)
    if reply.get("full"):
        raise TooManyBans(_FULL[reply["full"]])
    rooms = sorted(set(reply["rooms"]))
    await asyncio.gather(
        *(_hurry(store, shard, "r", own, viewer) for shard, own in by_shard(rooms).items())
    )
    # The viewer's side goes last, because that is where a repeat would find the rooms.
    await _hurry(store, shard_of(viewer), "v", rooms, viewer)
    return Kicked(rooms, reply.get("ends"))


async def _hurry(store: Store, shard: int, side: str, rooms: Sequence[str], viewer: str) -> None:
    for start in range(0, len(rooms), BATCH):
        holds = [f"{side}{room}\n{viewer}" for room in rooms[start : start + BATCH]]
        await store.call(HURRY, shard, {"holds": holds})


async def lift_bans(store: Store, viewer: str, room: str | None) -> None:
    """Without a room, all of them."""
    request = {"viewer": viewer} | ({"room": room} if room else {})
    await store.call(BAN_LIFT, shard_of(viewer), request)


async def restore_ban(store: Store, viewer: str, room: str | None, ends: int) -> None:
    request = {"viewer": viewer, "room": room or EVERYWHERE, "ends": ends}
    await store.call(BAN_RESTORE, shard_of(viewer), request)


async def bans_of(reading: Reading, viewer: str) -> list[tuple[str, int]]:
    """The bans in force, by room, each with its end."""
    flat = await reading.one(BANS_READ, shard_of(viewer), {"viewer": viewer})
    return sorted((room, ends) for room, ends in scored(flat) if ends > reading.now)
