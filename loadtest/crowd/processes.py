"""One crowd over several processes, since each may open only so many sockets."""

import asyncio
import gc
import itertools
import math
import multiprocessing
import signal
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection as Pipe
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import uvloop

from loadtest.crowd.crowd import Crowd, settle
from loadtest.crowd.delay import push_delays
from loadtest.crowd.dialer import socket_allowance
from loadtest.crowd.habits import Habits
from loadtest.crowd.tally import Tally, Verdict, judge
from loadtest.errors import LoadError

P = ParamSpec("P")
T = TypeVar("T")

MOST_PER_PROCESS = 20_000


class Crowds:
    """The methods of `Crowd`, with rates and seats shared out and answers added up."""

    def __init__(self, habits: Habits, viewers: int, processes: int | None = None) -> None:
        habits.targets()  # Refuse a bad URL before any process starts.
        # Churn overlaps arrivals with departures, so leave some room.
        each = min(socket_allowance() * 0.9, MOST_PER_PROCESS)
        self._members = [
            _Member(replace(habits, seed=habits.seed + index))
            for index in range(processes or math.ceil(viewers / each))
        ]

    async def __aenter__(self) -> Self:
        await self.tally()
        return self

    async def __aexit__(self, *_: object) -> None:
        for member in self._members:
            member.stop()

    @property
    def pids(self) -> list[int]:
        return [member.pid for member in self._members]

    async def join(self, seats: Sequence[str], per_second: float | None = None) -> None:
        ways = len(self._members)
        await asyncio.gather(
            *(
                member.call(Crowd.join, seats[index::ways], per_second and per_second / ways)
                for index, member in enumerate(self._members)
            )
        )

    async def leave(self) -> None:
        await self._each(Crowd.leave)

    async def churn(self, per_second: float, seconds: float) -> None:
        await self._each(Crowd.churn, per_second / len(self._members), seconds)

    async def like(self, per_second: float, seconds: float) -> None:
        await self._each(Crowd.like, per_second / len(self._members), seconds)

    async def tally(self) -> Tally:
        return sum(await self._each(Crowd.tally), Tally())

    async def verdict(self) -> Verdict:
        return judge(await self._each(Crowd.census))

    async def settle(self, within: float) -> Verdict:
        return await settle(self.verdict, within)

    async def start_timing(self) -> None:
        await self._each(Crowd.start_timing)

    async def delays(self) -> list[float]:
        return push_delays(await self._each(Crowd.timings))

    async def most_pushes(self) -> int:
        return max(await self._each(Crowd.most_pushes))

    async def _each(
        self,
        method: Callable[Concatenate[Crowd, P], Awaitable[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[T]:
        return await asyncio.gather(*(m.call(method, *args, **kwargs) for m in self._members))


class _Member:
    """A process with a crowd in it, and the pipe that carries calls to it."""

    def __init__(self, habits: Habits) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(habits, far_end), daemon=True)
        self._process.start()
        far_end.close()
        self.pid = self._process.pid or 0
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._pipe.fileno(), self._read)

    async def call(
        self,
        method: Callable[Concatenate[Crowd, P], Awaitable[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        number = next(self._numbers)
        answer: asyncio.Future[T] = self._loop.create_future()
        self._waiting[number] = answer
        try:
            self._pipe.send((number, method, args, kwargs))
            return await answer
        except (OSError, EOFError):
            raise LoadError(f"crowd process {self.pid} died") from None
        finally:
            del self._waiting[number]

    def stop(self) -> None:
        self._loop.remove_reader(self._pipe.fileno())
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _read(self) -> None:
        try:
            number, result = self._pipe.recv()
        except (OSError, EOFError) as error:
            self._loop.remove_reader(self._pipe.fileno())
            for waiter in self._waiting.values():
                if not waiter.done():
                    waiter.set_exception(error)
            return
        if (answer := self._waiting.get(number)) and not answer.done():
            answer.set_result(result)


def _serve(habits: Habits, pipe: Pipe) -> None:
    # The parent hears Ctrl-C. If it dies instead, the pipe closes and that ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Collections in the crowd would read as delay in the server, so make them rare.
    gc.set_threshold(200_000, 50, 1_000)
    uvloop.run(_answer_calls(habits, pipe))


async def _answer_calls(habits: Habits, pipe: Pipe) -> None:
    crowd = Crowd(habits)
    readable = asyncio.Event()
    asyncio.get_running_loop().add_reader(pipe.fileno(), readable.set)

    async def answer(number: int, method: Any, args: Any, kwargs: Any) -> None:
        pipe.send((number, await method(crowd, *args, **kwargs)))

    try:
        async with asyncio.TaskGroup() as calls:
            while await readable.wait():
                readable.clear()
                while pipe.poll():
                    calls.create_task(answer(*pipe.recv()))
    except* (EOFError, ConnectionError):
        pass
