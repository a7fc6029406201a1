"""The faults of nodes and of Redis."""

import socket
import time
from asyncio import sleep, to_thread
from collections.abc import AsyncIterator
from contextlib import closing

from loadtest.chaos.deployment import ChaosDeployment, Primary
from loadtest.chaos.fault import fault
from loadtest.chaos.record import DateAccuracy, RecordedCrowd
from loadtest.crowd import CrowdOptions
from loadtest.rig import RedisCluster, RedisSentinel, RedisServer, wait_until
from loadtest.rig.embedded import EmbeddedRedis
from loadtest.rig.process import HOST, PATIENCE

# Those whose nodes and Redis are separate programs.
APART = ("standalone", "sentinel", "cluster")


def _any_server(deployment: ChaosDeployment) -> RedisServer:
    primary = deployment.random.choice(deployment.primaries)
    assert isinstance(primary, RedisServer)
    return primary


@fault(*APART, limit=15, date_accuracy=DateAccuracy.LATE, closes_sockets=True)
async def node_killed(deployment: ChaosDeployment) -> AsyncIterator[None]:
    """Its residents reconnect elsewhere. Some others never come back."""
    node = deployment.random.choice(deployment.nodes)
    async with RecordedCrowd(CrowdOptions([node.url]), deployment.record) as doomed:
        await doomed.join(deployment.audience.busy_rooms * 2)
        await sleep(deployment.scale.lease / 10)
        await to_thread(node.kill)
    yield
    await to_thread(node.start)


@fault(*APART, date_accuracy=DateAccuracy.LATE)
async def node_frozen(deployment: ChaosDeployment) -> AsyncIterator[None]:
    """Past its lease, so its viewers rightly leave for a while."""
    node = deployment.random.choice(deployment.nodes)
    deployment.audience.may_dip = True
    frozen_at = time.time()
    node.freeze()
    await sleep(deployment.scale.lease * 1.6)
    deployment.record.lapse(node.url, frozen_at)
    node.resume()
    yield
    deployment.audience.may_dip = False


@fault(*APART, limit=15, date_accuracy=DateAccuracy.LATE, closes_sockets=True)
async def rolling_restart(deployment: ChaosDeployment) -> AsyncIterator[None]:
    for node in deployment.nodes:
        await to_thread(node.restart)
    yield


@fault(date_accuracy=DateAccuracy.LOST, resets=1)
async def flushall(deployment: ChaosDeployment) -> AsyncIterator[None]:
    for primary in deployment.primaries:
        primary.call("FLUSHALL")
    yield


@fault(resets=0)
async def script_flush(deployment: ChaosDeployment) -> AsyncIterator[None]:
    for primary in deployment.primaries:
        primary.call("SCRIPT", "FLUSH")
    yield


@fault(*APART, date_accuracy=DateAccuracy.LOST)
async def redis_restarted_empty(deployment: ChaosDeployment) -> AsyncIterator[None]:
    primary = _any_server(deployment)
    await to_thread(primary.kill)
    (primary.folder / "dump.rdb").unlink(missing_ok=True)
    await to_thread(primary.start)
    await to_thread(deployment.redis.wait_writable)
    yield


@fault(*APART, date_accuracy=DateAccuracy.LOST)
async def redis_restarted_from_old_snapshot(deployment: ChaosDeployment) -> AsyncIterator[None]:
    primary = _any_server(deployment)
    await to_thread(primary.call, "SAVE")
    await sleep(deployment.scale.lease / 2)
    await to_thread(primary.kill)
    await to_thread(primary.start)
    await to_thread(deployment.redis.wait_writable)
    yield


@fault("standalone", date_accuracy=DateAccuracy.LOST, redis_away=True)
async def redis_down(deployment: ChaosDeployment) -> AsyncIterator[None]:
    """It saves as it stops, as in an upgrade."""
    redis = _any_server(deployment)
    redis.call("CONFIG", "SET", "shutdown-on-sigterm", "save")
    await to_thread(redis.stop)
    await sleep(deployment.random.uniform(*deployment.scale.outage))
    await to_thread(redis.start)
    yield


@fault(date_accuracy=DateAccuracy.LOST, redis_away=True)
async def redis_frozen(deployment: ChaosDeployment) -> AsyncIterator[None]:
    """Under Sentinel or Cluster a replica takes over, and the old primary wakes unaware of it."""
    primary = deployment.random.choice(deployment.primaries)
    primary.freeze()
    await sleep(deployment.random.uniform(*deployment.scale.outage))
    primary.resume()
    yield


@fault("standalone", date_accuracy=DateAccuracy.LATE, redis_away=True)
async def redis_partitioned(deployment: ChaosDeployment) -> AsyncIterator[None]:
    assert deployment.proxy is not None
    deployment.proxy.partition()
    await sleep(deployment.random.uniform(*deployment.scale.outage))
    deployment.proxy.heal()
    yield


