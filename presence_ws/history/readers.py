"""Runs reports so that slow ones leave room for quick ones, and stops those that nobody awaits.

Nothing tells beforehand which are slow, so each begins in a place for quick ones. One that outlasts
QUICK_SECONDS moves to a place for slow ones. If none is free, it is stopped and waits for its turn.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Generic, TypeVar

from sqlalchemy import Connection, event
from sqlalchemy.exc import SQLAlchemyError

from presence_ws.core.errors import StoreUnavailable
from presence_ws.history import engines
from presence_ws.history.database import Database

T = TypeVar("T")

QUICK_PLACES, SLOW_PLACES = 5, 3
QUICK_SECONDS = 1.0
MOST_SLOW_WAITING = 16
INTERRUPT_PERIOD = 0.1


class ReadStopped(StoreUnavailable):
    pass


class Readers:
    def __init__(self, database: Database) -> None:
        self._database = database
        # A read has one thread, and another while it is being stopped.
        self._threads = ThreadPoolExecutor(2 * (QUICK_PLACES + SLOW_PLACES))
        self._quick = asyncio.Semaphore(QUICK_PLACES)
        self._slow = asyncio.Semaphore(SLOW_PLACES)
        self._slow_waiting = 0

    async def run(self, read: Callable[[Connection], T]) -> T:
        """`read` may be run twice. If this is cancelled, it ends once the database has stopped."""
        async with AsyncExitStack() as place:
            await place.enter_async_context(self._quick)
            async with self._running(read) as outcome:
                await asyncio.wait([outcome], timeout=QUICK_SECONDS)
                if outcome.done():
                    return outcome.result()
                if not self._slow.locked():
                    await place.aclose()
                    await place.enter_async_context(self._slow)
                    return await asyncio.shield(outcome)
        return await self._run_in_turn(read)

    async def _run_in_turn(self, read: Callable[[Connection], T]) -> T:
        if self._slow_waiting >= MOST_SLOW_WAITING:
            raise StoreUnavailable("too many slow reports are waiting for the database")
        self._slow_waiting += 1
        try:
            async with self._slow, self._running(read) as outcome:
                return await asyncio.shield(outcome)
        finally:
            self._slow_waiting -= 1

    @asynccontextmanager
    async def _running(self, read: Callable[[Connection], T]) -> AsyncIterator[asyncio.Future[T]]:
        loop, stoppable = asyncio.get_running_loop(), _StoppableRead(self._database, read)
        outcome = loop.run_in_executor(self._threads, stoppable.run)
        try:
            yield outcome
        finally:
            if not outcome.done():
                outcome.cancel()
                await asyncio.shield(loop.run_in_executor(self._threads, stoppable.stop))


class _StoppableRead(Generic[T]):
    """`run` and `stop` block, each in a thread."""

    def __init__(self, database: Database, read: Callable[[Connection], T]) -> None:
        self._database = database
        self._read = read
        self._is_stopped = False
        self._interrupt: Callable[[], object] | None = None
        # Held to use `_interrupt`, so that it never strikes the connection's next user.
        self._lock = threading.Lock()
        self._is_idle = threading.Event()
        self._is_idle.set()

    def run(self) -> T:
        self._is_idle.clear()
        try:
            self._check()
            with self._database.reading() as connection:
                return self._run_on(connection)
        finally:
            self._is_idle.set()

    def stop(self) -> None:
        self._is_stopped = True
        # Again and again, since a database ignores an interruption between two statements.
        while not self._is_idle.is_set():
            with self._lock, suppress(SQLAlchemyError):
                if self._interrupt:
                    self._interrupt()
            self._is_idle.wait(INTERRUPT_PERIOD)

    def _run_on(self, connection: Connection) -> T:
        event.listen(connection, "before_cursor_execute", self._check)
        self._interrupt = engines.interrupter(connection)
        try:
            return self._read(connection)
        except SQLAlchemyError:
            # An interruption must not be taken for a fault of the database.
            self._check()
            raise
        finally:
            with self._lock:
                self._interrupt = None
            if self._is_stopped:
                connection.invalidate()

    def _check(self, *_: object) -> None:
        if self._is_stopped:
            raise ReadStopped("the query was stopped")
