"""What is too long is refused for its length, before it is looked into."""

import json
from contextlib import suppress

import pytest

from presence_ws.gateway.tokens import mint
from presence_ws.transport.http import MAX_BODY_PIECES
from tests.api.support import JWT_KEY
from tests.gateway.raw import handshake, raw

pytestmark = pytest.mark.without_history

FIELDS = json.dumps(dict.fromkeys(map(str, range(5000)), 0)).encode()
WIDE_GLOBS = [f"{number}" + "[Ā-\uffff]" * 8 for number in range(35)]


def get(target):
    return f"GET {target} HTTP/1.1\r\nHost: x\r\n\r\n".encode()


REFUSED = {
    "every": (get("/v1/rooms/a/count?every=" + "1" * 60_000 + "x"), 400, "number of seconds"),
    "path": (get("/v1/rooms/" + "a" * 9000 + "/viewers"), 400, "a path may take 8 KiB"),
    "socket's path": (handshake("/v1/rooms/" + "a" * 9000 + "/ws"), 400, "a path may take 8 KiB"),
    "stray signs": (get("/healthz?a=" + "%" * 9000), 400, "a % that starts no escape"),
    "stray signs in a path": (get("/" + "%" * 300), 400, "a % that starts no escape"),
    "list": (get("/v1/counts?" + "&" * 2000), 429, "may name 200 rooms"),
    "operator's list": (get("/v1/rooms?" + "a&" * 2000), 400, "may have 1000 items"),
    "body": (
        b"POST /demo/token HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(FIELDS), FIELDS),
        400,
        "at most 64 fields",
    ),
    "subprotocols": (handshake("/v1/ws", "Sec-WebSocket-Protocol: " + "a," * 99), 400, "64 items"),
    "origin": (handshake("/v1/ws", f"Origin: https://{'a.' * 200}example.com"), 403, "--origin"),
    "globs": (
        get("/v1/rooms/a/count?token=" + mint(JWT_KEY, "a", None, 3600, room_globs=WIDE_GLOBS)),
        401,
        "room_globs is too long",
    ),
}


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(
        jwt_key=JWT_KEY, guest_room="*", demo=True, origin="https://*.example.com"
    )


@pytest.mark.parametrize("kind", REFUSED)
async def test_the_refusal_names_the_limit(server, kind):
    request, status, reason = REFUSED[kind]
    async with raw(server) as client:
        client.send(request)
        got, _, body = await client.response()
    assert got == status and reason in json.loads(body)["detail"]


@pytest.mark.parametrize("chunks", [MAX_BODY_PIECES // 2, MAX_BODY_PIECES + 1])
async def test_a_body_may_come_in_only_so_many_chunks(server, chunks):
    head = b"POST /demo/token HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    answer = b""
    async with raw(server) as client:
        client.send(head + b"1\r\n \r\n" * chunks + b"0\r\n\r\n")
        with suppress(ConnectionResetError):
            answer = await client.reader.read(100)
    assert bool(answer) == (chunks <= MAX_BODY_PIECES)
