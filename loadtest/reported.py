"""What viewers cost whom a backend reports in lists of heartbeats.

One node holds them in one room. They arrive over one round, and the next rounds are measured: the
CPU of the node, its history process and Redis. The exit status is 1 unless all stayed throughout.
"""

import asyncio
import random
import time
from argparse import ArgumentParser, Namespace

import httpx
import orjson
import uvloop

from loadtest import options
from loadtest.deployment import Deployment, add_flag_option
from loadtest.errors import LoadError
from loadtest.meter import Meter
from loadtest.rig import Server
from presence_ws.features.heartbeats.routes import MAX_VIEWERS

ROOM = "stream"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--viewers", type=options.count, default=100_000)
    parser.add_argument("--ttl", type=options.count, default=30)
    parser.add_argument("--every", type=options.count, default=15, help="seconds of a round")
    parser.add_argument("--rounds", type=options.count, default=3, help="that are measured")
    parser.add_argument("--list", type=options.count, default=MAX_VIEWERS, help="ids in a request")
    add_flag_option(parser)


def run(arguments: Namespace) -> int:
    if arguments.every >= arguments.ttl:
        raise LoadError("--every must be less than --ttl")
    with Deployment(arguments.flag) as deployment:
        try:
            return uvloop.run(_measure(deployment, deployment.node(), arguments))
        except httpx.HTTPError as error:
            raise LoadError(f"a request failed: {error!r}") from error


def _bodies(arguments: Namespace) -> list[bytes]:
    viewers = [f"guest:tv-{random.getrandbits(64):016x}" for _ in range(arguments.viewers)]
    lists = (viewers[i : i + arguments.list] for i in range(0, len(viewers), arguments.list))
    return [orjson.dumps({"viewers": some, "ttl": arguments.ttl}) for some in lists]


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


async def _measure(deployment: Deployment, node: Server, arguments: Namespace) -> int:
    viewers, every, bodies = arguments.viewers, arguments.every, _bodies(arguments)
    meters = {"node and history": Meter([node.pid]), "Redis": Meter([deployment.redis.pid])}
    key = {"Authorization": f"Bearer {node.api_key}"}
    async with httpx.AsyncClient(
        base_url=node.url, headers=key, timeout=60, trust_env=False
    ) as api:
        resident = meters["node and history"].resident_bytes_without_children()
        stored, empty = deployment.redis_bytes(), [meter.read() for meter in meters.values()]
        await _round(api, bodies, every)
        # The next round is not measured either, since SQL takes the arrivals meanwhile.
        await asyncio.gather(_round(api, bodies, every), deployment.stored(viewers, 0))

        before = [meter.read() for meter in meters.values()]
        slowest = max([await _round(api, bodies, every) for _ in range(arguments.rounds)])
        used = {
            name: meter.read() - earlier
            for (name, meter), earlier in zip(meters.items(), before, strict=True)
        }
        room = (await api.get(f"/v1/rooms/{ROOM}")).raise_for_status().json()
        views = (await api.get(f"/v1/rooms/{ROOM}/stats")).raise_for_status().json()["pv"]

    beats, cpu = viewers * arguments.rounds, sum(usage.cpu for usage in used.values())
    filling = sum((after - first).cpu for first, after in zip(empty, before, strict=True))
    resident = meters["node and history"].resident_bytes_without_children() - resident
    print(f"{viewers:,} viewers with a ttl of {arguments.ttl} s, each reported every {every} s")
    for name, usage in used.items():
        print(f"{name:20}{usage.share:.1%} of a core, {usage.cpu / beats * 1e6:.1f} µs a beat")
    share = sum(usage.share for usage in used.values())
    print(f"{'in all':20}{share:.1%} of a core, {cpu / beats * 1e6:.1f} µs a beat")
    print(f"{'an arrival':20}{(filling - cpu / arguments.rounds) / viewers * 1e6:.0f} µs")
    print(f"{'slowest request':20}{slowest * 1000:.0f} ms")
    stored = deployment.redis_bytes() - stored
    print(f"{'bytes a viewer':20}node {resident // viewers:,}, Redis {stored // viewers:,}")
    print(f"{'count; page views':20}{room['count']:,}; {views:,}")
    # Somebody who had timed out in between would have made a second page view.
    return int((room["count"], views) != (viewers, viewers))
