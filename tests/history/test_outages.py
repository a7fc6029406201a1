"""Real servers whose database, Redis or history process fails them."""

import sqlite3
from contextlib import closing

import psutil
import pytest

from loadtest.rig import Proxy
from tests.support import eventually


def history_process(server):
    return next(iter(server.running_module("history.process")), None)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def database_state(api, state):
    async def reached():
        database = (await api.read("/v1/health"))["database"]
        return database["state"] == state and database

    return await eventually(reached)


async def test_live_counts_go_on_while_sql_is_down(serve, join, operator, postgresql, room):
    with Proxy(postgresql.port) as proxy:
        url = postgresql.new_database().replace(f":{postgresql.port}/", f":{proxy.port}/")
        server = serve(database=url, counter="likes")
        api, stats = operator(server), f"/v1/rooms/{room}/stats"
        ann = await join(server, room, guest="ann")
        await api.sees(stats, pv=1)

        proxy.partition()
        await database_state(api, "down")
        bob = await join(server, room, guest="bob")
        await bob.send({"type": "add", "counter": "likes", "by": 3})
        await ann.sees(2, counters={"likes": 3})
        await bob.close()
        await ann.sees(1, total=2)
        assert (await api.get(stats)).status_code == 503
        assert (await api.get("/readyz")).status_code == 200
        assert server.metric("presence_database_up") == 0

        proxy.heal()
        await database_state(api, "ok")
        await api.sees(stats, pv=2, uv=2, peak=2, counters={"likes": 3})
        assert len((await api.read(f"/v1/rooms/{room}/visits"))["items"]) == 2
    assert server.log.count("History is unavailable") >= 1


async def test_another_node_takes_over_and_a_flush_loses_nothing_archived(
    serve, join, operator, own_redis, room
):
    archiving = serve(redis=own_redis.url, counter="likes")
    other = serve(redis=own_redis.url, counter="likes")
    api, stats = operator(other), f"/v1/rooms/{room}/stats"
    ann, bob = [await join(other, room, guest=name) for name in ("ann", "bob")]
    await api.sees(stats, pv=2)
    await bob.send({"type": "add", "counter": "likes", "by": 3})
    child = history_process(archiving)
    archiving.family()[0].kill()
    await eventually(lambda: has_ended(child))
    await bob.close()
    await api.post("/v1/viewers/guest:bob/kick", json={"ban_seconds": 600})
    await api.post(f"/v1/rooms/{room}/views", json={"viewer": "guest:ann"})
    await api.sees(stats, pv=3, counters={"likes": 3})
    await ann.sees(1, total=2, counters={"likes": 3})
    # Erasing anybody waits for all the shards to be archived.
    await api.delete("/v1/viewers/nobody")

    own_redis.call("FLUSHALL")
    await ann.send({"type": "add", "counter": "likes"})
    await ann.sees(1, total=2, counters={"likes": 4})
    await api.sees(stats, pv=3, uv=2, peak=2, counters={"likes": 4})

    async def banned():
        return (await api.read("/v1/viewers/guest:bob/bans"))["items"]

    await eventually(banned)

    child = history_process(other)
    child.kill()
    await eventually(lambda: history_process(other) not in (None, child))
    await database_state(api, "ok")
    await (await join(other, room, guest="cat")).sees(2, total=3)
    await api.sees(stats, pv=4)


