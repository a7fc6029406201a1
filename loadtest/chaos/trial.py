"""One fault, and the judgement of what followed."""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from loadtest.chaos.audience import PATIENCE
from loadtest.chaos.audit import AnswerCheck
from loadtest.chaos.costs import FaultCosts
from loadtest.chaos.deployment import ChaosDeployment
from loadtest.chaos.fault import Fault
from loadtest.chaos.health import HISTORY_PARTS
from loadtest.chaos.record import DateAccuracy
from loadtest.crowd import CountCheck

SLOWEST_SCRIPT_MS = 50
MOST_GROWTH_MB = 10


@dataclass
class TrialResult:
    fault: str
    limit: float
    # Until every viewer, and the site's count, showed the truth with a newcomer on each shard.
    seconds: float = 0
    # Until health was ok too, and after a fault of history until that had caught up.
    healthy_seconds: float = 0
    wrong_counts: int = 0
    # Windows of members and watched statuses.
    member_messages_checked: int = 0
    wrong_member_messages: int = 0
    strangers_refused: int = 0
    line_moves: int = 0
    device_changes: int = 0
    history_answers_checked: int = 0
    resets: int = 0
    # By the wall clock, and the part of some script's time that was certainly CPU.
    slowest_script_ms: float = 0
    slowest_script_cpu_ms: float = 0
    growth_mb: list[float] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # Limits on time and memory that were passed. Unlike problems, these depend on the machine.
    excesses: list[str] = field(default_factory=list)

    @property
    def survived(self) -> bool:
        return not self.problems and not self.excesses


async def trial(deployment: ChaosDeployment, fault: Fault, *, linger: float = 0) -> TrialResult:
    """`linger` keeps watching after recovery, since an old lease can do harm when it ends."""
    audience, result = deployment.audience, TrialResult(fault.name, fault.limit)
    problems = result.problems
    parts = ("redis", *HISTORY_PARTS) if fault.hits_history else ("redis",)
    # Or the fault would get the credit for what was wrong before it.
    await deployment.health.recovers(*parts)
    problems += audience.members.take_findings().examples
    everyone, residents = await audience.totals(), await audience.residents_totals()
    wrong, stale, resets = audience.wrong, audience.stale, len(deployment.resets.ids)
    loses_all = fault.closes_sockets and fault.date_accuracy is DateAccuracy.LOST
    async with AsyncExitStack() as scenes:
        for scene in deployment.scenes:
            await scenes.enter_async_context(scene.playing(loses_all=loses_all))
        with FaultCosts(deployment) as costs:
            async with deployment.strangers.trying():
                verdict = await _strike_and_recover(deployment, fault, parts, result)
                await asyncio.sleep(linger)
    result.line_moves, result.device_changes = (scene.moves for scene in deployment.scenes)
    problems += [problem for scene in deployment.scenes for problem in scene.problems]
    result.strangers_refused = deployment.strangers.refused
    problems += deployment.strangers.problems
    if verdict.exact:
        verdict = await audience.settle()

    result.wrong_counts = audience.wrong - wrong + verdict.wrong
    members = audience.members.take_findings()
    result.member_messages_checked, result.wrong_member_messages = members.checked, members.wrong
    problems += verdict.examples + audience.examples + members.examples + deployment.health.problems
    audience.examples, deployment.health.problems = [], []
    everyone = await audience.totals() - everyone
    residents = await audience.residents_totals() - residents
    if everyone.failures:
        problems.append(f"viewers failed: {dict(everyone.failures)}")
    setbacks = (residents if fault.refuses_newcomers else everyone).setbacks
    if setbacks and not fault.closes_sockets:
        problems.append(f"sockets were closed or refused: {dict(setbacks)}")
    if fault.never_stale and audience.stale > stale:
        problems.append(f"{audience.stale - stale} counts were stale")
    if fault.never_stale and members.stale:
        problems.append(f"{members.stale} windows or statuses were stale")
    result.resets = len(deployment.resets.ids) - resets
    if fault.resets not in (None, result.resets):
        problems.append(f"presence.reset came {result.resets} times, not {fault.resets}")
    for node in deployment.nodes:
        if not node.running or "Traceback" in node.log:
            problems.append(f"the node on port {node.port} died or logged a traceback")
    _note_costs(result, fault, costs)
    return result


async def _strike_and_recover(
    deployment: ChaosDeployment, fault: Fault, parts: tuple[str, ...], result: TrialResult
) -> CountCheck:
    audience, answers = deployment.audience, AnswerCheck(deployment)
    async with AsyncExitStack() as aftermath:
        if fault.hits_history:
            await aftermath.enter_async_context(answers.running())
        async with AsyncExitStack() as traffic:
            churn = deployment.scale.churn if fault.churn else 0
            await traffic.enter_async_context(audience.churning(churn))
            for scene in deployment.scenes:
                await traffic.enter_async_context(scene.moving())
            await asyncio.sleep(deployment.scale.lease / 10)
            struck_at = time.time()
            await aftermath.enter_async_context(fault.strike(deployment))
        healed, healed_at = time.monotonic(), time.time()
        await audience.welcome()
        verdict = await audience.settle()
        while (site := await deployment.site_count()) != audience.size:
            if time.monotonic() > healed + PATIENCE:
                result.problems.append(f"the site's count is {site}, not {audience.size}")
                break
            await asyncio.sleep(0.1)
        result.seconds = round(time.monotonic() - healed, 2)
        deployment.record.disturbed(fault.date_accuracy, struck_at, time.time())
        # Before the fault tidies up, which might be the help that a person would have to give.
        await deployment.health.recovers(*parts)
        if fault.hits_history:
            await answers.catches_up(healed_at)
        result.healthy_seconds = round(time.monotonic() - healed, 2)
    result.history_answers_checked = answers.checked
    result.problems += answers.problems
    return verdict


def _note_costs(result: TrialResult, fault: Fault, costs: FaultCosts) -> None:
    result.slowest_script_ms = costs.slowest_ms
    result.slowest_script_cpu_ms = costs.slowest_cpu_ms
    result.growth_mb = costs.growth_mb
    if result.seconds > fault.limit:
        result.excesses.append("recovery was too slow")
    if costs.slowest_cpu_ms > SLOWEST_SCRIPT_MS:
        result.excesses.append(f"a script used {costs.slowest_cpu_ms:g} ms of Redis's CPU")
    if fault.redis_away and max(costs.growth_mb) > MOST_GROWTH_MB:
        result.excesses.append(f"a node grew by {max(costs.growth_mb):g} MB")
