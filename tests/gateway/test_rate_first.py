"""Whoever has used up their rate is refused before the node does what their request would cost."""

from time import monotonic

import pytest

from presence_ws.gateway import list_query, request
from presence_ws.gateway.limits import Allowance
from presence_ws.gateway.tokens import mint
from presence_ws.transport.http import HttpProtocol
from tests.api.support import JWT_KEY
from tests.gateway import test_shared_inside
from tests.gateway.raw import handshake, raw

server = test_shared_inside.server

ADDRESS = "203.0.113.7"
FORWARDED = f"X-Forwarded-For: {ADDRESS}"
LONG = "%41" * 200
TARGETS = [f"/v1/rooms/a/count?every={LONG}", f"/v1/rooms/{LONG}/count", f"/v1/counts?room={LONG}"]


def http(target, *headers, method="GET"):
    return "\r\n".join([f"{method} {target} HTTP/1.1", FORWARDED, *headers, "", ""]).encode()


@pytest.fixture
def limited(server):
    server.node._admission.limits._requests = Allowance(1, 3600, "no more")
    server.node._admission.limits.spend(ADDRESS, monotonic())


@pytest.fixture
def decoded(monkeypatch):
    """Grows with each name or value that is decoded."""
    calls = []
    for module, name in (
        (request, "unquote_plus"),
        (request, "_room_in"),
        (list_query, "unquote_plus"),
    ):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, noting(real, calls))
    return calls


def noting(function, calls):
    def noted(*arguments, **options):
        calls.append(arguments)
        return function(*arguments, **options)

    return noted


async def status_of(server, data):
    async with raw(server) as client:
        client.send(data)
        return (await client.response())[0]


@pytest.mark.parametrize("headers", [(), ("Authorization: Bearer not.a.token",)])
async def test_a_long_request_is_not_decoded(server, limited, decoded, headers):
    for target in TARGETS:
        assert await status_of(server, http(target, *headers)) == 429
    async with raw(server) as client:
        client.send(handshake(f"/v1/ws?room={LONG}", FORWARDED, *headers))
        assert (await client.response())[0] == 101
        assert await client.close_code() == 4429
    assert not decoded


async def test_users_and_operators_at_that_address_go_on(server, limited):
    token, target = mint(JWT_KEY, "ann", None, 600), TARGETS[2]
    assert await status_of(server, http(f"{target}&token={token}")) == 200
    assert await status_of(server, http(target, f"Authorization: Bearer {token}")) == 200
    assert await status_of(server, http(target, method="OPTIONS")) == 204
    assert await status_of(server, http(TARGETS[1], f"X-API-Key: {server.api_key}")) == 200


async def test_a_users_bad_requests_use_up_their_own_rate(server, limited, decoded):
    server.node._admission.user_limits._requests = Allowance(2, 3600, "no more")
    bad = http(TARGETS[0], f"Authorization: Bearer {mint(JWT_KEY, 'ann', None, 600)}")
    for _ in range(2):
        await status_of(server, bad)
    assert decoded
    decoded.clear()
    assert await status_of(server, bad) == 429 and not decoded


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("Transfer-Encoding: chunked", b"1\r\n \r\n" * 1000 + b"0\r\n\r\n"),
        ("Content-Length: 4000", b"\r\n" * 2000),
    ],
    ids=["chunks", "blank lines"],
)
async def test_a_body_in_many_pieces_is_read_only_if_wanted(
    server, limited, monkeypatch, header, body
):
    pieces = []
    monkeypatch.setattr(HttpProtocol, "on_body", noting(HttpProtocol.on_body, pieces))
    beat = "/v1/rooms/a/heartbeat?guest=a"
    async with raw(server) as client:
        client.send(http(beat, header, method="POST") + body)
        assert (await client.response())[0] == 429
        assert await client.reader.read() == b""
    assert not pieces
    user = f"Authorization: Bearer {mint(JWT_KEY, 'ann', None, 600)}"
    assert await status_of(server, http(beat, header, user, method="POST") + body) == 200
