"""A busy room whose pages show the count in compact form, such as "15.1K".

Our viewers ask for `coarse=count`, and a peer sends every change: the same number on the page, from
fewer messages. Both run at our default timers and get the same arrivals and departures.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from loadtest.bench.compact import Witness
from loadtest.bench.latency import BESIDE_SECONDS, CHURN, fill_rooms, time_joins
from loadtest.bench.results import Figures
from loadtest.bench.setup import ROOM, BenchSetup, give_way, require_exact
from loadtest.crowd import Crowds
from loadtest.deployment import ARCHIVE_SECONDS
from loadtest.errors import LoadError
from loadtest.meter import Meter
from loadtest.peers.install import Peer
from loadtest.rig import Process
from presence_ws.settings import Settings

DEFAULTS = Settings()
# By then leaves come out of their grace period, and reach SQL, as fast as they begin.
LEAD_IN = DEFAULTS.grace + ARCHIVE_SECONDS


async def our_coarse_room(bench: BenchSetup) -> Figures:
    with bench.ours() as (deployment, servers):
        async with bench.crowd(servers, query="coarse=count") as crowd:
            await crowd.join([ROOM] * bench.viewers)
            async with _busy(crowd, servers[0]):
                await asyncio.gather(deployment.archived(), asyncio.sleep(LEAD_IN))
                figures = await _a_minute(bench, crowd, servers[0], deployment.redis)

                # The quiet rooms come afterwards, so that the minute does not pay for them.
                give_way(crowd)
                async with bench.crowd([*servers, await bench.another_node(deployment)]) as quiet:
                    rooms = await fill_rooms(deployment, quiet, "quiet")
                    figures |= await time_joins(quiet, rooms, "beside_coarse", BESIDE_SECONDS)
            return figures


async def peer_coarse_room(bench: BenchSetup, peer: Peer) -> Figures:
    with bench.peer(peer, DEFAULTS.push_interval, DEFAULTS.ping_interval) as (_, server):
        async with bench.crowd([server]) as crowd:
            await crowd.join([ROOM] * bench.viewers)
            await require_exact(crowd)
            async with _busy(crowd, server):
                return await _a_minute(bench, crowd, server)


@asynccontextmanager
async def _busy(crowd: Crowds, server: Process) -> AsyncIterator[None]:
    """Viewers come and go meanwhile, and what their pages show is checked."""
    async with Witness(server, ROOM, crowd) as witness:
        await crowd.start_random_churn(ROOM, CHURN)
        yield
        await crowd.stop_random_churn()
        await witness.require_right_pages()
    if failures := (await crowd.totals()).failures:
        raise LoadError(f"viewers failed: {dict(failures)}")


async def _a_minute(
    bench: BenchSetup, crowd: Crowds, server: Process, redis: Process | None = None
) -> Figures:
    processes = {"coarse_cpu_s": server, "coarse_redis_cpu_s": redis}
    meters = {name: Meter([each.pid]) for name, each in processes.items() if each}
    before = await crowd.totals()
    began = {name: meter.read() for name, meter in meters.items()}
    await asyncio.sleep(bench.coarse_seconds)
    figures: Figures = {
        name: (meter.read() - began[name]).share * 60 for name, meter in meters.items()
    }
    during, minutes = await crowd.totals() - before, bench.coarse_seconds / 60
    return figures | {
        "coarse_pushes": during.pushes / bench.viewers / minutes,
        "coarse_joins_per_second": during.joins / bench.coarse_seconds,
        "coarse_shed": during.shed,
        "coarse_stale_percent": during.stale / max(during.pushes + during.joins, 1) * 100,
    }
