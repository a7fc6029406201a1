"""A start waits for a Redis that may yet come, and for no other."""

import asyncio

import pytest

from loadtest.rig import RedisSentinel, RedisServer, free_port
from presence_ws.core.errors import StartupError
from presence_ws.redis.link import connect
from tests.cluster.test_link import ADD
from tests.support import PATIENCE, eventually

# Longer than a test may take.
FOR_EVER = 3600


async def waiting(url, caplog, cause):
    """A start that has said why it waits."""
    start = asyncio.create_task(connect(url, timeout=PATIENCE, wait=FOR_EVER))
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
