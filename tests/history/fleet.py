"""Several nodes on a history harness, each with a connection to Redis that the test can cut."""

import shutil
from contextlib import suppress

from loadtest.rig import Proxy
from loadtest.rig.process import free_port, release_port
from presence_ws.core.errors import StoreUnavailable
from presence_ws.history.outage_watch import OutageWatch
from presence_ws.history.outages import save_outage
from presence_ws.presence.beats import Beat
from presence_ws.presence.store import Store
from presence_ws.redis.link import connect
from tests.history.harness import ScriptedNode, names
from tests.support import PATIENCE

SHOW = "show"
# Two of one shard, whose curves are drawn again together.
ROOMS = (SHOW, *names("chat", 1))


class FleetNode:
    def __init__(self, harness, line, link):
        self.line = line
        self._database = harness.database
        self._node = ScriptedNode(Store(link, harness.settings, clock=lambda: harness.now))
        self.outages = OutageWatch(self._node.sync)
        self.sync, self.registry, self.stop = self._node.sync, self._node.registry, self._node.stop

    def join(self, *viewers, room=SHOW):
        for viewer in viewers:
            self._node.join(room, viewer)

    def leave(self, *viewers, room=SHOW):
        for viewer in viewers:
            self._node.leave(room, viewer)

    def beat(self, viewer, status="online", room=SHOW):
        self.registry.beats.add(Beat(room, viewer, "tab", status))

    async def call(self):
        """As a running node would: a failure is tried again at once, and then told to SQL."""
        for _ in range(2):
            with suppress(StoreUnavailable):
                await self._node.call()
                break
        if outage := self.outages.check():
            with self._database.writing() as connection:
                save_outage(connection, outage)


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

    def gaps(self):
        """Each one's cause, start and end, in those seconds."""
        return [
            (cause, (since - self.began) / 1000, (until - self.began) / 1000)
            for since, until, cause in self.harness.gaps()
        ]
