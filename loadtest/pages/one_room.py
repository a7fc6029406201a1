"""What a page with one room costs a node on the shared socket, and on the room's own."""

import statistics
from typing import NamedTuple

import psutil

from loadtest.crowd import CrowdOptions, Crowds
from loadtest.deployment import Deployment
from loadtest.pages.result import SETTLE_SECONDS, Measured, PagesResult, PagesSetup

ROOM = "hall"
# These join before anything is read, so that what a node loads on first use is not per viewer.
WARM_UP = 50
# Enough to keep the room changing. Likes cost the node next to nothing but the pushes they cause.
LIKES_PER_SECOND = 20
PUSH_SHARE_OF_RUN = 1 / 4
MICRO = 1e6


class ViewerCosts(NamedTuple):
    memory: float  # bytes
    join: float  # microseconds of CPU
    push: float


_LABELS = (("memory for a viewer", "bytes"), ("CPU for a join", "µs"), ("CPU for a push", "µs"))


async def one_room(setup: PagesSetup) -> PagesResult:
    viewers = setup.scaled(10_000, least=2 * WARM_UP)
    result = PagesResult(f"A one-room page on the shared socket, in a room of {viewers:,}")
    rounds: dict[bool, list[ViewerCosts]] = {False: [], True: []}
    for number in range(setup.rounds):
        # The machine's speed drifts, so the two take turns to go first.
        for shared in (False, True) if number % 2 else (True, False):
            rounds[shared].append(await _costs(setup, viewers, result, shared=shared))
    for index, (label, unit) in enumerate(_LABELS):
        own, on_shared = ([costs[index] for costs in rounds[each]] for each in (False, True))
        base = statistics.median(own)
        ratio = statistics.median(on_shared) / base if base > 0 else None
        result.measured.append(Measured(f"{label}, over the own socket's", ratio, 1.15, "x"))
        result.notes.append(f"{label}, in {unit}: own {_listed(own)}; shared {_listed(on_shared)}")
    return result


def _listed(values: list[float]) -> str:
    return ", ".join(f"{value:.1f}" for value in values)


async def _costs(
    setup: PagesSetup, viewers: int, result: PagesResult, *, shared: bool
) -> ViewerCosts:
    """Of the node's own process. History does the same work for both, in another."""
    with Deployment(setup.flags) as deployment:
        node = deployment.node()
        process = psutil.Process(node.pid)

        def cpu() -> float:
            times = process.cpu_times()
            return (times.user + times.system) * MICRO

        async def settle() -> None:
            verdict = await crowd.settle(SETTLE_SECONDS)
            result.wrong += verdict.examples

        async with Crowds(CrowdOptions([node.url], shared=shared), viewers) as crowd:
            await crowd.join([ROOM] * WARM_UP)
            await settle()
            empty, began = process.memory_info().rss, cpu()
            await crowd.join([ROOM] * (viewers - WARM_UP))
            await settle()
            full, filled, memory = await crowd.totals(), cpu(), process.memory_info().rss - empty
            await crowd.like(LIKES_PER_SECOND, setup.seconds * PUSH_SHARE_OF_RUN)
            await settle()
            end, ended = await crowd.totals(), cpu()
    if end.failures:
        result.wrong.append(f"viewers failed: {dict(end.failures)}")
    push = (ended - filled) / max(1, (end - full).pushes)
    # A slower fill has more pushes in it, which are not the price of a join.
    join = (filled - began - push * full.pushes) / (viewers - WARM_UP)
    return ViewerCosts(memory / (viewers - WARM_UP), join, push)
