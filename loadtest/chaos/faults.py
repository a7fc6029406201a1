"""The faults of nodes and of Redis."""

import socket
import time
from asyncio import sleep, to_thread
from collections.abc import AsyncIterator
from contextlib import closing

from loadtest.chaos.fault import fault
from loadtest.chaos.ledger import Dating, RecordedCrowd
from loadtest.chaos.stage import ChaosDeployment, Primary
from loadtest.crowd import Habits
from loadtest.rig import RedisCluster, RedisSentinel, RedisServer, wait_until
from loadtest.rig.embedded import EmbeddedRedis
from loadtest.rig.process import HOST, PATIENCE

# Those whose nodes and Redis are separate programs.
APART = ("standalone", "sentinel", "cluster")


def _any_server(stage: ChaosDeployment) -> RedisServer:
    primary = stage.random.choice(stage.primaries)
    assert isinstance(primary, RedisServer)
    return primary


@fault(*APART, limit=15, dating=Dating.LATE, closes_sockets=True)
async def node_killed(stage: ChaosDeployment) -> AsyncIterator[None]:
    """Its residents reconnect elsewhere. Some others never come back."""
    node = stage.random.choice(stage.nodes)
    async with RecordedCrowd(Habits([node.url]), stage.ledger) as doomed:
        await doomed.join(stage.audience.busy_rooms * 2)
        await sleep(stage.scale.lease / 10)
        await to_thread(node.kill)
    yield
    await to_thread(node.start)


@fault(*APART, dating=Dating.LATE)
async def node_frozen(stage: ChaosDeployment) -> AsyncIterator[None]:
    """Past its lease, so its viewers rightly leave for a while."""
    node = stage.random.choice(stage.nodes)
    stage.audience.may_dip = True
    frozen_at = time.time()
    node.freeze()
    await sleep(stage.scale.lease * 1.6)
    stage.ledger.lapse(node.url, frozen_at)
    node.resume()
    yield
    stage.audience.may_dip = False


@fault(*APART, limit=15, dating=Dating.LATE, closes_sockets=True)
async def rolling_restart(stage: ChaosDeployment) -> AsyncIterator[None]:
    for node in stage.nodes:
        await to_thread(node.restart)
    yield


@fault(dating=Dating.LOST, resets=1)
async def flushall(stage: ChaosDeployment) -> AsyncIterator[None]:
    for primary in stage.primaries:
        primary.call("FLUSHALL")
    yield


@fault(resets=0)
async def script_flush(stage: ChaosDeployment) -> AsyncIterator[None]:
    for primary in stage.primaries:
        primary.call("SCRIPT", "FLUSH")
    yield


@fault(*APART, dating=Dating.LOST)
async def redis_restarted_empty(stage: ChaosDeployment) -> AsyncIterator[None]:
    primary = _any_server(stage)
    await to_thread(primary.kill)
    (primary.folder / "dump.rdb").unlink(missing_ok=True)
    await to_thread(primary.start)
    await to_thread(stage.redis.wait_writable)
    yield


@fault(*APART, dating=Dating.LOST)
async def redis_restarted_from_old_snapshot(stage: ChaosDeployment) -> AsyncIterator[None]:
    primary = _any_server(stage)
    await to_thread(primary.call, "SAVE")
    await sleep(stage.scale.lease / 2)
    await to_thread(primary.kill)
    await to_thread(primary.start)
    await to_thread(stage.redis.wait_writable)
    yield


@fault("standalone", dating=Dating.LOST, redis_away=True)
async def redis_down(stage: ChaosDeployment) -> AsyncIterator[None]:
    """It saves as it stops, as in an upgrade."""
    redis = _any_server(stage)
    redis.call("CONFIG", "SET", "shutdown-on-sigterm", "save")
    await to_thread(redis.stop)
    await sleep(stage.random.uniform(*stage.scale.outage))
    await to_thread(redis.start)
    yield


@fault(dating=Dating.LOST, redis_away=True)
async def redis_frozen(stage: ChaosDeployment) -> AsyncIterator[None]:
    """Under Sentinel or Cluster a replica takes over, and the old primary wakes unaware of it."""
    primary = stage.random.choice(stage.primaries)
    primary.freeze()
    await sleep(stage.random.uniform(*stage.scale.outage))
    primary.resume()
    yield


