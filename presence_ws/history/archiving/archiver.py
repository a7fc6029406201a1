"""Copies events and records from Redis to SQL, and restores to Redis what it has lost.

A page is read from Redis while the database's write lock is held, so pages are applied in order
whichever nodes archive. Redis is told only after the commit; if that fails, the page comes again
and changes nothing. These methods block: they run in a thread, and call Redis on the event loop.
"""

import asyncio
import logging
from collections.abc import Collection, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, bindparam, func, select

from presence_ws.core.days import SECOND
from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.core.ids import SHARDS
from presence_ws.history.archive_store import ArchivePage, ArchiveStore, Repair, ShardStatus
from presence_ws.history.archiving.events import EventApplier
from presence_ws.history.archiving.records import RecordMerger
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.archiving.rules import rules_since
from presence_ws.history.archiving.site_curve import record_samples
from presence_ws.history.channel import Restored
from presence_ws.history.database import Database, chunks, upsert
from presence_ws.history.failures import DatabaseDown
from presence_ws.history.gaps import Cause
from presence_ws.history.outages import give_up_on_nodes, owed_shards
from presence_ws.history.rows import ShardRow
from presence_ws.history.schema import gaps, rooms, shards
from presence_ws.presence.store import RENEWALS_PER_LEASE

log = logging.getLogger(__name__)
T = TypeVar("T")

ROOMS_PER_RESTORE = 25
# A shard is quiet if no room in it has changed and it has at most this many events.
QUIET_EVENTS = 1000
QUIET_SHARDS_PER_COPY = 8

_SHARDS = select(*(shards.c[field.name] for field in fields(ShardRow)))
_SOME_SHARDS = _SHARDS.where(shards.c.id.in_(bindparam("ids", expanding=True)))
_LAST_CALL_AT = bindparam("last_call_at", type_=shards.c.heard_at.type)
_ADVANCES = [
    shards.update()
    .where(shards.c.id == bindparam("shard"), shards.c.epoch == bindparam("redis_epoch"))
    .where(shards.c.doubt_at == 0, shards.c.redraw_from == 0, column < _LAST_CALL_AT)
    .values({column: _LAST_CALL_AT})
    for column in (shards.c.complete_at, shards.c.heard_at)
]


class CopyResult(NamedTuple):
    page: ArchivePage
    behind: bool  # Redis has lost data that SQL has
    confirmed: bool


class _Applied(NamedTuple):
    """A page that SQL has taken, and what Redis must hear of it after the commit."""

    shard: ShardRow
    page: ArchivePage
    behind: bool
    repairs: dict[str, Repair]
    lost: int


