"""What a client gets for each thing that an ASGI application may do."""

import asyncio
import socket
from types import SimpleNamespace

import pytest

from presence_ws.transport.listener import Listener
from presence_ws.transport.pending import PendingConnections


async def app(scope, receive, send):
    path = scope["path"]
    if path == "/fails":
        raise ValueError("on purpose")
    body = (await receive())["body"] if path == "/echo" else b"whole"
    headers = {
        "/stream": [],
        "/stream/fails": [],
        "/split": [(b"location", b"/\r\nset-cookie: a=b")],
    }.get(path, [(b"content-length", b"%d" % len(body))])
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    if path.startswith("/stream"):
        await send({"type": "http.response.body", "body": b"part", "more_body": True})
    if path == "/stream/fails":
        raise ValueError("on purpose")
    await send({"type": "http.response.body", "body": body})


@pytest.fixture
async def client(context):
    no_sockets = SimpleNamespace(is_socket_request=lambda request: False)
    pending, ready = PendingConnections(no_sockets, context, 100), asyncio.Event()
    listener, listening = Listener(app, pending, ready.set), socket.create_server(("127.0.0.1", 0))
    serving = asyncio.create_task(listener.serve_on(listening))
    await ready.wait()
    reader, writer = await asyncio.open_connection(*listening.getsockname())
    yield reader, writer
    writer.close()
    listener.should_exit = True
    await serving


@pytest.mark.parametrize(
    ("line", "status", "body"),
    [
        ("GET /", b"200", b"whole"),
        ("HEAD /", b"200", b""),
        ("GET /stream", b"200", b"4\r\npart\r\n5\r\nwhole\r\n0\r\n\r\n"),
        ("HEAD /stream", b"200", b""),
        ("GET /stream/fails", b"200", b"4\r\npart\r\n"),
        ("GET /fails", b"500", b"Internal Server Error"),
        ("GET /split", b"500", b"Internal Server Error"),
    ],
)
async def test_an_answer_is_framed_or_visibly_broken(client, line, status, body):
    reader, writer = client
    writer.write(f"{line} HTTP/1.1\r\nConnection: close\r\n\r\n".encode())
    head, _, received = (await asyncio.wait_for(reader.read(), 10)).partition(b"\r\n\r\n")
    assert (head.split()[1], received) == (status, body)
    assert b"\r\nconnection: close" in head and b"set-cookie" not in head


async def test_a_client_that_asks_is_told_to_send_its_body(client):
    reader, writer = client
    writer.write(b"POST /echo HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")
    async with asyncio.timeout(10):
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        writer.write(b"body")
        assert (await reader.readuntil(b"\r\n\r\nbody")).startswith(b"HTTP/1.1 200")
