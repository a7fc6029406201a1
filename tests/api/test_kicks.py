"""Kicks and bans are given to one node and obeyed by another."""

import asyncio

import pytest

from presence_ws.core.ids import shard_of
from presence_ws.features.moderation.store import MAX_ACTIONS, MAX_ROOMS_BANNED
from presence_ws.presence.keys import shard_key
from tests.api.support import JWT_KEY, NEVER, assert_problem, beat, listed, token
from tests.support import eventually


@pytest.fixture(scope="module")
def nodes(serve_for_module):
    flags = {
        "jwt_key": JWT_KEY,
        "guest_room": "*",
        "grace": NEVER,
        "timeout": NEVER,
        "database": "none",
    }
    return serve_for_module(**flags), serve_for_module(**flags)


@pytest.fixture
def far(nodes, operator):
    """A viewer's HTTP client for the node that the operator does not call."""
    return operator(nodes[1], "")


async def kick(api, viewer, **body):
    response = await api.post(f"/v1/viewers/{viewer}/kick", json=body or None)
    assert response.status_code == 200, response.text
    return response.json()


async def answers(client, room, user, status, code=None):
    async def matches():
        response = await client.get(f"/v1/rooms/{room}/count", params={"token": token(user)})
        return (response.status_code, response.json().get("code")) == (status, code)

    await eventually(matches)


async def test_a_kick_closes_every_tab_with_no_grace(nodes, api, join, room, user):
    tabs = [await join(node, room + end, token=token(user)) for node in nodes for end in "ab"]
    bystander = await join(nodes[1], room + "a", guest="b")
    await api.sees(f"/v1/rooms/{room}a", connections=3)
    await api.sees(f"/v1/viewers/{user}", rooms=[room + "a", room + "b"])

    answer = await kick(api, user)
    assert answer == {"viewer": user, "rooms": [room + "a", room + "b"], "banned_until": None}
    for tab in tabs:
        assert await tab.closed() == (4403, "kicked")
    await bystander.sees(1)
    await api.sees(f"/v1/viewers/{user}", status="offline")

    await (await join(nodes[1], room + "a", token=token(user))).sees(2)


async def test_a_kick_from_one_room_leaves_the_others(nodes, api, join, room, user):
    here, there = [await join(nodes[1], room + end, token=token(user)) for end in "ab"]
    await api.sees(f"/v1/viewers/{user}", rooms=[room + "a", room + "b"])
    assert (await kick(api, user, room=room + "a"))["rooms"] == [room + "a"]
    assert await here.closed() == (4403, "kicked")
    await api.sees(f"/v1/viewers/{user}", status="online", rooms=[room + "b"])
    assert there.is_open


async def test_a_kick_ends_heartbeats_and_the_grace_period(nodes, api, far, join, room, user):
    await beat(far, room + "a", token=token(user))
    tab = await join(nodes[1], room + "b", token=token(user))
    await api.sees(f"/v1/viewers/{user}", rooms=[room + "a", room + "b"])
    await tab.close()
    await api.sees(f"/v1/rooms/{room}b", count=1, connections=0)
    watcher = await join(nodes[1], room + "a", observe=True)
    await watcher.sees(1)

    await kick(api, user)
    await watcher.sees(0)
    await api.sees(f"/v1/rooms/{room}b", count=0)
    await api.sees(f"/v1/viewers/{user}", status="offline")


async def test_a_kicked_viewers_next_beat_is_refused_once(node, api, operator, room, user):
    client = operator(node, "")
    await beat(client, room, guest=user)
    await kick(api, f"guest:{user}")
    assert_problem(await beat(client, room, guest=user), 403, "kicked")
    assert (await api.read(f"/v1/rooms/{room}"))["count"] == 0
    assert (await beat(client, room, guest=user)).json()["count"] == 1


async def kick_and_wait(nodes, api, join, room, user):
    """Once their observers are closed, both nodes know of the kick."""
    observers = [await join(node, room, token=token(user), observe=True) for node in nodes]
    for observer in observers:
        await eventually(lambda observer=observer: observer.states)
    await kick(api, user)
    for observer in observers:
        assert await observer.closed() == (4403, "kicked")


async def test_a_socket_cannot_resume_after_a_kick_that_it_missed(nodes, api, join, room, user):
    async def resume(node, room):
        return await join(node, room, token=token(user), resume=True)

    for _ in range(2):
        await kick_and_wait(nodes, api, join, room, user)
        for node in nodes * 2:
            assert await (await resume(node, room)).closed() == (4403, "kicked")
        await (await join(nodes[0], room, token=token(user))).sees(1)
        for node in nodes:
            await (await resume(node, room)).sees(1)
            assert await (await resume(node, room + "b")).closed() == (4403, "kicked")


@pytest.mark.parametrize("resume", [0, 1])
async def test_a_new_visit_on_one_node_goes_on_on_another(
    nodes, api, far, operator, join, room, user, resume
):
    await beat(far, room, token=token(user))
    await kick_and_wait(nodes, api, join, room, user)
    assert (await beat(operator(nodes[0], ""), room, token=token(user))).json()["count"] == 1
    assert (await beat(far, room, token=token(user), resume=resume)).json()["count"] == 1


async def test_a_goodbye_is_no_new_visit(nodes, api, far, join, room, user):
    await kick_and_wait(nodes, api, join, room, user)
    await beat(far, room, {"status": "offline"}, token=token(user))
    assert_problem(await beat(far, room, token=token(user), resume=1), 403, "kicked")