class Archiver:
    def __init__(self, database: Database, archive_store: ArchiveStore) -> None:
        self._database = database
        self._redis = archive_store
        self._store = archive_store.store
        self._loop = asyncio.get_running_loop()
        self.lost_events = 0
        self._database_was_behind = False
        self._last_bug = ""

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    def _wait_for_all(self, calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """The calls go to Redis together. If one fails, the others still end before this does."""

        async def together() -> list[Any]:
            return list(await asyncio.gather(*calls, return_exceptions=True))

        outcomes = self._wait(together())
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        return outcomes

    def round(self, wanted: Collection[int] = range(SHARDS)) -> dict[int, str]:
        """Archive all that has happened so far in these shards.

        Returns those that had to be left for the next round, each with the reason.
        """
        # Before Redis is read: a node clears its debt only after Redis has its events.
        with self._database.reading() as connection:
            owed = owed_shards(connection, self._store.now())
        statuses, unreached = self._wait(self._redis.statuses())
        with self._database.reading() as connection:
            known = read_shards(connection)
        self._notice_lost_history(statuses, known)
        missed = {shard: reason for shard, reason in unreached.items() if shard in wanted}
        reached = {shard: status for shard, status in statuses.items() if shard in wanted}
        rooms_left = {
            shard: status.unarchived_rooms
            for shard, status in reached.items()
            if _has_news(status, known[shard])
        }
        quiet = [shard for shard in rooms_left if _is_quiet(reached[shard])]
        for shard in self._copy_quiet(quiet):
            del rooms_left[shard]
        behind: dict[int, ArchivePage] = {}
        # A page from each in turn, so that one busy shard holds no other up.
        while rooms_left:
            for shard in (each for each in list(rooms_left) if each not in missed):
                with self._isolated(shard, missed):
                    page, is_behind, _ = self.copy(shard)
                    if is_behind and page.complete and shard not in behind:
                        self._restore_rules(shard, page.archived_serial)
                        behind[shard] = page
                    rooms_left[shard] -= len(page.records)
                    if page.complete and (rooms_left[shard] <= 0 or not page.records):
                        del rooms_left[shard]
            rooms_left = {shard: left for shard, left in rooms_left.items() if shard not in missed}
        for shard in (each for each in behind if each not in missed):
            with self._isolated(shard, missed):
                self._restore_rooms(behind[shard])
        drained = reached.keys() - missed.keys() - owed
        self._advance_complete_at({shard: reached[shard] for shard in drained})
        return missed

    def drain(self, shard_ids: Collection[int]) -> None:
        """Copy the events that these shards have now."""
        left = list(shard_ids)
        while left:
            left = [page.shard for page, _, _ in self._copy(left) if not page.complete]

    def restore_rules(self) -> Restored:
        """Give Redis the bans and policies that it lacks, ahead of any backlog of events."""
        with self._database.reading() as connection:
            known = read_shards(connection)
            losses = select(func.max(gaps.c.until)).filter_by(cause="store_lost")
            lost_at = connection.scalar(losses) or 0
        statuses, unreached = self._wait(self._redis.statuses())
        was_behind = False
        for shard, status in statuses.items():
            row = known[shard]
            # Within one epoch, Redis has at worst missed the news of a commit.
            may_have_lost = status.epoch != row.epoch or row.doubt_at
            if may_have_lost and status.archived_serial < row.serial:
                self._restore_rules(shard, status.archived_serial)
                was_behind, lost_at = True, status.now
        with self._database.reading() as connection:
            now = self._store.now()
            rules = {shard: rules_since(connection, shard, 0, now) for shard in unreached}
        return Restored(was_behind, lost_at, rules)

    def _copy_quiet(self, shard_ids: list[int]) -> list[int]:
        """Returns the shards that need nothing more.

        The viewers of one busy room give every shard a few events. A transaction for each would
        cost as much as the room's visits.
        """
        results: list[CopyResult] = []
        try:
            for some in chunks(shard_ids, QUIET_SHARDS_PER_COPY):
                results += self._copy(some)
        except (DatabaseDown, StartupError):
            raise
        except Exception:
            # This raises if Redis is away. If not, copies of single shards show whose fault it is.
            self._wait(self._redis.statuses())
        return [
            page.shard
            for page, behind, _ in results
            if page.complete and not (behind or page.records)
        ]

    @contextmanager
    def _isolated(self, shard: int, missed: dict[int, str]) -> Iterator[None]:
        """Only a fault of all of SQL or Redis ends a round. Any other costs just its own shards."""
        try:
            yield
        except (DatabaseDown, StartupError):
            raise
        except StoreUnavailable as error:
            # Each shard of a silent Redis would hold the write lock for a timeout of its own.
            _, unreached = self._wait(self._redis.statuses())
            missed |= unreached | {shard: str(error)}
        except Exception as error:
            missed[shard] = f"a page cannot be applied ({type(error).__name__}); see the log"
            if missed[shard] != self._last_bug:
                self._last_bug = missed[shard]
                log.exception("a page of shard %d cannot be archived", shard)

    def _notice_lost_history(
        self, statuses: dict[int, ShardStatus], known: dict[int, ShardRow]
    ) -> None:
        """Redis was read first, and hears of a transaction only after it, so it is never ahead."""
        is_behind = any(status.archived_serial > known[s].serial for s, status in statuses.items())
        if is_behind and not self._database_was_behind:
            log.warning(
                "The database lacks history that was archived from this Redis before: it is new, "
                "emptied or restored from a backup. Archiving goes on, and answers about that time "
                "are marked as partial; if that is not intended, check --database and --data-dir"
            )
        self._database_was_behind = is_behind

    def copy(
        self, shard_id: int, names: Sequence[str] | None = None, restored: ArchivePage | None = None
    ) -> CopyResult:
        """One page, in one transaction.

        While Redis lacks what SQL has, its copy of the serial number stays low, so that the repair
        goes on in later rounds. To end the repair, pass the page that began it as `restored`.
        """
        return self._copy([shard_id], names, restored)[0]

    def _copy(
        self,
        shard_ids: list[int],
        names: Sequence[str] | None = None,
        restored: ArchivePage | None = None,
    ) -> list[CopyResult]:
        with self._database.writing() as connection:
            rows = [ShardRow(*row) for row in connection.execute(_SOME_SHARDS, {"ids": shard_ids})]
            pages = self._wait_for_all(self._redis.take(shard.id, names) for shard in rows)
            applied = [
                self._apply(connection, shard, page, restored)
                for shard, page in zip(rows, pages, strict=True)
            ]
            upsert(connection, shards, [vars(shard) for shard in rows])
        if lost := sum(each.lost for each in applied):
            self.lost_events += lost
            log.warning(
                "%d events were dropped before they could be archived, so some visits are missing",
                lost,
            )
        return self._wait_for_all(map(self._confirm, applied))

    def _apply(
        self,
        connection: Connection,
        shard: ShardRow,
        page: ArchivePage,
        restored: ArchivePage | None,
    ) -> _Applied:
        behind = page.archived_serial < shard.serial
        if restored and (restored.epoch, restored.archived_serial) == (
            page.epoch,
            page.archived_serial,
        ):
            behind = False
        loss: Cause | None = "store_lost" if behind else None
        if _was_archived_elsewhere(page, shard):
            loss = "database_lost"
        shard.serial += 1
        cache = RoomCache(connection, self._store.calendar)
        lease = round(self._store.renewal * RENEWALS_PER_LEASE * SECOND)
        applier = EventApplier(cache, shard, lease, self._store.retention)
        applier.apply(page, loss)
        repairs = RecordMerger(cache, shard).merge(page.records)
        cache.save()
        return _Applied(shard, page, behind, repairs, applier.lost)

    async def _confirm(self, applied: _Applied) -> CopyResult:
        shard, page, behind, repairs, _ = applied
        confirmed = await self._redis.confirm(
            page,
            repairs,
            reconcile=bool(shard.doubt_at) and page.complete and not page.reconciling,
            archived_serial=None if behind else shard.serial,
        )
        return CopyResult(page, behind, confirmed and page.complete)

    def _restore_rules(self, shard: int, archived_serial: int) -> None:
        with self._database.reading() as connection:
            rules = rules_since(connection, shard, archived_serial, self._store.now())
        self._wait(self._redis.put_back(self._store, shard, rules))

    def _restore_rooms(self, loss: ArchivePage) -> None:
        missed = select(rooms.c.name).where(
            rooms.c.shard == loss.shard,
            rooms.c.serial > loss.archived_serial,
            rooms.c.active_at > loss.now - self._store.retention,
        )
        with self._database.reading() as connection:
            names = connection.scalars(missed.order_by(rooms.c.active_at.desc())).all()
        for some in chunks(names, ROOMS_PER_RESTORE):
            if not self.copy(loss.shard, some).confirmed:
                return
        self.copy(loss.shard, restored=loss)

    def _advance_complete_at(self, drained: dict[int, ShardStatus]) -> None:
        """Record that these shards are archived up to their last call, with or without events.

        Watch time of quiet rooms is counted up to there.
        """
        marks = [
            {"shard": shard, "redis_epoch": status.epoch, "last_call_at": status.last_call_at}
            for shard, status in drained.items()
            if not status.reconciling
        ]
        with self._database.writing() as connection:
            give_up_on_nodes(connection, self._store.now())
            if marks:
                for advance in _ADVANCES:
                    connection.execute(advance, marks)

    def record_site(self, samples: Sequence[tuple[int, int]]) -> int:
        """Times and counts of the whole site. Samples older than the last recorded are ignored.

        Returns the time of the last one recorded. Any after it must be offered again.
        """
        with self._database.writing() as connection:
            cache = RoomCache(connection, self._store.calendar)
            recorded_until = record_samples(cache, samples)
            cache.save()
        return recorded_until


def read_shards(connection: Connection) -> dict[int, ShardRow]:
    return {row[0]: ShardRow(*row) for row in connection.execute(_SHARDS).all()}


def _was_archived_elsewhere(page: ArchivePage, shard: ShardRow) -> bool:
    """Redis has dropped what another database, or a later state of this one, had taken."""
    if page.archived_serial < shard.serial:
        # A younger database has stood in for this one. Had Redis lost data, it would not be ahead.
        return page.cursor > shard.number
    return page.archived_serial > shard.serial


def _is_quiet(status: ShardStatus) -> bool:
    return not status.unarchived_rooms and status.head - status.cursor <= QUIET_EVENTS


def _has_news(status: ShardStatus, shard: ShardRow) -> bool:
    in_redis = (
        status.epoch,
        status.head,
        status.cursor,
        status.archived_serial,
        status.unarchived_rooms,
    )
    has_mending_to_do = bool(shard.doubt_at or shard.redraw_from) and not status.reconciling
    return has_mending_to_do or in_redis != (
        shard.epoch,
        shard.number,
        shard.number,
        shard.serial,
        0,
    )
