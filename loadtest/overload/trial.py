"""Fill a new node, put one load on it, and see what its pages saw."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import psutil

from loadtest.crowd.band import judge
from loadtest.crowd.crowd import settle
from loadtest.crowd.processes import processes_for
from loadtest.crowd.remote import Remote
from loadtest.crowd.totals import CountCheck, check_counts
from loadtest.deployment import Deployment
from loadtest.errors import LoadError
from loadtest.overload.flood import Flood
from loadtest.overload.loads import BUSY, LOADS, QUIET, FullNode, Load
from loadtest.overload.pages import Pages
from loadtest.overload.result import EXACT_WITHIN, LONGEST_SILENCE, OverloadResult
from loadtest.rig import Server

FILL_PATIENCE = 120
# The node's process may grow by this much over its size when full, and more for each HTTP client.
MEMORY_ALLOWANCE = 64e6
MEMORY_PER_CONNECTION = 32e3
# Undoes what `Deployment` sets.
DEFAULT_SETTINGS = {"archive_interval": None, "jwt_key": None, "counter": None}


async def run_trial(
    name: str, scale: float, seconds: float, flags: Sequence[tuple[str, str]]
) -> OverloadResult:
    load = LOADS[name]
    size, connections = max(round(load.pages * scale), 4), round(load.connections * scale)
    async with AsyncExitStack() as stack:
        deployment = stack.enter_context(Deployment(flags))
        node = deployment.node(Server, **DEFAULT_SETTINGS)
        pages = [
            await stack.enter_async_context(Remote(Pages, node.url, seed, deployment.grace))
            for seed in range(processes_for(size))
        ]
        flood = await stack.enter_async_context(Remote(Flood, node.url))
        await _fill(pages, load, size)

        began = time.monotonic()
        async with _resident_sizes(node) as sizes:
            outcome = await load.run(FullNode(node, pages, flood, connections, seconds, scale))
            ended = time.monotonic()
            last_counts = await _settle(pages, EXACT_WITHIN)
            exact_after = round(time.monotonic() - ended, 1)
            # A load that is over at once is watched for long enough to show a silence.
            await asyncio.sleep(began + min(seconds, LONGEST_SILENCE + 1) - time.monotonic())
        records = await asyncio.gather(*(each.call(Pages.record) for each in pages))
        node_failed = not node.running or "Traceback" in node.log

    totals = [record.totals for record in records]
    drops = sum((each.drops for each in totals), Counter[str]())
    most_bytes = sizes[0] + MEMORY_ALLOWANCE + connections * MEMORY_PER_CONNECTION
    return OverloadResult(
        name=name,
        pages=size,
        connections=connections,
        load=outcome,
        watchdogs=sum(each.watchdogs for each in totals),
        longest_silence=round(max(each.longest_silence for each in totals), 1),
        drops={why: times for why, times in drops.items() if why != load.may_close},
        counts=judge([record.logs for record in records], began),
        full_megabytes=round(sizes[0] / 1e6, 1),
        peak_megabytes=round(max(sizes) / 1e6, 1),
        most_megabytes=round(most_bytes / 1e6, 1),
        exact_after=exact_after if last_counts.exact else None,
        inexact=last_counts.examples,
        refusals=dict(sum((each.refusals for each in totals), Counter[str]())),
        first_count_timeouts=sum(each.first_count_timeouts for each in totals),
        fallbacks=sum(each.fallbacks for each in totals),
        longest_crowd_lag=round(max(record.longest_lag for record in records), 1),
        node_failed=node_failed,
    )


async def _fill(pages: Sequence[Remote[Pages]], load: Load, size: int) -> None:
    staying = max(round(size * load.residents), 2)
    # Only the repeats at `interval` reach the quiet room.
    residents = [QUIET if index % 10 == 0 else BUSY for index in range(staying)]
    passers, ways = [BUSY] * (size - staying), len(pages)
    opening = [
        each.call(Pages.open, residents[index::ways], passers[index::ways])
        for index, each in enumerate(pages)
    ]
    try:
        await asyncio.wait_for(asyncio.gather(*opening), FILL_PATIENCE)
    except TimeoutError:
        raise LoadError(f"the node did not fill in {FILL_PATIENCE} s") from None
    if not (last_counts := await _settle(pages, FILL_PATIENCE)).exact:
        raise LoadError(f"counts are wrong before any load: {'; '.join(last_counts.examples)}")


async def _settle(pages: Sequence[Remote[Pages]], within: float) -> CountCheck:
    async def verdict() -> CountCheck:
        return check_counts(await asyncio.gather(*(each.call(Pages.snapshot) for each in pages)))

    return await settle(verdict, within)


@asynccontextmanager
async def _resident_sizes(node: Server) -> AsyncIterator[list[int]]:
    """Of the node's own process, from now on, and through a restart."""
    sizes = [psutil.Process(node.pid).memory_info().rss]

    async def watch() -> None:
        while True:
            await asyncio.sleep(0.2)
            with suppress(psutil.NoSuchProcess):
                sizes.append(psutil.Process(node.pid).memory_info().rss)

    task = asyncio.create_task(watch())
    try:
        yield sizes
    finally:
        task.cancel()
