"""Redis fails under a churning audience, whose every count is checked on arrival."""

import asyncio
from collections import Counter

import pytest

from loadtest.chaos import faults
from loadtest.chaos.audience import room_on_each_shard
from loadtest.rig import RedisCluster
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.presence.keys import shard_key
from tests.cluster.conftest import SCALE, TIMERS, survives
from tests.support import eventually

# Long enough for the leases from before a fault to run out.
AFTERMATH = SCALE.lease * 1.3

pytestmark = pytest.mark.timeout(600)


async def test_redis_loses_its_scripts_then_its_data_and_nobody_notices(deploy):
    deployment = await deploy()
    await survives(deployment, faults.script_flush)
    assert not any(node.metric("presence_refills_total") for node in deployment.nodes)
    await survives(deployment, faults.flushall)
    assert all(node.metric("presence_refills_total") >= SHARDS for node in deployment.nodes)
    await survives(deployment, faults.redis_restarted_empty)
    await survives(deployment, faults.redis_restarted_from_old_snapshot, linger=AFTERMATH)


@pytest.mark.parametrize("outage", [faults.redis_down, faults.redis_frozen], ids=lambda f: f.name)
async def test_viewers_stay_and_newcomers_enter_while_redis_is_away(deploy, join, outage):
    deployment = await deploy()
    node, room = deployment.nodes[0], deployment.audience.busy_rooms[0]
    screen = await join(node, room, observe=1)
    await screen.sees()

    async def meanwhile():
        await screen.sees(stale=True)
        newcomer = await join(node, "opened-in-the-dark", guest="newcomer")
        assert (await newcomer.sees(stale=True))["count"] == 1
        await newcomer.close()

    await asyncio.gather(survives(deployment, outage, linger=AFTERMATH), meanwhile())
    await screen.sees(stale=False)


async def test_counts_arrive_without_pubsub_and_its_connection_is_replaced(deploy):
    deployment = await deploy()
    await survives(deployment, faults.pubsub_black_holed)
    for node in deployment.nodes:
        await eventually(lambda node=node: node.metric("presence_bell_reconnects_total") >= 1)
        assert node.metric("presence_bell_connected") == 1


async def test_sentinel_replaces_a_killed_primary(deploy):
    deployment = await deploy("sentinel")
    old = deployment.redis.primary
    await survives(deployment, faults.primary_killed, linger=AFTERMATH)
    assert deployment.redis.primary is not old


async def test_sentinel_replaces_a_primary_that_still_accepts_writes(deploy):
    deployment = await deploy("sentinel")
    await survives(deployment, faults.failover_by_command, linger=AFTERMATH)


async def test_cluster_slots_move_and_then_a_primary_is_killed(deploy):
    deployment = await deploy("cluster")
    await survives(deployment, faults.slots_moved)
    await asyncio.to_thread(deployment.redis.wait_healthy)
    await survives(deployment, faults.primary_killed, linger=AFTERMATH)


async def test_rooms_are_spread_evenly_and_a_dead_primary_takes_only_its_own(serve, join, prefix):
    with RedisCluster() as cluster:
        node, rooms = serve(redis=cluster.url, **TIMERS), room_on_each_shard("hall")
        owners = {room: cluster.owner(shard_key(prefix, shard_of(room), "")) for room in rooms}
        assert sorted(Counter(owners.values()).values()) == [10, 11, 11]
        viewers = {room: await join(node, room) for room in rooms}
        for viewer in viewers.values():
            await viewer.sees(1)

        dead = cluster.servers[0]
        dead.kill()
        for room in rooms:
            await join(node, room)
        for room, viewer in viewers.items():
            await (viewer.sees(1, stale=True) if owners[room] is dead else viewer.sees(2))

        await asyncio.to_thread(dead.start)
        for viewer in viewers.values():
            await viewer.sees(2)
