"""The waiting line, over two nodes."""

import asyncio

import pytest

from presence_ws.core.ids import shard_of
from presence_ws.gateway.tokens import mint
from presence_ws.presence.keys import shard_key
from tests.api.support import JWT_KEY, assert_problem, beat, listed, scoped_key, token
from tests.policy.support import FLAGS, has_place, in_line, kick, outcome, places, set_policy
from tests.support import eventually


@pytest.fixture
async def full(nodes, api, join, room):
    """The room has a line, and its one seat is this viewer's, whose id is the room's name."""
    await set_policy(api, room, capacity=1, queue=True)
    viewer = await join(nodes[0], room, token=token(room))
    await viewer.sees(1)
    return viewer


async def test_every_kind_of_connection_gets_in_by_its_order_of_arrival(
    nodes, api, pages, join, shared, room, full
):
    own = await join(nodes[1], room, token=token(f"{room}-1"), members=5)
    await has_place(own, 1)
    assert own.messages == [
        {"type": "queue", "room": room, "place": 1, "waiting": 1, "interval": 15}
    ]
    waits = await beat(pages[0], room, guest=f"{room}-2")
    assert (waits.status_code, waits.json()) == (202, own.messages[0] | {"place": 2, "waiting": 2})
    page = await shared(nodes[0], guest=f"{room}-3", room=room)
    await has_place(page, 3)
    await has_place(own, 1, waiting=3)
    await api.sees(f"/v1/rooms/{room}", count=1, recent=1, total=1, connections=1, waiting=3)
    assert (await api.read(f"/v1/viewers/{room}-1"))["status"] == "offline"

    await own.send({"type": "status", "status": "away"})
    await kick(api, room)
    await own.sees(1)
    await eventually(lambda: own.messages[-1].get("items", [{}])[0].get("status") == "away")
    await has_place(page, 2)

    # The seat is kept for the next beat, and neither those behind nor a newcomer take it.
    await kick(api, f"{room}-1")
    await api.sees(f"/v1/rooms/{room}", count=0, waiting=2)
    await has_place(await join(nodes[1], room), 3)
    enters = await beat(pages[1], room, guest=f"{room}-2", resume=1)
    assert (enters.status_code, enters.json()["count"]) == (200, 1)
    await has_place(page, 1)
    assert not page.states

    await kick(api, f"guest:{room}-2")
    await page.sees_in(room, 1)
    assert places(page) == sorted(places(page), reverse=True)


async def test_a_place_lasts_through_tabs_a_reload_and_signing_in_and_out(
    nodes, api, join, room, full
):
    guest = await in_line(join, nodes[0], room, 1, guest=room)
    behind = await in_line(join, nodes[0], room, 2)
    await guest.close()
    tabs = [await in_line(join, node, room, 1, guest=room) for node in nodes]

    user = await in_line(join, nodes[1], room, 1, guest=room, token=token(f"{room}-user"))
    for tab in tabs:
        assert await tab.closed() == (4429, "room_full")
    await user.close()
    tabs = [await in_line(join, node, room, 1, guest=room) for node in reversed(nodes)]
    await api.sees(f"/v1/rooms/{room}", waiting=2)

    await kick(api, room)
    for tab in tabs:
        await tab.sees(1)
    await has_place(behind, 1)
    assert set(places(behind)) == {2, 1}


@pytest.mark.parametrize("body", [{}, {"ban_seconds": 60}], ids=["kick", "ban"])
async def test_a_kick_or_a_ban_ends_a_place(nodes, api, pages, join, room, full, body):
    socket = await in_line(join, nodes[1], room, 1, guest=f"{room}-1")
    await beat(pages[1], room, guest=f"{room}-2")
    last = await in_line(join, nodes[0], room, 3)
    await kick(api, f"guest:{room}-1", room=room, **body)
    await kick(api, f"guest:{room}-2", **body)
    assert (await socket.closed())[0] == 4403
    await has_place(last, 1)
    assert (await beat(pages[1], room, guest=f"{room}-2")).status_code == 403
    if not body:
        await in_line(join, nodes[1], room, 2, guest=f"{room}-1")


