"""A real node from its registry down to Redis, whose viewers have no sockets."""

import asyncio
from collections.abc import Callable
from typing import Self

from loadtest.rig.process import PATIENCE
from presence_ws.features import SYNC
from presence_ws.presence.connection import Connection
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import connect
from presence_ws.settings import Settings


class SocketlessNode:
    """Let viewers `join` and `leave`, then `await settle()`."""

    def __init__(self, settings: Settings, clock: Callable[[], int] | None = None) -> None:
        self._settings = settings
        self._clock = clock
        self._connections: dict[tuple[str, str], Connection] = {}

    async def __aenter__(self) -> Self:
        link = await connect(str(self._settings.redis), timeout=PATIENCE)
        self.sync = Sync(Store(link, self._settings, self._clock), SYNC)
        self.registry = self.sync.registry
        await self.sync.open()
        self._running = asyncio.create_task(self.sync.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.sync.stop()
        await self._running
        await self.sync.store.link.close()

    def join(self, room: str, viewer: str) -> None:
        self._connections[room, viewer] = self.registry.connect(room, viewer, "online")

    def leave(self, room: str, viewer: str) -> None:
        self.registry.disconnect(self._connections.pop((room, viewer)))

    async def settle(self) -> None:
        while any(group.lease.has_work() for group in self.sync.groups):
            await self.sync.flush()
            await asyncio.sleep(0)
