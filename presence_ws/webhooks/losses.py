"""Lets one node report, once, what a consumer has lost in any number of shards."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS
from presence_ws.presence.events import EventReader
from presence_ws.presence.sync import Sync


class LossLock:
    def __init__(self, sync: Sync, consumer: str, claim: float) -> None:
        self._sync = sync
        self._claims = EventReader(sync.store, f"{consumer}:reset", (), claim)

    async def settled(self) -> bool:
        """Whether every shard within reach has noticed its loss, if any, and is whole again."""
        shards = self._sync.shards
        if any(shard.recovering and not shard.down for shard in shards):
            return False
        # A shard notices a loss only when it is called.
        await asyncio.gather(*(shard.catch_up() for shard in shards))
        return not any(shard.recovering and not shard.down for shard in shards)

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[bool]:
        """Gives False if another node has it. It lives in the first shard within reach."""
        shard = next((n for n in range(SHARDS) if not self._sync.shards[n].down), 0)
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
