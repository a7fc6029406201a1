"""What a shard makes of its server's backups, promotions, memory and evictions."""

import random

import pytest

from loadtest.rig import RedisServer, wait_until
from presence_ws.core.errors import StoreUnavailable
from presence_ws.features.counts.store import add_to_counter
from presence_ws.features.erasure.store import erase_room
from presence_ws.features.moderation.store import kick
from presence_ws.redis.link import connect
from tests.presence.harness import (
    DAY,
    GRACE,
    LEASE,
    MEMBER_GLOBS,
    MEMBER_ROOM,
    RENEWAL,
    ROOMS,
    ShardHarness,
    names,
)
from tests.support import PATIENCE

LOBBY, STUDIO = ROOMS


@pytest.fixture
async def harness(own_redis, prefix):
    link = await connect(own_redis.url, timeout=PATIENCE)
    yield ShardHarness(link, prefix)
    await link.close()


def replid(redis):
    return redis.info("replication")["master_replid"]


async def test_a_first_replica_or_backup_changes_nothing(harness, own_redis):
    node = await harness.node()
    epoch, before = node.lease.epoch, replid(own_redis)
    with RedisServer("--replicaof", "127.0.0.1", str(own_redis.port)):
        wait_until(lambda: replid(own_redis) != before, "a new replication id")
    harness.now += RENEWAL
    reply = await node.call()
    assert (reply["epoch"], reply["recovering"]) == (epoch, False)
    assert (await harness.state()).events == []
    assert (await harness.redis("HGET", "group", "replid")).decode() == replid(own_redis)


async def test_a_server_that_was_a_replica_meanwhile_may_have_lost_data(harness, own_redis):
    node = await harness.node()
    epoch = node.lease.epoch
    with RedisServer("--replicaof", "127.0.0.1", str(own_redis.port)) as other:
        wait_until(lambda: other.call("DBSIZE"), "the copy")
        other.call("REPLICAOF", "NO", "ONE")
        own_redis.call("REPLICAOF", "127.0.0.1", other.port)
        wait_until(lambda: replid(own_redis) == replid(other), "the copy back")
        own_redis.call("REPLICAOF", "NO", "ONE")
    harness.now += RENEWAL
    reply = await node.call()
    assert reply["recovering"] and reply["epoch"] != epoch


def evict_a_stranger(redis, policy):
    """Raise the count of evictions by taking a key that is not ours."""
    redis.call("SET", "stranger", "x" * 4_000_000, "EX", 1000)
    used = int(redis.info("memory")["used_memory"])
    # Redis chooses among a sample, and the stranger must be in it.
    redis.call("CONFIG", "SET", "maxmemory-samples", 64)
    redis.call("CONFIG", "SET", "maxmemory-policy", "volatile-ttl", "maxmemory", used - 1_000_000)
    wait_until(lambda: not redis.call("EXISTS", "stranger"), "the eviction")
    redis.call("CONFIG", "SET", "maxmemory", 0, "maxmemory-policy", policy)


async def test_members_have_no_key_that_an_eviction_of_keys_that_expire_could_take(harness):
    harness = ShardHarness(harness.link, harness.settings.prefix, members_room=MEMBER_GLOBS)
    node, [user] = await harness.node(), names("user", 1)
    node.join(MEMBER_ROOM, user, info='{"name":"Ann"}')
    node.set_state(MEMBER_ROOM, user, '{"typing":true}')
    before = await node.window(MEMBER_ROOM)
    for key in await harness.whole_keys():
        if await harness.link.command("PTTL", key) > 0:
            await harness.link.command("DEL", key)
    assert await node.window(MEMBER_ROOM) == before


async def test_a_room_that_lists_no_members_costs_no_command_for_them(harness, own_redis):
    async def commands_of_a_visit(prefix, **flags):
        shard = ShardHarness(harness.link, prefix, **flags)
        node, [user, beater] = await shard.node(), names("user", 2)
        own_redis.call("CONFIG", "RESETSTAT")
        node.join(LOBBY, user, info='{"name":"Ann"}')
        node.beat(LOBBY, beater, info='{"name":"Bob"}')
        await node.sync()
        node.leave(LOBBY, user)
        await shard.wait(2 * LEASE, node)
        return {name: row.split(",")[0] for name, row in own_redis.info("commandstats").items()}

    without = await commands_of_a_visit("without")
    assert "cmdstat_zadd" in without
    assert await commands_of_a_visit("with", members_room=MEMBER_GLOBS) == without


