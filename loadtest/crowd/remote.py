"""An object in a process of its own, whose methods are called over a socket."""

import asyncio
import gc
import itertools
import multiprocessing
import os
import pickle
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import uvloop

from loadtest.errors import LoadError

P = ParamSpec("P")
T = TypeVar("T")
Held = TypeVar("Held", covariant=True)


class Remote(Generic[Held]):
    def __init__(self, make: Callable[P, Held], *args: P.args, **kwargs: P.kwargs) -> None:
        self._socket, far_end = socket.socketpair()
        context = multiprocessing.get_context("spawn")
        made = partial(make, *args, **kwargs)
        self._process = context.Process(target=_serve, args=(made, far_end), daemon=True)
        # Only the parent hears Ctrl-C. The child inherits this, so it holds while it starts too.
        on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self._process.start()
        finally:
            signal.signal(signal.SIGINT, on_interrupt)
        far_end.close()
        self.pid = self._process.pid or 0
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    async def __aenter__(self) -> Self:
        reader, self._writer = await asyncio.open_unix_connection(sock=self._socket)
        self._reading: asyncio.Future[Any] = asyncio.create_task(self._read(reader))
        return self

    async def call(
        self,
        method: Callable[Concatenate[Held, P], Awaitable[T]],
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

    async def __aexit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._reading.cancel()
        self._writer.close()

    async def _read(self, reader: asyncio.StreamReader) -> None:
        async for number, result in _messages(reader):
            self._waiting.pop(number).set_result(result)


def _serve(make: Callable[[], object], parent: socket.socket) -> None:
    """It ends when the parent's socket closes, however the parent ends."""
    # Collections in the crowd would read as delay in the server, so make them rare.
    gc.set_threshold(200_000, 50, 1_000)
    uvloop.run(_answer_calls(make, parent))


async def _answer_calls(make: Callable[[], object], parent: socket.socket) -> None:
    held = make()
    reader, writer = await asyncio.open_unix_connection(sock=parent)

    async def answer(number: int, method: Any, args: Any, kwargs: Any) -> None:
        _send(writer, (number, await method(held, *args, **kwargs)))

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
