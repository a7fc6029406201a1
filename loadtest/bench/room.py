"""What a viewer costs: fill, idle, then push, in the same way for every server."""

import asyncio
import time
from collections.abc import Sequence

from loadtest.bench.costs import Prices, Work
from loadtest.bench.results import Figures
from loadtest.bench.setup import (
    PING_INTERVAL,
    PUSH_INTERVAL,
    SETTLE_SECONDS,
    BenchSetup,
    require_exact,
)
from loadtest.crowd import Crowds
from loadtest.crowd.delay import percentile_ms
from loadtest.deployment import Deployment
from loadtest.errors import LoadError
from loadtest.meter import Meter, Usage
from loadtest.peers.install import Peer
from loadtest.rig import Process, Server
from loadtest.swarm import room_names

ROOM = "bench"
TIMERS = {"push_interval": PUSH_INTERVAL, "ping_interval": PING_INTERVAL}
# These join before anything is read, so that what a server loads on first use is not per viewer.
WARM_UP = 50
PROBES = 8
MICRO = 1e6


class Run:
    """One crowd on one server."""

    def __init__(self, server: Process, crowd: Crowds, rooms: Sequence[str]) -> None:
        self._server = Meter([server.pid])
        self._crowd_meter = Meter(crowd.pids)
        self._crowd = crowd
        self._rooms = rooms
        self.viewers = len(rooms) - WARM_UP
        self.figures: Figures = {}
        # Of a core. It is taken out of Redis's costs.
        self.redis_idle = 0.0

    async def work(self) -> Work:
        totals, usage = await self._crowd.totals(), self._server.read()
        crowd_cpu = self._crowd_meter.read().cpu
        return Work(usage.seconds, usage.cpu, totals.joins, totals.pushes, totals.pings, crowd_cpu)

    async def fill(self, deployment: Deployment | None = None) -> Work:
        """The span runs on until our archiver has stored the joins, as that is their cost too."""
        await self._crowd.join(self._rooms[:WARM_UP])
        await require_exact(self._crowd)
        self._empty_bytes = self._server.resident_bytes()
        self._empty_node_bytes = self._server.resident_bytes_without_children()
        if deployment:
            redis = Meter([deployment.redis.pid])
            redis_before, redis_bytes = redis.read(), deployment.redis_bytes()
        before = await self.work()
        await self._crowd.join(self._rooms[WARM_UP:])
        joining = await self.work() - before
        # Only those who got in are joins, so each one's price includes its share of the refusals.
        self.figures["fill_shed"] = (await self._crowd.totals()).shed
        self.figures["joins_per_second"] = joining.joins / joining.seconds
        self.figures["crowd_fill_share"] = joining.crowd_cpu / joining.seconds
        await require_exact(self._crowd)
        if deployment:
            await deployment.archived()
            self._redis_filling = redis.read() - redis_before
            self.figures["redis_bytes"] = (deployment.redis_bytes() - redis_bytes) / self.viewers
        return await self.work() - before

    async def idle(self, seconds: float, deployment: Deployment | None = None) -> Work:
        before = await self.work()
        if deployment:
            load, _ = await asyncio.gather(deployment.idle_load(), asyncio.sleep(seconds))
            self.figures["redis_idle_commands"] = load.commands_per_second
            self.figures["redis_idle_percent"] = load.core_share * 100
            self.redis_idle = load.core_share
        else:
            await asyncio.sleep(seconds)
        idle = await self.work() - before
        if not idle.pings:
            raise LoadError(f"no viewer was pinged in {seconds} s")
        self.figures["idle_us"] = idle.share * PING_INTERVAL / len(self._rooms) * MICRO
        return idle

    async def push(self, idle: Work) -> Prices:
        """One newcomer at a time, each once the room has heard of the last and has rested."""
        await self._crowd.start_timing()
        before = await self.work()
        for _ in range(PROBES):
            heard = (await self._crowd.totals()).pushes + len(self._rooms)
            deadline = time.monotonic() + SETTLE_SECONDS
            await self._crowd.join([ROOM])
            while (await self._crowd.totals()).pushes < heard and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
            await asyncio.sleep(PUSH_INTERVAL + 0.05)
        pushing = await self.work() - before
        await require_exact(self._crowd)
        prices, delays = Prices.solve(pushing, idle), await self._crowd.delays()
        self.figures |= {
            "push_us": prices.push * MICRO,
            "ping_us": prices.ping * MICRO,
            "crowd_frame_us": pushing.crowd_cpu / (pushing.pushes + pushing.pings) * MICRO,
            "last_viewer_p50_ms": percentile_ms(delays, 50),
            "last_viewer_p99_ms": percentile_ms(delays, 99),
        }
        return prices

    def weigh(self) -> float:
        return (self._server.resident_bytes() - self._empty_bytes) / self.viewers

    def weigh_node(self) -> float:
        grown = self._server.resident_bytes_without_children() - self._empty_node_bytes
        return grown / self.viewers

    async def empty(self, deployment: Deployment) -> Figures:
        """Everybody leaves. Gives Redis's costs of the fill and of this."""
        redis = Meter([deployment.redis.pid])
        leavers, before = (await self._crowd.totals()).connected, redis.read()
        await self._crowd.leave()
        await deployment.emptied()
        join = self._busy(self._redis_filling) / self.viewers * MICRO
        leave = self._busy(redis.read() - before) / leavers * MICRO
        return {"redis_join_us": join, "redis_leave_us": leave, "redis_visit_us": join + leave}

    def _busy(self, redis: Usage) -> float:
        return redis.cpu - self.redis_idle * redis.seconds

    async def whole(
        self, idle_seconds: float, deployment: Deployment | None = None
    ) -> tuple[Figures, Prices]:
        filling = await self.fill(deployment)
        prices = await self.push(await self.idle(idle_seconds, deployment))
        totals = {"join_us": prices.per_join(filling) * MICRO, "memory_bytes": self.weigh()}
        if deployment:
            totals["node_memory_bytes"] = self.weigh_node()
        return self.figures | totals, prices