async def test_an_erased_id_is_not_stored_again_by_a_reconnect(nodes, api, join, room, user):
    tab = await join(nodes[1], room, token=token(user))
    await tab.sees(1)
    await tab.abort()
    observer = await join(nodes[1], room, token=token(user), observe=True)
    await observer.sees(1)
    await api.delete(f"/v1/viewers/{user}")
    await observer.closed()
    for node in nodes:
        again = await join(node, room, token=token(user), resume=True)
        assert await again.closed() == (4403, "kicked")
    await api.sees(f"/v1/viewers/{user}", status="offline", last_seen=None)


async def test_the_node_that_answers_has_already_obeyed(node, api, operator, room, user):
    client = operator(node, "")
    for _ in range(10):
        await kick(api, f"guest:{user}", ban_seconds=NEVER)
        assert_problem(await beat(client, room, guest=user), 403, "banned")
        await api.delete(f"/v1/viewers/guest:{user}/bans")
        assert (await client.get(f"/v1/rooms/{room}/count?guest={user}")).status_code == 200


async def test_a_ban_holds_on_every_node_until_it_is_lifted(nodes, api, far, join, room, user):
    tab = await join(nodes[1], room, token=token(user))
    await tab.sees(1)
    until = (await kick(api, user, ban_seconds=NEVER))["banned_until"]
    assert await tab.closed() == (4403, "banned")
    assert await (await join(nodes[1], room + "b", token=token(user))).closed() == (4403, "banned")
    assert (await beat(far, room, token=token(user))).json()["code"] == "banned"
    assert (await api.read(f"/v1/viewers/{user}/bans"))["items"] == [{"room": None, "until": until}]

    assert (await api.delete(f"/v1/viewers/{user}/bans")).status_code == 204
    assert await listed(api, f"/v1/viewers/{user}/bans") == []
    await answers(far, room, user, 200)


async def test_bans_from_rooms_are_lifted_one_by_one(api, far, room, user):
    for end in "ab":
        await kick(api, user, room=room + end, ban_seconds=NEVER)
    await answers(far, room + "b", user, 403, "banned")
    await answers(far, room + "c", user, 200)
    path = f"/v1/viewers/{user}/bans"
    assert await listed(api, path, "room", limit=1) == [room + "a", room + "b"]

    await api.delete(path, params={"room": room + "a"})
    await answers(far, room + "a", user, 200)
    await answers(far, room + "b", user, 403, "banned")
    assert await listed(api, path, "room") == [room + "b"]


async def test_a_new_ban_replaces_the_old_and_ends_by_itself(api, far, room, user):
    await kick(api, user, ban_seconds=NEVER)
    await answers(far, room, user, 403, "banned")
    await kick(api, user, ban_seconds=0.2)
    await answers(far, room, user, 200)
    await api.sees(f"/v1/viewers/{user}/bans", items=[])


async def test_a_node_started_later_knows_the_bans(api, serve_for_module, join, room, user):
    await kick(api, f"guest:{user}", ban_seconds=NEVER)
    later = serve_for_module(database="none")
    assert await (await join(later, room, guest=user)).closed() == (4403, "banned")
    later.stop()


async def test_one_viewers_bans_are_capped(api, user):
    await asyncio.gather(
        *(kick(api, user, room=f"r{n}", ban_seconds=NEVER) for n in range(MAX_ROOMS_BANNED))
    )
    refused = await api.post(f"/v1/viewers/{user}/kick", json={"room": "x", "ban_seconds": 1})
    assert_problem(refused, 409, "too_many_bans", "ban_seconds")
    await kick(api, user, room="r0", ban_seconds=NEVER)
    await kick(api, user, ban_seconds=NEVER)


async def test_the_number_of_bans_is_capped_but_kicks_go_on(node, api, shared_redis, user):
    actions = shard_key(node.flags["prefix"], shard_of(user), "orders")
    shared_redis.call(
        "ZADD", actions, *(part for n in range(MAX_ACTIONS) for part in (0, f"b{n}\n"))
    )
    try:
        refused = await api.post(f"/v1/viewers/{user}/kick", json={"ban_seconds": NEVER})
        assert_problem(refused, 409, "too_many_bans", "ban_seconds")
        assert await listed(api, f"/v1/viewers/{user}/bans") == []
        await kick(api, user)
    finally:
        shared_redis.call("ZREMRANGEBYSCORE", actions, 0, 0)


async def test_a_room_in_the_wrong_place_does_not_mean_everywhere(api, room, user):
    path = f"/v1/viewers/{user}"
    assert_problem(await api.post(f"{path}/kick?room={room}"), 400, "bad_query", "room")
    assert_problem(await api.post(f"{path}/kick?ban_seconds=9"), 400, "bad_query", "ban_seconds")
    await api.post(f"{path}/kick", json={"ban_seconds": 600})
    assert_problem(await api.post(f"{path}/kick?rooms={room}"), 400, "bad_query", "rooms")
    assert_problem(await api.delete(f"{path}/bans?rooms={room}"), 400, "bad_query", "rooms")
    lifting = await api.request("DELETE", f"{path}/bans", json={"room": room})
    assert_problem(lifting, 400, "bad_body", "body")
    assert len((await api.read(f"{path}/bans"))["items"]) == 1