async def test_switching_the_line_off_refuses_its_people(
    nodes, api, pages, join, shared, room, full
):
    socket = await in_line(join, nodes[1], room, 1)
    page = await shared(nodes[0], room=room)
    await has_place(page, 2)
    await beat(pages[0], room, guest="beater")
    await api.patch(f"/v1/rooms/{room}/policy", json={"queue": False})
    assert await socket.closed() == (4429, "room_full")
    await page.gets("error", code="room_full", room=room)
    await api.sees(f"/v1/rooms/{room}", waiting=0)
    assert_problem(await beat(pages[1], room, guest="beater"), 429, "room_full")

    await api.patch(f"/v1/rooms/{room}/policy", json={"queue": True})
    await api.sees(f"/v1/rooms/{room}", waiting=0)
    await page.say("join", room=room)
    await has_place(page, 1)


async def test_more_seats_let_the_first_in_and_no_capacity_everybody(nodes, api, join, room, full):
    viewers = [await in_line(join, nodes[n % 2], room, n + 1) for n in range(5)]
    await api.patch(f"/v1/rooms/{room}/policy", json={"capacity": 3})
    for viewer in viewers[:2]:
        await viewer.sees(3)
    await has_place(viewers[-1], 3, waiting=3)
    await api.delete(f"/v1/rooms/{room}/policy")
    for viewer in viewers:
        await viewer.sees(6)


async def test_a_hidden_count_hides_how_many_wait(nodes, api, pages, join, room, full):
    viewer = await in_line(join, nodes[1], room, 1)
    await api.patch(f"/v1/rooms/{room}/policy", json={"hide_count": True})
    hidden = {"type": "queue", "room": room, "place": 1, "hidden": True, "interval": 15}
    await eventually(lambda: viewer.messages[-1] == hidden)
    assert (await beat(pages[0], room, guest="beater")).json() == hidden | {"place": 2}
    await api.sees(f"/v1/rooms/{room}", waiting=2)


@pytest.mark.parametrize("queue", [True, False])
async def test_a_host_enters_a_full_room_and_is_counted(nodes, api, pages, join, room, full, queue):
    def host(name, claim=True):
        return mint(JWT_KEY, f"{room}-{name}", (), 600, bypass_capacity=claim)

    await set_policy(api, room, capacity=1, queue=queue)
    await (await join(nodes[1], room, token=host("socket"))).sees(2)
    assert (await beat(pages[0], room, token=host("beats"))).json()["count"] == 3
    refused = await join(nodes[0], room, token=host("wrong", "yes"))
    assert await outcome(refused) == "token_invalid"
    assert "bypass_capacity" in refused.errors[0]["message"]

    guest_speaker = await join(nodes[0], room, token=host("later", False))
    if queue:
        await has_place(guest_speaker, 1)
        await guest_speaker.send({"type": "token", "token": host("later")})
        await guest_speaker.sees(4)
        await api.sees(f"/v1/rooms/{room}", waiting=0)
    else:
        assert await outcome(guest_speaker) == "room_full"


async def test_the_backend_lists_the_line(nodes, api, operator, join, room, full):
    names = [f"{room}-{number}" for number in (3, 1, 2)]
    for place, name in enumerate(names, 1):
        await in_line(join, nodes[place % 2], room, place, token=token(name))
    path = f"/v1/rooms/{room}/queue"
    assert await listed(api, path, limit=2) == names
    assert await listed(api, path, "place", limit=1) == [1, 2, 3]
    assert (await api.read(path, limit=1))["total"] == 3
    [item] = (await api.read(path, viewer=names[1]))["items"]
    assert (item["place"], item["since"][-1]) == (2, "Z")
    assert await api.read(path, viewer=room) == {"items": [], "total": 0, "next": None}
    assert_problem(await api.get(path, params={"cursor": "x"}), 400, "bad_query", "cursor")
    stranger = operator(nodes[0], await scoped_key(api, rooms=["other"], can=["read"]))
    assert (await stranger.get(path)).status_code == 403


async def test_a_line_takes_100000(nodes, join, room, full, shared_redis):
    key = shard_key(nodes[0].flags["prefix"], shard_of(room), f"line:{room}")
    fill = "for n = 1, 99999 do redis.call('ZADD', KEYS[1], n, n) end"
    shared_redis.call("EVAL", fill, 1, key)
    await in_line(join, nodes[0], room, 100_000, guest="last")
    assert await outcome(await join(nodes[1], room)) == "room_full"
    await in_line(join, nodes[1], room, 100_000, guest="last")
    shared_redis.call("UNLINK", key)


