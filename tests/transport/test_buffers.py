"""What connections hold together, and how much of one read is done in a turn of the loop."""

import asyncio
import itertools
from contextlib import AsyncExitStack

import pytest
from websockets.frames import Opcode

from presence_ws.transport import buffers, websocket
from presence_ws.transport.buffers import UNCOUNTED, RequestBuffers
from presence_ws.transport.pending import MAX_HEADERS
from presence_ws.transport.websocket import SocketLimits, WebSocketConnection, WebSocketHandler
from tests.gateway.raw import frame, raw
from tests.support import eventually
from tests.transport import test_http_flow
from tests.transport.test_http_flow import GET

served = test_http_flow.served

LARGE = b"x" * 60_000
HOLDERS = {
    "half a first head": b"GET / HTTP/1.1\r\nCookie: " + LARGE,
    "a head with no body yet": b"POST / HTTP/1.1\r\nContent-Length: 9\r\nCookie: %b\r\n\r\n"
    % LARGE,
    "many short headers": b"POST / HTTP/1.1\r\nContent-Length: 1\r\n" + b"a:\r\n" * 600 + b"\r\n",
    "an answer that is not read": GET,
}


@pytest.mark.parametrize("how", HOLDERS)
async def test_requests_have_a_limit_together(served, monkeypatch, how):
    each = 1_000_000 if HOLDERS[how] == GET else 60_000
    monkeypatch.setattr(buffers, "MAX_BUFFERED", 3 * each + each // 2)
    async with AsyncExitStack() as stack:
        ordinary = await stack.enter_async_context(raw(served))
        ordinary.send(GET[:-1])
        for _ in range(10):
            client = await stack.enter_async_context(raw(served, receive_buffer=1024))
            client.writer.transport.pause_reading()
            client.send(HOLDERS[how])
        await eventually(lambda: served.pending.buffers._total > 2 * each)
        await eventually(lambda: len(served.pending.waiting) == 1 + 3)
        ordinary.send(GET[-1:])
        assert await ordinary.reader.readline() == b"HTTP/1.1 200 OK\r\n"
    await eventually(lambda: not served.pending.buffers._held)
    assert served.pending.buffers._total == 0


async def test_the_peer_that_holds_most_gives_way(pair, monkeypatch):
    monkeypatch.setattr(buffers, "MAX_BUFFERED", 3)
    held, connections = RequestBuffers(), [pair()[0] for _ in range(4)]
    for connection, peer in zip(connections, "abbc", strict=True):
        held.hold(connection, peer, UNCOUNTED + 1)
    assert [connection.is_closing() for connection in connections] == [False, True, False, False]


@pytest.mark.parametrize("earlier", [b"", GET])
async def test_headers_are_limited_by_their_number(served, earlier):
    for number, status in ((MAX_HEADERS, 200), (MAX_HEADERS + 1, 431)):
        async with raw(served) as client:
            if earlier:
                client.send(earlier)
                await client.response()
            client.send(b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * number + b"\r\n")
            assert (await client.response())[0] == status


class Collector(WebSocketHandler):
    limits = SocketLimits(max_message=100, rate=1, burst=1000)

    def __init__(self):
        self.messages = []

    def on_message(self, message):
        self.messages.append(message)


async def test_many_messages_in_one_read_are_spread_over_turns(context, pair, monkeypatch):
    monkeypatch.setattr(websocket, "SLICE", -1)
    descriptor, theirs = pair()
    handler = WebSocketConnection(context, descriptor).handler = Collector()
    sent, seen = [f"message {number:020}" for number in range(400)], [0]
    theirs.send(b"".join(frame(Opcode.TEXT, message.encode()) for message in sent))
    async with asyncio.timeout(10):
        while len(handler.messages) < len(sent):
            await asyncio.sleep(0)
            seen.append(len(handler.messages))
    assert handler.messages == sent
    assert max(after - before for before, after in itertools.pairwise(seen)) <= 20
