"""What an operator sees when the Redis that `--redis` names changes under the server."""

from loadtest.rig import Proxy, RedisServer
from presence_ws.presence.keys import shard_key
from tests.launch.processes import command, only_line
from tests.support import eventually


async def test_a_failover_behind_one_address_is_followed(serve, own_redis, join, room):
    """Managed services move a name to the new primary, and the old one closes no connection."""
    with RedisServer() as promoted, Proxy(own_redis.port) as name:
        server = serve(redis=f"redis://{name.address}", database="none")
        viewer = await join(server, room)
        await viewer.sees(1)

        own_redis.call("REPLICAOF", "127.0.0.1", promoted.port)
        await viewer.sees(1, stale=True)
        name.target_port = promoted.port
        await join(server, room)
        await viewer.sees(2)

        await eventually(lambda: "Redis is back" in server.log)
        assert server.log.count("Redis cannot be used") == 1
        assert server.metric("presence_redis_errors_total") > 1


def test_a_newer_format_stops_the_start(shared_redis, prefix, tmp_path):
    shared_redis.call("HSET", shard_key(prefix, 5, "meta"), "format", 999)
    flags = ("--redis", shared_redis.url, "--prefix", prefix, "--data-dir", tmp_path)
    line = only_line(command("serve", "--port", 0, *flags))
    assert "format 999" in line
    assert "upgrade presence-ws" in line
