"""A client is charged for what it makes the node keep, read and do, and only it is refused."""

import itertools
import json
import random
import tracemalloc
from contextlib import AsyncExitStack

import orjson
import pytest
from websockets.frames import Opcode

from presence_ws.core.errors import Refusal
from presence_ws.features.members.messages import encode_member
from presence_ws.features.members.windows import Member
from presence_ws.gateway import costs, holdings
from presence_ws.gateway.holdings import MIB, MODEST, NODE_LEAST, NODE_PER_SOCKET, Holdings
from presence_ws.gateway.messages import json_to_keep
from presence_ws.gateway.tokens import mint
from presence_ws.presence.sync import Sync
from tests.api.support import JWT_KEY
from tests.gateway import test_shared_inside
from tests.gateway.raw import frame, handshake, raw
from tests.gateway.test_limits_served import behind_proxy
from tests.support import eventually

server, lookups = test_shared_inside.server, test_shared_inside.lookups

GREEDY, ORDINARY = "203.0.113.1", "203.0.113.2"
FULL_LIST = 200 * (holdings.NAME_SIZE + holdings.LISTED_ROOM)
_NUMBERS = itertools.count()


def made_up(number=200):
    return [f"made-up-{next(_NUMBERS)}" for _ in range(number)]


def codes(errors):
    return {error["code"] for error in errors}


@pytest.fixture
def held(server):
    """The node's holdings, with room for three full lists a client."""
    held = server.node._admission.costs.holdings
    held._client_limit = 3 * FULL_LIST
    return held


@pytest.fixture
def page_of(server, shared):
    return lambda address, **query: shared(server, options=behind_proxy(address), **query)


async def all_given_back(held, *pages):
    for page in pages:
        await page.abort()
    await eventually(lambda: not (held.total or held._held or held._lists))


async def test_made_up_lists_are_refused_to_their_address_alone(held, page_of):
    pages = [await page_of(GREEDY) for _ in range(4)]
    for page in pages[:3]:
        assert not await page.ask("watch_rooms", rooms=made_up())
    errors = await pages[3].ask("watch_rooms", rooms=(rooms := made_up()))
    assert [error["room"] for error in errors] == rooms
    assert codes(errors) == {"rate_limited"} and "--max-per-address" in errors[0]["message"]

    other = await page_of(ORDINARY)
    assert not await other.ask("watch_rooms", rooms=made_up())
    # What replaces a list, or follows one that has ended, needs no more room.
    assert not await pages[0].ask("watch_rooms", rooms=made_up())
    assert not await pages[1].ask("watch_rooms", rooms=[])
    assert not await pages[3].ask("watch_rooms", rooms=rooms)
    await all_given_back(held, other, *pages)


async def test_one_list_is_paid_for_once_and_each_other_order_of_it_again(held, page_of):
    lobby = made_up()
    pages = [await page_of(GREEDY) for _ in range(20)]
    for page in pages:
        assert not await page.ask("watch_rooms", rooms=lobby)
        await page.gets("rooms")
    assert held.total == FULL_LIST

    orders = [random.Random(seed).sample(lobby, len(lobby)) for seed in range(3)]
    answers = [await pages[n].ask("watch_rooms", rooms=order) for n, order in enumerate(orders)]
    assert list(map(codes, answers)) == [set(), set(), {"rate_limited"}]
    assert [item["room"] for item in pages[2].got("rooms")[-1]["items"]] == lobby
    await all_given_back(held, *pages)


async def test_polls_and_joined_rooms_share_the_limit(server, held, page_of, operator):
    poller, page = operator(server, ""), await page_of(GREEDY)
    poller.headers["X-Forwarded-For"] = GREEDY
    for rooms in (made_up(), made_up(), again := made_up(197), again):
        await poller.read("/v1/counts", room=rooms)
    assert (await poller.get("/v1/counts", params={"room": made_up(4)})).status_code == 429

    polled, rooms = held.total, made_up(4)
    answers = [codes(await page.ask("join", room=room, observe=True)) for room in rooms]
    assert answers == [set(), set(), set(), {"rate_limited"}]
    assert not await page.ask("leave", room=rooms[0])
    assert not await page.ask("join", room=rooms[3], observe=True)
    await page.abort()
    await eventually(lambda: held.total == polled)


