"""A Redis that somebody else looks after, and that others use too."""

import pytest

from presence_ws.store.keys import notification_channel

pytestmark = pytest.mark.without_history


async def test_an_account_without_dangerous_commands_is_enough(own_redis, serve, join, room):
    own_redis.call("ACL", "SETUSER", "app", "on", ">word", "~*", "&*", "+@all", "-@dangerous")
    servers = [serve(redis=f"redis://app:word@{own_redis.address}") for _ in range(2)]
    viewers = [await join(server, room) for server in servers]
    for viewer in viewers:
        await viewer.sees(2)


async def test_a_stray_message_on_the_channel_is_ignored(shared_redis, prefix, serve, join, room):
    server = serve()
    viewer = await join(server, room)
    await viewer.sees(1)
    for message in (b"hello", b"\xff\n0", b"node\n99", b"node\nshard"):
        assert shared_redis.call("PUBLISH", notification_channel(prefix, 0), message) == 1
    await join(server, room)
    await viewer.sees(2)
    assert "Traceback" not in server.log
