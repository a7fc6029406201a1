"""The profiles that go with a list of viewers. A list never fails for want of them."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import orjson

from presence_ws.api.services import Services
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import is_guest, shard_of
from presence_ws.keys.keyring import Caller
from presence_ws.presence.query import LiveQuery
from presence_ws.presence.scripts import script

READ = script("features/profiles/read")

_Dated = dict[str, tuple[int, str]]  # by user: when the token was issued, and the JSON


async def profiles_for(
    node: Services, caller: Caller, viewers: Iterable[str], visited: Collection[str] | None = None
) -> dict[str, dict[str, Any]]:
    """With `visited`, only of those who have been in one of these rooms."""
    users = {viewer for viewer in viewers if not is_guest(viewer)}
    if not (users and caller.sees_profiles and node.history.enabled):
        return {}
    recent, stored = await asyncio.gather(
        _in_redis(node, users if visited is None else ()), _in_sql(node, users, visited)
    )
    newest = stored | {
        user: dated for user, dated in recent.items() if dated[0] >= stored.get(user, dated)[0]
    }
    return {user: orjson.loads(text) for user, (_, text) in newest.items()}


async def _in_redis(node: Services, users: Iterable[str]) -> _Dated:
    query, by_group = LiveQuery(node.sync), defaultdict(list)
    for user in users:
        by_group[query.site_shard(user)].append((user, shard_of(user)))
    found: _Dated = {}
    with contextlib.suppress(StoreUnavailable):
        requests = {shard: {"users": own} for shard, own in by_group.items()}
        for shard, values in (await query.many(READ, requests)).items():
            for (user, _), value in zip(by_group[shard], values, strict=True):
                if value:
                    issued_at, _, text = value.partition(" ")
                    found[user] = int(issued_at), text
    return found


async def _in_sql(node: Services, users: Collection[str], rooms: Collection[str] | None) -> _Dated:
    try:
        return await node.history.profiles(users, rooms)
    except StoreUnavailable:
        return {}
