"""Erasing a room or a viewer in Redis. History follows, by the events."""

import asyncio
from time import monotonic
from typing import Any

from presence_ws.core.ids import SHARDS
from presence_ws.presence.figures import change
from presence_ws.presence.scripts import script
from presence_ws.presence.store import Store

ERASE_ROOM = script("features/erasure/erase_room")
ERASE_VIEWER = script("features/erasure/erase_viewer")


async def erase_room(store: Store, room: str) -> None:
    await change(store, ERASE_ROOM, "erase", room, None)


async def erase_viewer(store: Store, viewer: str, timeout: float) -> None:
    """Erase the id of a viewer who has been kicked.

    Leaving a room stores the id again, so this waits up to `timeout` seconds for them to leave.
    """
    deadline = monotonic() + timeout
    for shard in range(SHARDS):
        request: dict[str, Any] = {"viewer": viewer, "cursor": "0"}
        while True:
            cursor = await store.call(
                ERASE_VIEWER, shard, request | {"wait": monotonic() < deadline}
            )
            if cursor == "0":
                break
            if cursor:
                request["cursor"] = cursor
            else:
                await asyncio.sleep(0.05)
