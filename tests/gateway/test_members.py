"""Members, as pages on two nodes see them."""

import asyncio
from contextlib import ExitStack
from itertools import count

import pytest

from loadtest.rig import SHORT_TIMERS, RedisServer, Server
from presence_ws.gateway.tokens import mint
from tests.api.support import JWT_KEY, assert_problem, beat, listed
from tests.support import eventually


@pytest.fixture(scope="module")
def redis():
    with RedisServer() as redis:
        yield redis


@pytest.fixture(scope="module")
def nodes(redis):
    flags = {"redis": redis.url, "database": "none", "jwt_key": JWT_KEY, "members_room": "t*"}
    flags |= {"guest_room": "*", **SHORT_TIMERS}
    with ExitStack() as stack:
        started = [Server(**flags) for _ in range(2)]
        for node in started:
            stack.callback(node.close)
            node.spawn()
        yield [node.wait_ready() for node in started]
        assert not [node.log for node in started if "Traceback" in node.log or "Ann" in node.log]


def token(user, rooms=(), **info):
    return mint(JWT_KEY, user, rooms, 3600, **{"info": info} if info else {})


def windows(viewer):
    return [message for message in viewer.messages if message["type"] == "members"]


def names(window):
    return [item["viewer"] for item in window["items"]]


async def shows(viewer, *users, stale=False, **newest):
    """Wait for a window of these users, whose first has these fields."""

    def matching():
        window = (windows(viewer) or [None])[-1]
        assert window, viewer.messages
        assert (names(window), window.get("stale", False)) == (list(users), stale)
        assert {name: window["items"][0][name] for name in newest} == newest
        return window

    return await eventually(matching, interval=0.01)


async def test_each_page_gets_its_own_size_of_one_list(nodes, join, operator, room):
    screen = await join(nodes[0], room, guest="screen", members=2)
    assert await shows(screen) == {"type": "members", "room": room, "users": 0, "items": []}
    await beat(operator(nodes[0], ""), room, token=token("bob", name="Bob"))
    ann = await join(nodes[1], room, token=token("ann", name="Ann", tags=[]), members=100)
    await shows(ann, "ann", "bob", info={"name": "Ann", "tags": []}, state=None, status="online")
    assert names(windows(ann)[0]) == ["ann", "bob"]
    cat = await join(nodes[0], room, token=token("cat"), members=1)
    assert (await shows(cat, "cat", info=None))["users"] == 3
    await shows(screen, "cat", "ann")
    assert (await shows(ann, "cat", "ann", "bob"))["items"][2]["info"] == {"name": "Bob"}

    await cat.send({"type": "state", "state": {"typing": True}})
    await cat.send({"type": "status", "status": "away"})
    await shows(ann, "cat", "ann", "bob", state={"typing": True}, status="away")
    await cat.send({"type": "state", "state": None})
    await shows(screen, "cat", "ann", state=None)
    await cat.close()
    await shows(screen, "ann", "bob")
    # A guest's coming and going changes no window.
    sent = len(windows(screen))
    guest = await join(nodes[1], room)
    await screen.sees(4)
    await guest.close()
    await screen.sees(3)
    assert len(windows(screen)) == sent


async def test_a_kick_and_an_erasure_leave_nothing_of_a_member(nodes, redis, join, operator, room):
    screen = await join(nodes[0], room, observe=1, members=5)
    for user, method, path in (("kim", "POST", "/kick"), ("eve", "DELETE", "")):
        tabs = [await join(node, room, token=token(user, name="Ann")) for node in nodes]
        await asyncio.gather(*(tab.sees() for tab in tabs))
        await tabs[0].send({"type": "state", "state": {"n": 1}})
        await shows(screen, user, state={"n": 1})
        assert (await operator(nodes[1]).request(method, f"/v1/viewers/{user}{path}")).is_success
        await shows(screen)
        assert redis.call("KEYS", f"*details:{room}") == []
        for key in redis.call("KEYS", "*member_news"):
            assert room not in str(redis.call("ZRANGE", key, 0, -1))


async def test_the_whole_list_is_paged_for_those_who_may_enter(nodes, operator, room):
    client, path = operator(nodes[0], ""), f"/v1/rooms/{room}/members"
    users = [f"user{number}" for number in range(5)]
    for user in users:
        await beat(client, room, token=token(user))
    for limit in (2, 5, 101):
        assert await listed(client, path, limit=limit) == users[::-1]
    page = await client.get(path, params={"limit": 2})
    assert (page.json()["users"], page.headers["cache-control"]) == (5, "public, max-age=1")
    private = await client.get(path, params={"token": token("ann")})
    assert private.headers["cache-control"] == "no-store"
    assert await listed(operator(nodes[1]), path) == users[::-1]

    elsewhere = {"token": token("ann", ["elsewhere"])}
    assert_problem(await client.get(path, params=elsewhere), 403, "room_forbidden")
    for asker in (client, operator(nodes[0])):
        assert_problem(await asker.get("/v1/rooms/other/members"), 403, "members_forbidden")
    for query in ("limit=0", "limit=1001", "limit=x", "limit=²", "cursor=1", "limit=1&limit=2"):
        assert_problem(await client.get(f"{path}?{query}"), 400, "bad_query")


async def test_a_page_that_does_not_read_skips_windows_and_gets_the_newest(nodes, join, room):
    slow = await join(nodes[0], room, observe=1, members=100, options={"max_size": None})
    await shows(slow)
    slow.socket.transport.pause_reading()
    users = [f"user{number}" for number in range(100)]
    for user in users:
        last = await join(nodes[0], room, token=token(user, name="x" * 490))
    screen = await join(nodes[0], room, observe=1, members=1)
    for number in count():
        skipped = nodes[0].metric("presence_skipped_writes_total")
        await last.send({"type": "state", "state": {"n": number}})
        await shows(screen, users[-1], state={"n": number})
        if nodes[0].metric("presence_skipped_writes_total") > skipped:
            break
    slow.socket.transport.resume_reading()
    await shows(slow, *users[::-1], state={"n": number})


async def test_nobody_leaves_while_redis_is_away_or_refilled(nodes, redis, join, operator, room):
    screen = await join(nodes[0], room, observe=1, members=2)
    for user, node in (("bob", 0), ("cat", 0), ("ann", 1)):
        ann = await join(nodes[node], room, token=token(user, name=user.title()))
        await ann.sees()
    await ann.send({"type": "state", "state": {"n": 1}})
    before = await shows(screen, "ann", "cat", state={"n": 1})
    seen = len(windows(screen))

    redis.kill()
    await shows(screen, "ann", "cat", stale=True)
    client = operator(nodes[0], "")
    assert (await client.read(f"/v1/rooms/{room}/members", limit=2))["stale"]
    assert_problem(await client.get("/v1/rooms/the-dark/members"), 503, "store_unavailable")
    in_the_dark = await join(nodes[0], "the-dark", token=token("dan"), members=1)
    await in_the_dark.sees(stale=True)
    assert windows(in_the_dark) == []

    redis.start()
    assert await shows(screen, "ann", "cat") == before
    assert all(window["items"] == before["items"] for window in windows(screen)[seen:])
    await shows(in_the_dark, "dan")
