"""Fault stories run small and quick. With FULL_SIZE=1 they run at default timers and full size.

How long recovery may take is judged by `python -m loadtest chaos`, not here.
"""

import os
from contextlib import AsyncExitStack

import pytest
import uvloop

from loadtest.chaos.deployment import deployed
from loadtest.chaos.scale import Scale
from loadtest.chaos.trial import trial
from loadtest.rig import SHORT_TIMERS

FULL_SIZE = bool(os.environ.get("FULL_SIZE"))
SCALE = (
    Scale(viewers=12_000, churn=50, outage=(60, 60))
    if FULL_SIZE
    else Scale(viewers=192, churn=30, nodes=2, outage=(3, 3), failure_after=2, timers=SHORT_TIMERS)
)
# For the `serve` fixture, whose own timers are the short ones.
TIMERS = dict.fromkeys(SHORT_TIMERS) if FULL_SIZE else {}


def pytest_asyncio_loop_factories():
    """The loop that nodes run on, and one that keeps up with a crowd."""
    return {"uvloop": uvloop.new_event_loop}


async def survives(deployment, fault, linger=0):
    """No wrong count, no needless close, and the truth for everybody afterwards."""
    outcome = await trial(deployment, fault, linger=linger)
    assert outcome.problems == [], fault.name


@pytest.fixture
async def deploy():
    """`await deploy("sentinel")` gives a Stage: Redis, nodes, and an audience on every shard."""
    stages = []
    async with AsyncExitStack() as stack:

        async def deploy(topology="standalone", scale=SCALE):
            stages.append(await stack.enter_async_context(deployed(topology, scale)))
            return stages[-1]

        yield deploy
        for node in (node for deployment in stages for node in deployment.nodes):
            if not FULL_SIZE or "Traceback" in node.log:
                print(f"--- node on port {node.port} ---\n{node.log}")
