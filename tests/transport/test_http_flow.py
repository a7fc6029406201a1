"""HTTP clients that send ahead, or do not read. The test turns the wheel."""

import asyncio
import socket
from types import SimpleNamespace

import pytest

from presence_ws.transport.http import READING_DEADLINE
from presence_ws.transport.listener import Listener
from presence_ws.transport.pending import PendingConnections
from tests.gateway.raw import raw
from tests.support import eventually

BODY = bytes(1_000_000)
GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture
async def served(context):
    requests = []

    async def app(scope, receive, send):
        if scope["path"] != "/early":
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            requests.append(message["body"])
        length = (b"content-length", b"%d" % len(BODY))
        await send({"type": "http.response.start", "status": 200, "headers": [length]})
        await send({"type": "http.response.body", "body": BODY})

    no_sockets = SimpleNamespace(is_socket_request=lambda request: False)
    pending, ready = PendingConnections(no_sockets, context, 100), asyncio.Event()
    listener, listening = Listener(app, pending, ready.set), socket.create_server(("127.0.0.1", 0))
    port = listening.getsockname()[1]
    serving = asyncio.create_task(listener.serve_on(listening))
    await ready.wait()

    def unsent():
        return sum(each.get_write_buffer_size() for each in pending.waiting)

    def wait(seconds):
        for _ in range(context.wheel.ticks(seconds)):
            context.wheel.turn()

    yield SimpleNamespace(port=port, requests=requests, pending=pending, unsent=unsent, wait=wait)
    listener.should_exit = True
    await serving


async def test_a_client_that_never_reads_costs_one_answer_until_its_deadline(served):
    async with raw(served, receive_buffer=1024) as client:
        client.writer.transport.pause_reading()
        client.send(GET * 60)
        await eventually(served.unsent)
        served.wait(READING_DEADLINE - 1)
        assert 0 < served.unsent() <= len(BODY)
        served.wait(READING_DEADLINE + 1)
        await eventually(lambda: not served.pending.waiting)
        assert len(served.requests) == 1


async def test_a_client_that_reads_slowly_is_served_to_the_end(served):
    async with raw(served, receive_buffer=16_384) as client:
        client.send(GET)
        await client.reader.readuntil(b"\r\n\r\n")
        for _ in range(2):
            await client.reader.readexactly(len(BODY) // 3)
            served.wait(READING_DEADLINE)
        await client.reader.readexactly(len(BODY) - len(BODY) // 3 * 2)


async def test_requests_with_bodies_that_look_like_heads_are_answered_in_order(served):
    bodies = [b"one", b"\r\n\r\n", b"three\r\n"]
    async with raw(served) as client:
        head = b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n"
        client.send(b"".join(head % len(body) + body for body in bodies))
        assert [(await client.response())[0] for _ in bodies] == [200] * 3
    assert served.requests == bodies


@pytest.mark.parametrize("requests", [1, 2])
async def test_a_client_that_closes_its_own_side_is_answered_first(served, requests):
    async with raw(served) as client:
        client.send(b"POST / HTTP/1.1\r\nContent-Length: 3\r\n\r\nbye" * requests)
        client.writer.write_eof()
        assert [(await client.response())[2] for _ in range(requests)] == [BODY] * requests
        await eventually(lambda: not served.pending.waiting)
    assert served.requests == [b"bye"] * requests


async def test_a_request_is_carried_out_though_its_client_has_gone_by_then(served):
    """As a page's goodbye may be, on a busy node."""
    with socket.create_connection(("127.0.0.1", served.port)) as client:
        client.sendall(b"POST / HTTP/1.1\r\nContent-Length: 3\r\n\r\nbye")
    await eventually(lambda: served.requests == [b"bye"] and not served.pending.waiting)


async def test_a_connection_goes_idle_when_a_body_ends_after_its_answer(served):
    async with raw(served) as client:
        client.send(b"POST /early HTTP/1.1\r\nContent-Length: 4\r\n\r\n")
        await client.response()
        [descriptor] = served.pending.waiting
        descriptor.protocol.timeout_keep_alive = 0
        client.send(b"late")
        await eventually(lambda: not served.pending.waiting)