async def test_a_locked_database_and_a_stopped_leader_show_on_every_node_and_pass(
    serve, join, operator, tmp_path, room
):
    leader, follower = nodes = [serve(), serve()]
    api, stats = operator(leader), f"/v1/rooms/{room}/stats"
    await join(leader, room, guest="ann")
    today = (await api.sees(stats, pv=1))["to"]
    spreadsheets = [
        f"rooms/{room}/{name}" for name in ("stats", "series", "visits", "first", "shows")
    ]
    spreadsheets += [f"site/{name}" for name in ("stats", "stats/rooms", "series", "visits")]
    routes = [*spreadsheets, f"site/returning?day={today}", "viewers/ann/days"]

    async def health(node, part, state):
        async def reached():
            found = (await operator(node).read("/v1/health"))[part]
            return found["state"] == state and found

        return await eventually(reached)

    async def all_routes_say(node, stale):
        for route in routes:
            answer = await operator(node).sees(f"/v1/{route}", stale=stale)
            assert answer["complete_at"]

    await health(leader, "archiving", "ok")
    with closing(sqlite3.connect(tmp_path / "history.db", timeout=30)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        await join(leader, room, guest="bob")
        for node in nodes:
            await health(node, "archiving", "stale")
            await all_routes_say(node, True)
            assert node.metric("presence_archive_lag_seconds") > 4
        for route in spreadsheets:
            headers = (await api.get(f"/v1/{route}?format=csv")).headers
            complete_at = (await api.read(f"/v1/{route}"))["complete_at"]
            assert (headers["presence-stale"], headers["presence-complete-at"]) == (
                "true",
                complete_at,
            )
        assert "stale" not in await api.read(stats, to="2020-05-01")
        await eventually(lambda: leader.metric("presence_archiving_up") == 0)
        assert "locked" in (await health(leader, "archiving", "stale"))["detail"]
        # Waiting for SQL is not a hang.
        assert "history process" not in leader.log + follower.log
        for node in nodes:
            await eventually(lambda node=node: node.log.count("Archiving is overdue") == 1)
    await api.sees(stats, pv=2, stale=None)

    stopped = history_process(leader)
    stopped.suspend()
    assert "has hung" in (await health(leader, "history", "down"))["detail"]
    assert leader.metric("presence_history_process_up") == 0
    await join(leader, room, guest="cat")
    lag = leader.metric("presence_archive_lag_seconds")
    await eventually(lambda: leader.metric("presence_archive_lag_seconds") > lag)
    await eventually(lambda: history_process(leader) not in (None, stopped))
    for part in ("history", "database", "archiving"):
        await health(leader, part, "ok")
    await api.sees(stats, pv=3)
    await all_routes_say(follower, None)
    assert "presence-stale" not in (await api.get(f"{stats}?format=csv")).headers
    assert leader.log.count("The history process is down") == 1


async def test_a_node_with_another_database_says_so(serve, join, operator, tmp_path, room):
    first = serve(timezone="Asia/Tokyo")
    stranger = serve(timezone="Asia/Tokyo", database=f"sqlite:///{tmp_path}/other.db")
    await (await join(stranger, room, guest="ann")).sees(1)
    await operator(first).sees(f"/v1/rooms/{room}/stats", pv=1)
    response = await operator(stranger).get(f"/v1/rooms/{room}/stats")
    assert response.status_code == 503
    assert "the same --database" in response.json()["detail"]
    assert stranger.log.count("the same --database") == 1

    with pytest.raises(RuntimeError, match="set --timezone Asia/Tokyo") as refusal:
        serve(timezone="UTC")
    assert "Traceback" not in str(refusal.value)


async def test_a_node_with_no_database_warns_of_peers_that_have_one(serve):
    serve()
    stranger = serve(database="none")
    await eventually(lambda: "the same --database" in stranger.log)


async def test_without_a_database_totals_and_counters_still_work(serve, join, operator, room):
    server = serve(database="none", counter="likes")
    api = operator(server)
    ann, bob = [await join(server, room, guest=name) for name in ("ann", "bob")]
    await ann.sees(2)
    await bob.close()
    await api.post(f"/v1/rooms/{room}/counters/likes", json={"by": 2})
    await ann.sees(1, total=2, counters={"likes": 2})
    await api.post(f"/v1/rooms/{room}/shows")
    await ann.sees(1, total=1, counters={"likes": 0})
    assert (await api.delete(f"/v1/rooms/{room}")).status_code == 204
    assert "--database none" in (await api.get(f"/v1/rooms/{room}/stats")).json()["detail"]
    assert history_process(server) is None
