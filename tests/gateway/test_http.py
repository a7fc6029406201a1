"""Plain HTTP from clients that use the protocol's odd corners."""

import asyncio
import json
from contextlib import suppress

import pytest

from tests.gateway.raw import raw
from tests.support import PATIENCE

pytestmark = pytest.mark.without_history

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
# Java's HttpClient and `curl --http2` add this to requests that are not encrypted.
OFFER_OF_HTTP2 = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk"


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module()


@pytest.fixture(autouse=True)
async def quiet_log(server, operator):
    logged = len(server.log)
    yield
    # Answered only after a call to Redis, as the requests before it were.
    await operator(server).read("/v1/site")
    assert "Traceback" not in server.log[logged:]


async def hung_up(client):
    with suppress(ConnectionError):
        await asyncio.wait_for(client.reader.read(), PATIENCE)


@pytest.mark.parametrize("pause", [0, 0.05], ids=["together", "apart"])
async def test_an_offer_of_http2_is_passed_over_and_the_body_is_read(server, pause):
    body = b'{"ids":["ann"]}'
    head = (
        f"POST /v1/viewers/lookup HTTP/1.1\r\nHost: x\r\n{OFFER_OF_HTTP2}\r\n"
        f"Authorization: Bearer {server.api_key}\r\nContent-Length: {len(body)}\r\n\r\n"
    ).encode()
    async with raw(server) as client:
        for _ in range(2):
            client.send(head if pause else head + body)
            await asyncio.sleep(pause)
            client.send(body if pause else b"")
            status, _, answer = await client.response()
            assert status == 200, answer
            assert [item["viewer"] for item in json.loads(answer)["items"]] == ["ann"]


async def test_a_tunnel_is_refused(server):
    async with raw(server) as client:
        client.send(b"CONNECT x:1 HTTP/1.1\r\nHost: x\r\n\r\n")
        assert (await client.response())[0] == 400


async def test_requests_sent_ahead_are_answered(server):
    async with raw(server) as client:
        client.send(HEALTH * 32)
        assert [(await client.response())[0] for _ in range(32)] == [200] * 32


async def test_requests_cannot_be_sent_ahead_without_limit(server):
    async with raw(server) as client:
        client.send(HEALTH * 1000)
        with pytest.raises((ConnectionError, asyncio.IncompleteReadError)):
            for _ in range(1000):
                await client.response()


async def test_a_client_may_go_before_its_requests_are_answered(server, room):
    async with raw(server) as client:
        client.send(f"GET /v1/rooms/{room}/count HTTP/1.1\r\n\r\n".encode() + HEALTH + b"\0")
        await hung_up(client)


async def test_headers_after_a_body_have_the_same_limit(server, room):
    async with raw(server) as client:
        client.send(
            f"POST /v1/rooms/{room}/heartbeat?guest=a HTTP/1.1\r\n".encode()
            + b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\nLate: "
            + b"x" * 1_000_000
            + b"\r\n\r\n"
        )
        with pytest.raises((ConnectionError, asyncio.IncompleteReadError)):
            await client.response()


async def test_a_large_body_is_not_taken_for_headers(server, operator):
    ids = [f"{number:0200}" for number in range(1000)]
    answer = await operator(server).post("/v1/viewers/lookup", json={"ids": ids})
    assert len(answer.json()["items"]) == 1000
