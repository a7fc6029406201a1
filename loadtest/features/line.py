"""What a waiting line costs, beside a room of the same size with the same churn."""

import asyncio
import math
import random
import statistics
import time
from collections import deque
from functools import partial
from typing import NamedTuple

from loadtest.crowd import CrowdOptions, CrowdTotals
from loadtest.crowd.dialer import Dialer, socket_allowance
from loadtest.crowd.viewer import CrowdConnection, RoomView
from loadtest.deployment import Deployment
from loadtest.errors import LoadError
from loadtest.features.setup import FeatureResult, FeatureSetup, operator_client
from loadtest.meter import Meter
from loadtest.rig import Server

ROOM = "drop"
JOINS_AT_ONCE = 200
SLOWEST_FILL = 1.0
# Leaves a second, and as many arrivals.
CHURN = 20
SEATS = 200


class LineCosts(NamedTuple):
    node: float  # shares of a core
    redis: float
    fills: list[float]  # seconds from the end of a grace period until the next viewer was in


async def line(setup: FeatureSetup) -> FeatureResult:
    viewers = setup.scaled(15_000, least=2 * CHURN)
    if viewers + SEATS > socket_allowance():
        raise LoadError(f"this process may open {socket_allowance():,} sockets; lower --scale")
    room, queue = [await _measure(setup, viewers, seats) for seats in (0, SEATS)]
    result = FeatureResult(f"{viewers:,} viewers, {CHURN} leaves and arrivals a second")
    for name, each in (("in a room", room), ("in a line", queue)):
        result.figures[name] = f"node {each.node:.1%} of a core, Redis {each.redis:.1%}"
    slowest, median = max(queue.fills), statistics.median(queue.fills)
    result.figures["seat filled within"] = f"{slowest:.2f} s (median {median:.2f} s)"
    result.checks["a line costs the node no more than a room"] = queue.node <= room.node
    result.checks[f"a seat is filled within {SLOWEST_FILL:g} s"] = slowest <= SLOWEST_FILL
    return result


async def _measure(setup: FeatureSetup, viewers: int, seats: int) -> LineCosts:
    with Deployment(setup.flags) as deployment:
        node = deployment.node()
        if seats:
            async with operator_client(node) as api:
                policy = {"capacity": seats, "queue": True}
                (await api.put(f"/v1/rooms/{ROOM}/policy", json=policy)).raise_for_status()
        return await _Audience(node).churn(deployment, viewers + seats, setup.seconds)


class _Connection(CrowdConnection):
    __slots__ = ()

    def data_received(self, data: bytes) -> None:
        """A lone place is not parsed, or a round of them would delay the counts that are timed."""
        is_one_frame = len(data) > 2 and len(data) == 2 + data[1] and not self.unread
        if not (is_one_frame and data.startswith(b'{"type":"queue"', 2)):
            super().data_received(data)


class _Audience:
    def __init__(self, node: Server) -> None:
        self._node = node
        [self._target] = CrowdOptions([node.url]).targets()
        self._room, self._totals = RoomView(ROOM, lambda room, count: None), CrowdTotals()
        self._dialer, self._turns = Dialer(), asyncio.Semaphore(JOINS_AT_ONCE)
        self._all: list[CrowdConnection] = []
        self._inside: deque[CrowdConnection] = deque()
        self._entered_at: list[float] = []

    async def _arrive(self) -> None:
        async with self._turns:
            while True:
                query = f"guest=g{len(self._all)}"
                connection = _Connection(self._room, self._totals, self._target, query)
                self._all.append(connection)
                await self._dialer.dial(self._target, connection)
                await connection.answered
                if not connection.ended:
                    connection.admitted.add_done_callback(partial(self._on_entered, connection))
                    return
                await asyncio.sleep(random.random())

    def _on_entered(self, connection: CrowdConnection, _: object) -> None:
        self._inside.append(connection)
        self._entered_at.append(time.monotonic())

    async def churn(self, deployment: Deployment, viewers: int, seconds: float) -> LineCosts:
        await asyncio.gather(*(self._arrive() for _ in range(viewers)))
        await deployment.archived()
        meters = Meter([self._node.pid]), Meter([deployment.redis.pid])
        before, began = [meter.read() for meter in meters], time.monotonic()
        self._entered_at, freed_at = [], []
        async with asyncio.TaskGroup() as arrivals:
            for number in range(math.ceil(CHURN * seconds)):
                await asyncio.sleep(began + number / CHURN - time.monotonic())
                if not self._inside:
                    raise LoadError("nobody is left inside")
                self._inside.popleft().leave()
                freed_at.append(time.monotonic() + deployment.grace)
                arrivals.create_task(self._arrive())
        node, redis = ((m.read() - start).share for m, start in zip(meters, before, strict=True))
        await asyncio.sleep(deployment.grace + 2 * SLOWEST_FILL)
        entered_at = self._entered_at.copy()
        for connection in self._all:
            connection.leave()
        if len(entered_at) != len(freed_at):
            raise LoadError(f"{len(freed_at)} left, and {len(entered_at)} got in")
        return LineCosts(node, redis, [a - b for a, b in zip(entered_at, freed_at, strict=True)])
