"""Lets one node report, once, what a consumer has lost in any number of shards."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator

from presence_ws.core.errors import StoreUnavailable
from presence_ws.presence.events import EventReader
from presence_ws.presence.sync import Sync
from presence_ws.presence.trust import Trust


class LossLock:
    def __init__(self, sync: Sync, consumer: str, claim: float) -> None:
        self._sync = sync
        self._claims = EventReader(sync.store, f"{consumer}:reset", (), claim)

    async def settled(self) -> bool:
        """Whether every shard within reach has noticed its loss, if any, and is whole again."""
        groups = self._sync.groups
        if any(Trust.PARTIAL in group.trust and not group.down for group in groups):
            return False
        # A shard notices a loss only when it is called.
        await asyncio.gather(*(group.catch_up() for group in groups))
        return not any(Trust.PARTIAL in group.trust and not group.down for group in groups)

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[bool]:
        """Gives False if another node has it. It lives in the first shard within reach."""
        shard = next((group.shards[0] for group in self._sync.groups if not group.down), 0)
        token = secrets.token_hex(8)
        if not await self._claims.claim(shard, token):
            yield False
            return
        renewing = asyncio.create_task(self._renew(shard, token))
        try:
            yield True
        finally:
            renewing.cancel()
        await self._claims.unclaim(shard, token)

    async def _renew(self, shard: int, token: str) -> None:
        while True:
            await asyncio.sleep(self._sync.store.renewal)
            with contextlib.suppress(StoreUnavailable):
                await self._claims.prolong(shard, token)
