"""Rooms' policies in SQL, from where Redis gets them back when no node has a copy."""

from typing import Any

from sqlalchemy import Connection, select

from presence_ws.core.policies import NO_POLICY, Policy
from presence_ws.history.database import upsert
from presence_ws.history.rows import ShardRow
from presence_ws.history.schema import policies


def save_policy(connection: Connection, shard: ShardRow, room: str, record: dict[str, Any]) -> None:
    """A deleted one keeps its row until retention ends: an old snapshot may bring it back."""
    policy, changed_at = Policy.of(record), int(record["changed_at"])
    # After a loss, a node with an old copy may have been the first to offer it.
    if changed_at >= (connection.scalar(select(policies.c.changed_at).filter_by(room=room)) or 0):
        row = {"room": room, "changed_at": changed_at, "deleted": policy == NO_POLICY}
        mark = {"shard": shard.id, "serial": shard.serial}
        upsert(connection, policies, [row | policy._asdict() | mark])


def policies_since(
    connection: Connection, shard: int, serial: int
) -> list[tuple[str, dict[str, Any]]]:
    """Each room whose policy was saved after that transaction, with its record for Redis."""
    missed = select(policies).where(policies.c.shard == shard, policies.c.serial > serial)
    return [
        (row.room, Policy.of(row._asdict()).record(row.changed_at))
        for row in connection.execute(missed)
    ]