async def peer_room(bench: BenchSetup, peer: Peer) -> Figures:
    with bench.peer(peer) as server:
        async with bench.crowd([server], socket_io=peer.socket_io) as crowd:
            run = Run(server, crowd, [ROOM] * bench.viewers)
            figures, _ = await run.whole(2 if peer.pings_evenly else PING_INTERVAL)
            return figures


async def our_room(bench: BenchSetup, kind: type[Server] = Server) -> Figures:
    with bench.ours(1, kind, **TIMERS) as (deployment, servers):
        async with bench.crowd(servers) as crowd:
            run = Run(servers[0], crowd, [ROOM] * bench.viewers)
            figures, prices = await run.whole(PING_INTERVAL, deployment)
            bench.redis_idle[kind] = run.redis_idle
            if kind is Server:
                bench.prices = prices
            return figures | await run.empty(deployment)


async def token_room(bench: BenchSetup) -> Figures:
    with bench.ours(1, **TIMERS) as (deployment, servers):
        async with bench.crowd(servers, jwt_key=deployment.jwt_key) as crowd:
            run = Run(servers[0], crowd, [ROOM] * bench.viewers)
            filling = await run.fill(deployment)
            prices = bench.prices or await run.push(await run.idle(PING_INTERVAL))
            return {"token_join_us": prices.per_join(filling) * MICRO}


async def lone_viewers(bench: BenchSetup, kind: type[Server] = Server) -> Figures:
    with bench.ours(1, kind, **TIMERS) as (deployment, servers):
        async with bench.crowd(servers) as crowd:
            run = Run(servers[0], crowd, room_names(bench.viewers, ROOM))
            await run.fill(deployment)
            # The first round shows that idle load is as in one room, so the others need not wait.
            if bench.round == 0 or kind not in bench.redis_idle:
                await run.idle(PING_INTERVAL, deployment)
                bench.redis_idle[kind] = run.redis_idle
            run.redis_idle = bench.redis_idle[kind]
            figures = {
                name: run.figures.get(name)
                for name in ("idle_us", "redis_idle_commands", "fill_shed")
            }
            figures["memory_bytes"] = run.weigh()
            figures |= await run.empty(deployment)
            return {f"lone_{name}": value for name, value in figures.items()}
