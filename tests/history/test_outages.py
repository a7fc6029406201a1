"""Real servers whose database, Redis or history process fails them."""

import psutil
import pytest

from loadtest.rig import Proxy
from tests.support import eventually


def history_process(server):
    found = [p for p in server.family() if "presence_ws.history.process" in _command_line(p)]
    return found[0] if found else None


def _command_line(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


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
    await eventually(lambda: not _command_line(child))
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
