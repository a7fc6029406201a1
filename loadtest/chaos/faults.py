"""The faults. Each strikes, yields at the moment from which recovery is timed, then tidies up."""

from asyncio import sleep, to_thread
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from loadtest.chaos.stage import TOPOLOGIES, ChaosDeployment
from loadtest.crowd import Crowd, Habits
from loadtest.rig import RedisCluster, RedisSentinel, RedisServer, wait_until

Story = Callable[[ChaosDeployment], AsyncIterator[None]]


@dataclass(frozen=True)
class Fault:
    name: str
    strike: Callable[[ChaosDeployment], AbstractAsyncContextManager[None]]
    topologies: tuple[str, ...]
    # Seconds allowed until every count is exact, at default timers.
    limit: float
    closes_sockets: bool
    churn: bool


FAULTS: list[Fault] = []


def fault(
    *topologies: str, limit: float = 10, closes_sockets: bool = False, churn: bool = True
) -> Callable[[Story], Fault]:
    def register(story: Story) -> Fault:
        strike, where = asynccontextmanager(story), topologies or tuple(TOPOLOGIES)
        FAULTS.append(Fault(story.__name__, strike, where, limit, closes_sockets, churn))
        return FAULTS[-1]

    return register


@fault(limit=15, closes_sockets=True)
async def node_killed(stage: ChaosDeployment) -> AsyncIterator[None]:
    """Its residents reconnect elsewhere. Some others never come back."""
    node = stage.random.choice(stage.nodes)
    async with Crowd(Habits([node.url])) as doomed:
        await doomed.join(stage.audience.busy_rooms * 2)
        await sleep(stage.scale.lease / 10)
        await to_thread(node.kill)
    yield
    await to_thread(node.start)


@fault()
async def node_frozen(stage: ChaosDeployment) -> AsyncIterator[None]:
    """Past its lease, so its viewers rightly leave for a while."""
    node = stage.random.choice(stage.nodes)
    stage.audience.may_dip = True
    node.freeze()
    await sleep(stage.scale.lease * 1.6)
    node.resume()
    yield
    stage.audience.may_dip = False


@fault(limit=15, closes_sockets=True)
async def rolling_restart(stage: ChaosDeployment) -> AsyncIterator[None]:
    for node in stage.nodes:
        await to_thread(node.restart)
    yield


@fault()
async def flushall(stage: ChaosDeployment) -> AsyncIterator[None]:
    for primary in stage.redis.primaries:
        primary.call("FLUSHALL")
    yield


@fault()
async def script_flush(stage: ChaosDeployment) -> AsyncIterator[None]:
    for primary in stage.redis.primaries:
        primary.call("SCRIPT", "FLUSH")
    yield


@fault()
async def redis_restarted_empty(stage: ChaosDeployment) -> AsyncIterator[None]:
    primary = stage.random.choice(stage.redis.primaries)
    await to_thread(primary.kill)
    (primary.folder / "dump.rdb").unlink(missing_ok=True)
    await to_thread(primary.start)
    await to_thread(stage.redis.wait_writable)
    yield


@fault()
async def redis_restarted_from_old_snapshot(stage: ChaosDeployment) -> AsyncIterator[None]:
    primary = stage.random.choice(stage.redis.primaries)
    await to_thread(primary.call, "SAVE")
    await sleep(stage.scale.lease / 2)
    await to_thread(primary.kill)
    await to_thread(primary.start)
    await to_thread(stage.redis.wait_writable)
    yield


@fault("standalone")
async def redis_down(stage: ChaosDeployment) -> AsyncIterator[None]:
    """It saves as it stops, as in an upgrade."""
    [redis] = stage.redis.primaries
    redis.call("CONFIG", "SET", "shutdown-on-sigterm", "save")
    await to_thread(redis.stop)
    await sleep(stage.random.uniform(*stage.scale.outage))
    await to_thread(redis.start)
    yield


@fault()
async def redis_frozen(stage: ChaosDeployment) -> AsyncIterator[None]:
    """Under Sentinel or Cluster a replica takes over, and the old primary wakes unaware of it."""
    primary = stage.random.choice(stage.redis.primaries)
    primary.freeze()
    await sleep(stage.random.uniform(*stage.scale.outage))
    primary.resume()
    yield


@fault("standalone")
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
    for primary in stage.redis.primaries:
        primary.call("CLIENT", "KILL", "TYPE", "pubsub")
    yield


@fault("sentinel", "cluster")
async def primary_killed(stage: ChaosDeployment) -> AsyncIterator[None]:
    primary: RedisServer = stage.random.choice(stage.redis.primaries)
    await to_thread(primary.kill)
    await to_thread(stage.redis.wait_writable)
    yield
    await to_thread(primary.start)


@fault("sentinel")
async def failover_by_command(stage: ChaosDeployment) -> AsyncIterator[None]:
    assert isinstance(stage.redis, RedisSentinel)
    await to_thread(stage.redis.fail_over)
    yield


@fault("cluster")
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
