"""A whole deployment on loopback, with an audience in it."""

import asyncio
import random
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import httpx

from loadtest.chaos.audience import PATIENCE, Audience
from loadtest.crowd import Habits
from loadtest.rig import Proxy, RedisCluster, RedisSentinel, RedisServer, Server
from presence_ws.settings import Settings

Redis = RedisServer | RedisSentinel | RedisCluster

TOPOLOGIES: Mapping[str, Callable[[float], Redis]] = {
    "standalone": lambda failure_after: RedisServer(),
    "sentinel": lambda failure_after: RedisSentinel(failure_after=failure_after),
    "cluster": lambda failure_after: RedisCluster(3, 1, failure_after=failure_after),
}


@dataclass(frozen=True)
class Scale:
    viewers: int
    # Joins a second, and as many leaves.
    churn: float
    nodes: int = 3
    # Seconds that Redis stays away, at least and at most.
    outage: tuple[float, float] = (5, 60)
    # Seconds until Sentinel or Cluster gives a server up.
    failure_after: float = 5
    # Flags of `serve` that differ from the defaults.
    timers: Mapping[str, float] = field(default_factory=dict)

    @property
    def lease(self) -> float:
        return self.timers.get("lease", Settings().lease)


@dataclass(frozen=True)
class ChaosDeployment:
    scale: Scale
    redis: Redis
    # Between the nodes and a standalone Redis. The other kinds announce their own addresses.
    proxy: Proxy | None
    nodes: list[Server]
    audience: Audience
    random: random.Random
    http: httpx.AsyncClient

    async def site_count(self) -> int | None:
        """From the viewer side of the holds, which no room's count shows. None unless fresh."""
        node = next(node for node in self.nodes if node.running)
        key = {"Authorization": f"Bearer {node.api_key}"}
        answer = (await self.http.get(f"{node.url}/v1/site", headers=key)).json()
        return None if answer.get("stale") else answer.get("count")


@asynccontextmanager
async def staged(topology: str, scale: Scale, seed: int = 0) -> AsyncIterator[ChaosDeployment]:
    async with AsyncExitStack() as stack:
        redis = TOPOLOGIES[topology](scale.failure_after)
        stack.enter_context(redis)
        proxy = stack.enter_context(Proxy(redis.port)) if isinstance(redis, RedisServer) else None
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        flags = {
            "redis": f"redis://{proxy.address}" if proxy else redis.url,
            "database": f"sqlite:///{folder}/history.db",
            **scale.timers,
        }
        nodes = [Server() for _ in range(scale.nodes)]
        for node in nodes:
            stack.callback(node.close)
            node.flags |= flags
            node.spawn()
        for node in nodes:
            await asyncio.to_thread(node.wait_ready)
        habits = Habits(
            [node.url for node in nodes], reconnect=True, retry_within=scale.lease / 10, seed=seed
        )
        audience = await stack.enter_async_context(Audience(habits, scale.viewers))
        http = await stack.enter_async_context(httpx.AsyncClient(timeout=PATIENCE, trust_env=False))
        yield ChaosDeployment(scale, redis, proxy, nodes, audience, random.Random(seed), http)
