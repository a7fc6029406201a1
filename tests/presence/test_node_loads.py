"""What a node learns of the others before it moves a socket their way."""

import asyncio

import pytest

from presence_ws.presence.balance import NodeLoad
from presence_ws.presence.nodes import NodeDirectory
from presence_ws.presence.store import Store
from presence_ws.redis.link import connect
from presence_ws.settings import Settings
from tests.support import eventually

pytestmark = pytest.mark.without_history


@pytest.fixture
async def directory(own_redis, prefix):
    link = await connect(own_redis.url, timeout=1)
    settings = Settings(prefix=prefix)
    yield NodeDirectory(Store(link, settings), settings, lambda: NodeLoad(0, 0, 1, True))
    await link.close()


async def test_a_node_that_is_full_silent_or_draining_takes_nobody(
    directory, serve, own_redis, join, room
):
    server = serve(redis=own_redis.url, max_connections=3, drain=5)

    async def shows(load):
        async def check():
            loads = await directory.loads()
            assert [loads[node] for node in loads if node != directory.id] == [load]
            return True

        await eventually(check, interval=0.02)

    await shows(NodeLoad(sockets=0, joins=0, spare=2, is_fit=True))
    viewers = [await join(server, room) for _ in range(2)]
    await shows(NodeLoad(sockets=2, joins=2, spare=0, is_fit=True))
    server.freeze()
    await shows(NodeLoad(sockets=2, joins=2, spare=0, is_fit=False))
    server.resume()
    await shows(NodeLoad(sockets=2, joins=2, spare=0, is_fit=True))

    # The drain lasts while a client has yet to hang up.
    viewers[0].socket.transport.pause_reading()
    stopping = asyncio.create_task(asyncio.to_thread(server.stop))
    await shows(NodeLoad(sockets=0, joins=2, spare=2, is_fit=False))
    await viewers[0].abort()
    await stopping

    own_redis.kill()
    assert await directory.loads() == {}
