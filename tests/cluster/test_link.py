"""The link to Redis and its pub/sub listener, against real servers that fail."""

import asyncio
import logging
import time
from contextlib import asynccontextmanager, suppress

import pytest
from redis.crc import key_slot

from loadtest.rig import Proxy, RedisCluster, RedisSentinel, RedisServer, free_port
from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.redis import topology
from presence_ws.redis.link import Script, connect
from presence_ws.redis.pubsub import PubSubListener
from tests.support import PATIENCE, eventually

ADD = Script("return redis.call('INCRBY', KEYS[1], ARGV[1])")
# One key on each of three primaries.
KEYS = ["{b}", "{c}", "{a}"]


@asynccontextmanager
async def linked(url, timeout=PATIENCE):
    link = await connect(url, timeout=timeout)
    try:
        yield link
    finally:
        await link.close()


@asynccontextmanager
async def listening(link, channel):
    messages = []
    listener = PubSubListener(link, channel, messages.append, period=0.1)
    running = asyncio.create_task(listener.run())
    await eventually(lambda: listener.connected)
    try:
        yield messages
    finally:
        listener.stop()
        await running


async def refusal(url):
    with pytest.raises(StartupError) as caught:
        await connect(url, timeout=2)
    assert "\n" not in str(caught.value)
    return str(caught.value)


async def test_each_of_many_callers_gets_its_own_reply(link, prefix):
    calls = [asyncio.create_task(link.run(ADD, [f"{prefix}{n}"], [str(n)])) for n in range(600)]
    await asyncio.sleep(0)
    for call in calls[::3]:
        call.cancel()
    assert await asyncio.gather(*calls[1::3]) == list(range(1, 600, 3))
    assert await link.command("GET", f"{prefix}7") == b"7"


async def test_an_error_reply_harms_only_its_caller(link, prefix):
    broken = link.run(Script("return redis.error_reply('OOM no room')"), [prefix], [])
    failure, count = await asyncio.gather(
        broken, link.run(ADD, [prefix], ["1"]), return_exceptions=True
    )
    assert isinstance(failure, StoreUnavailable) and "OOM no room" in str(failure)
    assert count == 1


async def test_a_burst_uses_one_connection_and_survives_a_script_flush(own_redis):
    async with linked(own_redis.url) as link:
        await link.run(ADD, ["n"], ["1"])
        own_redis.call("SCRIPT", "FLUSH")
        await asyncio.gather(*(link.run(ADD, ["n"], ["1"]) for _ in range(500)))
        assert own_redis.call("GET", "n") == "501"
        assert own_redis.info()["connected_clients"] == "2"


async def test_a_call_whose_reply_is_lost_runs_once(own_redis):
    with Proxy(own_redis.port) as proxy:
        async with linked(f"redis://{proxy.address}", timeout=1) as link:
            await link.run(ADD, ["n"], ["1"])
            proxy.lose_replies()
            with pytest.raises(StoreUnavailable, match="no answer in time"):
                await link.run(ADD, ["n"], ["1"])
            assert await link.run(ADD, ["n"], ["1"]) == 3


async def test_a_slow_redis_is_waited_for_while_it_answers(own_redis):
    async with linked(own_redis.url, timeout=1) as link:
        # Redis ends each of these waits after 0.2 s or more, and only then begins the next.
        waits = [link.command("BLPOP", "nothing", 0.2) for _ in range(8)]
        assert await asyncio.gather(*waits) == [None] * 8


async def test_calls_do_not_pile_up_at_a_frozen_server(own_redis):
    async with linked(own_redis.url, timeout=0.5) as link:
        own_redis.freeze()
        for _ in range(3):
            with pytest.raises(StoreUnavailable):
                await link.command("INCR", "n")
        own_redis.resume()
        assert await link.command("INCR", "n") <= 2


@pytest.mark.parametrize("stall", [0.51, 0.8])
async def test_a_node_that_stalls_does_not_blame_redis(shared_redis, stall):
    async with linked(shared_redis.url, timeout=0.5) as link:
        call = asyncio.create_task(link.command("PING"))
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        time.sleep(stall)
        assert await call == b"PONG"


async def test_a_closed_link_stays_closed(shared_redis):
    async with linked(shared_redis.url) as link:
        pass
    with pytest.raises(StoreUnavailable, match="closed"):
        await link.command("PING")


async def test_unix_socket_user_and_database():
    redis = RedisServer("--unixsocket", "r.sock", password="unused")
    with redis:
        redis.call("ACL", "SETUSER", "app", "on", ">p@ss/w?rd", "~*", "&*", "+@all")
        async with linked(f"unix://app:p%40ss%2Fw%3Frd@{redis.folder}/r.sock?db=3") as link:
            await link.run(ADD, ["n"], ["1"])
            assert link.database == 3
        assert list(redis.info("keyspace")) == ["db3"]


