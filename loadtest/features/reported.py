"""What viewers cost whom a backend reports in lists of heartbeats.

One node holds them in one room. They arrive over one round, and the next rounds are measured: the
CPU of the node, its history process and Redis.
"""

import asyncio
import random
import time

import httpx
import orjson

from loadtest.deployment import Deployment
from loadtest.errors import LoadError
from loadtest.features.setup import FeatureResult, FeatureSetup, operator_client
from loadtest.meter import Meter
from loadtest.rig import Server
from loadtest.usage import Usage
from presence_ws.features.heartbeats.routes import MAX_VIEWERS

ROOM = "stream"
ROUNDS = 3
SHORTEST_TTL = 30


def _bodies(viewers: int, ttl: int) -> list[bytes]:
    ids = [f"guest:tv-{random.getrandbits(64):016x}" for _ in range(viewers)]
    lists = (ids[i : i + MAX_VIEWERS] for i in range(0, viewers, MAX_VIEWERS))
    return [orjson.dumps({"viewers": some, "ttl": ttl}) for some in lists]


async def _round(api: httpx.AsyncClient, bodies: list[bytes], seconds: float) -> float:
    """Spreads the requests over that time. Returns how long the slowest took."""
    began, slowest = time.monotonic(), 0.0
    for number, body in enumerate(bodies, 1):
        sent = time.monotonic()
        answer = await api.post(f"/v1/rooms/{ROOM}/heartbeats", content=body)
        if refused := answer.raise_for_status().json()["refused"]:
            raise LoadError(f"{len(refused)} viewers were refused, with {refused[0]['code']}")
        slowest = max(slowest, time.monotonic() - sent)
        await asyncio.sleep(began + seconds * number / len(bodies) - time.monotonic())
    return slowest


async def reported(setup: FeatureSetup) -> FeatureResult:
    with Deployment(setup.flags) as deployment:
        return await _measure(deployment, deployment.node(), setup.scaled(100_000), setup.seconds)


async def _measure(
    deployment: Deployment, node: Server, viewers: int, every: float
) -> FeatureResult:
    ttl = max(SHORTEST_TTL, round(2 * every))
    bodies = _bodies(viewers, ttl)
    meters = {"node and history": Meter([node.pid]), "Redis": Meter([deployment.redis.pid])}
    async with operator_client(node) as api:
        resident = meters["node and history"].resident_bytes_without_children()
        stored, empty = deployment.redis_bytes(), [meter.read() for meter in meters.values()]
        await _round(api, bodies, every)
        # The next round is not measured either, since SQL takes the arrivals meanwhile.
        await asyncio.gather(_round(api, bodies, every), deployment.stored(viewers, 0))

        before = [meter.read() for meter in meters.values()]
        slowest = max([await _round(api, bodies, every) for _ in range(ROUNDS)])
        used = {
            name: meter.read() - earlier
            for (name, meter), earlier in zip(meters.items(), before, strict=True)
        }
        room = (await api.get(f"/v1/rooms/{ROOM}")).raise_for_status().json()
        views = (await api.get(f"/v1/rooms/{ROOM}/stats")).raise_for_status().json()["pv"]

    beats, cpu = viewers * ROUNDS, sum(usage.cpu for usage in used.values())
    filling = sum((after - first).cpu for first, after in zip(empty, before, strict=True))
    resident = meters["node and history"].resident_bytes_without_children() - resident
    stored = deployment.redis_bytes() - stored
    used["in all"] = Usage(used["Redis"].seconds, cpu)
    figures = {
        name: f"{usage.share:.1%} of a core, {usage.cpu / beats * 1e6:.1f} µs a beat"
        for name, usage in used.items()
    }
    figures["an arrival"] = f"{(filling - cpu / ROUNDS) / viewers * 1e6:.0f} µs"
    figures["slowest request"] = f"{slowest * 1000:.0f} ms"
    figures["bytes a viewer"] = f"node {resident // viewers:,}, Redis {stored // viewers:,}"
    title = f"{viewers:,} viewers with a ttl of {ttl} s, each reported every {every:g} s"
    # Somebody who had timed out in between would have made a second page view.
    have_stayed = room["count"] == views == viewers
    return FeatureResult(title, figures, {"all stayed throughout": have_stayed})