async def test_watched_users_are_charged_to_their_watcher(held, page_of):
    ann, again, bob = [
        await page_of(GREEDY, token=mint(JWT_KEY, user, None, 600, watch_globs=["*"]))
        for user in ("a", "a", "b")
    ]
    assert not await ann.ask("watch_viewers", viewers=made_up(500))
    [error] = await again.ask("watch_viewers", viewers=(viewers := made_up(500)))
    assert (error["code"], error["viewers"]) == ("rate_limited", viewers)
    assert not await bob.ask("watch_viewers", viewers=viewers)
    await all_given_back(held, ann, again, bob)


async def test_rankings_are_paid_for_once_in_each_length(server, held, page_of, operator):
    held._client_limit = 60_000
    pages = [await page_of(GREEDY) for _ in range(6)]
    for page, limit in zip(pages, (100, 100, 100, 99, 99), strict=False):
        assert not await page.ask("watch_top", glob="*", limit=limit)
    [error] = await pages[5].ask("watch_top", glob="*", limit=98)
    assert (error["code"], error["glob"]) == ("rate_limited", "*")
    poller = operator(server, "")
    poller.headers["X-Forwarded-For"] = GREEDY
    assert (await poller.get("/v1/top", params={"glob": "*", "limit": 98})).status_code == 429
    other = await page_of(ORDINARY)
    assert not await other.ask("watch_top", glob="*", limit=98)
    await all_given_back(held, other, *pages)


async def test_a_ranking_that_a_fresh_token_makes_too_large_ends(held, page_of):
    held._client_limit = 60_000
    page = await page_of(GREEDY, token=mint(JWT_KEY, "ann", ["a"], 600))
    assert not await page.ask("watch_top", glob="*")
    [error] = await page.ask("token", token=mint(JWT_KEY, "ann", made_up(500), 600))
    assert (error["code"], error["glob"]) == ("rate_limited", "*")
    assert not held.total


async def test_a_member_pays_for_their_info_and_state_in_each_further_room(held, page_of):
    page = await page_of(GREEDY, room="first", token=mint(JWT_KEY, "ann", None, 600))
    for room in ("plain", "doc:1"):
        assert not await page.ask("join", room=room)
    assert held.total == 2 * holdings.NAME_SIZE + holdings.JOINED_ROOM + holdings.JOINED_AS_MEMBER
    assert not await page.ask("leave", room="first")
    await all_given_back(held, page)


async def test_windows_are_charged_as_they_grow_and_end_alone(held, page_of):
    held._client_limit, info = 26_000, {"name": "x" * 450}
    greedy = [await page_of(GREEDY, room="doc:1", members=90 + n) for n in range(4)]
    twins = [await page_of(ORDINARY, room="doc:1", members=100) for _ in range(4)]
    for page in greedy + twins:
        await page.gets("members", users=0)
    members = [
        await page_of(GREEDY, room="doc:1", token=mint(JWT_KEY, user, None, 600, info=info))
        for user in "abcde"
    ]
    for page in twins:
        await page.gets("members", users=5)
    await eventually(lambda: sum(len(page.errors) for page in greedy) >= 2)
    errors = [error for page in greedy for error in page.errors]
    assert {(error["code"], error["request"]) for error in errors} == {("rate_limited", "members")}
    assert held._held.get(GREEDY, 0) <= 26_000 and held._held[ORDINARY] > 5 * 3 * 450

    paid = held._held[ORDINARY]
    await twins.pop(0).abort()
    for page in greedy:
        await page.sees(12)
    assert held._held[ORDINARY] == paid and not any(page.errors for page in twins)
    await all_given_back(held, *greedy, *twins, *members)


async def test_lists_that_keep_changing_run_out_of_new_names(server, page_of):
    pages, answers = [await page_of(GREEDY) for _ in range(4)], []
    while not any(answers):
        assert len(answers) < 40, "6,000 new names a minute were no limit"
        rooms = made_up()
        answers.append(await pages[len(answers) % 4].ask("watch_rooms", rooms=rooms))
        await eventually(lambda: not server.node._sync.backlog_delay())
    assert len(answers) > 30 and "--address-rate" in answers[-1][0]["message"]
    # Neither entering, nor what the node follows anyway, is affected.
    assert not await (await page_of(ORDINARY)).ask("watch_rooms", rooms=rooms)
    assert not await pages[0].ask("watch_rooms", rooms=rooms)
    await (await page_of(GREEDY, room="lobby")).sees(1)


