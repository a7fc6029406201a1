"""The server says what address it sees only to the holder of a ticket."""

import asyncio

import pytest

from presence_ws.keys import echo_tickets, scoped_keys
from presence_ws.keys.keyring import Keyring
from presence_ws.keys.scoped_keys import derive_secret

pytestmark = pytest.mark.without_history

FORWARDED = {"X-Forwarded-For": "192.0.2.1, 203.0.113.7:5000, 127.0.0.9"}
ECHO = {
    "type": "echo",
    "address": "203.0.113.7",
    "peer": "127.0.0.1",
    "forwarded_for": ["192.0.2.1", "203.0.113.7", "127.0.0.9"],
    "trusted": ["127.0.0.1", "127.0.0.9"],
}


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(api_key=["the-new-key-for-loopback", "the-old-key-for-loopback"])


async def test_a_ticket_gets_an_echo_and_opens_nothing_else(server, operator, join, room):
    ticket = (await operator(server).read("/v1/echo-ticket"))["ticket"]
    viewer = await join(server, room, echo=ticket, options={"additional_headers": FORWARDED})
    assert await viewer.closed() == (1000, "echo")
    assert viewer.messages == [ECHO]
    answer = await operator(server, "").get(f"/v1/rooms/a/count?echo={ticket}", headers=FORWARDED)
    assert (answer.json(), answer.headers["cache-control"]) == (ECHO, "no-store")
    for key in ("", ticket):
        assert (await operator(server, key).get("/v1/echo-ticket")).status_code == 401


async def test_a_ticket_from_a_node_with_the_older_key_is_taken(server, operator):
    ticket = echo_tickets.sign(derive_secret("the-old-key-for-loopback"), 10**14)
    assert (await operator(server, "").read("/v1/rooms/a/count", echo=ticket))["type"] == "echo"


async def test_anything_else_is_ignored_like_an_unknown_option(server, operator, join, room):
    expired = echo_tickets.sign(derive_secret(server.api_key), 1000)
    others = ("1", "", "é", expired, "9" * 12 + expired[1:], echo_tickets.sign(b"another", 10**14))
    for ticket in (*others, server.api_key):
        assert (await operator(server, "").read("/v1/rooms/a/count", echo=ticket))["count"] == 0
        await (await join(server, room, echo=ticket, guest="a")).sees(1)


async def test_strangers_tickets_cost_one_derivation_for_each_key_in_all(monkeypatch):
    derived = []

    def counting(key):
        derived.append(key)
        return derive_secret(key)

    monkeypatch.setattr(scoped_keys, "derive_secret", counting)
    keyring = Keyring(["new", "old"], ["read"])
    tickets = [echo_tickets.sign(b"another", 10**14 + number) for number in range(50)]
    for _ in range(2):
        assert not any(await asyncio.gather(*(keyring.takes_echo_ticket(t, 0) for t in tickets)))
    assert derived == ["new", "old"]
