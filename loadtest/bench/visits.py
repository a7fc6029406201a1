"""What a visit costs, in the same way for every server: a join, its leave, and all they cause."""

import asyncio
import random
import time

from loadtest.bench.costs import Prices, Work
from loadtest.bench.results import Figures
from loadtest.bench.setup import (
    PING_INTERVAL,
    PUSH_INTERVAL,
    ROOM,
    SETTLE_SECONDS,
    BenchSetup,
    require_exact,
)
from loadtest.bench.trial import Trial
from loadtest.crowd.delay import percentile_ms, push_delays
from loadtest.crowd.page import PageCrowd
from loadtest.errors import LoadError
from loadtest.meter import Meter
from loadtest.peers.install import Peer
from loadtest.rig import Server
from loadtest.swarm import room_names

# So many are in a room before its rush and after it. They see the count fall back, and what a
# server loads on first use is not charged to the rush.
RESIDENTS = 50
USERS_ROOM = "bench-users"
PROBES = 8
PER_SECOND = 200
MANY_ROOMS = 1000
# Short, so that rooms stay small and there are few pushes to take out.
STAY_SECONDS = 2
# Enough for a peer whose idle work is spread evenly.
SHORT_IDLE_SECONDS = 2
MICRO = 1e6


async def our_visits(bench: BenchSetup, kind: type[Server] = Server) -> Figures:
    timers = {"push_interval": PUSH_INTERVAL, "ping_interval": PING_INTERVAL}
    with bench.ours(1, kind, **timers) as (deployment, [server]):
        async with PageCrowd(server.url) as crowd:
            trial = Trial(server, deployment, crowd)
            return await Visits(trial, bench.viewers, bench.round).measure()


async def peer_visits(bench: BenchSetup, peer: Peer) -> Figures:
    with bench.peer(peer, PUSH_INTERVAL, PING_INTERVAL) as (deployment, server):
        async with PageCrowd(f"ws://127.0.0.1:{server.port}", peer.dialect) as crowd:
            trial = Trial(server, deployment, crowd, peer)
            return await Visits(trial, bench.viewers, bench.round).measure()


