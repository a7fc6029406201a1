"""What the operator was told is done stays done, even if Redis's data and the node go together."""

import asyncio
import sqlite3
from contextlib import closing

from loadtest.rig import RedisCluster
from presence_ws.core.ids import shard_of
from presence_ws.presence.keys import shard_key
from tests.api.support import JWT_KEY, assert_problem, token
from tests.policy.support import kick, outcome, set_policy

# Only the routes themselves can bring SQL up to date in time.
NO_ROUNDS = {"archive_interval": 600, "jwt_key": JWT_KEY, "guest_room": "*"}


async def lose_both(node, redis):
    node.kill()
    redis.call("FLUSHALL")
    await asyncio.to_thread(node.start)


async def test_acknowledged_rules_hold_from_the_first_viewer(serve, own_redis, operator, join):
    node = serve(redis=own_redis.url, **NO_ROUNDS)
    api = operator(node)
    crowd = [kick(api, f"troll{n}", ban_seconds=600) for n in range(80)]
    await asyncio.gather(*crowd, kick(api, "pardoned", ban_seconds=600))
    assert (await api.delete("/v1/viewers/pardoned/bans")).status_code == 204
    await set_policy(api, "secret", hide_count=True)
    await set_policy(api, "closed", capacity=0)
    await lose_both(node, own_redis)

    troll, pardoned, stranger = await asyncio.gather(
        join(node, "secret", token=token("troll7")),
        join(node, "secret", token=token("pardoned")),
        join(node, "closed"),
    )
    assert [await outcome(troll), await outcome(pardoned)] == ["banned", "in"]
    assert await outcome(stranger) in ("room_full", "store_unavailable")
    # Other nodes may have viewers whom Redis has yet to get back.
    assert pardoned.states[0].items() >= {"hidden": True, "stale": True}.items()
    assert len((await api.read("/v1/bans", limit=100))["items"]) == 80


async def test_a_rule_that_sql_cannot_take_is_in_force_and_says_so(serve, operator, join, tmp_path):
    node = serve(**NO_ROUNDS)
    api = operator(node)
    with closing(sqlite3.connect(tmp_path / "history.db", timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        for response in await asyncio.gather(
            api.post("/v1/viewers/troll/kick", json={"ban_seconds": 600}),
            api.put("/v1/rooms/closed/policy", json={"capacity": 0}),
            api.delete("/v1/viewers/pardoned/bans"),
        ):
            assert_problem(response, 503, "store_unavailable")
            assert "in force" in response.text
            assert "safe to repeat" in response.text
        await kick(api, "a kick alone needs no database")
        assert await outcome(await join(node, "lobby", token=token("troll"))) == "banned"
        assert await outcome(await join(node, "closed")) == "room_full"
        database.rollback()
        await kick(api, "troll", ban_seconds=600)
        assert database.execute("SELECT viewer FROM presence_bans").fetchall() == [("troll",)]


async def test_rules_hold_in_a_part_of_a_cluster_that_is_away_at_the_start(
    serve, operator, join, prefix
):
    with RedisCluster(2) as cluster:
        node = serve(redis=cluster.url, **NO_ROUNDS)
        away = cluster.primaries[1]

        def name_on(server):
            names = (f"name{n}" for n in range(99))
            return next(
                name
                for name in names
                if cluster.owner(shard_key(prefix, shard_of(name), "meta")) is server
            )

        name, open_room = name_on(away), name_on(cluster.primaries[0])
        await kick(operator(node), name, ban_seconds=600)
        await set_policy(operator(node), name, capacity=0)
        node.kill()
        away.kill()
        await asyncio.to_thread(node.start)
        assert await outcome(await join(node, open_room, token=token(name))) == "banned"
        assert await outcome(await join(node, name)) == "store_unavailable"


async def test_keys_and_last_visits_outlive_redis(serve, own_redis, operator, join):
    node = serve(redis=own_redis.url, **NO_ROUNDS)
    api = operator(node)

    async def send(path, **body):
        url = f"/v1/rooms/shop/{path}"
        return await api.post(url, json=body, headers={"Idempotency-Key": "order-1"})

    async def send_all():
        show, sale = await send("shows"), await send("counters/sales", by=5)
        view = await send("views", viewer="bob")
        return show.json()["id"], sale.json()["value"], view.status_code

    ann = await join(node, "shop", token=token("ann"))
    await ann.sees(1)
    await ann.close()
    last_seen = (await api.sees("/v1/viewers/ann", status="offline"))["last_seen"]
    first = await send_all()
    # An erasure waits until all is archived.
    await api.delete("/v1/viewers/nobody")

    own_redis.call("FLUSHALL")
    assert await send_all() == first
    await lose_both(node, own_redis)
    assert await send_all() == first
    assert (await send("counters/sales", by=6)).json()["code"] == "idempotency_key_reused"
    await api.sees("/v1/rooms/shop", counters={"sales": 5})
    await api.sees("/v1/rooms/shop/stats", pv=2, counters={"sales": 5})
    [visit] = (await api.read("/v1/rooms/shop/visits"))["items"]
    assert visit["joined_at"] < last_seen <= visit["left_at"]
    found = await api.post("/v1/viewers/lookup", json={"ids": ["ann", "stranger"]})
    assert [item["last_seen"] for item in found.json()["items"]] == [visit["left_at"], None]
