"""Each kind of bad input gets the refusal that it is due, and touches nobody else."""

import asyncio
import json

import pytest
from websockets.frames import Opcode

from presence_ws.gateway.tokens import mint
from tests.gateway.raw import frame, handshake, raw
from tests.support import PATIENCE, Viewer

pytestmark = pytest.mark.without_history

SECRET = "a secret that is long enough for HS256"
LIKE = b'{"type":"add","counter":"likes"}'
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n"


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(
        jwt_key=SECRET,
        guest_room=["t*", "open"],
        user_room="*",
        origin="https://*.example.com",
        counter="likes",
        public_counter="sales",
        max_per_user=2,
        ping_interval=15,
        timeout=60,
    )


@pytest.fixture(autouse=True)
async def bystander(server, join, room):
    viewer = await join(server, room + "-other")
    await viewer.sees(1)
    yield
    await join(server, room + "-other")
    await viewer.sees(2)
    assert not viewer.errors
    assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("target", "close", "code"),
    [
        ("/ws", 4400, "bad_room"),
        ("%2E%2E/ws", 4400, "bad_room"),
        ("t%0A/ws", 4400, "bad_room"),
        ("t%FF/ws", 4400, "bad_room"),
        ("t" * 201 + "/ws", 4400, "bad_room"),
        ("open/ws?guest=", 4400, "bad_guest"),
        ("open/ws?guest=a%20b", 4400, "bad_guest"),
        ("open/ws?guest=a%0A", 4400, "bad_guest"),
        ("open/ws?guest=" + "a" * 65, 4400, "bad_guest"),
        ("open/ws?observe=maybe", 4400, "bad_query"),
        ("open/ws?Observe=1", 4400, "bad_query"),
        ("open/ws?status=asleep", 4400, "bad_query"),
        ("open/ws?guest=a&guest=b", 4400, "bad_query"),
        ("members/ws", 4401, "token_required"),
        ("members/ws?observe=1", 4401, "token_required"),
        ("open/ws?token=", 4401, "token_invalid"),
        ("open/ws?guest=a&token=x.y.z", 4401, "token_invalid"),
        ("open/ws?token={expired}", 4401, "token_expired"),
        ("open/ws?token={elsewhere}", 4403, "room_forbidden"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_refusal_is_an_error_and_then_a_close(server, target, close, code):
    target = target.format(
        expired=mint(SECRET, "ann", None, -60), elsewhere=mint(SECRET, "ann", ["other"], 60)
    )
    viewer = await Viewer.open(f"ws://127.0.0.1:{server.port}/v1/rooms/{target}")
    assert await viewer.closed() == (close, code)
    (error,) = viewer.messages
    assert (error["type"], error["code"]) == ("error", code)
    assert error["message"]


async def test_no_guests_closes_every_room(serve, join, operator, room):
    closed = serve(no_guests=True, jwt_key=SECRET, user_room="*")
    assert await (await join(closed, room)).closed() == (4401, "token_required")
    assert (await operator(closed, "").get(f"/v1/rooms/{room}/count")).status_code == 401
    await (await join(closed, room, token=mint(SECRET, "ann", None, 60))).sees(1)


async def test_one_user_has_a_limit_of_sockets(server, join, room):
    token = mint(SECRET, room, None, 60)
    tabs = [await join(server, room, token=token) for _ in range(3)]
    assert await tabs[2].closed() == (4429, "too_many_connections")
    await tabs[0].close()
    await (await join(server, room, token=token)).sees(1)


@pytest.mark.parametrize(
    "message",
    [
        "{",
        "[]",
        '"\\ud800"',
        b"\x00binary",
        '{"type":"dance"}',
        '{"type":"status","status":"offline"}',
        '{"type":"add","counter":"sales"}',
        '{"type":"add","counter":["likes"]}',
        '{"type":"add","counter":"likes","by":0}',
        '{"type":"add","counter":"likes","by":101}',
        '{"type":"add","counter":"likes","by":true}',
        '{"type":"add","counter":"likes","by":1.5}',
        "[" * 4096,
    ],
    ids=lambda value: repr(value)[:50],
)
async def test_a_bad_message_is_answered_and_the_socket_stays(server, join, room, message):
    viewer = await join(server, room)
    await viewer.send(message)
    await viewer.send(LIKE.decode())
    await viewer.sees(1, counters={"likes": 1, "sales": 0})
    assert [error["code"] for error in viewer.errors] == ["bad_message"]


async def test_messages_cut_anywhere_do_not_mix_between_sockets(server, room):
    """Sockets share a parser, which must never be handed on in the middle of a message."""
    message = (
        frame(Opcode.TEXT, LIKE[:9], fin=False)
        + frame(Opcode.PING, b"between")
        + frame(Opcode.CONT, LIKE[9:])
    )
    async with raw(server, room) as slow, raw(server, room) as other:
        for byte in message:
            slow.send(bytes([byte]))
            # The answer shows that the byte has been read too; the pause keeps within the rate.
            other.send(frame(Opcode.PING, b"mine"))
            assert await other.next(Opcode.PONG) == b"mine"
            await asyncio.sleep(0.03)
        assert await slow.next(Opcode.PONG) == b"between"
        while (await other.message("count"))["counters"]["likes"] != 1:
            pass


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (frame(Opcode.TEXT, b" " * 4097), 1009),
        (frame(Opcode.BINARY, b" " * 1_000_000), 1009),
        (frame(Opcode.TEXT, b" " * 4000, fin=False) + frame(Opcode.CONT, b" " * 97), 1009),
        (frame(Opcode.TEXT, b"\xff"), 1007),
        (frame(Opcode.CONT, b"x"), 1002),
        (b"\x81\x01x", 1002),
        (frame(Opcode.PING) * 50_000, 4429),
        (frame(Opcode.PONG) * 50_000, 4429),
        (frame(Opcode.TEXT, LIKE) * 60, 4429),
        (frame(Opcode.TEXT, fin=False) + frame(Opcode.CONT, fin=False) * 50_000, 4429),
    ],
    ids=[
        "too big",
        "far too big",
        "too big in fragments",
        "not UTF-8",
        "stray fragment",
        "unmasked",
        "pings",
        "pongs",
        "messages",
        "empty fragments",
    ],
)
async def test_bad_frames_close_the_socket(server, room, data, code):
    async with raw(server, room) as client:
        client.send(data)
        assert await client.close_code() == code


