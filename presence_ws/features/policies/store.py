"""Reading and writing rooms' policies."""

import asyncio
import contextlib
from collections.abc import Sequence
from time import monotonic
from typing import Any

import orjson

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.core.policies import Policy
from presence_ws.presence.outbox import BATCH
from presence_ws.presence.query import LiveQuery
from presence_ws.presence.scripts import script
from presence_ws.presence.store import Store

POLICY_READ = script("features/policies/policy_read")
POLICY_WRITE = script("features/policies/policy_write")
POLICY_UNREAD = script("features/policies/policy_unread")

# Every node keeps every policy in memory.
MAX_POLICIES = 10_000  # per shard
# Seconds between looks at whether the nodes have read a change.
READERS_GAP = 0.02
# A node that is alive calls within one renewal, even if it missed the notification.
RENEWALS_AWAITED = 1.25


class TooManyPolicies(Exception):
    """The operator must make room. Nothing was changed."""


async def policy_of(query: LiveQuery, room: str, own_copy: Policy) -> Policy:
    """After a loss, Redis may have yet to get the node's copy back, which is in force meanwhile."""
    [record] = await query.one(POLICY_READ, shard_of(room), {"room": room})
    stored = orjson.loads(record)
    return own_copy if query.incomplete and not stored else Policy.of(stored)


async def set_policy(store: Store, room: str, policy: Policy) -> int:
    """NO_POLICY deletes it. Returns the change's place in the log of changes."""
    request = {"room": room, "record": policy.record(), "limit": MAX_POLICIES}
    version = await store.call(POLICY_WRITE, shard_of(room), request)
    if not version:
        raise TooManyPolicies(
            f"about {MAX_POLICIES * SHARDS:,} rooms have a policy already; delete some"
        )
    return int(version)


async def wait_for_nodes(store: Store, room: str, version: int) -> None:
    """Until every node goes by the change. One that has just died holds this up for a renewal."""
    deadline = monotonic() + RENEWALS_AWAITED * store.renewal
    with contextlib.suppress(StoreUnavailable):
        while monotonic() < deadline:
            if not await store.call(POLICY_UNREAD, shard_of(room), {"version": version}):
                return
            await asyncio.sleep(READERS_GAP)


async def restore_policies(
    store: Store, shard: int, records: Sequence[tuple[str, dict[str, Any]]]
) -> None:
    """Redis keeps whichever of two was changed later."""
    for start in range(0, len(records), BATCH):
        await store.call(POLICY_WRITE, shard, {"restore": records[start : start + BATCH]})