# Without churn, because a leave takes the whole of this limit in grace.
@fault("standalone", limit=3, churn=False)
async def pubsub_black_holed(deployment: ChaosDeployment) -> AsyncIterator[None]:
    proxy = deployment.proxy
    assert proxy is not None

    def all_subscribed() -> bool:
        return proxy.connections(b"SUBSCRIBE") == len(deployment.nodes)

    await to_thread(wait_until, all_subscribed, "every node to subscribe")
    proxy.black_hole(b"SUBSCRIBE")
    yield
    await to_thread(wait_until, all_subscribed, "every node to subscribe again")
    proxy.heal()


@fault("sentinel", "cluster", limit=3, churn=False)
async def pubsub_cut(deployment: ChaosDeployment) -> AsyncIterator[None]:
    for primary in deployment.primaries:
        primary.call("CLIENT", "KILL", "TYPE", "pubsub")
    yield


@fault("sentinel", "cluster", date_accuracy=DateAccuracy.LOST, redis_away=True)
async def primary_killed(deployment: ChaosDeployment) -> AsyncIterator[None]:
    primary = _any_server(deployment)
    await to_thread(primary.kill)
    await to_thread(deployment.redis.wait_writable)
    yield
    await to_thread(primary.start)


@fault("sentinel", date_accuracy=DateAccuracy.LOST)
async def failover_by_command(deployment: ChaosDeployment) -> AsyncIterator[None]:
    assert isinstance(deployment.redis, RedisSentinel)
    await to_thread(deployment.redis.fail_over)
    yield


@fault("cluster", date_accuracy=DateAccuracy.LOST)
async def slots_moved(deployment: ChaosDeployment) -> AsyncIterator[None]:
    """Four slots, the last of which stays half moved for longer than a lease."""
    cluster = deployment.redis
    assert isinstance(cluster, RedisCluster)
    slots = deployment.random.sample(await to_thread(cluster.used_slots), 4)
    for slot in slots:
        owner = cluster.owner(slot)
        target = deployment.random.choice([each for each in cluster.primaries if each is not owner])
        await to_thread(cluster.begin_move, slot, target)
        await sleep(deployment.scale.lease * 1.2 if slot == slots[-1] else 0)
        await to_thread(cluster.finish_move, slot, target)
    yield


@fault(refuses_newcomers=True)
async def redis_full(deployment: ChaosDeployment) -> AsyncIterator[None]:
    """Its limit is set just under what it uses, and later lifted."""
    for primary in deployment.primaries:
        memory = primary.info("memory")
        used = int(memory["used_memory"]) - int(memory["mem_not_counted_for_evict"])
        limit = used * 95 // 100
        primary.call("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", limit)
    await deployment.health.notices("redis", within=deployment.scale.lease)
    await sleep(deployment.scale.lease)
    for primary in deployment.primaries:
        primary.call("CONFIG", "SET", "maxmemory", 0)
    yield


def _download_snapshot(primary: Primary) -> None:
    """What `redis-cli --rdb` does."""
    is_embedded = isinstance(primary, EmbeddedRedis)
    with socket.socket(socket.AF_UNIX if is_embedded else socket.AF_INET) as connection:
        connection.settimeout(PATIENCE)
        connection.connect(
            str(primary.socket) if isinstance(primary, EmbeddedRedis) else (HOST, primary.port)
        )
        connection.sendall(b"SYNC\r\n")
        with closing(connection.makefile("rb")) as reply:
            # Empty lines come until the snapshot is ready.
            header = next(line for line in reply if line.strip())
            assert header.startswith(b"$"), header
            assert reply.read(int(header[1:])).startswith((b"REDIS", b"VALKEY"))


@fault(never_stale=True, resets=0)
async def backup(deployment: ChaosDeployment) -> AsyncIterator[None]:
    """The first one changes the replication id, as a restart does, and yet nothing is lost."""
    for primary in deployment.primaries:
        await to_thread(_download_snapshot, primary)
    # Every node calls every shard in this time.
    await sleep(2 * deployment.scale.renewal)
    yield


@fault("embedded", date_accuracy=DateAccuracy.LOST, redis_away=True)
async def aof_damaged(deployment: ChaosDeployment) -> AsyncIterator[None]:
    """Redis alone dies, and the server that runs it must repair its files."""
    redis = deployment.redis
    assert isinstance(redis, EmbeddedRedis)
    redis.freeze()
    redis.damage_aof()
    redis.kill()
    await to_thread(redis.wait_healthy)
    yield


@fault("embedded", limit=15, date_accuracy=DateAccuracy.LOST, closes_sockets=True)
async def power_cut(deployment: ChaosDeployment) -> AsyncIterator[None]:
    """Everything dies, and the AOF is left with zeros at its end."""
    [server], redis = deployment.nodes, deployment.redis
    assert isinstance(redis, EmbeddedRedis)
    await to_thread(server.kill)
    redis.damage_aof()
    await to_thread(server.start)
    yield
