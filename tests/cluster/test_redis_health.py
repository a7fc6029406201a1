"""What viewers and the operator are told of a Redis that answers, but is not well."""

import itertools

import pytest

from loadtest.crowd import Crowd, CrowdOptions
from loadtest.rig import Proxy, RedisServer
from presence_ws.core.ids import SHARDS
from tests.api.support import beat
from tests.support import eventually

pytestmark = pytest.mark.without_history


async def redis_state(server, api, state):
    async def reached():
        redis = (await api.read("/v1/health"))["redis"]
        assert redis["state"] == state
        assert server.metric("presence_redis_state", state=state) == 1
        return redis

    return await eventually(reached)


async def test_at_maxmemory_those_present_stay_right_and_growth_stops(
    serve, own_redis, join, operator
):
    server = serve(redis=own_redis.url, grace=3)
    api, pages = operator(server), operator(server, "")
    ann, bob = [await join(server, "hall", guest=name) for name in ("ann", "bob")]
    await ann.sees(2)

    def used():
        return int(own_redis.info("memory")["used_memory"])

    limit = used() + 2_000_000
    own_redis.call("CONFIG", "SET", "maxmemory", limit)
    async with Crowd(CrowdOptions([server.url])) as crowd:
        # Those let in before Redis answers are still counted. Waves keep their number the same
        # on a slow machine as on a fast one.
        for wave in range(25):
            await crowd.join([f"room{wave}-{n}" for n in range(100)])
        assert set((await crowd.totals()).failures) == {"close 1013 store_unavailable"}
        assert "maxmemory" in (await redis_state(server, api, "full"))["detail"]
        assert used() < 1.1 * limit

        own_redis.call("CONFIG", "SET", "maxmemory", used() * 9 // 10)
        refused = await pages.post("/v1/rooms/hall/heartbeat?guest=cat")
        assert (refused.status_code, refused.json()["code"]) == (503, "store_unavailable")
        await bob.close()
        bob = await join(server, "hall", guest="bob")
        await bob.sees(2)
        await (await join(server, "hall", observe=1)).sees(2)
        await bob.close()
        await ann.sees(1)
        assert not any(state.get("stale") for state in ann.states)

        own_redis.call("CONFIG", "SET", "maxmemory", 0)
        await redis_state(server, api, "ok")
        await (await join(server, "hall", guest="cat")).sees(2)
    assert "maxmemory" in server.log


async def test_counts_are_stale_for_as_long_as_info_is_refused(serve, own_redis, join, operator):
    own_redis.call("ACL", "SETUSER", "app", "on", ">word", "~*", "&*", "+@all")
    server = serve(redis=f"redis://app:word@{own_redis.address}")
    api, ann = operator(server), await join(server, "hall", guest="ann")
    await ann.sees(1)
    own_redis.call("ACL", "SETUSER", "app", "-info")
    assert "+info" in (await redis_state(server, api, "down"))["detail"]
    await ann.sees(1, stale=True)
    await (await join(server, "hall", guest="bob")).sees(stale=True)
    assert (await api.read("/v1/rooms/hall"))["stale"]
    own_redis.call("ACL", "SETUSER", "app", "+info")
    await ann.sees(2)
    await redis_state(server, api, "ok")
    assert server.log.count("may not call INFO") == 1


async def test_the_outage_of_a_full_redis_is_like_any_other(serve, own_redis, operator):
    server = serve(redis=own_redis.url)
    api, pages = operator(server), operator(server, "")
    assert (await beat(pages, "hall", guest="ann")).json()["count"] == 1
    own_redis.call("CONFIG", "SET", "maxmemory", 100_000)
    await redis_state(server, api, "full")
    own_redis.kill()
    await eventually(lambda: server.metric("presence_shards_down") == SHARDS)
    assert (await beat(pages, "hall", guest="ann", resume=1)).json().get("stale")


async def test_the_log_follows_the_cause_of_an_outage(serve, own_redis):
    with RedisServer(password="changed") as locked, Proxy(own_redis.port) as name:
        server = serve(redis=f"redis://{name.address}")
        own_redis.kill()
        await eventually(lambda: server.metric("presence_shards_down") == SHARDS)
        name.target_port = locked.port
        await eventually(lambda: "authenticat" in server.log.lower())
        errors = server.metric("presence_redis_errors_total")
        await eventually(lambda: server.metric("presence_redis_errors_total") > errors + 4 * SHARDS)
        assert server.log.count("Redis cannot be used") == 2


async def test_evictions_are_said_and_then_repaired(serve, own_redis, join, operator):
    server = serve(redis=own_redis.url)
    api = operator(server)
    viewers = [await join(server, "hall", guest=f"g{n}") for n in range(11)]
    await viewers[0].sees(11)
    own_redis.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", 100_000)
    await redis_state(server, api, "evicting")
    await viewers[0].sees(stale=True)
    own_redis.call("CONFIG", "SET", "maxmemory", 0)
    await redis_state(server, api, "ok")
    await viewers[0].sees(11)
    await viewers.pop().close()
    await api.sees("/v1/site", count=10, connections=10, stale=None)
    assert {state["count"] for state in viewers[-1].states if not state.get("stale")} <= {10, 11}
    assert server.log.count("Redis is evicting keys") == 1


async def test_a_redis_that_cannot_save_is_one_warning(serve, own_redis, join, operator):
    server = serve(redis=own_redis.url)
    api, viewer = operator(server), await join(server, "hall")
    await viewer.sees(1)
    (own_redis.folder / "dump.rdb").mkdir()
    own_redis.call("CONFIG", "SET", "save", "3600 1")
    own_redis.call("BGSAVE")
    assert "MISCONF" in (await redis_state(server, api, "down"))["detail"]
    # Long enough for the pub/sub connection to be checked several times.
    await eventually(lambda: server.metric("presence_redis_errors_total") > 25)
    own_redis.call("CONFIG", "SET", "save", "")
    await viewer.sees(1)
    [warning] = [line for line in server.log.splitlines() if "WARNING" in line]
    assert "MISCONF" in warning


async def test_counts_stay_stale_until_a_node_with_a_longer_lease_has_refilled(
    serve, own_redis, join
):
    slow, quick = (serve(redis=own_redis.url, lease=lease, wait=False) for lease in (15, 1))
    await join(slow.wait_ready(), "hall")
    viewer = await join(quick.wait_ready(), "hall")
    await viewer.sees(2)
    for node in (slow, quick):
        await eventually(lambda node=node: "settings differ: --lease is" in node.log)

    slow.freeze()
    own_redis.call("FLUSHALL")
    await viewer.sees(stale=True)
    # Five of the quick node's renewals, where two would end its own wait. Each is two calls:
    # one for its lease, and one for the list of nodes.
    scrapes = itertools.count()

    def calls():
        """Without the one that each scrape makes."""
        return quick.metric("presence_redis_calls_total") - next(scrapes)

    before = calls()
    await eventually(lambda: calls() > before + 2 * 7)
    slow.resume()
    await viewer.sees(2)
    assert {state["count"] for state in viewer.states if not state.get("stale")} == {2}
    assert quick.log.count("settings differ") == 1