async def test_a_burst_of_forty_messages_is_allowed(server, join, room):
    viewer = await join(server, room)
    for _ in range(40):
        await viewer.send(LIKE.decode())
    await viewer.sees(1, counters={"likes": 40, "sales": 0})


async def test_a_frame_sent_with_the_handshake_is_read(server, room):
    async with raw(server) as client:
        client.send(handshake(f"/v1/rooms/{room}/ws") + frame(Opcode.PING, b"early"))
        assert (await client.response())[0] == 101
        assert await client.next(Opcode.PONG) == b"early"


@pytest.mark.parametrize("reused", [False, True], ids=["fresh", "after a request"])
@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (handshake("/v1/rooms/open/ws", "Cookie: " + "c" * 16_384), 101),
        (handshake("/v1/rooms/open/ws", "Origin: https://live.example.com"), 101),
        (handshake("/v1/rooms/open/ws", "Origin: http://localhost"), 101),
        (b"GET /v1/rooms/open/count HTTP/1.1\r\nHost: x\r\nOrigin: https://x\r\n\r\n", 200),
        (handshake("/v1/rooms/open/ws", "Origin: https://example.com.test"), 403),
        (handshake("/v1/rooms/open/ws", "Cookie: " + "c" * 66_000), 431),
        (handshake("/v1/rooms/open/ws", key="short"), 400),
        (handshake("/v1/rooms/open/ws", key="é" * 24), 400),
        (handshake("/v1/rooms/open/ws", version=8), 400),
        (handshake("/v1/elsewhere"), 404),
        (b"GET /v1/rooms/open/ws HTTP/1.1\r\nHost: x\r\n\r\n", 426),
        (HEALTH + b"Cookie: " + b"c" * 16_384 + b"\r\n\r\n", 200),
        (HEALTH + b"Cookie: " + b"c" * 66_000 + b"\r\n\r\n", 431),
        (HEALTH + b"Cookie: " + b"c" * 1_000_000, 431),
        (b"\x16\x03\x01 a TLS greeting", 400),
    ],
    ids=lambda value: str(value)[-24:],
)
async def test_requests(server, reused, request_bytes, status):
    before = server.metric("presence_refusals_total")
    async with raw(server) as client:
        if reused:
            client.send(HEALTH + b"\r\n")
            assert (await client.response())[0] == 200
        client.send(request_bytes)
        answer, _, body = await client.response()
        assert answer == status
        if status == 101:
            assert (await client.message("count"))["room"] == "open"
        elif status != 200:
            assert json.loads(body)["status"] == status
    assert server.metric("presence_refusals_total") - before == (status >= 400)


async def test_a_request_that_never_finishes_is_dropped_after_ten_seconds(server):
    async def seconds_until_dropped(first, then):
        async with raw(server) as client:
            if first:
                client.send(first)
                await client.response()
            started = asyncio.get_running_loop().time()
            client.send(then)
            await asyncio.wait_for(client.reader.read(), PATIENCE)
            return asyncio.get_running_loop().time() - started

    waits = await asyncio.gather(
        seconds_until_dropped(b"", b""),
        seconds_until_dropped(b"", handshake("/v1/rooms/open/ws")[:-2]),
        seconds_until_dropped(HEALTH + b"\r\n", HEALTH),
        seconds_until_dropped(HEALTH + b"\r\n", b"\r\n"),
        seconds_until_dropped(
            b"", b"POST /v1/rooms/open/heartbeat?guest=a HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"
        ),
    )
    assert min(waits) > 9.5
    # All but the first, which never began a request.
    assert server.metric("presence_refusals_total", code="request_timeout") == 4


async def test_a_handshake_with_no_version_is_refused(server):
    async with raw(server) as client:
        client.send(b"GET /v1/ws?\r\n\r\n ")
        assert (await client.response())[0] == 400
