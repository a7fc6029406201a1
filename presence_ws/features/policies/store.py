"""Reading and writing rooms' policies."""

import asyncio
import contextlib
from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

import orjson

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.core.policies import Policy
from presence_ws.presence.outbox import BATCH
from presence_ws.presence.query import LiveQuery, scored
from presence_ws.presence.scripts import script
from presence_ws.presence.store import Store

POLICY_READ = script("features/policies/policy_read")
POLICY_WRITE = script("features/policies/policy_write")
POLICY_UNREAD = script("features/policies/policy_unread")
LINE_READ = script("features/policies/line_read")

# Every node keeps every policy in memory.
MAX_POLICIES = 10_000  # per shard
# Seconds between looks at whether the nodes have read a change.
READERS_GAP = 0.02
# A node that is alive calls within one renewal, even if it missed the notification.
RENEWALS_AWAITED = 1.25


class TooManyPolicies(Exception):
    """The operator must make room. Nothing was changed."""


class LineNeedsCapacity(Exception):
    """Nothing was changed."""


class LinePage(NamedTuple):
    length: int  # of the whole line
    ahead: int  # of the first row
    rows: list[tuple[str, int]]  # viewers, and their stamps in microseconds


async def read_line(query: LiveQuery, room: str, limit: int = 0, **position: object) -> LinePage:
    """`position` is `after`, as in paging.lua, or one `viewer`."""
    request = {"room": room, "limit": limit, **position}
    length, ahead, flat = await query.one(LINE_READ, shard_of(room), request)
    return LinePage(length, ahead, list(scored(list(flat))))


async def policy_of(query: LiveQuery, room: str, own_copy: Policy) -> Policy:
    """After a loss, Redis may have yet to get the node's copy back, which is in force meanwhile."""
    [record] = await query.one(POLICY_READ, shard_of(room), {"room": room})
    stored = orjson.loads(record)
    return own_copy if query.incomplete and not stored else Policy.of(stored)


async def change_policy(
    store: Store, room: str, fields: dict[str, Any], own_copy: Policy
) -> tuple[int, Policy]:
    """Only these fields, in one step. Returns its place in the log of changes, and the policy."""
    record = Policy(**fields).record()
    request = {
        "room": room,
        "record": record,
        "cleared": [name for name in fields if name not in record],
        "known": own_copy.record(),
        "limit": MAX_POLICIES,
    }
    reply = await store.call(POLICY_WRITE, shard_of(room), request)
    if reply["refused"] == "no_capacity":
        raise LineNeedsCapacity("a line needs a `capacity`")
    if reply["refused"]:
        raise TooManyPolicies(
            f"about {MAX_POLICIES * SHARDS:,} rooms have a policy already; delete some"
        )
    return reply["version"], Policy.of(reply["record"])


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
