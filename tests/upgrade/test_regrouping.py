"""Keys that are copied between a single server and a Cluster fall into other groups."""

import asyncio

from redis import Redis

from loadtest.rig import RELEASES, RedisCluster, RedisServer
from loadtest.rig.process import HOST
from tests.release.support import BANNED, answers, page, ready, refusal, token, write
from tests.support import eventually
from tests.upgrade.support import LASTING, kinds_without_expiry, let_hours_pass, owner

HALL = "/v1/rooms/hall"


def move_keys(source, target):
    for primary in source.primaries:
        with Redis(HOST, primary.port) as raw:
            for key in primary.call("KEYS", "*"):
                if value := raw.dump(key):
                    owner(target, key).call("RESTORE", key, max(0, raw.pttl(key)), value)
        primary.call("FLUSHALL")


async def test_data_goes_to_a_cluster_and_back_and_there_again(install, join, operator):
    single, cluster = (install(RELEASES[-1], kind) for kind in (RedisServer, RedisCluster))
    homes, users = [single, cluster, single, cluster], []
    for turn, installation in enumerate(homes, 1):
        if turn > 1:
            move_keys(homes[turn - 2].redis, installation.redis)
        node = await ready(installation.spawn_present(lease=1, webhook_url=None))
        api = operator(node)
        if turn == 1:
            await write(api, "POST", "/v1/viewers/troll/kick", {"ban_seconds": 3600})
            await write(api, "PUT", f"{HALL}/policy", {"devices": 2})
        users.append(f"user-{turn}")
        await (await join(node, "hall", token=token(users[-1]))).sees(1, total=turn)
        await write(api, "POST", f"{HALL}/counters/likes", {"by": 1})
        expected = {
            "/v1/site": {"count": 1, "connections": 1, "rooms": 1},
            f"{HALL}/policy": {"devices": 2},
            f"{HALL}/stats": {"pv": turn, "uv": turn, "counters": {"likes": turn}},
            f"{HALL}/visits": page("viewer", *users),
        }
        await answers(api, expected)
        assert await refusal(await join(node, "hall", token=token("troll"))) == BANNED

        async def only_the_newest_visit_is_open(api=api):
            *earlier, newest = (await api.read(f"{HALL}/visits"))["items"]
            return all(visit["left_at"] for visit in earlier) and not newest["left_at"]

        await eventually(only_the_newest_visit_is_open)
        await asyncio.to_thread(node.kill)

    await let_hours_pass(cluster.redis)
    assert kinds_without_expiry(cluster.redis) - LASTING == set()
