"""A start waits for a Redis that may yet come, and for no other."""

import asyncio

import pytest

from loadtest.rig import RedisSentinel, RedisServer, free_port
from presence_ws.core.errors import StartupError
from presence_ws.endpoints.hub import Hub
from presence_ws.features import SYNC
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import connect
from presence_ws.settings import Settings
from tests.cluster.test_link import ADD
from tests.support import PATIENCE, eventually

# Longer than a test may take.
FOR_EVER = 3600


async def open_hub(link):
    settings = Settings(redis_wait=FOR_EVER)
    sync = Sync(Store(link, settings), SYNC)
    Hub(settings, sync)
    await sync.open(settings.redis_wait)


async def start_up(url):
    link = await connect(url, timeout=PATIENCE, wait=FOR_EVER)
    await open_hub(link)
    return link


async def waiting(url, caplog, cause):
    """A start that has said why it waits."""
    start = asyncio.create_task(start_up(url))
    await eventually(lambda: caplog.messages or start.done())
    assert not start.done()
    assert cause in caplog.text and "--redis-wait" in caplog.text
    return start


async def runs_scripts(start, caplog):
    link = await asyncio.wait_for(start, PATIENCE)
    try:
        assert await link.run(ADD, ["n"], ["1"]) == 1
    finally:
        await link.close()
    assert caplog.text.count("Waiting") == 1


async def test_a_redis_that_is_loading(caplog):
    slowly = ("--key-load-delay", "20000", "--loading-process-events-interval-bytes", "1024")
    with RedisServer(*slowly, "--rdbcompression", "no") as redis:
        redis.call("EVAL", "for n = 1, 3000 do redis.call('SETRANGE', n, 1024, 'x') end", 0)
        redis.call("SAVE")
        redis.kill()
        redis.spawn()
        await eventually(lambda: "Loading RDB" in redis.log)
        start = await waiting(redis.url, caplog, "loading")
        redis.call("CONFIG", "SET", "key-load-delay", 0)
        await runs_scripts(start, caplog)


async def test_a_cluster_that_is_not_made_yet(caplog):
    with RedisServer("--cluster-enabled", "yes", "--cluster-port", str(free_port())) as redis:
        start = await waiting(f"redis+cluster://{redis.address}", caplog, "no slots")
        # For its first seconds it has slots, and yet answers CLUSTERDOWN.
        redis.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        await runs_scripts(start, caplog)


async def test_a_primary_that_sentinel_names_too_early(caplog):
    with RedisSentinel(1, failure_after=FOR_EVER) as group:
        primary = group.primary
        primary.call("REPLICAOF", "127.0.0.1", free_port())
        start = await waiting(group.url, caplog, "replica")
        primary.call("REPLICAOF", "NO", "ONE")
        await runs_scripts(start, caplog)


@pytest.mark.parametrize("code", ["MISCONF", "NOREPLICAS"])
async def test_a_redis_that_takes_no_writes_for_now(own_redis, caplog, code):
    (own_redis.folder / "dump.rdb").mkdir()
    own_redis.call("BGSAVE")
    await eventually(lambda: own_redis.info("persistence")["rdb_last_bgsave_status"] == "err")
    fault = ("save", "3600 1") if code == "MISCONF" else ("min-replicas-to-write", 1)
    own_redis.call("CONFIG", "SET", *fault)
    start = await waiting(own_redis.url, caplog, "cannot write")
    own_redis.call("CONFIG", "SET", "save", "", "min-replicas-to-write", 0)
    await runs_scripts(start, caplog)


async def test_a_redis_that_goes_before_the_leases_are_taken(own_redis, caplog):
    link = await connect(own_redis.url, timeout=PATIENCE)
    own_redis.kill()
    try:
        opening = asyncio.create_task(open_hub(link))
        await eventually(lambda: caplog.messages or opening.done())
        own_redis.start()
        await asyncio.wait_for(opening, PATIENCE)
    finally:
        await link.close()
    assert len(own_redis.call("KEYS", "*:leases")) == 1
    [warning] = caplog.messages
    assert "--redis-wait" in warning


@pytest.mark.parametrize("rules", [("~*", "+@all", "-@scripting"), ("~other:*", "+@all")])
async def test_an_account_that_cannot_run_the_scripts_is_not_waited_for(own_redis, rules):
    own_redis.call("ACL", "SETUSER", "app", "on", ">word", *rules)
    link = await connect(f"redis://app:word@{own_redis.address}", timeout=PATIENCE)
    with pytest.raises(StartupError, match="may use EVAL, and the keys"):
        await open_hub(link)
    await link.close()


async def test_the_wait_has_an_end():
    with pytest.raises(StartupError, match=r"after 0\.5 s, cannot reach"):
        await connect(f"redis://127.0.0.1:{free_port()}", timeout=PATIENCE, wait=0.5)


async def test_a_mistake_is_not_waited_for(shared_cluster, caplog):
    async def not_redis(_, writer):
        writer.write(b"SSH-2.0-other\r\n")
        writers.append(writer)

    writers = []
    async with await asyncio.start_server(not_redis, "127.0.0.1", 0) as other:
        with RedisServer(password="a%41") as redis:
            for url, remedy in {
                f"redis://:a%41@{redis.address}": "% is %25",
                f"redis+cluster://:x@{redis.address},127.0.0.1:{free_port()}": "refused the login",
                f"{redis.url}/99": "out of range",
                shared_cluster.servers[0].url: r"use redis\+cluster",
                f"redis://127.0.0.1:{other.sockets[0].getsockname()[1]}": "is not Redis",
            }.items():
                with pytest.raises(StartupError, match=remedy):
                    await connect(url, timeout=PATIENCE, wait=PATIENCE)
                assert not caplog.messages
        for writer in writers:
            writer.close()


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_waiting_server_starts_or_stops_as_told(serve, own_redis, join, room, workers):
    own_redis.kill()
    stopped, patient = (
        serve(wait=False, redis=own_redis.url, workers=n, database="none") for n in (workers, 1)
    )
    await eventually(lambda: stopped.log.count("Waiting") == workers and "Waiting" in patient.log)
    assert stopped.stop() == 0
    assert stopped.log.count("\n") == workers
    own_redis.start()
    await (await join(patient.wait_ready(), room)).sees(1)
