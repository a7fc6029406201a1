"""The history process's background work: watch the database and, if elected, archive.

Every node runs this. One is elected to archive and to sample the site's count, so that the load on
Redis does not grow with the nodes. Correctness does not depend on it: two leaders at once would
write nothing twice. So a follower archives too, where a shard has stopped moving or its own last
attempt failed. Then a stuck leader holds nothing up, and every node sees a fault for itself.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from time import monotonic

from sqlalchemy import select

from presence_ws.core.days import SECOND
from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.core.ids import SHARDS
from presence_ws.history.archive_store import ArchiveStore
from presence_ws.history.archiving.archiver import Archiver, read_shards
from presence_ws.history.channel import HistoryStatus, Outage
from presence_ws.history.database import Database
from presence_ws.history.failures import DatabaseDown, OtherDeployment, RowsRefused
from presence_ws.history.health import HUNG_AFTER, overdue_after
from presence_ws.history.outages import give_up_on_nodes, owed_shards, save_outage
from presence_ws.history.retention import StoredRetention
from presence_ws.history.rows import ShardRow
from presence_ws.history.sampler import SiteSampler
from presence_ws.history.schema import archive
from presence_ws.history.upkeep import Upkeep
from presence_ws.settings import Settings

SAMPLE_PERIOD = 1.0
LONGEST_RETRY = 2.0
# Seconds after the end of an outage at which to archive, whatever the interval.
ROUNDS_AFTER_OUTAGE = (0.0, 1.0, 2.0)
MISMATCH = (
    "this node's database is not the one that its live peers use; "
    "give every node of a deployment the same --database"
)

_ARCHIVE = select(archive.c.identity, archive.c.retention_days)


class ArchiveService:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        redis: ArchiveStore,
        report: Callable[[HistoryStatus | None], None],
    ) -> None:
        self._settings = settings
        self._database = database
        self._redis = redis
        self._report = report
        self.archiver = Archiver(database, redis)
        self._retention = StoredRetention(database, redis, settings.retention_days)
        self._identity: str | None = None
        self._failure: Exception | None = None
        self._role: str | None = None  # until Redis has said that this is the right database
        self._election_error = "no archiver has been elected yet"
        self._mismatch_until = 0.0
        self._hung = False
        self._finishing = False
        self._shards: dict[int, ShardRow] = {}  # as last read
        self._serials: dict[int, int] = {}  # as they were a round ago
        self._missed: dict[int, str] = {}  # the shards that the last round left, and why
        self._owed: frozenset[int] = frozenset()  # shards that lack some node's news, as last read
        self._outage: Outage | None = None  # of this node, until SQL has it
        self._saving_outage = asyncio.Lock()
        self._sampler = SiteSampler(redis, self.archiver)
        self.upkeep = Upkeep(settings, database, redis.store)
        self._woken = asyncio.Event()

    @property
    def retention(self) -> int:
        return self._redis.store.retention

    @property
    def status(self) -> HistoryStatus | None:
        """None until there has been an attempt to open the database."""
        lost = self.archiver.lost_events
        if isinstance(self._failure, OtherDeployment | StartupError):
            return HistoryStatus("mismatch", str(self._failure), lost_events=lost)
        if self._role == "mismatch":
            return HistoryStatus("mismatch", MISMATCH, lost_events=lost)
        detail = str(self._failure) if self._failure else None
        if self._hung:
            detail = f"the database has not answered for {HUNG_AFTER:g} s or more"
        if not (detail or self._identity):
            return None
        complete_at = min((shard.complete_at for shard in self._shards.values()), default=None)
        state = "down" if detail else "ok"
        cut_off = tuple((shard, self._shards[shard].tried_at) for shard in self._owed)
        return HistoryStatus(state, detail, complete_at, self._obstacle(), lost, cut_off=cut_off)

    def _obstacle(self) -> str | None:
        if (duration := self._database.write_duration()) > LONGEST_RETRY:
            return (
                f"a write to the database has not finished in {duration:.0f} s; "
                "another program may have it locked"
            )
        if self._missed:
            shard, reason = min(self._missed.items())
            some = f"{len(self._missed)} of {SHARDS} shards cannot be archived; shard {shard}: "
            return reason if len(self._missed) == SHARDS else some + reason
        if self._owed:
            return "a node that has viewers cannot reach Redis"
        if any(shard.doubt_at for shard in self._shards.values()):
            return "Redis has yet to list who is present, after a break in its data or in the nodes"
        return None

    async def open(self) -> None:
        """Raises StartupError for a database that this node must never use."""
        try:
            identity = await asyncio.to_thread(self._database.open)
            await self._retention.load()
        except (StoreUnavailable, StartupError) as error:
            self._failure = error
            if isinstance(error, StartupError):
                raise
            await self._retention.announce_flag()
        else:
            self._identity = identity
            self._failure, self._role = None, None
            await self._elect()

    def check(self) -> None:
        """Fail a request early if it would hang. After a plain error it is let through to try."""
        if (status := self.status) is None:
            raise StoreUnavailable("the database is not open yet")
        if not self._identity or self._hung or status.state == "mismatch":
            raise StoreUnavailable(status.detail)

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        with contextlib.closing(self.upkeep):
            await asyncio.gather(
                self._archive_periodically(),
                self._renew_leadership(),
                self._watch_database(),
                self._sample(),
            )

    async def note_outage(self, outage: Outage) -> None:
        is_over = not (outage.owed or outage.unreached)
        if self._outage:
            outage = outage._replace(unreached=outage.unreached | self._outage.unreached)
        self._outage = outage
        with contextlib.suppress(StoreUnavailable):
            await self._save_outage()
        if is_over:
            # Only Redis has the outage's visits now. Other nodes send theirs at about this time.
            for delay in ROUNDS_AFTER_OUTAGE:
                asyncio.get_running_loop().call_later(delay, self.wake)

    async def _save_outage(self) -> None:
        def write(outage: Outage) -> None:
            with self._database.writing() as connection:
                save_outage(connection, outage)
                if self._finishing:
                    give_up_on_nodes(connection, outage.until, ending=outage.node)

        async with self._saving_outage:
            if (outage := self._outage) and self._identity and self._role != "mismatch":
                await asyncio.to_thread(write, outage)
                if self._outage is outage:
                    self._outage = None

    async def finish(self, outage: Outage | None) -> None:
        """`outage` tells what the node could not send before it stopped."""
        self._finishing = True
        self._outage = outage or self._outage
        with contextlib.suppress(StoreUnavailable):
            await self._save_outage()
            if self._identity and self._role == "leader":
                self._role = "follower"
                await self._redis.elect(self._identity, resign=True)
                await self._archive(range(SHARDS))
                await self._sampler.save()

    async def _renew_leadership(self) -> None:
        """In a task of its own, because one archive round can outlast the leader's term."""
        while True:
            await asyncio.sleep(self._redis.store.renewal * (1 if self._role == "leader" else 2))
            await self._elect()

    async def _watch_database(self) -> None:
        """Apart from archiving, because a frozen database raises no error: the work just stops."""
        while True:
            await asyncio.sleep(min(self._settings.archive_interval, LONGEST_RETRY))
            if not self._identity:
                continue
            probe = asyncio.create_task(self._read_progress())
            self._hung = not (await asyncio.wait([probe], timeout=HUNG_AFTER))[0]
            try:
                await probe
            except (DatabaseDown, StartupError) as error:
                if not self._failure:
                    self._failure = error
                    self.wake()
            self._hung = False
            self._report(self.status)

    async def _read_progress(self) -> str | None:
        """Learn how far each shard is archived, by any node. Returns the database's id."""

        def read() -> tuple[str | None, int | None, dict[int, ShardRow], frozenset[int]]:
            with self._database.reading() as connection:
                identity, days = connection.execute(_ARCHIVE).first() or (None, None)
                owed = owed_shards(connection, self._redis.store.now())
                return identity, days, read_shards(connection), owed

        identity, days, self._shards, self._owed = await asyncio.to_thread(read)
        if identity == self._identity:
            self._retention.follow(days)
        return identity

    async def _elect(self) -> None:
        if not self._identity or self._finishing:
            return
        before = self._role
        try:
            # After Redis loses its data, a node with the wrong database must not win the election.
            # So it waits one lease for its peers to register theirs.
            holding_back = before == "mismatch" and monotonic() < self._mismatch_until
            if holding_back and await self._redis.database_of_peers() is None:
                return
            stuck = self._database.write_duration() * SECOND > overdue_after(self._settings)
            healthy = not (self._failure or self._hung or stuck)
            self._role = await self._redis.elect(self._identity, healthy=healthy)
            if self._role == "mismatch":
                self._mismatch_until = monotonic() + self._settings.lease
        except StoreUnavailable as error:
            self._election_error = str(error)
        if self._role != before:
            self._report(self.status)
            self.wake()

    async def _archive_periodically(self) -> None:
        while True:
            started = monotonic()
            self._woken.clear()
            try:
                await self._step()
            except (DatabaseDown, RowsRefused, OtherDeployment, StartupError) as error:
                self._failure = error
            self._report(self.status)
            pause = self._settings.archive_interval
            if self._failure:
                pause = min(pause, LONGEST_RETRY)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(started + pause - monotonic()):
                    await self._woken.wait()
                await self._elect()

    async def _step(self) -> None:
        failure = self._failure
        if self._identity and failure:
            # It may have come back empty, or as another.
            await asyncio.to_thread(self._database.open)
        if self._identity and await self._read_progress() != self._identity:
            self._identity = None
        if not self._identity:
            await self.open()
        if not self._identity:
            return
        if not self._retention.is_stored:
            await self._retention.load()
        stuck = self._stuck_shards()
        if self._role is None:
            self._missed = dict.fromkeys(range(SHARDS), self._election_error)
        elif self._role != "mismatch" and not self._finishing:
            # If SQL was away too, it must learn that this node ran before it reads of a silence.
            await self._save_outage()
            # A database that can be read may still refuse writes. Only the work shows it is back.
            if self._role == "leader" or failure:
                await self._do_leaders_work()
            else:
                await self._archive(stuck)
            await self.upkeep.tend(is_leader=self._role == "leader" and self._retention.is_stored)
        if self._failure is failure:
            self._failure = None

    def _stuck_shards(self) -> list[int]:
        """Those that will be overdue by the next round, and that nobody is working on."""
        interval = self._settings.archive_interval * SECOND
        limit = self._redis.store.now() - overdue_after(self._settings) + interval
        before, self._serials = self._serials, {n: row.serial for n, row in self._shards.items()}
        return [
            shard.id
            for shard in self._shards.values()
            if shard.complete_at < limit and shard.serial == before.get(shard.id)
        ]

    async def _do_leaders_work(self) -> None:
        # The site's curve is then as complete as the rest, from the first round on.
        await self._take_sample()
        await self._archive(range(SHARDS))
        await self._sampler.save()

    async def _archive(self, shards: Collection[int]) -> None:
        if not shards:
            self._missed = {}
            return
        try:
            with self.upkeep.giving_way():
                self._missed = await asyncio.to_thread(self.archiver.round, shards)
        except (DatabaseDown, RowsRefused):
            raise
        except StoreUnavailable as error:
            self._missed = dict.fromkeys(range(SHARDS), str(error))
        await self._read_progress()

    async def _sample(self) -> None:
        while True:
            await asyncio.sleep(SAMPLE_PERIOD - monotonic() % SAMPLE_PERIOD)
            if self._role == "leader":
                await self._take_sample()

    async def _take_sample(self) -> None:
        # Redis's count lacks the viewers of a node that is cut off. Their visits tell later.
        if not self._owed:
            await self._sampler.take()
