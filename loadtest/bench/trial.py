"""One crowd of pages on one server: what the server has spent, and whether it has done its job."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from loadtest.bench.costs import Work
from loadtest.bench.setup import require_exact
from loadtest.crowd.page import PageCrowd
from loadtest.deployment import Deployment, commands_run
from loadtest.errors import LoadError
from loadtest.meter import exact_cpu_seconds
from loadtest.peers.install import Peer
from loadtest.rig import Process


@dataclass(frozen=True)
class Trial:
    server: Process
    deployment: Deployment
    crowd: PageCrowd
    # None for presence-ws and its release.
    peer: Peer | None = None

    @property
    def parts(self) -> Sequence[str]:
        if self.peer is None:
            return ["node", "history", "redis"]
        return ["node", "redis"] if self.peer.presence_keys else ["node"]

    async def work(self) -> Work:
        """All so far. The difference of two is a span."""
        totals, redis = await self.crowd.totals(), self.deployment.redis
        if not self.server.running:
            raise LoadError(f"the server has exited:\n{self.server.log[-1000:]}")
        node, *helpers = self.server.family()
        return Work(
            seconds=time.monotonic(),
            joins=totals.joins,
            pushes=totals.pushes,
            pings=totals.pings,
            node=exact_cpu_seconds(node),
            history=sum(map(exact_cpu_seconds, helpers)),
            redis=exact_cpu_seconds(psutil.Process(redis.pid)),
            crowd=time.process_time(),
            redis_commands=commands_run(redis),
        )

    async def watch(self, seconds: float, after: float = 0) -> Work:
        await asyncio.sleep(after)
        before = await self.work()
        await asyncio.sleep(seconds)
        return await self.work() - before

    async def require_done(self) -> None:
        """Wait until every count is right, and the server has stored all that it should."""
        await require_exact(self.crowd)
        totals = await self.crowd.totals()
        if self.peer is None:
            await self.deployment.stored(totals.connected, totals.joins - totals.connected)
        elif keys := self.peer.presence_keys:
            redis = self.deployment.redis
            present = sum(redis.call("ZCARD", key) for key in redis.call("KEYS", keys))
            if present != totals.connected:
                raise LoadError(f"Redis holds {present} viewers, not {totals.connected}")
