"""Reported viewers on real nodes, while Redis or the nodes fail."""

import pytest

from tests.api.support import listed
from tests.heartbeats.support import report
from tests.policy.support import set_policy
from tests.support import eventually

pytestmark = pytest.mark.without_history


async def test_they_outlive_a_flush_and_then_the_node(serve, own_redis, operator, join, room):
    node = serve(redis=own_redis.url)
    api, viewers = operator(node), [f"guest:tv-{n}" for n in range(1200)]
    await set_policy(api, room, capacity=1200)
    await report(api, room, viewers, ttl=600)
    page = await join(node, room, observe=1)
    await page.sees(1200)
    seen = len(page.states)

    own_redis.call("FLUSHALL")
    await page.sees(stale=True)
    await page.sees(1200)
    assert {state["count"] for state in page.states[seen:] if not state.get("stale")} == {1200}
    assert await report(api, room, ["late"]) == {"late": "room_full"}

    node.restart()
    await api.sees("/v1/site", count=1200, stale=None)


async def test_while_redis_is_away_only_a_seat_is_refused(serve, own_redis, operator, room):
    api, small = operator(serve(redis=own_redis.url)), f"{room}-small"
    await set_policy(api, small, capacity=5)
    await report(api, small, ["seated"], ttl=600)
    own_redis.kill()
    assert await report(api, small, ["seated", "new"], ttl=600) == {"new": "store_unavailable"}
    assert await report(api, room, [str(n) for n in range(1000)], ttl=600) == {}

    own_redis.start()

    async def is_back():
        site = (await api.get("/v1/site")).json()
        return site.get("count") == 1001 and not site.get("stale")

    await eventually(is_back)
    assert await listed(api, f"/v1/rooms/{small}/viewers") == ["seated"]


async def test_a_full_redis_keeps_those_it_has(serve, own_redis, operator, room):
    api = operator(serve(redis=own_redis.url))
    for place in room, None:
        await report(api, place, ["old"], ttl=600)
    await api.sees("/v1/site", count=1)
    own_redis.call("CONFIG", "SET", "maxmemory", "1")

    async def is_full():
        return (await api.read("/v1/health"))["redis"]["state"] == "full"

    await eventually(is_full)
    for place in room, None:
        assert await report(api, place, ["old", "new"]) == {"new": "store_unavailable"}
    assert (await api.read("/v1/site"))["count"] == 1
