"""A heartbeat's `tab` and `add`, and the heartbeat in no room."""

import asyncio

import pytest

from presence_ws.transport.websocket import MESSAGE_BURST
from tests.api.support import JWT_KEY, NEVER, assert_problem, beat, token
from tests.support import eventually

pytestmark = pytest.mark.without_history

GOODBYE = {"status": "offline"}
COUNTERS = [f"c{number}" for number in range(MESSAGE_BURST + 1)]


@pytest.fixture(scope="module")
def nodes(serve_for_module):
    flags = {
        "jwt_key": JWT_KEY,
        "guest_room": "*",
        "timeout": NEVER,
        "counter": ["likes", *COUNTERS],
    }
    limits = {"public_counter": "gifts", "address_new_rooms": 1, "max_per_address": 2}
    started = [serve_for_module(wait=False, **flags, **limits) for _ in range(2)]
    return [node.wait_ready() for node in started]


@pytest.fixture
def clients(nodes, operator):
    return [operator(node, "") for node in nodes]


async def test_a_goodbye_ends_its_own_tab_and_that_tabs_late_beats(clients, room):
    first, second = clients
    for client, guest, tab in ((first, "ann", "a"), (second, "ann", "b"), (first, "bob", "c")):
        await beat(client, room, guest=guest, tab=tab)
    await beat(first, room, GOODBYE, guest="ann", tab="a")
    await beat(first, room, GOODBYE, guest="bob", tab="c")
    # Bob's leaving shows that the grace period after Ann's goodbye is over too.
    await first.sees(f"/v1/rooms/{room}/count", count=1)
    assert (await beat(second, room, guest="bob", tab="c")).json()["count"] == 1
    await beat(second, room, guest="bob", tab="d")
    await second.sees(f"/v1/rooms/{room}/count", count=2)


async def test_one_tabs_goodbye_does_not_free_the_slot_of_another(clients, room):
    client = clients[0]
    client.headers["X-Forwarded-For"] = "198.51.100.1"
    await beat(client, room, guest="ann", tab="a")
    await beat(client, room, GOODBYE, guest="ann", tab="b")
    await beat(client, room, guest="bob", tab="a")
    await beat(client, room, GOODBYE, guest="bob", tab="a")

    async def takes_bobs_slot():
        return (await beat(client, room, guest="cat")).status_code == 200

    await eventually(takes_bobs_slot)
    assert_problem(await beat(client, room, guest="dan"), 429, "too_many_connections")


async def test_additions_count_once_and_show_in_their_own_answer(clients, room):
    answers = [
        await beat(clients[0], room, {"add": {"likes": 3}}, guest="ann"),
        await beat(clients[1], room, {"add": {"likes": 100}}, guest="bob", observe=1),
        await beat(clients[0], room, {"add": {"likes": 1}, **GOODBYE}, guest="ann"),
    ]
    assert [answer.json()["counters"]["likes"] for answer in answers] == [3, 103, 104]


async def test_a_refused_beat_adds_nothing(clients, room):
    client, like = clients[0], {"add": {"likes": 1}}
    wrong = [{"gifts": 1}, {"c0": 0}, {"c0": 101}, {"c0": 1.0}, {"c0": True}, {"c0": "1"}]
    for add in (*({"likes": 1} | each for each in wrong), [], 3, None):
        assert_problem(await beat(client, room, {"add": add}, guest="ann"), 400, "bad_body")
    for tab in ("", "a b", "a" * 65):
        assert_problem(await beat(client, room, like, guest="ann", tab=tab), 400, "bad_query")
    assert_problem(await beat(client, room, like), 400, "bad_guest")
    flood = {"add": dict.fromkeys(["likes", *COUNTERS], 1)}
    assert_problem(await beat(client, room, flood, guest="flood"), 429, "rate_limited")
    assert (await beat(client, room, like, guest="ann")).json()["counters"]["likes"] == 1


async def test_an_addition_with_no_presence_pays_for_a_new_room(clients, room):
    client, like = clients[0], {"add": {"likes": 1}}
    client.headers["X-Forwarded-For"] = "198.51.100.2"
    assert (await beat(client, room, like, observe=1)).status_code == 200
    assert_problem(await beat(client, room + "a", like, observe=1), 429, "rate_limited")
    assert_problem(await beat(client, room + "b", like | GOODBYE, guest="a"), 429, "rate_limited")


async def test_a_viewer_is_online_in_no_room_until_a_goodbye_or_a_kick(nodes, clients, operator):
    api, path = operator(nodes[1]), "/v1/viewers/cleo"

    def send(body=None, **query):
        return clients[0].post("/v1/heartbeat", params={"token": token("cleo"), **query}, json=body)

    assert (await send(tab="a")).json() == {"type": "hello", "viewer": "cleo", "interval": 15}
    await api.sees(path, status="online")
    await asyncio.gather(send(GOODBYE, tab="a"), send({"status": "away"}, tab="b"))
    await api.sees(path, status="away")
    assert (await api.post(f"{path}/kick")).json()["rooms"] == []
    await api.sees(path, status="offline")
    assert_problem(await send(tab="b", resume=1), 403, "kicked")
    assert_problem(await send({"add": {"likes": 1}}), 400, "bad_body")
    assert_problem(await clients[0].post("/v1/heartbeat"), 400, "bad_guest")
