"""A scoped key opens its own rooms and nothing else. Routes are found, so new ones are covered."""

import base64
import itertools
import re
from itertools import product
from types import SimpleNamespace

import pytest
from fastapi import Request
from fastapi.routing import APIRoute

from presence_ws.api.access import OperatorRoute, operator_router, scoped
from presence_ws.endpoints.apps import ROUTERS
from presence_ws.keys.scopes import ABILITIES
from tests.api.support import assert_problem, scoped_key, token
from tests.support import eventually

# In the name of all that belongs to the other room alone.
SECRET = "hush"


def operations(document):
    """Those for operators. The others say that they need no key."""
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            if "security" not in operation:
                yield method.upper(), path, operation


def example_body(document, operation):
    schema = operation.get("requestBody", {}).get("content", {}).get("application/json")
    if not schema:
        return None
    reference = schema["schema"].get("anyOf", [schema["schema"]])[0]["$ref"]
    return document["components"]["schemas"][reference.rpartition("/")[2]]["examples"][0]


def attempts(document, path, operation, world):
    """Every way to aim a route at either room: as (room in the path, URL, query, body)."""
    values = {
        "room": [world.mine, world.other],
        "viewer": [world.both],
        "name": ["likes"],
        "id": ["current", world.other_show],
    }
    names = re.findall(r"\{(\w+)\}", path)
    options = [
        {"room": world.other},
        {"room": [world.mine, world.other]},
        {"room": world.mine},
        {"everywhere": 1},
        {"q": SECRET},
        {"show": world.other_show},
        {"format": "csv"},
        {"limit": 1},
    ]
    taken = {each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"}
    queries = [{}, *(query for query in options if query.keys() <= taken)]
    bodies = [example := example_body(document, operation)]
    if example and "room" in example:
        bodies = [None, *(example | {"room": room} for room in (None, world.other, world.mine))]
    for chosen in itertools.product(*(values[name] for name in names)):
        filled = dict(zip(names, chosen, strict=True))
        for query, body in itertools.product(queries, bodies):
            yield filled.get("room"), path.format(**filled), query, body


async def all_that_is_said(client, method, url, query, body):
    """The status, and the text of all pages with their cursors decoded."""
    said = ""
    while True:
        answer = await client.request(method, url, params=query, json=body)
        said += f"{answer.headers}{answer.text}"
        cursor = re.search(r'"next":"([\w-]+)"', answer.text)
        if not cursor:
            return answer.status_code, said
        said += base64.urlsafe_b64decode(cursor[1] + "==").decode()
        query = query | {"cursor": cursor[1]}


@pytest.fixture
async def world(node, api, join, room, user):
    """The other room is busier than one of the host's and quieter than another."""
    mine, other = f"{room}-mine", f"{room}-m{SECRET}"
    audience = {
        mine: [user],
        other: [user, f"{SECRET}-{user}"],
        f"{mine}-2": [f"{user}-{number}" for number in range(3)],
    }
    sockets = {
        name: [await join(node, name, token=token(each)) for each in users]
        for name, users in audience.items()
    }
    for name, users in audience.items():
        await api.sees(f"/v1/rooms/{name}", count=len(users))
    show = (await api.post(f"/v1/rooms/{other}/shows", json={"title": SECRET})).json()["id"]
    (await api.put(f"/v1/rooms/{other}/policy", json={"capacity": 77})).raise_for_status()
    await api.post(f"/v1/rooms/{other}/counters/{SECRET}")
    await api.post(f"/v1/viewers/{user}/kick", json={"room": f"{other}-2", "ban_seconds": 600})
    await api.post(f"/v1/viewers/{SECRET}-{room}/kick", json={"ban_seconds": 600})

    async def is_archived():
        return SECRET in (await api.read("/v1/site/stats"))["counters"]

    await eventually(is_archived)
    return SimpleNamespace(
        mine=mine, other=other, both=user, other_show=show, others_sockets=sockets[other]
    )


async def state_of_the_other_room(api, world):
    shows = (await api.read(f"/v1/rooms/{world.other}/shows"))["items"]
    bans = (await api.read("/v1/bans", limit=1000))["items"]
    return (
        await api.read(f"/v1/rooms/{world.other}"),
        await api.read(f"/v1/rooms/{world.other}/viewers"),
        await api.read(f"/v1/rooms/{world.other}/policy"),
        [(show["id"], show.get("title"), show["ended_at"]) for show in shows],
        {str(ban) for ban in bans if SECRET in str(ban)},
        [socket.is_open for socket in world.others_sockets],
    )


async def test_nothing_of_another_room_shows_or_changes_on_any_route(node, api, operator, world):
    document = await api.read("/openapi.json")
    scope = {"rooms": [world.mine], "room_globs": [f"{world.mine}-*"], "can": ABILITIES}
    host = operator(node, await scoped_key(api, **scope))
    # Only a key without `heartbeats` is shown profiles.
    reader = operator(node, await scoped_key(api, **scope | {"can": ["read"]}))
    before = await state_of_the_other_room(api, world)

    opened = set()
    # Reads come first, while the host's rooms are still as they were set up.
    for method, path, operation in sorted(operations(document), key=lambda it: it[0] != "GET"):
        tries = product((host, reader), attempts(document, path, operation, world))
        for caller, (room, url, query, body) in tries:
            status, said = await all_that_is_said(caller, method, url, query, body)
            attempt = f"{method} {url} {query} {body}: {said}"
            assert SECRET not in said and status < 500, attempt
            if "x-scope" not in operation or room == world.other:
                assert status == 403 and "key_out_of_scope" in said, attempt
            if status < 300:
                opened.add((method, path))

    # That route is about the whole site, and so needs a key for all rooms.
    assert opened ^ {("POST", "/v1/heartbeats")} == {
        (method, path) for method, path, it in operations(document) if "x-scope" in it
    }
    assert await state_of_the_other_room(api, world) == before
    fingerprint = (await host.read("/v1/keys/current"))["fingerprint"]
    changes = [line for line in node.log.splitlines() if line.endswith(f" key={fingerprint}")]
    assert changes and all(f'room="{world.mine}"' in line for line in changes), changes


async def test_each_ability_opens_only_the_routes_that_name_it(node, api, operator, room):
    document = await api.read("/openapi.json")
    for ability in ABILITIES:
        host = operator(node, await scoped_key(api, rooms=[room], can=[ability]))
        for method, path, operation in operations(document):
            if ability in operation.get("x-scope", ()):
                assert ability != "read" or method == "GET", path
                continue
            url = re.sub(r"\{\w+\}", room, path)
            # A body that is not JSON shows that the key is checked first.
            answer = await host.request(method, url, content="{")
            assert_problem(answer, 403, "key_out_of_scope", "Authorization")


async def test_the_viewers_routes_take_a_key_only_for_what_it_may_read(node, api, operator, room):
    reader = operator(node, await scoped_key(api, rooms=[room], can=["read"]))
    moderator = operator(node, await scoped_key(api, rooms=[room], can=["moderate"]))
    assert (await reader.read(f"/v1/rooms/{room}/count"))["count"] == 0
    for route in "count", "members":
        assert_problem(await reader.get(f"/v1/rooms/other/{route}"), 403, "key_out_of_scope")
        assert_problem(await moderator.get(f"/v1/rooms/{room}/{route}"), 403, "key_out_of_scope")
    for route in f"counts?room={room}", "top?glob=*", "statuses?viewer=7":
        assert (await reader.get(f"/v1/{route}")).status_code >= 400


def test_only_the_probes_are_routes_that_ask_for_no_key():
    routes = [route for router in ROUTERS for route in router.routes]
    assert all(isinstance(route, APIRoute) for route in routes)
    open_to_all = {route.path for route in routes if not isinstance(route, OperatorRoute)}
    assert open_to_all == {"/healthz", "/readyz"}
    assert all(route.include_in_schema for route in routes)


def test_a_route_cannot_take_scoped_keys_and_check_no_room():
    async def everything(request: Request) -> None:
        pass

    with pytest.raises(TypeError, match="CurrentCaller"):
        operator_router("Test").get("/v1/all", openapi_extra=scoped("read"))(everything)


async def test_a_host_cannot_use_up_the_idempotency_keys_of_another_room(node, api, operator, room):
    host = operator(node, await scoped_key(api, room_globs=[f"{room}-*"], can=["counters"]))
    once = {"Idempotency-Key": room}
    # More rooms than shards, so that two of them share one.
    for number in range(33):
        for _ in range(2):
            answer = await host.post(f"/v1/rooms/{room}-{number}/counters/sales", headers=once)
            assert answer.json().get("value") == 1


async def test_a_repeat_does_nothing_whichever_key_sends_it(node, api, operator, room):
    host = operator(node, await scoped_key(api, rooms=[room], can=["counters"]))
    for client in host, api, host:
        answer = await client.post(
            f"/v1/rooms/{room}/counters/sales", headers={"Idempotency-Key": "order-1"}
        )
        assert answer.json()["value"] == 1
