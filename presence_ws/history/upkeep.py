"""History's long jobs: settling and tallying shows, expiry, and deleting what has been erased.

Each is a series of short steps. They take turns in threads of their own, and give way to archiving.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Any

from presence_ws.history.archiving.erasure import Erasure, finish_erasure, unfinished_erasures
from presence_ws.history.archiving.expiry import expire
from presence_ws.history.archiving.guest_bounds import GuestBounds
from presence_ws.history.database import Database
from presence_ws.history.failures import DatabaseDown
from presence_ws.history.settling import ShowSettler
from presence_ws.presence.store import Store
from presence_ws.settings import Settings

log = logging.getLogger(__name__)

EXPIRY_PERIOD = 3600
THREADS = 3
ERASURES_AT_ONCE = 20
# After a step, as a share of its time. SQLite's lock has no queue, so others need a gap to get it.
REST = 0.2
LONGEST_REST = 1.0


class Upkeep:
    def __init__(self, settings: Settings, database: Database, store: Store) -> None:
        self._settings = settings
        self._database = database
        self._store = store
        self._threads = ThreadPoolExecutor(THREADS)
        self._jobs: dict[Hashable, asyncio.Task[None]] = {}
        self._rounds = 0  # of archiving, under way
        self._is_between_rounds = asyncio.Event()
        self._is_between_rounds.set()
        self._expiry_due = self._search_due = 0.0
        self._expiring_by = 0  # the retention that the last expiry began with
        # SQLite's file needs wiping if erased rows were deleted after the last wipe began.
        self._deleted_at = self._wiped_as_of = 0.0

    @contextlib.contextmanager
    def giving_way(self) -> Iterator[None]:
        """Around a round of archiving."""
        self._rounds += 1
        self._is_between_rounds.clear()
        try:
            yield
        finally:
            self._rounds -= 1
            if not self._rounds:
                self._is_between_rounds.set()

    async def tend(self, *, is_leader: bool) -> None:
        """After each round: start what is due. Raises the error of a job that has failed."""
        for name in [name for name, job in self._jobs.items() if job.done()]:
            if not (job := self._jobs.pop(name)).cancelled():
                job.result()
        if self._wiped_as_of < self._deleted_at:
            self._start("wiping", self._try_to_wipe)
        if not is_leader:
            return
        await self._start_erasures(None)
        self._start("settling", lambda: self._run(self._settler().settle()))
        self._start("tallying", lambda: self._run(self._settler().tallier.keep_up()))
        if monotonic() >= self._search_due:
            self._start("tallying all", self._tally_everywhere)
        if self._expiring_by != self._store.retention:
            self._expiring_by, self._expiry_due = self._store.retention, 0
            if outdated := self._jobs.pop("expiry", None):
                outdated.cancel()
        if monotonic() >= self._expiry_due:
            self._start("expiry", self._expire)

    async def finish_erasures(self, name: str, timeout: float) -> bool:
        """Of a room or a viewer. Returns whether all is gone in time. If not, the work goes on."""
        deadline = monotonic() + timeout
        while jobs := await self._start_erasures(name):
            if not await _end_by(deadline, jobs):
                return False
        # With a small room's erasure, the archiver has done the deleting.
        asked_at = self._deleted_at = monotonic()
        while self._wiped_as_of < asked_at:
            if not await _end_by(deadline, [self._start("wiping", self._try_to_wipe)]):
                return False
        return True

    def close(self) -> None:
        for job in self._jobs.values():
            job.cancel()

    def _start(
        self, name: Hashable, work: Callable[[], Coroutine[Any, Any, None]]
    ) -> asyncio.Task[None]:
        """Unless it is under way."""
        if name not in self._jobs or self._jobs[name].done():
            self._jobs[name] = asyncio.create_task(work())
        return self._jobs[name]

    async def _start_erasures(self, name: str | None) -> list[asyncio.Task[None]]:
        def read() -> list[Erasure]:
            with self._database.reading() as connection:
                return unfinished_erasures(connection, ERASURES_AT_ONCE, name)

        return [self._start_erasure(erasure) for erasure in await asyncio.to_thread(read)]

    def _start_erasure(self, erasure: Erasure) -> asyncio.Task[None]:
        async def erase() -> None:
            await self._run(finish_erasure(self._database, self._settler(), erasure))
            self._deleted_at = monotonic()
            if erasure.old_room_id is not None:
                log.info("The last rows of the erased room %r have been deleted", erasure.name)

        return self._start(erasure, erase)

    async def _try_to_wipe(self) -> None:
        """It reads all of SQLite's file, so erasures that end together share one."""
        began = monotonic()
        try:
            await asyncio.to_thread(self._database.wipe)
        except DatabaseDown as error:
            log.info("%s; it will be tried again", error)
            await asyncio.sleep(LONGEST_REST)
        else:
            self._wiped_as_of = began

    async def _expire(self) -> None:
        began, settings = monotonic(), self._settings
        common = self._database, self._store.calendar, self._store.now(), self._expiring_by
        await self._run(expire(*common))
        bounds = await asyncio.to_thread(GuestBounds, *common)
        await self._run(bounds.enforce(settings.max_guest_rooms, settings.max_guest_visits))
        self._expiry_due = began + EXPIRY_PERIOD

    async def _tally_everywhere(self) -> None:
        await self._run(self._settler().tallier.look_everywhere())
        self._search_due = monotonic() + EXPIRY_PERIOD

    def _settler(self) -> ShowSettler:
        store = self._store
        return ShowSettler(self._database, store.calendar, store.now(), store.retention)

    async def _run(self, steps: Iterator[None]) -> None:
        def take_step() -> float | None:
            began = monotonic()
            for _ in steps:
                return monotonic() - began
            return None

        loop = asyncio.get_running_loop()
        while (seconds := await loop.run_in_executor(self._threads, take_step)) is not None:
            await asyncio.sleep(min(seconds * REST, LONGEST_REST))
            # A round has many writes, and each would queue behind a step. But a backlog, which
            # makes rounds endless, must not stop the jobs for good.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._settings.archive_interval / 2):
                    await self._is_between_rounds.wait()


async def _end_by(deadline: float, jobs: list[asyncio.Task[None]]) -> bool:
    done, going_on = await asyncio.wait(jobs, timeout=max(0, deadline - monotonic()))
    for job in done:
        job.result()
    return not going_on
