"""How soon a full room is exact again after Redis has lost everything."""

import asyncio
import time

from loadtest.bench.results import Figures
from loadtest.bench.setup import ROOM, SETTLE_SECONDS, BenchSetup, require_exact
from loadtest.crowd.page import PageCrowd
from loadtest.crowd.viewer import ReceivedCount
from loadtest.deployment import Deployment
from loadtest.errors import LoadError
from loadtest.rig import Server

# Counts are exact again only if they then stay so for this long.
STEADY_SECONDS = 2


async def flushed_room(bench: BenchSetup, kind: type[Server] = Server) -> Figures:
    heard: list[ReceivedCount] = []
    with bench.ours(1, kind) as (deployment, [server]):
        async with PageCrowd(server.url, on_count=lambda _, count: heard.append(count)) as crowd:
            await crowd.join([ROOM] * bench.viewers)
            await require_exact(crowd)
            await deployment.stored(present=bench.viewers, left=0)
            heard.clear()
            seconds = await recover(deployment, crowd, ROOM)
    require_marked(heard, bench.viewers)
    return {"flush_exact_s": seconds}


def require_marked(heard: list[ReceivedCount], viewers: int) -> None:
    if low := [each.count for each in heard if not each.stale and each.count < viewers]:
        raise LoadError(f"{len(low)} low counts were not marked stale, down to {min(low)}")


async def recover(deployment: Deployment, crowd: PageCrowd, room: str) -> float:
    """Empty Redis, and give the seconds until every viewer has the right count again."""
    began = time.monotonic()
    deployment.redis.call("FLUSHALL")
    # Without a newcomer, the count from before the loss would pass for a recovered one.
    await crowd.join([room])
    while time.monotonic() - began < SETTLE_SECONDS:
        await require_exact(crowd)
        seconds, stale = time.monotonic() - began, (await crowd.totals()).stale
        await asyncio.sleep(STEADY_SECONDS)
        if (await crowd.totals()).stale == stale:
            return seconds
    raise LoadError(f"counts still turned stale {SETTLE_SECONDS} s after the flush")
