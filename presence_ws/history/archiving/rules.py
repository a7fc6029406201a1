"""Bans and policies in SQL, from where Redis gets them back after it has lost them.

Each row has the serial number of the transaction that last changed it. Redis has a copy of the
last number, so the rows above that copy are the ones that it lacks.
"""

from typing import Any

from sqlalchemy import Connection, select

from presence_ws.core.policies import NO_POLICY, Policy
from presence_ws.history.channel import Rules, StoredBan
from presence_ws.history.database import upsert
from presence_ws.history.rows import ShardRow
from presence_ws.history.schema import bans, policies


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
