"""One crowd over several processes, since each may open only so many sockets."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from loadtest.crowd.band import BandVerdict, judge
from loadtest.crowd.crowd import Crowd, settle
from loadtest.crowd.delay import Timing, push_delays
from loadtest.crowd.dialer import socket_allowance
from loadtest.crowd.logged import LoggedCrowd
from loadtest.crowd.options import CrowdOptions
from loadtest.crowd.remote import Remote
from loadtest.crowd.totals import CountCheck, CrowdTotals, check_counts
from loadtest.usage import Usage

P = ParamSpec("P")
T = TypeVar("T")

MOST_PER_PROCESS = 20_000


def processes_for(viewers: int) -> int:
    # Churn overlaps arrivals with departures, so leave some room.
    return math.ceil(viewers / min(socket_allowance() * 0.9, MOST_PER_PROCESS))


class Crowds:
    """The methods of `Crowd`, with rates and viewers shared out and answers added up."""

    def __init__(
        self,
        crowd_options: CrowdOptions,
        viewers: int,
        processes: int | None = None,
        kind: Callable[[CrowdOptions], Crowd] = Crowd,
    ) -> None:
        crowd_options.targets()  # Refuse a bad URL before any process starts.
        self._open_rooms = crowd_options.open_rooms
        self._members: list[Remote[Any]] = [
            Remote(kind, replace(crowd_options, seed=crowd_options.seed + index))
            for index in range(processes or processes_for(viewers))
        ]

    async def __aenter__(self) -> Self:
        for member in self._members:
            await member.__aenter__()
        await self.totals()
        return self

    async def __aexit__(self, *_: object) -> None:
        for member in self._members:
            await member.__aexit__()

    @property
    def pids(self) -> list[int]:
        return [member.pid for member in self._members]

    async def join(self, rooms: Sequence[str], per_second: float | None = None) -> None:
        ways = len(self._members)
        await asyncio.gather(
            *(
                member.call(Crowd.join, rooms[index::ways], per_second and per_second / ways)
                for index, member in enumerate(self._members)
            )
        )

    async def leave(self) -> None:
        await self._each(Crowd.leave)

    async def churn(self, per_second: float, seconds: float) -> None:
        await self._each(Crowd.churn, per_second / len(self._members), seconds)

    async def start_random_churn(self, room: str, per_second: float) -> None:
        await self._each(Crowd.start_random_churn, room, per_second / len(self._members))

    async def stop_random_churn(self) -> None:
        await self._each(Crowd.stop_random_churn)

    async def last_counts(self) -> set[int | None]:
        return {count for counts in await self._each(Crowd.last_counts) for count in counts}

    async def unchanged_counts(self) -> set[int]:
        return {count for counts in await self._each(Crowd.unchanged_counts) for count in counts}

    async def like(self, per_second: float, seconds: float) -> None:
        await self._each(Crowd.like, per_second / len(self._members), seconds)

    async def totals(self) -> CrowdTotals:
        return sum(await self._each(Crowd.totals), CrowdTotals())

    async def usage(self) -> Usage:
        cpu = sum(await self._each(Crowd.cpu_seconds))
        return Usage(time.monotonic(), cpu)

    async def verdict(self) -> CountCheck:
        return check_counts(await self._each(Crowd.snapshot), self._open_rooms)

    async def settle(self, within: float) -> CountCheck:
        return await settle(self.verdict, within)

    async def start_timing(self) -> None:
        await self._each(Crowd.start_timing)

    async def timings(self) -> list[dict[str, Timing]]:
        return await self._each(Crowd.timings)

    async def delays(self) -> list[float]:
        return push_delays(await self.timings())

    async def most_pushes(self) -> int:
        return max(await self._each(Crowd.most_pushes))

    async def judge_counts(self, began: float) -> BandVerdict:
        """For a crowd whose `kind` is LoggedCrowd."""
        return judge(await self.collect(LoggedCrowd.logs), began)

    async def collect(self, method: Callable[[Any], Awaitable[T]]) -> list[T]:
        """Each process's answer to a method of the crowd's own `kind`."""
        return await asyncio.gather(*(member.call(method) for member in self._members))

    async def _each(
        self,
        method: Callable[Concatenate[Crowd, P], Awaitable[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[T]:
        return await asyncio.gather(*(m.call(method, *args, **kwargs) for m in self._members))
