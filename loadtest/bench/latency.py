"""How soon a small room hears of a join, alone and beside a huge one."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from loadtest.bench.results import Figures
from loadtest.bench.setup import BenchSetup, give_way, require_exact
from loadtest.crowd import Crowds
from loadtest.crowd.delay import percentile_ms
from loadtest.deployment import Deployment
from loadtest.errors import LoadError
from loadtest.swarm import room_names

# Several rooms take the joins in turn, so that each is quiet when its turn comes.
ROOMS = 10
ROOM_SIZE = 100
JOINS_PER_SECOND = 20
BIG_ROOM_SHARE = 14 / 15
FILL_RATE = 2000
CHURN = 200
# Longer than the grace period and the archive interval, so that both play their part.
BESIDE_SECONDS = 7
STALL_PROBE_GAP = 0.005


async def quiet_rooms(bench: BenchSetup) -> Figures:
    with bench.ours(2) as (deployment, servers):
        async with bench.crowd(servers[:1]) as crowd:
            rooms = await fill_rooms(deployment, crowd, "one")
            figures = await time_joins(crowd, rooms, "one_node", 3)
        async with bench.crowd(servers) as crowd, bench.crowd(servers[:1]) as big:
            give_way(big)
            rooms = await fill_rooms(deployment, crowd, "two")
            figures |= await time_joins(crowd, rooms, "two_nodes", 5)
            async with _round_trips(servers[0].port) as trips:
                await big.join(["big"] * round(bench.viewers * BIG_ROOM_SHARE), FILL_RATE)
                figures["fill_stall_ms"] = max(trips) * 1000
                await deployment.archived()
                beside, _nothing = await asyncio.gather(
                    time_joins(crowd, rooms, "beside_big", BESIDE_SECONDS),
                    big.churn(CHURN, BESIDE_SECONDS),
                )
            totals = await big.totals()
            if totals.failures:
                raise LoadError(f"viewers of the large room failed: {dict(totals.failures)}")
            figures["big_shed"] = totals.shed
            return figures | beside | {"stall_ms": max(trips) * 1000}


async def fill_rooms(deployment: Deployment, crowd: Crowds, stem: str) -> list[str]:
    rooms = room_names(ROOMS, stem)
    # Room by room, so that each room's viewers alternate between the nodes.
    await crowd.join([room for room in rooms for _ in range(ROOM_SIZE)])
    await require_exact(crowd)
    # A quiet node is done with these arrivals, and with the departures of the crowd before.
    await deployment.archived()
    return rooms


async def time_joins(crowd: Crowds, rooms: list[str], name: str, seconds: int) -> Figures:
    await crowd.start_timing()
    await crowd.join(rooms * (seconds * JOINS_PER_SECOND // ROOMS), JOINS_PER_SECOND)
    await require_exact(crowd)
    delays = await crowd.delays()
    return {f"{name}_p{percent}_ms": percentile_ms(delays, percent) for percent in (50, 99)}


@contextlib.asynccontextmanager
async def _round_trips(port: int) -> AsyncIterator[list[float]]:
    """Seconds that each health check took. A stalled loop shows in the one that it holds up."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    trips: list[float] = []

    async def probe() -> None:
        while True:
            began = time.monotonic()
            writer.write(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            await reader.readuntil(b"HTTP/1.1 200")
            trips.append(time.monotonic() - began)
            await asyncio.sleep(STALL_PROBE_GAP)

    task = asyncio.create_task(probe())
    try:
        yield trips
        if task.done():
            task.result()
    finally:
        task.cancel()
        writer.close()
