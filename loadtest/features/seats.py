"""A rush of guests over several nodes, at a room that has a capacity.

All arrive at once, a third each by room socket, shared socket and heartbeat. One who is shed asks
again.
"""

import asyncio
import random
import statistics
import time
from collections import Counter
from contextlib import AsyncExitStack
from typing import NamedTuple

import httpx

from loadtest.arrivals import ADMITTED, WAYS, arrival
from loadtest.deployment import Deployment
from loadtest.errors import LoadError
from loadtest.features.setup import FeatureResult, FeatureSetup, operator_client
from loadtest.rig import Server

ROOM = "webinar"
PATIENCE = 120
NODES, MOST_ARRIVALS = 3, 10_000


class Answer(NamedTuple):
    outcome: str
    seconds: float
    times_shed: int


async def seats(setup: FeatureSetup) -> FeatureResult:
    capacity = setup.scaled(500)
    arrivals = 4 * capacity
    if arrivals > MOST_ARRIVALS:
        raise LoadError(f"a rush has at most {MOST_ARRIVALS:,} arrivals; lower --scale")
    with Deployment(setup.flags) as deployment:
        # Nobody beats twice, so a seat must not time out before the figures are read.
        nodes = [deployment.spawn_node(timeout=2 * PATIENCE) for _ in range(NODES)]
        for node in nodes:
            node.wait_ready()
        answers, figures = await _rush(deployment, nodes, arrivals, capacity)

    outcomes, seconds = Counter(each.outcome for each in answers), [e.seconds for e in answers]
    numbers = {**outcomes, **figures, "shed and retried": sum(e.times_shed for e in answers)}
    within = f"{max(seconds):.2f} s (median {statistics.median(seconds):.2f} s)"
    expected = Counter({ADMITTED: capacity, "room_full": arrivals - capacity})
    return FeatureResult(
        f"{arrivals:,} arrivals at once over {NODES} nodes, for {capacity:,} seats",
        {name: f"{number:,}" for name, number in numbers.items()} | {"answered within": within},
        {
            "exactly the seats were taken": outcomes == expected,
            "nobody else shows in a figure": set(figures.values()) == {capacity},
        },
    )


async def _rush(
    deployment: Deployment, nodes: list[Server], arrivals: int, capacity: int
) -> tuple[list[Answer], dict[str, int]]:
    async with operator_client(nodes[0]) as api, AsyncExitStack() as sockets:
        (await api.put(f"/v1/rooms/{ROOM}/policy", json={"capacity": capacity})).raise_for_status()
        began = time.monotonic()
        guests = (_arrive(nodes, number, sockets, began) for number in range(arrivals))
        answers = await asyncio.wait_for(asyncio.gather(*guests), PATIENCE)
        await deployment.archived()
        return answers, await _figures(api)


async def _arrive(
    nodes: list[Server], number: int, sockets: AsyncExitStack, began: float
) -> Answer:
    turn, node = divmod(number, len(nodes))
    times_shed = 0
    while True:
        attempt = arrival(nodes[node], ROOM, f"g{number}", WAYS[turn % len(WAYS)])
        outcome = await sockets.enter_async_context(attempt)
        if outcome != "overloaded":
            return Answer(outcome, time.monotonic() - began, times_shed)
        times_shed += 1
        await asyncio.sleep(random.random())


async def _figures(api: httpx.AsyncClient) -> dict[str, int]:
    """Only those that are exact at any size."""
    paths = (f"/v1/rooms/{ROOM}", "/v1/site", f"/v1/rooms/{ROOM}/stats")
    room, site, day = [(await api.get(path)).raise_for_status().json() for path in paths]
    return {
        "room's count": room["count"],
        "room's peak": room["peak"],
        "room's recent": room["recent"],
        "page views": day["pv"],
        "site's count": site["count"],
        "site's recent": site["recent"],
    }
