"""A rush of guests over several nodes, at a room that has a capacity.

All arrive at once, a third each by room socket, shared socket and heartbeat. One who is shed asks
again. The exit status is 1 unless exactly the seats were taken and nobody else shows in a figure.
"""

import asyncio
import random
import statistics
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from contextlib import AsyncExitStack
from typing import NamedTuple

import httpx
import uvloop

from loadtest import options
from loadtest.arrivals import ADMITTED, WAYS, arrival
from loadtest.deployment import Deployment, add_flag_option
from loadtest.errors import LoadError
from loadtest.rig import Server

ROOM = "webinar"
PATIENCE = 120
MOST_ARRIVALS, MOST_NODES = 10_000, 16


class Answer(NamedTuple):
    outcome: str
    seconds: float
    times_shed: int


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--arrivals", type=options.count, default=2000)
    parser.add_argument("--capacity", type=options.count, default=500)
    parser.add_argument("--nodes", type=options.count, default=3)
    add_flag_option(parser)


def run(arguments: Namespace) -> int:
    if arguments.arrivals > MOST_ARRIVALS or arguments.nodes > MOST_NODES:
        raise LoadError(f"at most {MOST_ARRIVALS} --arrivals over {MOST_NODES} --nodes")
    with Deployment(arguments.flag) as deployment:
        # Nobody beats twice, so a seat must not time out before the figures are read.
        nodes = [deployment.spawn_node(timeout=2 * PATIENCE) for _ in range(arguments.nodes)]
        for node in nodes:
            node.wait_ready()
        try:
            answers, figures = uvloop.run(
                _rush(deployment, nodes, arguments.arrivals, arguments.capacity)
            )
        except (OSError, httpx.HTTPError) as error:
            raise LoadError(f"the rush did not finish: {error!r}") from error

    outcomes, seconds = Counter(each.outcome for each in answers), [e.seconds for e in answers]
    print(f"{arguments.arrivals:,} arrivals, {len(nodes)} nodes, {arguments.capacity:,} seats")
    for name, number in (dict(outcomes) | figures).items():
        print(f"{name:18}{number:,}")
    print(f"{'shed and retried':18}{sum(each.times_shed for each in answers):,}")
    print(f"{'answered within':18}{max(seconds):.2f} s (median {statistics.median(seconds):.2f} s)")
    seats = min(arguments.arrivals, arguments.capacity)
    expected = Counter({ADMITTED: seats, "room_full": arguments.arrivals - seats})
    return int(outcomes != expected or set(figures.values()) != {seats})


async def _rush(
    deployment: Deployment, nodes: list[Server], arrivals: int, capacity: int
) -> tuple[list[Answer], dict[str, int]]:
    key = {"Authorization": f"Bearer {nodes[0].api_key}"}
    async with (
        httpx.AsyncClient(base_url=nodes[0].url, headers=key, timeout=30, trust_env=False) as api,
        AsyncExitStack() as sockets,
    ):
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