async def test_new_names_are_shed_before_newcomers_are(server, shared, monkeypatch):
    page = await shared(server)
    assert not await page.ask("watch_rooms", rooms=["old"])
    monkeypatch.setattr(server.node._admission.costs, "_delay", lambda: 2 * costs.SHED_NEW_NAMES)
    monkeypatch.setattr(Sync, "backlog_delay", lambda sync: 2 * costs.SHED_NEW_NAMES)
    [error] = await page.ask("watch_rooms", rooms=["old", "new"])
    assert (error["code"], error["room"]) == ("overloaded", "new")
    assert not await page.ask("join", room="lobby")


async def open_raw(stack, server, query="", **options):
    client = await stack.enter_async_context(raw(server, **options))
    client.send(handshake(f"/v1/ws?{query}", f"X-Forwarded-For: {GREEDY}"))
    assert (await client.response())[0] == 101
    return client


HELD_MESSAGES = {
    "half received": ("", frame(Opcode.TEXT, bytes(60_000))[:-1]),
    "in fragments": ("", frame(Opcode.TEXT, bytes(60_000), fin=False)),
    "behind a lookup": ("room=new", frame(Opcode.TEXT, b'{"type":"status"}'.ljust(15_000))),
    "answered and not read": (
        "",
        3 * frame(Opcode.TEXT, json.dumps({"type": "leave", "room": "x" * 60_000}).encode()),
    ),
}


@pytest.mark.parametrize("how", HELD_MESSAGES)
async def test_messages_that_are_held_count_too(server, held, lookups, how):
    (query, data), websockets = HELD_MESSAGES[how], server.node._sockets._websockets
    async with AsyncExitStack() as stack:
        for _ in range(30):
            client = await open_raw(stack, server, query, receive_buffer=1024)
            client.writer.transport.pause_reading()
            client.send(data)
        await eventually(lambda: websockets.open_count <= 4 * FULL_LIST // 50_000)
        assert websockets.open_count and 0 < held.total <= 4 * FULL_LIST
    lookups.answer.set()
    await all_given_back(held)


async def test_a_client_that_has_had_its_time_waits_and_loses_nothing(server, page_of):
    busy, other = await page_of(GREEDY, room="r"), await page_of(ORDINARY, room="r")
    await busy.sees(2)
    client_costs = server.node._admission.costs
    client_costs.on_work(GREEDY, 0.6)
    await busy.say("add", room="r", counter="likes", by=10)
    await other.say("add", room="r", counter="likes", by=1)
    await other.gets("count", counters={"likes": 1})
    await other.gets("count", counters={"likes": 11})
    assert not busy.errors


async def test_messages_are_charged_by_the_time_that_they_take(server, page_of, monkeypatch):
    client_costs = server.node._admission.costs
    monkeypatch.setattr(client_costs, "_work", costs.Allowance(1, 1000, ""))
    page, viewers = await page_of(GREEDY), ["\x00" + name for name in made_up(1000)]

    # On a quick machine, one message takes less than the millisecond that is allowed.
    async def must_wait_after_one_more():
        await page.say("watch_viewers", viewers=viewers)
        return client_costs.wait_for_turn(GREEDY)

    await eventually(must_wait_after_one_more)
    assert not client_costs.wait_for_turn(ORDINARY)


def test_half_of_the_nodes_limit_is_kept_for_modest_clients():
    held = Holdings(max_per_address=1000)
    held.add_bytes(None, NODE_LEAST // 2)
    for client, size in ((None, 1), ("large", MODEST + 1)):
        with pytest.raises(Refusal, match="this node has all"):
            held.check(client, size)
    held.check("modest", MODEST)
    held.add_bytes("many modest ones", NODE_LEAST // 2)
    with pytest.raises(Refusal, match="this node has all"):
        held.check("modest", MIB)
    held.open_sockets = lambda: MIB // NODE_PER_SOCKET
    held.check("modest", MIB)


def test_a_raised_limit_for_one_address_raises_the_nodes():
    held = Holdings(max_per_address=20_000)
    for client in (GREEDY, None):
        held.check(client, 20_000 * holdings.CLIENT_PER_SLOT)


def test_encoded_json_that_is_kept_takes_about_its_own_size():
    member = Member(viewer="42", since=0, status="online", info=None, state=None)
    tracemalloc.start()
    try:
        kept = [(json_to_keep([n]), encode_member(member, "UTC")) for n in range(1000)]
        size = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert orjson.loads(kept[7][0]) == [7] and size < 1000 * len(kept)