class Visits:
    def __init__(self, trial: Trial, viewers: int, seed: int = 0) -> None:
        self._viewers = viewers
        self._seed = seed
        self._trial = trial
        self._crowd = trial.crowd
        self._figures: Figures = {}
        self._spans: dict[str, Work] = {}

    async def measure(self) -> Figures:
        # A peer without Redis has one room, and knows no users.
        is_whole = "redis" in self._trial.parts
        await self._crowd.join(([ROOM, USERS_ROOM] if is_whole else [ROOM]) * RESIDENTS)
        await self._trial.require_done()
        prices = await self._rush_of_guests()
        if is_whole:
            await self._rush_of_users()
            # One room comes first: history lags, and the work for many would be charged to it.
            await self._steady("room", ["steady"])
            await self._steady("rooms", room_names(MANY_ROOMS, "steady"))
            await self._trial.require_done()
        for shape, span in self._spans.items():
            costs = {part: prices.per_visit(span, part) * MICRO for part in self._trial.parts}
            self._figures |= {f"{shape}_{part}_us": cost for part, cost in costs.items()}
            self._figures[f"{shape}_us"] = sum(costs.values())
        return self._figures | {"visits_shed": (await self._crowd.totals()).shed}

    async def _rush_of_guests(self) -> Prices:
        """While they are in, they also show what it costs to keep a viewer and to push to one."""
        memory, viewers = Meter([self._trial.server.pid]), self._viewers
        resting = await self._idle()
        all_bytes, node_bytes = memory.resident_bytes(), memory.resident_bytes_without_children()
        arriving = await self._arrive(ROOM, "guests")
        prices = Prices(resting, await self._idle(), await self._push())
        self._figures |= {
            "push_us": prices.push * MICRO,
            "idle_us": prices.idle.share * PING_INTERVAL / viewers * MICRO,
            "memory_bytes": (memory.resident_bytes() - all_bytes) / viewers,
        }
        if "history" in self._trial.parts:
            grown = memory.resident_bytes_without_children() - node_bytes
            self._figures["node_memory_bytes"] = grown / viewers
        if "redis" in self._trial.parts:
            few, many = (span.redis_commands / span.seconds for span in (resting, prices.idle))
            self._figures |= {"redis_idle_commands": many, "redis_idle_growth": many / few}
        self._spans["rush_guests"] = arriving + await self._depart()
        return prices

    async def _rush_of_users(self) -> None:
        self._spans["rush_users"] = await self._arrive(USERS_ROOM, "users") + await self._depart()

    def _send(self, who: str) -> None:
        self._crowd.jwt_key = self._trial.deployment.jwt_key if who == "users" else None

    async def _arrive(self, room: str, who: str) -> Work:
        self._send(who)
        deployment, viewers = self._trial.deployment, self._viewers
        redis_bytes, before = deployment.redis_bytes(), await self._trial.work()
        await self._crowd.join([room] * viewers)
        await self._trial.require_done()
        span = await self._trial.work() - before
        if "redis" in self._trial.parts:
            self._figures[f"redis_bytes_{who}"] = (deployment.redis_bytes() - redis_bytes) / viewers
        return span

    async def _depart(self) -> Work:
        before = await self._trial.work()
        self._crowd.leave_newest(self._viewers)
        await self._trial.require_done()
        return await self._trial.work() - before

    async def _idle(self) -> Work:
        peer, seconds = self._trial.peer, PING_INTERVAL
        if peer and peer.pings_evenly:
            seconds = min(seconds, SHORT_IDLE_SECONDS)
        return await self._trial.watch(seconds)

    async def _push(self) -> Work:
        """One newcomer at a time, each once the room has heard of the last and has rested."""
        crowd = self._crowd
        await crowd.start_timing()
        before = await self._trial.work()
        for _ in range(PROBES):
            heard = (await crowd.totals()).pushes + self._viewers
            deadline = time.monotonic() + SETTLE_SECONDS
            await crowd.join([ROOM])
            while (await crowd.totals()).pushes < heard and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
            await asyncio.sleep(PUSH_INTERVAL + 0.05)
        pushing = await self._trial.work() - before
        await require_exact(crowd)
        delays = push_delays([await crowd.timings()])
        self._figures |= {
            "crowd_frame_us": pushing.crowd / (pushing.pushes + pushing.pings) * MICRO,
            "last_viewer_p50_ms": percentile_ms(delays, 50),
            "last_viewer_p99_ms": percentile_ms(delays, 99),
        }
        return pushing

    async def _steady(self, shape: str, rooms: list[str]) -> None:
        """Guests and then users, each watched once leaves come as fast as joins in every part."""
        deployment, is_ours = self._trial.deployment, self._trial.peer is None
        # The archiver works in bursts, and any span of this length holds exactly one.
        window = deployment.archive_interval
        until_gone = STAY_SECONDS + (deployment.grace if is_ours else 0)
        until_stored = until_gone + (window if is_ours else 0)
        # Each room is visited once at the start, so that none is new in the window.
        new_rooms = iter(rooms)
        schedule = random.Random(self._seed)
        # Users follow the guests without a gap, so history is already in its stride.
        for who, lead_in in (("guests", until_stored), ("users", until_gone)):
            self._send(who)
            visits = round((lead_in + window) * PER_SECOND)
            chosen = [next(new_rooms, room) for room in schedule.choices(rooms, k=visits)]
            span, _ = await asyncio.gather(
                self._trial.watch(window, after=lead_in),
                self._crowd.pass_through(chosen, PER_SECOND, STAY_SECONDS),
            )
            if not span.joins:
                raise LoadError("nobody got in")
            self._spans[f"{shape}_{who}"] = span
            self._figures["steady_share"] = max(span.share, self._figures.get("steady_share") or 0)
        # The last visitors stay, to show that the counts came out right.
        self._crowd.hold()
