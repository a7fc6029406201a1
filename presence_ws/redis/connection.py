"""One pipelined connection to one Redis server, shared by every caller on the node.

Commands sent in one turn of the loop leave in one write, and replies are matched by order. A
command is written at most once. Silence for the whole timeout breaks the connection and fails all
who wait on it; the next command opens a new one. A Redis that is slow but answering is waited for,
since to hang up and ask again would only add to its work.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import hiredis
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ReadOnlyError, RedisError, ResponseError

from presence_ws.core.errors import StoreUnavailable
from presence_ws.redis.url import ServerAddress

Argument = str | bytes | int | float
Dial = Callable[[ServerAddress], Awaitable[AbstractConnection]]

# Its stub allows only one argument.
_pack: Callable[[Any], bytes] = hiredis.pack_command

MAX_WAITING = 10_000
# Seconds added to a timeout. The node may have stalled through it, with the reply waiting unread.
_LAST_CHANCE = 0.1


class _Session:
    """The state of one TCP connection, so that nothing queued for it is sent on the next."""

    def __init__(self) -> None:
        self.unsent: list[Sequence[Argument]] = []
        self.has_unsent = asyncio.Event()
        self.waiting: deque[asyncio.Future[Any]] = deque()
        # Since when the next reply has been awaited.
        self.silent_since = 0.0
        self.tasks: list[asyncio.Task[None]] = []


class PipelinedConnection:
    def __init__(
        self, address: ServerAddress, dial: Dial, timeout: float, on_disconnect: Callable[[], None]
    ) -> None:
        self.address = address
        self._timeout = timeout
        self._dial = dial
        self._on_disconnect = on_disconnect
        self._loop = asyncio.get_running_loop()
        self._session: _Session | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    def send(self, command: Sequence[Argument]) -> asyncio.Future[Any]:
        """The future gives the reply, Redis's ResponseError, or StoreUnavailable."""
        session = self._session or self._open()
        if len(session.waiting) >= MAX_WAITING:
            raise StoreUnavailable(f"Redis at {self.address}: {MAX_WAITING} calls are waiting")
        if not session.waiting:
            session.silent_since = self._loop.time()
        reply = self._loop.create_future()
        session.waiting.append(reply)
        session.unsent.append(command)
        session.has_unsent.set()
        if self._timer is None:
            self._set_timer(self._timeout)
        return reply

    def close(self, reason: str = "the connection is closed") -> None:
        self._closed = True
        self._disconnect(self._session, reason)

    async def wait_closed(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _open(self) -> _Session:
        if self._closed:
            raise StoreUnavailable(f"Redis at {self.address}: the connection is closed")
        session = self._session = _Session()
        self._start(session, self._write(session))
        return session

    def _start(self, session: _Session, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        session.tasks.append(task)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _write(self, session: _Session) -> None:
        connection = None
        try:
            connection = await self._dial(self.address)
            self._start(session, self._read(session, connection))
            # redis-py would silently reopen a closed connection in order to write.
            while session is self._session and connection.is_connected:
                session.has_unsent.clear()
                commands, session.unsent = session.unsent, []
                # redis-py's asyncio connection packs in Python, which takes ten times as long.
                packed = b"".join([_pack(tuple(command)) for command in commands])
                await connection.send_packed_command(packed, False)
                await session.has_unsent.wait()
        except Exception as error:
            self._disconnect(session, str(error), error)
        finally:
            self._disconnect(session, "the connection was lost")
            if connection is not None:
                await connection.disconnect(nowait=True)

    async def _read(self, session: _Session, connection: AbstractConnection) -> None:
        try:
            while session is self._session:
                try:
                    result = await connection.read_response()
                except ReadOnlyError:
                    # A demoted primary keeps its clients, while its name moves on to the new one.
                    raise
                except ResponseError as error:
                    result = error
                reply = session.waiting.popleft()
                session.silent_since = self._loop.time()
                if reply.done():
                    continue
                if isinstance(result, ResponseError):
                    reply.set_exception(result)
                else:
                    reply.set_result(result)
        except (RedisError, OSError, IndexError) as error:
            self._disconnect(session, str(error), error)

    def _set_timer(self, delay: float, *, last_chance: bool = False) -> None:
        self._timer = self._loop.call_later(delay, self._check, last_chance)

    def _check(self, last_chance: bool) -> None:
        self._timer = None
        session = self._session
        if session is None or not session.waiting:
            return
        overdue = self._loop.time() - session.silent_since - self._timeout
        if overdue < 0:
            self._set_timer(-overdue)
        elif not last_chance:
            self._set_timer(_LAST_CHANCE, last_chance=True)
        else:
            self._disconnect(session, "no answer in time")

    def _disconnect(
        self, session: _Session | None, reason: str, cause: Exception | None = None
    ) -> None:
        if session is None or session is not self._session:
            return
        self._session = None
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        for task in session.tasks:
            if task is not asyncio.current_task():
                task.cancel()
        for reply in session.waiting:
            if not reply.done():
                failure = StoreUnavailable(f"Redis at {self.address}: {reason}")
                failure.__cause__ = cause
                reply.set_exception(failure)
        self._on_disconnect()