async def test_places_behind_the_first_100_follow_and_a_crowd_gets_in(nodes, api, join, room, full):
    first = await in_line(join, nodes[1], room, 1, guest=f"{room}-first")
    others = await asyncio.gather(*(join(nodes[1], room) for _ in range(319)))
    await eventually(lambda: all(map(places, others)))
    viewers = [first, *sorted(others, key=places)]
    await kick(api, f"guest:{room}-first")
    for place, viewer in enumerate(viewers[1:], 1):
        await has_place(viewer, place)
    await api.patch(f"/v1/rooms/{room}/policy", json={"capacity": 300})
    await api.sees(f"/v1/rooms/{room}", count=300, waiting=20)
    await has_place(viewers[-1], 20)
    assert [bool(viewer.states) for viewer in viewers[1:]] == [True] * 299 + [False] * 20


async def test_a_place_repeats_and_only_getting_in_is_a_page_view(
    serve, operator, join, shared, room
):
    node = serve(**FLAGS | {"grace": 0.3}, ping_interval=1)
    api, page = operator(node), operator(node, "")
    await set_policy(api, room, capacity=0, queue=True)
    own = await in_line(join, node, room, 1, guest="own", resume=1)
    many = await shared(node, guest="shared", room=room)
    await has_place(many, 2)
    await beat(page, room, guest="beater")
    gone = await in_line(join, node, room, 4, guest="gone")
    await gone.close()
    await api.sees(f"/v1/rooms/{room}", waiting=3)
    for viewer, told in [(viewer, len(places(viewer))) for viewer in (own, many)]:
        await eventually(lambda viewer=viewer, told=told: len(places(viewer)) > told + 2)

    await api.patch(f"/v1/rooms/{room}/policy", json={"capacity": 3})
    assert (await beat(page, room, guest="beater", resume=1)).status_code == 200
    await asyncio.gather(own.sees(3), many.sees_in(room, 3))
    await api.sees(f"/v1/rooms/{room}/stats", pv=3, uv=3)
    assert "guest:gone" not in await listed(api, "/v1/site/visits")


async def test_a_device_that_was_once_replaced_keeps_its_new_place(nodes, api, join, room):
    await set_policy(api, room, capacity=1, queue=True, devices=1)
    first = await join(nodes[0], room, guest="first", token=token(room))
    await first.sees(1)
    await (await join(nodes[0], room, guest="second", token=token(room))).sees(1)
    assert await first.closed() == (4403, "replaced")
    await set_policy(api, room, capacity=0, queue=True, devices=1)
    await kick(api, room, room=room)
    for node, resume in zip(nodes, (0, 1), strict=True):
        await in_line(join, node, room, 1, guest="first", token=token(room), resume=resume)


async def test_a_hosts_pass_does_not_stay_with_their_browser(nodes, api, join, room, full):
    await in_line(join, nodes[0], room, 1)
    passed = mint(JWT_KEY, f"{room}-host", None, 600, bypass_capacity=True)
    host = await join(nodes[1], room, guest=room, token=passed)
    await host.sees(2)
    await host.close()
    await api.sees(f"/v1/rooms/{room}", connections=1)
    await in_line(join, nodes[1], room, 2, guest=room)


async def test_a_kick_from_everywhere_ends_a_place_whose_node_has_gone(serve, operator, room):
    gone, other = (serve(**FLAGS, database="none") for _ in range(2))
    api = operator(other)
    await set_policy(operator(gone), room, capacity=0, queue=True)
    assert (await beat(operator(gone, ""), room, guest="ann")).status_code == 202
    await asyncio.to_thread(gone.stop)
    await kick(api, "guest:ann")
    assert await listed(api, f"/v1/rooms/{room}/queue") == []


async def test_a_place_that_was_taken_over_late_outlasts_a_flush(
    serve, own_redis, operator, join, room
):
    node = serve(**FLAGS, redis=own_redis.url, database="none")
    api = operator(node)
    await set_policy(api, room, capacity=0, queue=True)
    tabs = [await in_line(join, node, room, 1, guest="g", token=token("ann")) for _ in range(2)]
    await in_line(join, node, room, 2, guest="next")
    await tabs[0].close()
    guest = await in_line(join, node, room, 3, guest="g")
    await tabs[1].close()
    await has_place(guest, 1)
    own_redis.call("FLUSHALL")

    async def is_in_order():
        assert await listed(api, f"/v1/rooms/{room}/queue") == ["guest:g", "guest:next"]
        return True

    await eventually(is_in_order)