@fault("standalone", dating=Dating.LATE, redis_away=True)
async def redis_partitioned(stage: ChaosDeployment) -> AsyncIterator[None]:
    assert stage.proxy is not None
    stage.proxy.partition()
    await sleep(stage.random.uniform(*stage.scale.outage))
    stage.proxy.heal()
    yield


# Without churn, because a leave takes the whole of this limit in grace.
@fault("standalone", limit=3, churn=False)
async def pubsub_black_holed(stage: ChaosDeployment) -> AsyncIterator[None]:
    proxy = stage.proxy
    assert proxy is not None

    def all_subscribed() -> bool:
        return proxy.connections(b"SUBSCRIBE") == len(stage.nodes)

    await to_thread(wait_until, all_subscribed, "every node to subscribe")
    proxy.black_hole(b"SUBSCRIBE")
    yield
    await to_thread(wait_until, all_subscribed, "every node to subscribe again")
    proxy.heal()


@fault("sentinel", "cluster", limit=3, churn=False)
async def pubsub_cut(stage: ChaosDeployment) -> AsyncIterator[None]:
    for primary in stage.primaries:
        primary.call("CLIENT", "KILL", "TYPE", "pubsub")
    yield


@fault("sentinel", "cluster", dating=Dating.LOST, redis_away=True)
async def primary_killed(stage: ChaosDeployment) -> AsyncIterator[None]:
    primary = _any_server(stage)
    await to_thread(primary.kill)
    await to_thread(stage.redis.wait_writable)
    yield
    await to_thread(primary.start)


@fault("sentinel", dating=Dating.LOST)
async def failover_by_command(stage: ChaosDeployment) -> AsyncIterator[None]:
    assert isinstance(stage.redis, RedisSentinel)
    await to_thread(stage.redis.fail_over)
    yield


@fault("cluster", dating=Dating.LOST)
async def slots_moved(stage: ChaosDeployment) -> AsyncIterator[None]:
    """Four slots, the last of which stays half moved for longer than a lease."""
    cluster = stage.redis
    assert isinstance(cluster, RedisCluster)
    slots = stage.random.sample(await to_thread(cluster.used_slots), 4)
    for slot in slots:
        owner = cluster.owner(slot)
        target = stage.random.choice([each for each in cluster.primaries if each is not owner])
        await to_thread(cluster.begin_move, slot, target)
        await sleep(stage.scale.lease * 1.2 if slot == slots[-1] else 0)
        await to_thread(cluster.finish_move, slot, target)
    yield


@fault(refuses_newcomers=True)
async def redis_full(stage: ChaosDeployment) -> AsyncIterator[None]:
    """Its limit is set just under what it uses, and later lifted."""
    for primary in stage.primaries:
        memory = primary.info("memory")
        used = int(memory["used_memory"]) - int(memory["mem_not_counted_for_evict"])
        limit = used * 95 // 100
        primary.call("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", limit)
    await stage.health.notices("redis", within=stage.scale.lease)
    await sleep(stage.scale.lease)
    for primary in stage.primaries:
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
async def backup(stage: ChaosDeployment) -> AsyncIterator[None]:
    """The first one changes the replication id, as a restart does, and yet nothing is lost."""
    for primary in stage.primaries:
        await to_thread(_download_snapshot, primary)
    # Every node calls every shard in this time.
    await sleep(2 * stage.scale.renewal)
    yield


@fault("embedded", dating=Dating.LOST, redis_away=True)
async def aof_damaged(stage: ChaosDeployment) -> AsyncIterator[None]:
    """Redis alone dies, and the server that runs it must repair its files."""
    redis = stage.redis
    assert isinstance(redis, EmbeddedRedis)
    redis.freeze()
    redis.damage_aof()
    redis.kill()
    await to_thread(redis.wait_healthy)
    yield


@fault("embedded", limit=15, dating=Dating.LOST, closes_sockets=True)
async def power_cut(stage: ChaosDeployment) -> AsyncIterator[None]:
    """Everything dies, and the AOF is left with zeros at its end."""
    [server], redis = stage.nodes, stage.redis
    assert isinstance(redis, EmbeddedRedis)
    await to_thread(server.kill)
    redis.damage_aof()
    await to_thread(server.start)
    yield
