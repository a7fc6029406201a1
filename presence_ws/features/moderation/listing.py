"""Managing the bans in force. Their list follows each shard's actions, so it needs no index."""

import asyncio
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.presence.query import LiveQuery, score, scored
from presence_ws.presence.scripts import script
from presence_ws.presence.store import Store

BANS_PAGE = script("features/moderation/bans_page")
BAN_LIFT_SITE = script("features/moderation/ban_lift_site")

ACTIONS_PER_CALL = 200


class BanPosition(NamedTuple):
    """A viewer's bans share one stamp, that of their latest change, which is unique in a shard."""

    minus_stamp: int
    shard: int
    room: str


class BanEntry(NamedTuple):
    position: BanPosition
    viewer: str
    ends: int


async def lift_site_ban(store: Store, viewer: str) -> None:
    """Only the ban from everywhere."""
    await store.call(BAN_LIFT_SITE, shard_of(viewer), {"viewer": viewer})


async def newest_bans(
    query: LiveQuery, wanted: Callable[[str, str], bool], after: BanPosition | None, limit: int
) -> list[BanEntry]:
    """Those in force for whose viewer and room `wanted` is true."""

    async def of_shard(shard: int) -> list[BanEntry]:
        found: list[BanEntry] = []
        start = str(-after.minus_stamp) if after else "+inf"
        while start and len(found) < limit:
            request = {"from": start, "limit": ACTIONS_PER_CALL}
            last, *viewers = await query.one(BANS_PAGE, shard, request)
            for stamp, viewer, bans in viewers:
                for room, ends in scored(bans):
                    position = BanPosition(-score(stamp), shard, room)
                    if (
                        ends > query.now
                        and wanted(viewer, room)
                        and (not after or position > after)
                    ):
                        found.append(BanEntry(position, viewer, ends))
            start = f"({last}" if last else ""
        return found

    return sorted(chain(*await asyncio.gather(*map(of_shard, range(SHARDS)))))[:limit]
