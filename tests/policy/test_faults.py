"""Nobody loses a seat and nobody slips in, while nodes restart and Redis comes and goes."""

import asyncio
import sqlite3
from contextlib import closing

from presence_ws.gateway.tokens import mint
from tests.api.support import JWT_KEY, assert_problem, beat, listed, token
from tests.policy.support import FLAGS, has_place, in_line, kick, outcome, places, set_policy
from tests.support import eventually

FULL = {"room_full", "store_unavailable"}


async def test_seats_last_through_a_restart_of_their_node(serve, operator, join, room):
    node = serve(**FLAGS | {"lease": 600, "grace": 0}, database="none")
    await set_policy(operator(node), room, capacity=1)
    await (await join(node, room, guest="seated")).sees(1)
    await asyncio.to_thread(node.restart)
    assert await outcome(await join(node, room, guest="stranger")) == "room_full"
    await (await join(node, room, guest="seated", resume=1)).sees(1)


async def test_while_redis_is_away_and_refilled_only_those_with_a_seat_get_in(
    serve, own_redis, operator, join, room
):
    nodes = [serve(**FLAGS | {"lease": 3}, redis=own_redis.url, database="none") for _ in range(2)]
    api, page = operator(nodes[1]), operator(nodes[0], "")
    await set_policy(api, room, capacity=3, devices=1)
    kicked = await join(nodes[0], room, guest="kicked")
    await kicked.sees(1)
    await kick(api, "guest:kicked")
    await kicked.closed()
    laptop = await join(nodes[0], room, guest="laptop", token=token("ann"))
    await beat(page, room, guest="beater")
    reloader = await join(nodes[0], room, guest="reloader")
    await reloader.sees(3)

    own_redis.kill()
    await laptop.sees(3, stale=True)
    for node in nodes:
        assert await (await join(node, room)).closed() == (1013, "store_unavailable")
    assert_problem(await beat(page, room, guest="stranger"), 503, "store_unavailable")
    assert await outcome(await join(nodes[0], room, guest="kicked")) == "store_unavailable"
    assert (await beat(page, room, guest="beater")).status_code == 200
    await reloader.close()
    assert await outcome(await join(nodes[0], room, guest="reloader")) == "in"
    phone = await join(nodes[0], room, guest="phone", token=token("ann"))
    assert await outcome(phone) == "in"

    await asyncio.to_thread(own_redis.start)

    async def is_known_to_be_full():
        refusal = await outcome(await join(nodes[1], room))
        if refusal not in FULL:
            raise RuntimeError(f"a stranger's join ended in {refusal!r}")
        return refusal == "room_full"

    await eventually(is_known_to_be_full)
    assert await laptop.closed() == (4403, "replaced")
    await phone.sees(3)
    seated = {"ann", "guest:beater", "guest:reloader"}
    assert set(await listed(api, f"/v1/rooms/{room}/viewers")) == seated
    await api.sees(f"/v1/rooms/{room}/policy", capacity=3, devices=1)

    own_redis.call("FLUSHALL")
    assert (await api.read(f"/v1/rooms/{room}/policy"))["capacity"] == 3


async def test_a_node_that_outstayed_its_lease_does_not_overfill_the_room(
    serve, operator, join, room
):
    frozen, other = (serve(database="none", lease=1) for _ in range(2))
    api = operator(other)
    await set_policy(api, room, capacity=1)
    first = await join(frozen, room, guest="first")
    await first.sees(1)
    frozen.freeze()
    await api.sees(f"/v1/rooms/{room}", count=0)
    second = await join(other, room, guest="second")
    await second.sees(1)
    frozen.resume()
    assert await first.closed() == (4429, "room_full")
    await api.sees(f"/v1/rooms/{room}", count=1, peak=1)


async def test_policies_come_back_from_sql_when_redis_and_every_node_have_lost_them(
    serve, own_redis, operator, join, room, tmp_path
):
    node, deleted = serve(redis=own_redis.url), f"{room}-deleted"
    api = operator(node)
    await set_policy(api, room, capacity=0, hide_count=True)
    await set_policy(api, f"{room}-line", capacity=0, queue=True)
    await set_policy(api, deleted, capacity=0)
    await api.delete(f"/v1/rooms/{deleted}/policy")

    def is_archived():
        with closing(sqlite3.connect(tmp_path / "history.db")) as database:
            rows = database.execute("select room, deleted from presence_policies").fetchall()
        return dict(rows) == {room: False, f"{room}-line": False, deleted: True}

    await eventually(is_archived)
    node.kill()
    own_redis.call("FLUSHALL")
    await asyncio.to_thread(node.start)
    await api.sees(f"/v1/rooms/{room}/policy", capacity=0, hide_count=True, queue=False)
    await api.sees(f"/v1/rooms/{room}-line/policy", queue=True)
    await api.sees(f"/v1/rooms/{room}/count", count=0)

    async def is_hidden():
        return (await operator(node, "").read(f"/v1/rooms/{room}/count")).get("hidden")

    await eventually(is_hidden)
    assert await outcome(await join(node, room)) in FULL
    assert await outcome(await join(node, deleted)) == "in"


async def test_the_line_keeps_its_order_while_redis_is_away_and_a_node_dies(
    serve, own_redis, operator, join, room
):
    nodes = [serve(**FLAGS | {"lease": 3}, redis=own_redis.url, database="none") for _ in range(2)]
    api, page = operator(nodes[0]), operator(nodes[0], "")
    await set_policy(api, room, capacity=0, queue=True)
    first = await in_line(join, nodes[1], room, 1, guest="first")
    await beat(page, room, guest="beater")
    third = await in_line(join, nodes[0], room, 3, guest="third")
    order = ["guest:first", "guest:beater", "guest:third"]

    own_redis.kill()
    await has_place(third, 3, stale=True)
    await third.close()
    third = await in_line(join, nodes[0], room, 3, guest="third")
    answer = await beat(page, room, guest="beater")
    assert (answer.status_code, answer.json()["place"], answer.json()["stale"]) == (202, 2, True)
    assert await outcome(await join(nodes[0], room)) == "store_unavailable"
    host = await join(nodes[0], room, token=mint(JWT_KEY, "host", (), 600, bypass_capacity=True))
    assert await outcome(host) == "in"

    await asyncio.to_thread(own_redis.start)
    await host.sees(1)
    await eventually(lambda: "stale" not in third.messages[-1])
    assert await listed(api, f"/v1/rooms/{room}/queue") == order
    assert set(places(third)) == {3}

    nodes[1].kill()
    first = await in_line(join, nodes[0], room, 1, guest="first", resume=1)
    await api.patch(f"/v1/rooms/{room}/policy", json={"capacity": 2})
    await first.sees(2)
    await has_place(third, 2)


async def test_a_full_redis_takes_no_place_away(serve, own_redis, operator, join, room):
    node = serve(**FLAGS, redis=own_redis.url, database="none")
    await set_policy(operator(node), room, capacity=0, queue=True)
    await in_line(join, node, room, 1, guest="first")
    own_redis.call("CONFIG", "SET", "maxmemory", 1)

    async def is_refused():
        viewer = await join(node, room)
        await eventually(lambda: viewer.messages)
        return viewer.errors

    await eventually(is_refused)
    await in_line(join, node, room, 1, guest="first")
