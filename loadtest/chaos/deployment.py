"""A whole deployment on loopback, with an audience in it."""

import asyncio
import base64
import random
import secrets
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import httpx
import psutil

from loadtest.chaos.audience import PATIENCE, Audience
from loadtest.chaos.devices import DeviceScene
from loadtest.chaos.health import ChaosApi, HealthCheck, ResetReceiver
from loadtest.chaos.line import LineScene
from loadtest.chaos.members import ROOM_STEM
from loadtest.chaos.pages import Scene
from loadtest.chaos.record import StayRecord
from loadtest.chaos.scale import Scale
from loadtest.chaos.seats import Strangers
from loadtest.crowd import CrowdOptions
from loadtest.rig import Proxy, RedisCluster, RedisSentinel, RedisServer, Server
from loadtest.rig.databases import Postgres
from loadtest.rig.embedded import EmbeddedRedis
from loadtest.rig.process import HOST

Primary = RedisServer | EmbeddedRedis

# `embedded` is one server with workers, which runs its own Redis.
TOPOLOGIES = ("standalone", "sentinel", "cluster", "embedded")
DATABASES = ("sqlite", "postgresql")


@dataclass(frozen=True)
class ChaosDeployment:
    scale: Scale
    redis: RedisServer | RedisSentinel | RedisCluster | EmbeddedRedis
    # Between the nodes and a standalone Redis. The other kinds announce their own addresses.
    proxy: Proxy | None
    database_url: str
    postgres: Postgres | None
    # The address at which the nodes know PostgreSQL.
    sql_proxy: Proxy | None
    nodes: list[Server]
    audience: Audience
    strangers: Strangers
    scenes: Sequence[Scene]
    record: StayRecord
    random: random.Random
    api: ChaosApi
    health: HealthCheck
    resets: ResetReceiver

    @property
    def primaries(self) -> list[Primary]:
        return list(self.redis.primaries)

    def node_processes(self) -> list[psutil.Process]:
        """Those that hold the sockets."""
        return [
            process
            for node in self.nodes
            for process in node.running_module("launch.worker") or node.family()[:1]
        ]

    async def site_count(self) -> int | None:
        """From the viewer side of the holds, which no room's count shows. None unless fresh.

        The scenes' viewers are left out, since they may rightly keep a seat after they have gone.
        """
        answer = (await self.api.get("/v1/site")).json()
        if answer.get("stale") or "count" not in answer:
            return None
        return int(answer["count"]) - sum([await scene.counted() for scene in self.scenes])


def _separate_redis(topology: str, scale: Scale) -> RedisServer | RedisSentinel | RedisCluster:
    if topology == "sentinel":
        return RedisSentinel(failure_after=scale.failure_after)
    if topology == "cluster":
        return RedisCluster(3, 1, failure_after=scale.failure_after)
    return RedisServer()


@asynccontextmanager
async def deployed(
    topology: str, scale: Scale, seed: int = 0, database: str = "sqlite"
) -> AsyncIterator[ChaosDeployment]:
    async with AsyncExitStack() as stack:
        postgres = sql_proxy = proxy = None
        if database == "postgresql":
            postgres = stack.enter_context(Postgres())
            sql_proxy = stack.enter_context(Proxy(postgres.port))
            url = f"postgresql://{postgres.user}@{sql_proxy.address}/{postgres.admin_database}"
        else:
            url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/history.db"
        resets = ResetReceiver()
        receiver = await asyncio.start_server(resets.serve, HOST, 0)
        stack.callback(receiver.close)
        jwt_key = secrets.token_hex(16)
        flags: dict[str, object] = {
            "database": url,
            "webhook_url": f"http://{HOST}:{receiver.sockets[0].getsockname()[1]}",
            "webhook_secret": "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(),
            "webhook_event": "presence.reset",
            "jwt_key": jwt_key,
            "guest_room": "*",
            "members_room": f"{ROOM_STEM}*",
            # The record knows when a fault closes sockets, and not when a node moves them.
            "no_rebalance": True,
            **scale.timers,
        }
        separate = None
        if topology == "embedded":
            flags["workers"] = scale.nodes
        else:
            separate = _separate_redis(topology, scale)
            stack.enter_context(separate)
            if isinstance(separate, RedisServer):
                proxy = stack.enter_context(Proxy(separate.port))
            flags["redis"] = f"redis://{proxy.address}" if proxy else separate.url
        nodes = [Server() for _ in range(scale.nodes if separate else 1)]
        for node in nodes:
            stack.callback(node.close)
            node.flags |= flags
            node.spawn()
        for node in nodes:
            await asyncio.to_thread(node.wait_ready)

        crowd_options = CrowdOptions(
            [node.url for node in nodes],
            jwt_key=jwt_key,
            reconnect=True,
            retry_within=scale.lease / 10,
            backs_off=False,  # What is timed is the servers' recovery.
            seed=seed,
        )
        record = StayRecord(scale)
        # A new connection each time, so that each worker gets its turn.
        limits = httpx.Limits(max_keepalive_connections=0)
        http = httpx.AsyncClient(timeout=PATIENCE, trust_env=False, limits=limits)
        api = ChaosApi(nodes, await stack.enter_async_context(http))
        audience = await stack.enter_async_context(Audience(crowd_options, scale.viewers, record))
        strangers = Strangers(nodes, audience)
        await strangers.fill_rooms(api)
        scenes = [kind(nodes, api, scale, audience) for kind in (LineScene, DeviceScene)]
        await asyncio.gather(*(scene.set_policy() for scene in scenes))
        yield ChaosDeployment(
            scale=scale,
            redis=separate or EmbeddedRedis(nodes[0]),
            proxy=proxy,
            database_url=url,
            postgres=postgres,
            sql_proxy=sql_proxy,
            nodes=nodes,
            audience=audience,
            strangers=strangers,
            scenes=scenes,
            record=record,
            random=random.Random(seed),
            api=api,
            health=HealthCheck(api, scale.nodes),
            resets=resets,
        )
