"""One guest's attempt to enter a room, in each of the ways that a page has."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

import orjson
from websockets.asyncio.client import connect

from loadtest.rig import Server
from loadtest.rig.process import HOST

WAYS = ("room socket", "shared socket", "heartbeat")
ADMITTED = "admitted"


@asynccontextmanager
async def arrival(node: Server, room: str, guest: str, way: str) -> AsyncIterator[str]:
    """Gives ADMITTED or the code of the refusal. A socket stays open inside the block."""
    if way == "heartbeat":
        yield _outcome(await _beat(node, room, guest))
        return
    shared_url = f"ws://{HOST}:{node.port}/v1/ws?room={room}&guest={guest}"
    url = shared_url if way == "shared socket" else node.socket_url(room, guest=guest)
    socket = await connect(url, proxy=None, ping_interval=None, open_timeout=None, max_queue=None)
    try:
        while (message := orjson.loads(await socket.recv()))["type"] == "hello":
            pass
        yield _outcome(message)
    finally:
        socket.transport.abort()


def _outcome(answer: dict[str, object]) -> str:
    return str(answer.get("code", ADMITTED))


async def _beat(node: Server, room: str, guest: str) -> dict[str, object]:
    """By hand, since a client's pool would spread a rush out."""
    reader, writer = await asyncio.open_connection(HOST, node.port)
    with closing(writer):
        line = f"POST /v1/rooms/{room}/heartbeat?guest={guest} HTTP/1.1"
        writer.write(f"{line}\r\nHost: {HOST}\r\nConnection: close\r\n\r\n".encode())
        body = (await reader.read()).partition(b"\r\n\r\n")[2]
    if not body:
        raise ConnectionResetError("the node closed the connection with no answer")
    return dict(orjson.loads(body))
