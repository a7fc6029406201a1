"""Setting a policy, and a kick's reason."""

import asyncio

import pytest

from presence_ws.core.ids import shard_of
from tests.api.support import assert_problem, beat, scoped_key, token
from tests.policy.support import kick, outcome, set_policy
from tests.support import eventually

NONE = {"capacity": None, "devices": None, "hide_count": False, "queue": False}


async def test_a_policy_is_replaced_whole_and_deleted(nodes, api, operator, room):
    path, other = f"/v1/rooms/{room}/policy", operator(nodes[1])
    assert await other.read(path) == {"room": room} | NONE
    for body in ({"capacity": 0, "devices": 2, "hide_count": True}, {"devices": 1}, {}):
        wanted = {"room": room} | NONE | body
        assert (await api.put(path, json=body)).json() == wanted
        assert await other.read(path) == wanted
    await set_policy(api, room, capacity=5)
    assert_problem(await api.delete(path, params={"devices": 1}), 400, "bad_query", "devices")
    for _ in range(2):
        assert (await other.delete(path)).status_code == 204
    assert await api.read(path) == {"room": room} | NONE


@pytest.mark.parametrize(
    "body",
    [
        {"capacity": -1},
        {"capacity": "5"},
        {"capacity": True},
        {"capacity": 1.5},
        {"devices": 0},
        {"devices": 101},
        {"hide_count": 1},
        {"hide_count": None},
        {"queue": "yes"},
        {"capcity": 5},
    ],
    ids=str,
)
async def test_a_bad_policy_names_its_field_and_changes_nothing(api, room, body):
    path = f"/v1/rooms/{room}/policy"
    await set_policy(api, room, capacity=3)
    for send in (api.put, api.patch):
        assert_problem(await send(path, json=body), 400, "bad_body", *body)
    assert (await api.read(path))["capacity"] == 3


async def test_a_patch_changes_only_the_fields_that_it_names(nodes, api, operator, room):
    path, other = f"/v1/rooms/{room}/policy", operator(nodes[1])
    assert_problem(await api.put(path, json={"queue": True}), 400, "bad_body", "queue")
    assert_problem(await api.patch(path, json={"queue": True}), 400, "bad_body", "queue")
    clients, changes = (api, other, api), ({"capacity": 0}, {"devices": 2}, {"hide_count": True})
    await asyncio.gather(*(n.patch(path, json=c) for n, c in zip(clients, changes, strict=True)))
    wanted = {"room": room, "capacity": 0, "devices": 2, "hide_count": True, "queue": False}
    for body in ({}, {"queue": True}, {"devices": None, "hide_count": False}):
        wanted |= body
        assert (await other.patch(path, json=body)).json() == wanted == await api.read(path)
    assert_problem(await api.patch(path, json={"capacity": None}), 400, "bad_body", "capacity")
    assert await api.read(path) == wanted
    await api.patch(path, json={"capacity": None, "queue": False})
    assert await api.read(path) == {"room": room} | NONE


async def test_only_a_key_that_can_policy_changes_one(nodes, api, operator, room):
    path = f"/v1/rooms/{room}/policy"
    host = operator(nodes[1], await scoped_key(api, rooms=[room], can=["policy"]))
    reader = operator(nodes[1], await scoped_key(api, rooms=[room], can=["read", "moderate"]))
    await set_policy(host, room, capacity=3)
    assert (await host.read(path))["capacity"] == (await reader.read(path))["capacity"] == 3
    for refused in (
        await reader.put(path, json={}),
        await reader.patch(path, json={}),
        await reader.delete(path),
    ):
        assert (refused.status_code, refused.json()["code"]) == (403, "key_out_of_scope")


async def test_a_node_that_hears_no_notification_obeys_once_the_change_is_answered(
    serve, own_redis, operator, join, room
):
    own_redis.call("ACL", "SETUSER", "default", "-publish")
    first, second = (serve(redis=own_redis.url, database="none") for _ in range(2))
    await set_policy(operator(first), room, hide_count=True)
    viewer = await join(second, room)
    assert await outcome(viewer) == "in"
    assert viewer.states[0]["hidden"]


async def test_a_room_with_no_policy_costs_no_command_of_its_neighbour(
    serve, own_redis, operator, join, room
):
    node = serve(redis=own_redis.url, database="none")
    neighbour = next(f"n{n}" for n in range(999) if shard_of(f"n{n}") == shard_of(room))
    await set_policy(operator(node), neighbour, capacity=5, devices=1)
    with own_redis.client.monitor() as monitor:
        viewer = await join(node, room)
        await viewer.sees(1)
        await viewer.close()
        await operator(node).sees(f"/v1/rooms/{room}", count=0)
        own_redis.call("ECHO", "the end")
        commands = iter(lambda: monitor.next_command()["command"], "ECHO the end")
        in_scripts = " ".join(each for each in commands if not each.startswith("EVAL"))
    assert f":room:{room}" in in_scripts
    assert [
        key
        for key in (":polic", ":reserved", ":kept", ":devices", ":removals")
        if key in in_scripts
    ] == []


@pytest.mark.parametrize(("ban", "code"), [({}, "kicked"), ({"ban_seconds": 60}, "banned")])
async def test_a_kicks_reason_reaches_sockets_and_heartbeats(
    nodes, api, pages, join, shared, room, ban, code
):
    reason, user = 'Spam "<b>" 广告', {"token": token(room)}
    own, page = await join(nodes[1], room, **user), await shared(nodes[0], room=room, **user)
    await beat(pages[1], room, **user)
    await own.sees(1)
    await page.sees_in(room, 1)

    await kick(api, room, room=room, reason=reason, **ban)
    assert await own.closed() == (4403, code)
    assert own.errors[0]["reason"] == reason
    assert await page.gets("error", code=code, room=room, reason=reason)
    refused = await beat(pages[1], room, resume=1, **user)
    assert (refused.status_code, refused.json()["reason"]) == (403, reason)

    await kick(api, room, room=room)

    async def has_no_reason():
        return "reason" not in (await beat(pages[1], room, resume=1, **user)).json()

    await eventually(has_no_reason)


@pytest.mark.parametrize("reason", ["é" * 101, "two\nlines", 5])
async def test_a_bad_reason_is_refused(api, reason):
    response = await api.post("/v1/viewers/42/kick", json={"reason": reason})
    assert_problem(response, 400, "bad_body", "reason")
