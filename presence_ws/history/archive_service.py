"""The history process's background work: watch the database and, if elected, archive.

Every node runs this. One is elected to archive and to sample the site's count, so that the load on
Redis does not grow with the nodes. Correctness does not depend on it: two leaders at once
would write nothing twice.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from time import monotonic

from sqlalchemy import select

from presence_ws.core.days import DAY
from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.history.archiving.archiver import Archiver
from presence_ws.history.archiving.erasure import expire
from presence_ws.history.channel import HistoryStatus
from presence_ws.history.database import Database, DatabaseDown, OtherDeployment
from presence_ws.history.schema import archive
from presence_ws.settings import Settings
from presence_ws.store.archive import ArchiveStore

SAMPLE_PERIOD = 1.0
SAMPLES_KEPT = 86_400
EXPIRY_PERIOD = 3600
EXPIRY_SHARE = 0.3  # of the time between rounds
LONGEST_RETRY = 2.0
HUNG_AFTER = 5.0
MISMATCH = (
    "this node's database is not the one that its live peers use; "
    "give every node of a deployment the same --database"
)


class ArchiveService:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        redis: ArchiveStore,
        report: Callable[[HistoryStatus], None],
    ) -> None:
        self._settings = settings
        self._database = database
        self._redis = redis
        self._report = report
        self._retention = settings.retention_days * DAY
        self.archiver = Archiver(database, redis, self._retention)
        self._identity: str | None = None
        self._failure: Exception | None = None
        self._role = "follower"
        self._mismatch_until = 0.0
        self._hung = False
        self._finishing = False
        self._complete_at = 0
        self._samples: deque[tuple[int, int]] = deque(maxlen=SAMPLES_KEPT)
        self._expiry: Iterator[None] | None = None
        self._expiry_due = 0.0
        self._woken = asyncio.Event()

    @property
    def status(self) -> HistoryStatus:
        if isinstance(self._failure, OtherDeployment | StartupError):
            return HistoryStatus("mismatch", str(self._failure))
        if self._role == "mismatch":
            return HistoryStatus("mismatch", MISMATCH)
        detail = str(self._failure) if self._failure else None
        if self._hung:
            detail = f"the database has not answered for {HUNG_AFTER:g} s or more"
        leading = self._role == "leader" and self._complete_at
        lag = max(0, self._redis.store.now() - self._complete_at) / 1000 if leading else 0
        state = "down" if detail or not self._identity else "ok"
        return HistoryStatus(state, detail, lag, self.archiver.lost_events)

    async def open(self) -> None:
        """Raises StartupError for a database that this node must never use."""
        try:
            self._identity = await asyncio.to_thread(self._database.open)
        except (StoreUnavailable, StartupError) as error:
            self._failure = error
            if isinstance(error, StartupError):
                raise
        else:
            self._failure = None
            await self._elect()

    def check(self) -> None:
        """Fail a request early if it would hang. After a plain error it is let through to try."""
        if not self._identity or self._hung or self.status.state == "mismatch":
            raise StoreUnavailable(self.status.detail or "the database is not open yet")

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        await asyncio.gather(
            self._archive_periodically(),
            self._renew_leadership(),
            self._watch_for_hang(),
            self._sample(),
        )

    async def finish(self) -> None:
        self._finishing = True
        with contextlib.suppress(StoreUnavailable):
            if self._identity and self._role == "leader":
                self._role = "follower"
                await self._redis.elect(self._identity, resign=True)
                await self._archive()

    async def _renew_leadership(self) -> None:
        """In a task of its own, because one archive round can outlast the leader's term."""
        while True:
            await asyncio.sleep(self._redis.store.renewal * (1 if self._role == "leader" else 2))
            await self._elect()

    async def _watch_for_hang(self) -> None:
        """A frozen database raises no error: the work just stops."""
        while True:
            await asyncio.sleep(min(self._settings.archive_interval, LONGEST_RETRY))
            probe = asyncio.create_task(asyncio.to_thread(self._database.ping))
            self._hung = not (await asyncio.wait([probe], timeout=HUNG_AFTER))[0]
            self._report(self.status)
            await probe

    async def _elect(self) -> None:
        if not self._identity or self._finishing:
            return
        before = self._role
        with contextlib.suppress(StoreUnavailable):
            # After Redis loses its data, a node with the wrong database must not win the election.
            # So it waits one lease for its peers to register theirs.
            holding_back = before == "mismatch" and monotonic() < self._mismatch_until
            if holding_back and await self._redis.database_of_peers() is None:
                return
            healthy = not (self._failure or self._hung)
            self._role = await self._redis.elect(self._identity, healthy=healthy)
            if self._role == "mismatch":
                self._mismatch_until = monotonic() + self._settings.lease
        if self._role != before:
            self._complete_at = 0
            self._report(self.status)
            self.wake()

    async def _archive_periodically(self) -> None:
        while True:
            started = monotonic()
            self._woken.clear()
            try:
                await self._step()
            except (DatabaseDown, StartupError) as error:
                self._failure = error
            except StoreUnavailable:
                pass  # The node itself reports on Redis.
            self._report(self.status)
            pause = self._settings.archive_interval
            if self._failure:
                pause = min(pause, LONGEST_RETRY)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(started + pause - monotonic()):
                    await self._woken.wait()
                await self._elect()

    async def _step(self) -> None:
        if self._identity and not await asyncio.to_thread(self._is_same_database):
            self._identity = None
        if not self._identity:
            await self.open()
        if not self._identity:
            return
        if self._role == "leader":
            await self._archive()
            await asyncio.to_thread(self._expire_some)
        self._failure = None

    def _is_same_database(self) -> bool:
        """After a failure it may have come back empty, or as another."""
        if self._failure:
            return self._database.open() == self._identity
        with self._database.reading() as connection:
            return bool(connection.scalar(select(archive.c.identity)) == self._identity)

    async def _archive(self) -> None:
        complete_at = await asyncio.to_thread(self.archiver.round)
        if samples := list(self._samples):
            await asyncio.to_thread(self.archiver.record_site, samples)
            while self._samples and self._samples[0][0] <= samples[-1][0]:
                self._samples.popleft()
        self._complete_at = complete_at or self._complete_at

    def _expire_some(self) -> None:
        now, store = monotonic(), self._redis.store
        if self._expiry is None and now >= self._expiry_due:
            self._expiry = expire(self._database, store.calendar, store.now(), self._retention)
        steps, self._expiry = self._expiry, None
        for _ in steps or ():
            if monotonic() - now > EXPIRY_SHARE * min(self._settings.archive_interval, 10):
                self._expiry = steps
                return
        if steps:
            self._expiry_due = now + EXPIRY_PERIOD

    async def _sample(self) -> None:
        while True:
            await asyncio.sleep(SAMPLE_PERIOD - monotonic() % SAMPLE_PERIOD)
            if self._role == "leader":
                with contextlib.suppress(StoreUnavailable):
                    if (viewers := await self._redis.site_count()) is not None:
                        self._samples.append((self._redis.store.now(), viewers))
