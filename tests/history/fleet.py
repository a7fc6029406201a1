"""Several nodes on a history harness, each with a connection to Redis that the test can cut.

The nodes call only the shard of ROOMS, which keeps a long outage quick.
"""

import shutil
from contextlib import suppress
from time import monotonic

from loadtest.rig import Proxy
from loadtest.rig.process import free_port, release_port
from presence_ws.core.errors import StoreUnavailable
from presence_ws.presence.registry import Registry
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import connect
from tests.history.harness import IgnoringListener
from tests.store.harness import SHARD, TIMEOUT, names
from tests.support import PATIENCE

ROOMS = names("show", 2)
SHOW = ROOMS[0]


class FleetNode:
    def __init__(self, harness, line, link):
        self.line = line
        self.registry = Registry()
        sync = Sync(Store(link, harness.settings, clock=lambda: harness.now), self.registry)
        sync.rooms = sync.moderation = IgnoringListener()
        self._shard = sync.shards[SHARD]

    def join(self, *viewers, room=SHOW):
        for viewer in viewers:
            self.registry.join(room, viewer, "online")

    def leave(self, *viewers, room=SHOW):
        for viewer in viewers:
            self.registry.leave(room, viewer, "online")

    def beat(self, viewer, status="online", room=SHOW):
        self.registry.beat(room, viewer, status, monotonic() + TIMEOUT / 1000, None)

    async def call(self):
        """As the shard's loop would: a failure is tried again at once."""
        for _ in range(2):
            with suppress(StoreUnavailable):
                await self._shard.call()
                while self._shard.lease.has_work():
                    await self._shard.call()
                return


class Fleet:
    def __init__(self, harness, redis, stack):
        self.harness, self.redis, self._stack = harness, redis, stack
        self.nodes = []
        self.began = harness.now
        self._nowhere = free_port()
        stack.callback(release_port, self._nowhere)

    async def start_node(self, *, behind_line=False):
        line = self._stack.enter_context(Proxy(self.redis.port)) if behind_line else None
        link = await connect(f"redis://{(line or self.redis).address}", timeout=PATIENCE)
        self._stack.push_async_callback(link.close)
        node = FleetNode(self.harness, line, link)
        self.nodes.append(node)
        await node.call()
        return node

    def cut_off(self, node):
        node.line.target_port = self._nowhere
        node.line.cut()

    def let_in(self, node):
        node.line.target_port = self.redis.port

    async def wait(self, seconds, stride=2):
        end = self.harness.now + round(seconds * 1000)
        while True:
            for node in self.nodes:
                await node.call()
            if self.harness.now >= end:
                return
            self.harness.now = min(end, self.harness.now + stride * 1000)

    async def settle(self):
        """Forty seconds, in which the archiver gets all that it asks for."""
        for _ in range(2):
            await self.wait(20)
            await self.harness.archive()

    def snapshot(self):
        self.redis.call("SAVE")
        shutil.copy(self.redis.folder / "dump.rdb", self.redis.folder / "snapshot")

    def stop_redis(self, keeping="its data"):
        """`keeping` may also be "nothing", or "a snapshot" that was taken before."""
        if keeping == "its data":
            self.snapshot()
        self.redis.kill()
        (self.redis.folder / "dump.rdb").unlink(missing_ok=True)
        if keeping != "nothing":
            shutil.copy(self.redis.folder / "snapshot", self.redis.folder / "dump.rdb")

    async def start_redis(self):
        self.redis.start()
        # The archiver's first call may find its old connection closed.
        with suppress(StoreUnavailable):
            await self.harness.store.link.command("GET", "anything")

    def spans(self, viewer=None, room=SHOW):
        """Each visit's start and end, in seconds since the fleet's start. None is no end yet."""
        moment = self.harness.moment
        return [
            tuple(at and (moment(at) - self.began) / 1000 for at in (v["joined_at"], v["left_at"]))
            for v in self.harness.visits(room, viewer=viewer)
        ]