@pytest.mark.parametrize("seed", range(8))
async def test_whichever_keys_are_evicted_counts_are_stale_and_then_right(harness, own_redis, seed):
    nodes, crowd = [await harness.node(), await harness.node()], names("user", 30)
    # Enough keys of others that the scan takes several calls.
    own_redis.call("MSET", *(part for n in range(3000) for part in (f"other{n}", n)))
    for number, viewer in enumerate(crowd):
        nodes[number % 2].join(ROOMS[number % 3 % 2], viewer)
        nodes[0].join(LOBBY, viewer)
    nodes[1].beat(STUDIO, names("beater", 1)[0])
    await kick(nodes[0].engine, names("pest", 1)[0], None, DAY)
    await harness.wait(RENEWAL, *nodes)
    nodes[0].leave(LOBBY, crowd[1])
    await nodes[0].sync()
    nodes[0].join(LOBBY, crowd[1])
    await nodes[0].sync()
    before = await harness.state()

    chance = random.Random(seed)
    keys = sorted(await harness.whole_keys())
    evict_a_stranger(own_redis, "allkeys-lru")
    own_redis.call("DEL", *(key for key in keys if chance.random() < 0.35))
    for renewals in range(4):
        harness.now += RENEWAL
        for node in nodes:
            await node.sync()
            # Without its own hash, a group rebuilds at once and is right again sooner.
            is_right = renewals >= 2 and (await harness.state()).presence == before.presence
            assert is_right or not node.group.trust.is_whole
    await harness.wait(RENEWAL, *nodes)
    reply = await nodes[0].call()
    assert not (reply["evicting"] or reply["recovering"])
    assert (await harness.state()).presence == before.presence

    for number, viewer in enumerate(crowd):
        nodes[number % 2].leave(ROOMS[number % 3 % 2], viewer)
        nodes[0].leave(LOBBY, viewer)
    await harness.wait(2 * LEASE + GRACE, *nodes)
    assert (await harness.state()).presence == (set(), {}, {}, {}, 0)
    assert own_redis.call("EXISTS", *(f"other{n}" for n in range(3000))) == 3000


async def test_a_policy_that_spares_presence_marks_figures_stale_and_rebuilds_nothing(
    harness, own_redis
):
    node = await harness.node()
    await harness.redis("HSET", "meta", "archived", 7)
    lease = node.lease.name
    evict_a_stranger(own_redis, "volatile-lru")
    harness.now += RENEWAL
    assert (await node.call())["evicting"]
    await harness.wait(2 * RENEWAL, node)
    reply = await node.call()
    assert (reply["evicting"], reply["recovering"], reply["lease"]) == (False, False, lease)
    assert await harness.redis("HGET", "meta", "archived") == b"0", "SQL is asked for the figures"


async def test_a_redis_with_a_limit_is_seen_to_be_full_at_the_next_check(harness, own_redis):
    limit = int(own_redis.info("memory")["used_memory"]) + 10_000_000
    own_redis.call("CONFIG", "SET", "maxmemory", limit)
    node = await harness.node()
    assert not (await node.call())["full"]
    own_redis.call("SETRANGE", "stranger", 10_000_000, "x")
    harness.now += 50
    assert (await node.call())["full"]


async def test_a_full_redis_takes_likes_in_known_rooms_and_no_new_record(harness, own_redis):
    node = await harness.node()
    node.join(LOBBY, names("user", 1)[0])
    await node.sync()
    own_redis.call("CONFIG", "SET", "maxmemory", 100_000)
    harness.now += RENEWAL
    for room in ROOMS:
        node.registry.add_to_counter(room, "likes", 2)
    assert (await node.sync())["full"]
    assert (await node.figures(LOBBY))[3] == {"likes": "2"}
    with pytest.raises(StoreUnavailable, match="maxmemory"):
        await add_to_counter(harness.store, STUDIO, "sales", 1, "key")
    assert not [key for key in await harness.keys() if STUDIO in key or key.startswith("once")]
    await erase_room(harness.store, LOBBY)
