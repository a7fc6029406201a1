"""Gives Redis back the rules that SQL has kept. History, which knows no feature, is handed this."""

import asyncio

from presence_ws.features.moderation.store import ban_end, lift_bans, restore_ban
from presence_ws.features.policies.store import restore_policies
from presence_ws.history.channel import Rules, StoredBan
from presence_ws.presence.store import Store

BANS_AT_ONCE = 200


async def put_back(store: Store, shard: int, rules: Rules) -> None:
    """Whatever is newer in Redis stays, so any number of nodes may do this."""
    await restore_policies(store, shard, rules.policies)
    # Lifts go first, because lifting a ban from everywhere lifts the viewer's others too.
    for is_lifted in (True, False):
        bans = [ban for ban in rules.bans if ban.lifted == is_lifted]
        for start in range(0, len(bans), BANS_AT_ONCE):
            await asyncio.gather(*(_repeat(store, b) for b in bans[start : start + BANS_AT_ONCE]))


async def _repeat(store: Store, ban: StoredBan) -> None:
    """An old snapshot may have brought back one that was lifted."""
    if not ban.lifted:
        await restore_ban(store, ban.viewer, ban.room, ban.ends_at)
    elif await ban_end(store, ban.viewer, ban.room) == ban.ends_at:
        await lift_bans(store, ban.viewer, ban.room)
