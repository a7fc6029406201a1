"""What a waiting line costs, beside a room of the same size with the same churn.

Then a line that is longer than one process has sockets for: the node's own code runs in this
process, with no sockets, through a rush, churn, a loss of Redis's data and the node's death.
The exit status is 1 if the line costs the node more CPU than the room, if a seat takes over a
second to fill, or if a script takes Redis over 50 ms.
"""

import asyncio
import random
import statistics
import time
from argparse import ArgumentParser, Namespace
from collections import deque
from functools import partial
from typing import NamedTuple

import httpx
import uvloop

from loadtest import options
from loadtest.crowd import CrowdOptions, CrowdTotals
from loadtest.crowd.dialer import Dialer, socket_allowance
from loadtest.crowd.viewer import CrowdConnection, RoomView
from loadtest.deployment import Deployment, add_flag_option
from loadtest.errors import LoadError
from loadtest.long_line import slowest_scripts
from loadtest.meter import Meter
from loadtest.rig import Server

ROOM = "drop"
JOINS_AT_ONCE = 200
SLOWEST_FILL, SLOWEST_SCRIPT_MS = 1.0, 50


class LineCosts(NamedTuple):
    node: float  # shares of a core
    redis: float
    fills: list[float]  # seconds from the end of a grace period until the next viewer was in


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--viewers", type=options.count, default=15_000, help="in the room, and then in the line")
    add("--seats", type=options.count, default=200, help="of the room that has the line")
    add("--churn", type=options.count, default=20, help="leaves, and arrivals, a second")
    add("--seconds", type=options.count, default=20, help="of churn")
    add("--longest", type=options.count, default=100_000, help="the line with no sockets")
    add("--only", choices=("sockets", "longest"), help="run just that half")
    add_flag_option(parser)


def run(arguments: Namespace) -> int:
    if arguments.viewers + arguments.seats > socket_allowance():
        raise LoadError(f"this process may open {socket_allowance():,} sockets")
    has_failed = False
    if arguments.only != "longest":
        room, line = (_measure(arguments, seats) for seats in (0, arguments.seats))
        print(f"{arguments.viewers:,} viewers, {arguments.churn} leaves and arrivals a second")
        for name, each in (("in a room", room), ("in a line", line)):
            print(f"{name:20}node {each.node:.1%} of a core, Redis {each.redis:.1%}")
        slowest, median = max(line.fills), statistics.median(line.fills)
        print(f"{'seat filled within':20}{slowest:.2f} s (median {median:.2f} s)")
        has_failed = line.node > room.node or slowest > SLOWEST_FILL
    if arguments.only != "sockets":
        print(f"slowest script with a line of {arguments.longest:,}")
        for phase, (wall, cpu) in uvloop.run(slowest_scripts(arguments.longest)).items():
            print(f"{phase:20}{wall:.1f} ms ({cpu:.1f} surely CPU)")
            has_failed |= cpu > SLOWEST_SCRIPT_MS
    return int(has_failed)


def _measure(arguments: Namespace, seats: int) -> LineCosts:
    with Deployment(arguments.flag) as deployment:
        node = deployment.node()
        if seats:
            key = {"Authorization": f"Bearer {node.api_key}"}
            url, policy = f"{node.url}/v1/rooms/{ROOM}/policy", {"capacity": seats, "queue": True}
            httpx.put(url, json=policy, headers=key, trust_env=False).raise_for_status()
        return uvloop.run(_Audience(node).churn(deployment, arguments, seats))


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

    async def churn(self, deployment: Deployment, arguments: Namespace, seats: int) -> LineCosts:
        await asyncio.gather(*(self._arrive() for _ in range(arguments.viewers + seats)))
        await deployment.archived()
        meters = Meter([self._node.pid]), Meter([deployment.redis.pid])
        before, began = [meter.read() for meter in meters], time.monotonic()
        self._entered_at, freed_at = [], []
        async with asyncio.TaskGroup() as arrivals:
            for number in range(arguments.churn * arguments.seconds):
                await asyncio.sleep(began + number / arguments.churn - time.monotonic())
                if not self._inside:
                    raise LoadError("nobody is left inside; give more --seats")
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
