"""With real servers, a figure that a fault has touched is right, or else marked."""

import asyncio
import sqlite3
from contextlib import closing

from loadtest.rig import Proxy
from presence_ws.api.times import parse_time
from tests.api.support import JWT_KEY, token
from tests.support import eventually


def causes(answer):
    return {gap["cause"] for gap in answer.get("gaps", ())}


def moment(text):
    return parse_time(text, "UTC", "time")


async def test_a_counter_that_is_lost_with_redis_is_marked(serve, own_redis, operator):
    node = serve(redis=own_redis.url, archive_interval=600)
    api, stats = operator(node), "/v1/rooms/shop/stats"

    async def is_archived():
        return (await api.read(stats))["complete_at"]

    await eventually(is_archived)
    await api.post("/v1/rooms/shop/counters/sales", json={"by": 5})
    assert "partial" not in await api.read(stats)
    own_redis.kill()
    await asyncio.to_thread(own_redis.start)
    answer = await api.sees(stats, partial=True)
    assert (causes(answer), answer["days"][-1]["partial"]) == ({"store_lost"}, True)
    assert (await api.get(f"{stats}?format=csv")).headers["presence-partial"] == "true"


async def test_visits_that_a_node_takes_along_are_marked(serve, own_redis, operator, join):
    with Proxy(own_redis.port) as line:
        node = serve(redis=f"redis://{line.address}")
        line.partition()
        for name in ("ann", "bob", "cat"):
            await (await join(node, "show", guest=name)).sees(stale=True)
        await asyncio.to_thread(node.stop)
        line.heal()
        await asyncio.to_thread(node.start)
        answer = await operator(node).read("/v1/rooms/show/visits")
    assert answer.get("partial"), answer
    assert "store_lost" in causes(answer)


async def test_a_node_that_alone_is_cut_off_is_waited_for(serve, own_redis, operator, join):
    with Proxy(own_redis.port) as line:
        other, lone = serve(redis=own_redis.url), serve(redis=f"redis://{line.address}")
        api, visits = operator(other), "/v1/rooms/show/visits"
        await join(lone, "show", guest="ann")
        bob = await join(other, "show", guest="bob")
        await bob.sees(2)
        line.partition()
        await join(lone, "show", guest="cat", resume=1)
        # By now its lease has ended, and a dead node's viewers would no longer be expected.
        stuck_at = (await api.sees(visits, stale=True))["complete_at"]
        await api.sees("/v1/rooms/show", count=1, stale=True)
        assert "cannot reach Redis" in (await api.read("/v1/health"))["archiving"]["detail"]
        assert all(state.get("stale") for state in bob.states[1:] if state["count"] == 1)

        line.heal()
        await bob.sees(3)
        answer = await api.sees(visits, stale=None, distinct=3)
    assert [visit["left_at"] for visit in answer["items"]] == [None] * 3
    assert moment(answer["items"][2]["joined_at"]) < moment(stuck_at) + 2000
    assert "gaps" not in answer


async def test_users_who_are_online_in_no_room_count_for_the_site(serve, operator, join, shared):
    node = serve(jwt_key=JWT_KEY, guest_room="*")
    api = operator(node)
    for n in range(4):
        await shared(node, token=token(f"user{n}"), online=1)
    await operator(node, token("beater")).post("/v1/heartbeat")
    await join(node, "show", token=token("ann"))
    today = (await api.sees("/v1/site/stats", peak=6, uv=6))["to"]
    for user in ("user0", "beater"):
        await api.sees(f"/v1/viewers/{user}/days", days=[today])
    assert (await api.read("/v1/rooms/show/stats"))["uv"] == 1


async def test_the_visits_of_an_outage_are_archived_as_soon_as_it_ends(
    serve, own_redis, operator, join, tmp_path
):
    def has_outage():
        with closing(sqlite3.connect(tmp_path / "history.db")) as database:
            return database.execute("SELECT * FROM presence_outages").fetchall()

    with Proxy(own_redis.port) as line:
        database = f"sqlite:///{tmp_path}/history.db"
        node = serve(redis=f"redis://{line.address}", database=database, archive_interval=600)
        api = operator(node)

        async def read(field):
            return (await api.read("/v1/rooms/show/visits"))[field]

        await eventually(lambda: read("complete_at"))
        line.partition()
        ann = await join(node, "show", guest="ann")
        await ann.sees(stale=True)
        await ann.close()
        await eventually(has_outage)
        line.heal()
        [visit] = await eventually(lambda: read("items"))
    assert visit["viewer"] == "guest:ann"
