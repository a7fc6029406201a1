"""What a swarm is to do, and the doing of it."""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass

from loadtest.crowd import Crowds, CrowdTotals
from loadtest.crowd.delay import percentile_ms
from loadtest.swarm.report import CROWD_LIMIT, SwarmReport
from loadtest.swarm.subscriptions import SubscriptionCheck


@dataclass(frozen=True)
class Plan:
    seats: Sequence[str]
    duration: float
    churn: float = 0
    likes: float = 0
    join_rate: float | None = None
    settle: float = 30
    checks: Sequence[SubscriptionCheck] = ()


async def perform(
    crowd: Crowds, plan: Plan, once_full: Callable[[], Awaitable[None]] | None = None
) -> SwarmReport:
    """Fill, churn and check. The viewers stay connected."""
    empty, began = await crowd.totals(), await crowd.usage()
    await crowd.join(plan.seats, plan.join_rate)
    fill = await crowd.usage() - began
    await crowd.settle(plan.settle)
    if once_full:
        await once_full()
    for check in plan.checks:
        await check.begin(plan.settle)

    await crowd.start_timing()
    full, began = await crowd.totals(), await crowd.usage()
    await asyncio.gather(
        crowd.churn(plan.churn, plan.duration),
        crowd.like(plan.likes, plan.duration),
        asyncio.sleep(plan.duration if full.connected else 0),
        *(check.act(plan.duration) for check in plan.checks),
    )
    during, held = await crowd.totals() - full, await crowd.usage() - began
    most_pushes = await crowd.most_pushes()

    began = await crowd.usage()
    verdict = await crowd.settle(plan.settle)
    settling = await crowd.usage() - began
    findings = {check.name: await check.finish(plan.settle) for check in plan.checks}
    delays, end = await crowd.delays(), await crowd.totals()
    share = max(fill.share, held.share if plan.duration else 0) / len(crowd.pids)
    return SwarmReport(
        viewers=verdict.viewers,
        rooms=len(set(plan.seats)),
        processes=len(crowd.pids),
        fill_seconds=round(fill.seconds, 2),
        joins_per_second=round((full - empty).joins / fill.seconds, 1),
        seconds=round(held.seconds, 2),
        churn_joins_per_second=round(during.joins / held.seconds, 1),
        pushes_per_second=round(during.pushes / held.seconds, 1),
        most_pushes_to_one_viewer=most_pushes,
        likes=end.likes,
        timed_joins=len(delays),
        push_delay_p50_ms=percentile_ms(delays, 50),
        push_delay_p99_ms=percentile_ms(delays, 99),
        reconnects=end.reconnects,
        shed=(end - empty).shed,
        stale_messages=(end - empty).stale,
        failures=dict(end.failures),
        crowd_core_share=round(share, 2),
        crowd_was_the_limit=share > CROWD_LIMIT,
        settle_seconds=round(settling.seconds, 1),
        wrong_viewers=verdict.wrong,
        wrong_examples=verdict.examples,
        exact=verdict.exact and verdict.viewers > 0,
        subscriptions={name: found.summary() for name, found in findings.items()},
    )


@contextlib.asynccontextmanager
async def progress(crowd: Crowds) -> AsyncIterator[None]:
    """A status line on stderr: redrawn on a terminal, a new line now and then in a log."""
    terminal = sys.stderr.isatty()

    async def show() -> None:
        began = then = time.monotonic()
        before = CrowdTotals()
        while True:
            await asyncio.sleep(0.5 if terminal else 2)
            totals, now = await crowd.totals(), time.monotonic()
            step, seconds = totals - before, now - then
            line = (
                f"{now - began:4.0f} s  {totals.connected:,} connected  "
                f"{step.joins / seconds:,.0f} joins/s  {step.pushes / seconds:,.0f} pushes/s  "
                f"{totals.failures.total():,} failed"
            )
            print(f"\r{line}\033[K" if terminal else f"{line}\n", end="", file=sys.stderr)
            sys.stderr.flush()
            before, then = totals, now

    task = asyncio.create_task(show())
    try:
        yield
    finally:
        task.cancel()
        if terminal:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
