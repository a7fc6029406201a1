"""Which nodes are alive. Each renews its own entry, and one that stops doing so drops out."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from presence_ws import __version__
from presence_ws.core.errors import StoreUnavailable
from presence_ws.store.client import Store
from presence_ws.store.scripts import script

NODES = script("nodes")
_SHARD = 0


class NodeInfo(NamedTuple):
    id: str
    host: str
    pid: int
    version: str
    started_at: int
    connections: int


class NodeDirectory:
    def __init__(self, store: Store, connections: Callable[[], int]) -> None:
        self._store = store
        self._connections = connections
        self._me = NodeInfo(
            store.node, socket.gethostname(), os.getpid(), __version__, store.now(), 0
        )
        self._stopped = asyncio.Event()

    def me(self) -> NodeInfo:
        return self._me._replace(connections=self._connections())

    async def alive(self) -> list[NodeInfo]:
        """Oldest first."""
        entries = await self._renew(listing=True)
        # A later release may add fields at the end.
        nodes = (NodeInfo(*entry[: len(NodeInfo._fields)]) for entry in entries)
        return sorted(nodes, key=lambda node: (node.started_at, node.id))

    async def run(self) -> None:
        """Renew until stop(), then leave. An outage is ignored here, since Sync logs it."""
        while not self._stopped.is_set():
            with suppress(StoreUnavailable):
                await self._renew(listing=False)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), self._store.renewal)
        with suppress(StoreUnavailable):
            await self._store.link.command("HDEL", self._store.key(_SHARD, "nodes"), self._me.id)

    def stop(self) -> None:
        self._stopped.set()

    async def _renew(self, *, listing: bool) -> list[list[Any]]:
        request = {"entry": orjson.dumps(tuple(self.me())).decode(), "list": listing}
        entries: list[list[Any]] = await self._store.call(NODES, _SHARD, request)
        return entries
