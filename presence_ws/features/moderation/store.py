"""Kicks and bans. They are stored in the viewer's shard, and every node follows them."""

from typing import Any, NamedTuple

from presence_ws.core.ids import NO_ROOM, SHARDS, shard_of
from presence_ws.features.moderation.bans import EVERYWHERE
from presence_ws.presence.entries import WAITS_IN, rooms_in, values_in
from presence_ws.presence.query import LiveQuery, scored
from presence_ws.presence.scripts import script
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync

KICK = script("features/moderation/kick")
KICK_CHECK = script("features/moderation/kick_check")
BAN_LIFT = script("features/moderation/ban_lift")
BAN_RESTORE = script("features/moderation/ban_restore")
BANS_READ = script("features/moderation/bans_read")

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
    sync: Sync,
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
    reply = await sync.store.call(KICK, shard_of(viewer), request)
    if reply.get("full"):
        raise TooManyBans(_FULL[reply["full"]])
    places = [name for name in rooms_in(reply["record"]) if room in (None, name)]
    # Each node ends its own connections. Heartbeats are no node's, so this one ends them.
    await sync.catch_up(viewer)
    lines = [] if room else values_in(reply["record"], WAITS_IN)
    for name in (*places, *lines):
        sync.registry.beats.dismiss(name, viewer)
    if room:
        # The site's record does not say where their sockets wait, and they may be back at once.
        sync.registry.outbox_of(room).note(room, "unqueued", room, viewer)
    await sync.flush()
    return Kicked([name for name in places if name != NO_ROOM], reply.get("ends"))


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
