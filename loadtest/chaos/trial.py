"""One fault, and the judgement of what followed."""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass

from loadtest.chaos.audience import PATIENCE
from loadtest.chaos.faults import Fault
from loadtest.chaos.stage import ChaosDeployment


@dataclass(frozen=True)
class TrialResult:
    fault: str
    # Until every viewer, and the site's count, showed the truth with a newcomer on each shard.
    seconds: float
    limit: float
    wrong_counts: int
    problems: list[str]

    @property
    def survived(self) -> bool:
        return not self.problems and self.seconds <= self.limit


async def trial(stage: ChaosDeployment, fault: Fault, *, linger: float = 0) -> TrialResult:
    """`linger` keeps watching after recovery, since an old lease can do harm when it ends."""
    audience = stage.audience
    before, wrong_before = await audience.tally(), audience.wrong
    async with AsyncExitStack() as aftermath:
        async with audience.churning(stage.scale.churn if fault.churn else 0):
            await asyncio.sleep(stage.scale.lease / 10)
            await aftermath.enter_async_context(fault.strike(stage))
        healed = time.monotonic()
        await audience.welcome()
        verdict = await audience.settle()
        while (site := await stage.site_count()) != audience.size:
            if time.monotonic() > healed + PATIENCE:
                break
            await asyncio.sleep(0.1)
        seconds = time.monotonic() - healed
    await asyncio.sleep(linger)
    if verdict.exact:
        verdict = await audience.settle()

    problems = verdict.examples + audience.examples
    audience.examples = []
    if site != audience.size:
        problems.append(f"the site's count is {site}, not {audience.size}")
    during = await audience.tally() - before
    if during.failures:
        problems.append(f"viewers failed: {dict(during.failures)}")
    if during.setbacks and not fault.closes_sockets:
        problems.append(f"sockets were closed or refused: {dict(during.setbacks)}")
    for node in stage.nodes:
        if not node.running or "Traceback" in node.log:
            problems.append(f"the node on port {node.port} died or logged a traceback")
    wrong = audience.wrong - wrong_before + verdict.wrong
    return TrialResult(fault.name, round(seconds, 2), fault.limit, wrong, problems)
