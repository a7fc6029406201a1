"""The limits on a real server. The test plays the proxy: loopback may set X-Forwarded-For."""

import asyncio
import itertools

import pytest

from loadtest.crowd.dialer import socket_allowance
from presence_ws.gateway.tokens import mint
from tests.gateway.test_tokens import SECRET
from tests.support import eventually

pytestmark = pytest.mark.without_history

SLOTS, RATE, PER_USER = 3, 12, 2
_ADDRESSES = (f"203.0.113.{n}" for n in itertools.count(1))


@pytest.fixture(scope="module")
def server(serve_for_module):
    socket_allowance()
    return serve_for_module(
        jwt_key=SECRET,
        guest_room="*",
        max_per_address=SLOTS,
        address_rate=RATE,
        max_per_user=PER_USER,
    )


@pytest.fixture
def address():
    return next(_ADDRESSES)


def behind_proxy(*lines):
    return {"additional_headers": [("X-Forwarded-For", line) for line in lines]}


async def test_a_forged_address_gains_nothing(server, join, room, address):
    for n in range(SLOTS):
        forged = behind_proxy(f"198.51.100.{n}, {address}")
        await (await join(server, room, options=forged)).sees(n + 1)
    for lines in [(f"127.0.0.1, {address}:4711",), ("10.0.0.1", address), (f"::ffff:{address}",)]:
        extra = await join(server, room, options=behind_proxy(*lines))
        assert await extra.closed() == (4429, "too_many_connections")
    assert server.log.count("Guests from a public address ") == 1 and address not in server.log
    neighbour = await join(server, room, options=behind_proxy(f"{address}, {next(_ADDRESSES)}"))
    await neighbour.sees(SLOTS + 1)


async def test_an_untrusted_peer_cannot_spend_another_address(serve, join, room, address):
    server = serve(trusted_proxy="192.0.2.1", max_per_address=1)
    for n in range(3):
        await (await join(server, room, options=behind_proxy(address))).sees(n + 1)
    assert server.log.count("Ignoring X-Forwarded-For from 127.0.0.1") == 1


async def test_heartbeats_and_sockets_share_slots_and_give_them_back(
    server, join, operator, room, address
):
    async def beat(guest):
        path = f"/v1/rooms/{room}/heartbeat?guest={guest}"
        return await operator(server, "").post(path, headers={"X-Forwarded-For": address})

    socket = await join(server, room, options=behind_proxy(address))
    assert [(await beat(guest)).status_code for guest in "abab"] == [200] * 4
    refused = await beat("c")
    assert (refused.status_code, refused.json()["code"]) == (429, "too_many_connections")
    assert int(refused.headers["retry-after"]) > 0

    await socket.close()
    await operator(server).sees(f"/v1/rooms/{room}", connections=0)

    async def is_admitted():
        return (await beat("c")).status_code == 200

    # After the grace period. Asking more often would use up the address's rate.
    await eventually(is_admitted, interval=1.5)


async def test_a_goodbye_or_a_login_frees_a_heartbeat_guests_place(serve, operator, room, address):
    server = serve(jwt_key=SECRET, guest_room="*", max_per_address=1, timeout=600, database="none")

    async def beat(status="online", **query):
        answer = await operator(server, "").post(
            f"/v1/rooms/{room}/heartbeat",
            params=query,
            json={"status": status},
            headers={"X-Forwarded-For": address},
        )
        return answer.json().get("count")

    assert await beat(guest="a") == 1
    assert await beat(guest="b") is None
    await beat("offline", guest="a")
    await eventually(lambda: beat(guest="b"))
    await operator(server).sees(f"/v1/rooms/{room}", count=1)

    assert await beat(guest="b", token=mint(SECRET, "ann", [], 600)) == 1
    assert await eventually(lambda: beat(guest="c")) == 2


async def test_the_rate_covers_polls_handshakes_and_bad_tokens(
    server, join, operator, room, address
):
    async def poll(token=""):
        path = f"/v1/rooms/{room}/count"
        return await operator(server, token).get(path, headers={"X-Forwarded-For": address})

    answers = await asyncio.gather(*(poll(token) for token in ["", "junk"] * (RATE // 2)))
    assert [answer.status_code for answer in answers] == [200, 401] * (RATE // 2)

    async def socket_is_refused():
        viewer = await join(server, room, options=behind_proxy(address))
        await eventually(lambda: viewer.messages)
        return viewer.errors and await viewer.closed() == (4429, "rate_limited")

    # On a slow machine the allowance may have grown by one meanwhile.
    assert await socket_is_refused() or await socket_is_refused()
    refused = max(await asyncio.gather(poll(), poll()), key=lambda answer: answer.status_code)
    assert (refused.status_code, refused.json()["code"]) == (429, "rate_limited")
    assert 1 <= int(refused.headers["retry-after"]) <= 60 / RATE
    assert (await poll(mint(SECRET, "ann", [], 60))).status_code == 200


async def test_one_user_has_only_so_many_sockets(server, join, operator, room):
    token = mint(SECRET, room, [], 600)
    tabs = [await join(server, f"{room}-{n}", token=token) for n in range(PER_USER)]
    assert await (await join(server, room, token=token)).closed() == (4429, "too_many_connections")
    await tabs[0].close()
    await operator(server).sees(f"/v1/rooms/{room}-0", connections=0)
    await (await join(server, room, token=token)).sees(1)


async def test_two_thousand_users_behind_one_address_all_get_in(server, operator, room, address):
    async def enter(user):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        writers.append(writer)
        writer.write(
            f"GET /v1/rooms/{room}/ws?token={mint(SECRET, str(user), [], 600)} HTTP/1.1\r\n"
            "Host: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\nSec-WebSocket-Version: 13\r\n"
            f"X-Forwarded-For: {address}\r\n\r\n".encode()
        )
        await reader.readuntil(b'"type":"count"')

    writers = []
    try:
        for first in range(0, 2000, 200):
            await asyncio.gather(*map(enter, range(first, first + 200)))
        await operator(server).sees(f"/v1/rooms/{room}", count=2000, connections=2000)
    finally:
        for writer in writers:
            writer.transport.abort()
