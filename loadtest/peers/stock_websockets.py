"""One count room on the `websockets` library's own server, with uvloop and no compression."""

import asyncio
import json
import sys

import uvloop
from websockets.asyncio.server import ServerConnection, broadcast, serve


async def main(port: int, push_interval: float, ping_interval: float) -> None:
    viewers: set[ServerConnection] = set()
    changed = asyncio.Event()
    recent = 0

    def message() -> str:
        figures = {"count": len(viewers), "recent": recent, "total": recent}
        state = {"type": "count", "room": "bench", **figures, "counters": {}, "interval": 15}
        return json.dumps(state, separators=(",", ":"))

    async def watch(viewer: ServerConnection) -> None:
        nonlocal recent
        recent += 1
        viewers.add(viewer)
        changed.set()
        try:
            await viewer.send(message())
            await viewer.wait_closed()
        finally:
            viewers.discard(viewer)
            changed.set()

    async with serve(
        watch, "127.0.0.1", port, compression=None, ping_interval=ping_interval, backlog=4096
    ):
        while await changed.wait():
            changed.clear()
            broadcast(viewers, message())
            await asyncio.sleep(push_interval)


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])))
