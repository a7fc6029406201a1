"""Format 1 is converted in steps, and a node may die after any of them.

tests/release/test_data.py has the figures, shows, keys and events that must come through.
"""

import asyncio
import time
from collections import Counter
from itertools import count, islice

import pytest

from loadtest.rig import RELEASES, RedisCluster, RedisServer
from presence_ws.core.ids import shard_of
from presence_ws.presence.keys import shard_key
from tests.release.support import BANNED, answers, ready, refusal, token, write
from tests.support import eventually
from tests.upgrade.support import (
    LASTING,
    kinds_without_expiry,
    let_hours_pass,
    new_syncs,
    owner,
    seconds,
)
from tests.webhooks.test_events import replay


def in_one_shard(stem, number):
    names = (f"{stem}-{n}" for n in count())
    return list(islice((name for name in names if shard_of(name) == shard_of("troll")), number))


# Each is over a page of one key: of the room's set, of the site's, of `seen` and of the bans.
PRESENT, GONE, BANS = in_one_shard("fan", 510), in_one_shard("gone", 260), in_one_shard("spam", 510)
HALL = "/v1/rooms/hall"


def copy_ban(redis, viewer, others):
    """Banning so many through the API would take too long."""
    key = shard_key("presence", shard_of(viewer), "")
    server = owner(redis, key)
    stamp = int(server.call("ZSCORE", f"{key}orders", f"b{viewer}\n"))
    for n, other in enumerate(others, 1):
        server.call("COPY", f"{key}bans:{viewer}", f"{key}bans:{other}")
        server.call("ZADD", f"{key}orders", stamp - n, f"b{other}\n")


async def convert_with_a_new_node_for_each_step(redis):
    """Returns the most steps that a group took."""
    steps = Counter()
    async with new_syncs(redis, lease=2, grace=0.3) as new_sync:
        for index in range(len(new_sync().groups)):
            while True:
                group = new_sync().groups[index]
                await group.call()
                if group.lease.name:
                    break
                assert group.trust.is_stale
                steps[index] += 1
    return max(steps.values())


@pytest.mark.parametrize(
    ("release", "redis"),
    [(RELEASES[0], RedisCluster), (RELEASES[1], RedisServer)],
    ids=["0.1-cluster", "0.2-single"],
)
async def test_it_survives_the_death_of_a_node_at_every_step(
    install, release, redis, join, operator
):
    async def enter(node, room, users):
        return await asyncio.gather(*(join(node, room, token=token(user)) for user in users))

    installation = install(release, redis)
    async with installation.receiver() as receiver:
        old = await ready(installation.spawn_released(lease=10))
        api = operator(old)
        await enter(old, "hall", PRESENT)
        await enter(old, "side", PRESENT[:1])
        gone = await enter(old, "hall", GONE)
        await api.sees("/v1/site", count=len(PRESENT + GONE))
        await asyncio.gather(*(viewer.close() for viewer in gone))
        await api.sees("/v1/site", count=len(PRESENT))
        await api.sees(HALL, count=len(PRESENT))
        await write(api, "POST", "/v1/viewers/troll/kick", {"ban_seconds": 3600})
        kept = [f"/v1/viewers/{GONE[0]}", f"/v1/viewers/{GONE[-1]}", "/v1/viewers/troll/bans"]
        if release != RELEASES[0]:
            await write(api, "PUT", f"{HALL}/policy", {"capacity": 900, "devices": 2})
            kept.append(f"{HALL}/policy")
        before = {path: await api.read(path) for path in kept}
        # On a Cluster each shard has its own last call, which may be a quiet one's last renewal.
        last_call_after = time.time() - 10 / 5 - 1
        await asyncio.to_thread(old.kill)
        killed_at = time.time()
        copy_ban(installation.redis, "troll", BANS)

        assert await convert_with_a_new_node_for_each_step(installation.redis) >= 3
        # The release's entry in the list of nodes would last a lease.
        nodes = shard_key("presence", 0, "nodes")
        owner(installation.redis, nodes).call("DEL", nodes)
        new = await ready(installation.spawn_present())
        api = operator(new)
        everybody = {"count": 0, "recent": len(PRESENT + GONE)}
        await answers(api, before | {HALL: everybody, "/v1/site": everybody | {"rooms": 0}})
        await answers(api, {HALL: {"total": len(PRESENT + GONE)}, "/v1/rooms": {"items": []}})
        assert await refusal(await join(new, "side", token=token(BANS[-1]))) == BANNED

        def is_at_the_stop(moment):
            return last_call_after <= seconds(moment) <= killed_at

        users = (await write(api, "POST", "/v1/viewers/lookup", {"ids": PRESENT}))["items"]
        assert all(user["status"] == "offline" for user in users)
        assert all(is_at_the_stop(user["last_seen"]) for user in users)

        async def visits_end_at_the_stop():
            visits = (await api.read(f"{HALL}/visits", limit=1000))["items"]
            assert sorted(visit["viewer"] for visit in visits) == sorted(PRESENT + GONE)
            ends = [visit["left_at"] for visit in visits if visit["viewer"] in PRESENT]
            return all(ends) and all(map(is_at_the_stop, ends))

        await eventually(visits_end_at_the_stop)
        await eventually(lambda: len(receiver.events(type="room.vacated")) == 2)
        await eventually(lambda: len(receiver.events(type="viewer.offline")) == len(PRESENT + GONE))
        assert replay(receiver.events()) == ({}, set())
        ends = [each for each in receiver.events(type="viewer.left") if each["viewer"] in PRESENT]
        assert len(ends) == len(PRESENT) + 1 and all(is_at_the_stop(each["at"]) for each in ends)
        assert await asyncio.to_thread(new.stop) == 0

    assert {"bans", "orders", "departed", "seen"} <= kinds_without_expiry(installation.redis)
    await let_hours_pass(installation.redis)
    assert kinds_without_expiry(installation.redis) - LASTING == set()


async def test_a_part_of_a_cluster_that_is_away_is_converted_when_it_returns(
    install, join, operator
):
    installation = install(RELEASES[1], RedisCluster)
    cluster = installation.redis
    # It has the list of nodes too.
    away = cluster.owner(shard_key("presence", 0, "nodes"))
    rooms = {}
    for room in (f"room-{n}" for n in range(20)):
        rooms.setdefault(cluster.owner(shard_key("presence", shard_of(room), "")) is away, room)
    far, near = rooms[True], rooms[False]

    old = await ready(installation.spawn_released())
    for room in (far, near):
        await (await join(old, room, guest="ann")).sees(1)
        await write(operator(old), "POST", f"/v1/rooms/{room}/counters/likes", {"by": 3})
    away.call("SAVE")
    away.kill()
    new = installation.spawn_present()
    await eventually(lambda: "their list is out of reach" in new.log)
    await (await join(old, near, guest="bob")).sees(2)
    await asyncio.to_thread(old.kill)

    await ready(new)
    await (await join(new, near, guest="cy")).sees(1, total=3, counters={"likes": 3})
    viewer = await join(new, far, guest="cy")
    await viewer.sees(stale=True)
    await asyncio.to_thread(away.start)
    await viewer.sees(1, total=2, counters={"likes": 3})
    await operator(new).sees("/v1/site", count=1)
