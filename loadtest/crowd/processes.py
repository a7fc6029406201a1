"""One crowd over several processes, since each may open only so many sockets."""

import asyncio
import gc
import itertools
import math
import multiprocessing
import os
import pickle
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import uvloop

from loadtest.crowd.crowd import Crowd, settle
from loadtest.crowd.delay import push_delays
from loadtest.crowd.dialer import socket_allowance
from loadtest.crowd.options import CrowdOptions
from loadtest.crowd.totals import CountCheck, CrowdTotals, check_counts
from loadtest.errors import LoadError

P = ParamSpec("P")
T = TypeVar("T")

MOST_PER_PROCESS = 20_000


class Crowds:
    """The methods of `Crowd`, with rates and viewers shared out and answers added up."""

    def __init__(
        self, crowd_options: CrowdOptions, viewers: int, processes: int | None = None
    ) -> None:
        crowd_options.targets()  # Refuse a bad URL before any process starts.
        # Churn overlaps arrivals with departures, so leave some room.
        each = min(socket_allowance() * 0.9, MOST_PER_PROCESS)
        self._members = [
            _Member(replace(crowd_options, seed=crowd_options.seed + index))
            for index in range(processes or math.ceil(viewers / each))
        ]

    async def __aenter__(self) -> Self:
        for member in self._members:
            await member.connect()
        await self.totals()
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

    async def verdict(self) -> CountCheck:
        return check_counts(await self._each(Crowd.snapshot))

    async def settle(self, within: float) -> CountCheck:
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
    """A process with a crowd in it, and the socket that carries calls to it."""

    def __init__(self, crowd_options: CrowdOptions) -> None:
        self._socket, far_end = socket.socketpair()
        context = multiprocessing.get_context("spawn")
        self._process = context.Process(target=_serve, args=(crowd_options, far_end), daemon=True)
        self._process.start()
        far_end.close()
        self.pid = self._process.pid or 0
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    async def connect(self) -> None:
        reader, self._writer = await asyncio.open_unix_connection(sock=self._socket)
        self._reading: asyncio.Future[Any] = asyncio.create_task(self._read(reader))

    async def call(
        self,
        method: Callable[Concatenate[Crowd, P], Awaitable[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        number = next(self._numbers)
        answer: asyncio.Future[T] = asyncio.Future()
        self._waiting[number] = answer
        if not self._reading.done():
            _send(self._writer, (number, method, args, kwargs))
        await asyncio.wait([answer, self._reading], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise LoadError(f"crowd process {self.pid} died")
        return answer.result()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._reading.cancel()
        self._writer.close()

    async def _read(self, reader: asyncio.StreamReader) -> None:
        async for number, result in _messages(reader):
            self._waiting.pop(number).set_result(result)


def _serve(crowd_options: CrowdOptions, parent: socket.socket) -> None:
    # The parent hears Ctrl-C. If it dies instead, its socket closes and that ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Collections in the crowd would read as delay in the server, so make them rare.
    gc.set_threshold(200_000, 50, 1_000)
    uvloop.run(_answer_calls(crowd_options, parent))


async def _answer_calls(crowd_options: CrowdOptions, parent: socket.socket) -> None:
    crowd = Crowd(crowd_options)
    reader, writer = await asyncio.open_unix_connection(sock=parent)

    async def answer(number: int, method: Any, args: Any, kwargs: Any) -> None:
        _send(writer, (number, await method(crowd, *args, **kwargs)))

    async with asyncio.TaskGroup() as calls:
        async for call in _messages(reader):
            calls.create_task(answer(*call))
        os._exit(0)


def _send(writer: asyncio.StreamWriter, message: object) -> None:
    body = pickle.dumps(message)
    writer.write(len(body).to_bytes(4) + body)


async def _messages(reader: asyncio.StreamReader) -> AsyncIterator[Any]:
    with suppress(EOFError, ConnectionError):
        while True:
            size = int.from_bytes(await reader.readexactly(4))
            yield pickle.loads(await reader.readexactly(size))