async def test_start_up_names_the_cause_and_never_the_password(shared_cluster, monkeypatch):
    assert "cannot reach" in await refusal(f"redis://127.0.0.1:{free_port()}")
    assert "redis+cluster://" in await refusal(shared_cluster.servers[0].url)
    with RedisServer("--rename-command", "AUTH", "") as redis:
        message = await refusal(f"redis://app:secret@{redis.address}")
        assert "AUTH" in message and "secret" not in message
    with RedisServer(password="right-secret") as redis:
        for login in ("", ":wrong-secret@", "nobody:right-secret@"):
            message = await refusal(f"redis://{login}{redis.address}")
            assert "refused the login" in message and "secret" not in message
        assert "out of range" in await refusal(f"{redis.url}/99")
        assert "use redis://" in await refusal(redis.url.replace("redis", "redis+cluster"))
        with monkeypatch.context() as patch:
            patch.setattr(topology, "OLDEST_REDIS", 99)
            assert "it is version" in await refusal(redis.url)
        redis.call("REPLICAOF", "127.0.0.1", free_port())
        assert "replica" in await refusal(redis.url)


async def test_an_evicting_redis_is_warned_of(own_redis, caplog):
    caplog.set_level(logging.WARNING)
    async with linked(own_redis.url):
        assert not caplog.text
    own_redis.call("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    async with linked(own_redis.url):
        assert "allkeys-lru" in caplog.text


async def test_a_frozen_primary_harms_only_its_own_slots_and_a_moving_slot_only_itself():
    with RedisCluster(password="secret") as cluster:
        assert [cluster.owner(key) for key in KEYS] == cluster.servers
        async with linked(cluster.url) as link:
            cluster.servers[0].freeze()
            stuck = asyncio.create_task(link.run(ADD, [KEYS[0]], ["1"]))
            assert [await link.run(ADD, [key], ["1"]) for key in KEYS[1:]] == [1, 1]
            assert not stuck.done()
            cluster.servers[0].resume()
            assert await stuck == 1

            slot, keys = key_slot(b"b"), ["{b}", "{b}never"]
            cluster.begin_move(slot, cluster.servers[1])
            with pytest.raises(StoreUnavailable, match=r"TRYAGAIN|ASK"):
                await link.run(ADD, keys, ["1"])
            cluster.finish_move(slot, cluster.servers[1])
            assert await link.run(ADD, keys, ["1"]) == 2

        cluster.servers[0].kill()
        async with linked(cluster.url) as link:
            assert await link.run(ADD, [KEYS[2]], ["1"]) == 2


@pytest.mark.parametrize("endpoint", ["hostname", "unknown-endpoint"])
async def test_a_cluster_that_announces_no_host(endpoint):
    """With no cluster-announce-hostname, the first makes it say "?", and the second null."""
    with RedisCluster() as cluster:
        for server in cluster.servers:
            server.call("CONFIG", "SET", "cluster-preferred-endpoint-type", endpoint)
        async with linked(cluster.url) as link:
            assert [await link.run(ADD, [key], ["1"]) for key in KEYS] == [1, 1, 1]
            cluster.begin_move(key_slot(b"b"), cluster.servers[1])
            cluster.finish_move(key_slot(b"b"), cluster.servers[1])

            async def follows_the_move():
                try:
                    return await link.run(ADD, [KEYS[0]], ["1"]) == 2
                except StoreUnavailable as error:
                    if "has moved" not in str(error):
                        raise

            await eventually(follows_the_move)


async def test_link_and_listener_leave_a_demoted_primary_that_still_accepts_writes():
    with RedisSentinel(1, password="secret") as group:
        assert "No such master" in await refusal(group.url + "-typo")
        async with linked(group.url) as link, listening(link, "news") as messages:
            old = group.primary
            await asyncio.to_thread(group.fail_over)

            async def messages_on_the_new_primary():
                with suppress(StoreUnavailable):
                    await link.command("SET", "where", "new")
                group.primary.call("PUBLISH", "news", "hello")
                return messages and group.primary.call("GET", "where")

            await eventually(messages_on_the_new_primary)
            assert old.info()["role"] == "master"


@pytest.mark.parametrize(("own", "query"), [("secret", ""), ("other", "?sentinel_password=other")])
async def test_sentinels_with_a_password(own, query):
    with RedisSentinel(1, password="secret", sentinel_password=own) as group:
        async with linked(group.url + query) as link:
            assert await link.run(ADD, ["n"], ["1"]) == 1


async def test_the_listener_hears_a_script_on_any_primary(link, prefix):
    publish = Script("redis.call('PUBLISH', ARGV[1], KEYS[1])")
    async with listening(link, prefix) as messages:
        for key in KEYS:
            await link.run(publish, [key], [prefix])
        await eventually(lambda: sorted(messages) == [b"{a}", b"{b}", b"{c}"])


async def test_a_silent_subscription_is_replaced(shared_redis, prefix):
    with Proxy(shared_redis.port) as proxy:
        async with (
            linked(f"redis://{proxy.address}", 1) as link,
            listening(link, prefix) as messages,
        ):
            assert proxy.black_hole(b"SUBSCRIBE") == 1
            await eventually(lambda: shared_redis.call("PUBLISH", prefix, "hello") and messages)
