"""Figures, statuses and lists, with real viewers on two nodes."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from presence_ws.gateway.tokens import mint
from tests.api.support import JWT_KEY, assert_problem, beat, listed, token
from tests.support import eventually, segment


@pytest.mark.parametrize("name", ["a/b", "100%", "%2F", "直播间", "a{b}c", "a+b c?", "viewers"])
async def test_a_name_is_the_same_in_the_socket_and_the_api(node, api, join, room, name):
    room = user = name + room
    await (await join(node, room, token=token(user))).sees(1)
    await api.sees(f"/v1/rooms/{segment(room)}", room=room, count=1)
    assert await listed(api, f"/v1/rooms/{segment(room)}/viewers") == [user]
    assert (await api.read("/v1/rooms", room=room))["items"] == [{"room": room, "count": 1}]
    await api.sees(f"/v1/viewers/{segment(user)}", viewer=user, rooms=[room])


async def test_names_are_compared_in_normal_form(node, api, join, room):
    await (await join(node, f"caf\u00e9{room}")).sees(1)
    await api.sees("/v1/rooms/" + segment(f"cafe\u0301{room}"), room=f"caf\u00e9{room}", count=1)


async def test_a_room_nobody_entered_is_all_zeros(api, room):
    zeros = dict.fromkeys(["count", "recent", "connections", "waiting", "total", "peak"], 0)
    assert await api.read(f"/v1/rooms/{room}") == {"room": room, **zeros, "counters": {"likes": 0}}
    assert await api.read(f"/v1/rooms/{room}/viewers") == {"items": [], "next": None}


async def test_a_rooms_figures(nodes, api, join, room, user):
    tabs = [await join(node, room, token=token(user)) for node in (*nodes, nodes[0])]
    guest = await join(nodes[1], room, guest="a")
    await join(nodes[0], room, observe=True)
    await tabs[0].send({"type": "add", "counter": "likes", "by": 3})
    path = f"/v1/rooms/{room}"
    await api.sees(path, count=2, recent=2, connections=4, total=2, counters={"likes": 3})

    await guest.close()
    await api.sees(path, count=1, recent=2, connections=3, total=2, peak=2)
    assert (await api.read(path, window=0))["recent"] == 1
    assert (await api.read(path, window=3600))["recent"] == 2


async def test_a_viewer_is_away_only_when_every_tab_is(nodes, api, join, room, user):
    path = f"/v1/viewers/{user}"
    unknown = {"viewer": user, "status": "offline", "rooms": [], "last_seen": None}
    assert await api.read(path) == unknown | {"profile": None}

    await join(nodes[0], room + "a", token=token(user), status="away")
    await api.sees(path, status="away", rooms=[room + "a"])
    tab = await join(nodes[1], room + "b", token=token(user))
    await api.sees(path, status="online", rooms=[room + "a", room + "b"])
    await tab.send({"type": "status", "status": "away"})
    await api.sees(path, status="away")


async def test_a_node_reports_its_own_newcomer_at_once(node, api, join, room):
    for number in range(20):
        await (await join(node, room, guest=f"{room}{number}")).sees(number + 1)
        assert (await api.read(f"/v1/viewers/guest:{room}{number}"))["status"] == "online"


async def test_last_seen_is_the_time_of_leaving(node, api, join, room, user):
    tab = await join(node, room, token=token(user))
    await api.sees(f"/v1/viewers/{user}", status="online")
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    await tab.close()
    gone = await api.sees(f"/v1/viewers/{user}", status="offline", rooms=[])
    assert gone["last_seen"].endswith("+08:00")
    assert before <= datetime.fromisoformat(gone["last_seen"]) <= datetime.now(UTC)
    assert await api.read(f"/v1/viewers/{user}") == gone


async def test_lookup_answers_in_the_order_asked(node, api, join, room):
    number = int(room[1:], 16)
    await (await join(node, room, token=token(number))).sees(1)
    ids = [*(f"nobody{n}" for n in range(998)), number, str(number)]
    items = (await api.post("/v1/viewers/lookup", json={"ids": ids})).json()["items"]
    assert [item["viewer"] for item in items] == [str(each) for each in ids]
    assert [item["status"] for item in items] == ["offline"] * 998 + ["online"] * 2
    assert (await api.post("/v1/viewers/lookup", json={"ids": []})).json()["items"] == []


async def test_a_rooms_viewers_by_order_time_and_id(node, api, join, room):
    for count, guest in enumerate("abc", 1):
        await (await join(node, room, guest=guest)).sees(count)
        await asyncio.sleep(0.002)  # Times are reported in milliseconds.
    path, (a, b, c) = f"/v1/rooms/{room}/viewers", ("guest:a", "guest:b", "guest:c")
    assert await listed(api, path, limit=2) == [c, b, a]
    assert await listed(api, path, limit=1, order="Oldest") == [a, b, c]

    [found] = (await api.read(path, viewer=b))["items"]
    assert found["viewer"] == b
    assert await listed(api, path, since=found["since"]) == [c, b]
    assert await listed(api, path, until=found["since"].removesuffix("+08:00")) == [a]
    assert await listed(api, path, viewer=b, until=found["since"]) == []
    assert await listed(api, path, viewer="guest:") == []


async def test_the_site_its_nodes_and_an_outage(own_redis, serve, operator, join):
    first, doomed, stopping = (
        serve(
            redis=own_redis.url,
            database="none",
            jwt_key=JWT_KEY,
            guest_room="*",
            lease=lease,
            wait=False,
        )
        for lease in (2, 2, 10)
    )
    await eventually(lambda: all(node.is_ready() for node in (first, doomed, stopping)))
    api = operator(first)
    for room in "abc":
        await join(first, room, token=token(42))
    await join(doomed, "a", guest="g")
    await api.sees("/v1/site", count=2, recent=2, connections=4, rooms=3, nodes=3)
    assert await listed(api, "/v1/rooms", "count") == [2, 1, 1]

    async def connections():
        return {
            node["pid"]: node["connections"] for node in (await api.read("/v1/health"))["nodes"]
        }

    async def all_have_reported():
        return await connections() == {first.pid: 3, doomed.pid: 1, stopping.pid: 0}

    await eventually(all_have_reported)
    stopping.stop()
    assert len(await connections()) == 2
    doomed.kill()
    await api.sees("/v1/site", count=1, recent=2, connections=3, nodes=1)
    assert (await api.read("/v1/site", window=0))["recent"] == 1
    assert await listed(api, "/v1/viewers") == ["42"]
    assert await listed(api, "/v1/viewers", window=60, limit=1) == ["42", "guest:g"]

    own_redis.call("FLUSHALL")
    assert (await api.read("/v1/site"))["stale"] is True
    await api.sees("/v1/site", count=1, rooms=3, nodes=1, stale=None)

    own_redis.kill()
    for path in ("site", "rooms", "rooms/a", "rooms/a/viewers", "viewers", "viewers/42"):
        assert_problem(await api.get(f"/v1/{path}"), 503, "store_unavailable")
    assert_problem(await api.post("/v1/viewers/42/kick"), 503, "store_unavailable")
    health = await api.sees("/v1/health", access="write")
    assert health["redis"]["state"] == "down"
    assert str(own_redis.port) in health["redis"]["detail"]
    assert [node["pid"] for node in health["nodes"]] == [first.pid]
    await api.sees("/readyz", ready=True, redis="down", database="none")
    assert (await beat(operator(first, ""), "a", guest="h")).json()["stale"] is True


async def test_a_rooms_viewers_have_their_info_where_members_are_shown(serve, operator, join):
    node = serve(jwt_key=JWT_KEY, guest_room="*", members_room="class", database="none")
    ann = mint(JWT_KEY, "ann", (), 3600, info={"name": "Ann"})
    for room, expected in (("class", [{"name": "Ann"}, "none"]), ("lobby", ["none", "none"])):
        await (await join(node, room, token=ann)).sees(1)
        await (await join(node, room, guest="g")).sees(2)
        page = await operator(node).read(f"/v1/rooms/{room}/viewers", order="oldest")
        assert [item.get("info", "none") for item in page["items"]] == expected
