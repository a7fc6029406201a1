"""Bans and policies in SQL, from where Redis gets them back after it has lost them.

Each row has the serial number of the transaction that last changed it. Redis has a copy of the
last number, so the rows above that copy are the ones that it lacks.
"""

import asyncio
from typing import Any

from sqlalchemy import Connection, select

from presence_ws.core.policies import NO_POLICY, Policy
from presence_ws.features.moderation.store import ban_end, lift_bans, restore_ban
from presence_ws.features.policies.store import restore_policies
from presence_ws.history.channel import Rules, StoredBan
from presence_ws.history.database import chunks, upsert
from presence_ws.history.rows import ShardRow
from presence_ws.history.schema import bans, policies
from presence_ws.presence.store import Store

BANS_AT_ONCE = 200


def save_ban(connection: Connection, shard: ShardRow, viewer: str, room: str, ends: int) -> None:
    ban = {"viewer": viewer, "room": room, "ends_at": ends, "lifted": False}
    upsert(connection, bans, [ban | {"shard": shard.id, "serial": shard.serial}])


def save_lift(connection: Connection, shard: ShardRow, viewer: str, room: str | None) -> None:
    """The row stays until the ban would have ended: an old snapshot may bring it back."""
    lift = bans.update().where(bans.c.viewer == viewer)
    if room:
        lift = lift.where(bans.c.room == room)
    connection.execute(lift.values(lifted=True, serial=shard.serial))


def save_policy(connection: Connection, shard: ShardRow, room: str, record: dict[str, Any]) -> None:
    """A deleted one keeps its row until retention ends, for the same reason."""
    policy, changed_at = Policy.of(record), int(record["changed_at"])
    # After a loss, a node with an old copy may have been the first to offer it.
    if changed_at >= (connection.scalar(select(policies.c.changed_at).filter_by(room=room)) or 0):
        row = {"room": room, "changed_at": changed_at, "deleted": policy == NO_POLICY}
        mark = {"shard": shard.id, "serial": shard.serial}
        upsert(connection, policies, [row | policy._asdict() | mark])


def rules_since(connection: Connection, shard: int, serial: int, now: int) -> Rules:
    """The policies that changed after that transaction, and all bans of viewers whose bans did."""
    viewers = select(bans.c.viewer).where(bans.c.shard == shard, bans.c.serial > serial)
    theirs = select(*bans.c[StoredBan._fields]).where(bans.c.viewer.in_(viewers))
    changed = select(policies).where(policies.c.shard == shard, policies.c.serial > serial)
    return Rules(
        [StoredBan(*row) for row in connection.execute(theirs.where(bans.c.ends_at > now))],
        [
            (row.room, Policy.of(row._asdict()).record(row.changed_at))
            for row in connection.execute(changed)
        ],
    )


async def put_back(store: Store, shard: int, rules: Rules) -> None:
    """Whatever is newer in Redis stays, so any number of nodes may do this."""
    await restore_policies(store, shard, rules.policies)
    # Lifts go first, because lifting a ban from everywhere lifts the viewer's others too.
    for some in chunks(rules.bans, BANS_AT_ONCE):
        await asyncio.gather(*(_lift_again(store, ban) for ban in some if ban.lifted))
    for some in chunks((ban for ban in rules.bans if not ban.lifted), BANS_AT_ONCE):
        await asyncio.gather(*(restore_ban(store, b.viewer, b.room, b.ends_at) for b in some))


async def _lift_again(store: Store, ban: StoredBan) -> None:
    """An old snapshot may have brought it back."""
    if await ban_end(store, ban.viewer, ban.room) == ban.ends_at:
        await lift_bans(store, ban.viewer, ban.room)
