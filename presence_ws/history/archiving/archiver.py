"""Copies events and records from Redis to SQL, and restores to Redis what it has lost.

A page is read from Redis while the database's write lock is held, so pages are applied in order
whichever nodes archive. Redis is told only after the commit; if that fails, the page comes again
and changes nothing. These methods block: they run in a thread, and call Redis on the event loop.
"""

import asyncio
import logging
from collections.abc import Collection, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, bindparam, func, select

from presence_ws.core.days import SECOND
from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.core.ids import SHARDS
from presence_ws.history.archive_store import (
    PAGE_ROOMS,
    ArchivePage,
    ArchiveStore,
    Receipt,
    Repair,
    ShardStatus,
)
from presence_ws.history.archiving.bulk_events import BulkEvents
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
# Shards share a transaction up to these sums, which bound its memory and its hold on the lock.
EVENTS_PER_COPY, ROOMS_PER_COPY = 4000, 500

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


class _Backlog(NamedTuple):
    """What a round has yet to copy from a shard."""

    events: int
    rooms: int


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
        backlogs = {
            shard: _Backlog(status.head - status.cursor, status.unarchived_rooms)
            for shard, status in reached.items()
            if _has_news(status, known[shard])
        }
        behind: dict[int, ArchivePage] = {}
        # A page from each in turn, so that one busy shard holds no other up.
        while backlogs:
            for page, is_behind, _ in self._copy_each(backlogs, missed):
                shard = page.shard
                if is_behind and page.complete and shard not in behind:
                    behind[shard] = page._replace(entries=[], records=[])
                    with self._isolated(shard, missed):
                        self._restore_rules(shard, page.archived_serial)
                rooms_left = backlogs.pop(shard).rooms - len(page.records)
                if not page.complete or (rooms_left > 0 and page.records):
                    backlogs[shard] = _Backlog(page.head - page.through, rooms_left)
            backlogs = {shard: left for shard, left in backlogs.items() if shard not in missed}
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

    def _copy_each(
        self, backlogs: Mapping[int, _Backlog], missed: dict[int, str]
    ) -> Iterator[CopyResult]:
        """A page of each shard, in few transactions. One that fails is added to `missed`."""
        for batch in _batches(backlogs):
            shard_ids = [shard for shard in batch if shard not in missed]
            if len(shard_ids) > 1 and (results := self._try_together(shard_ids, missed)):
                yield from results
                continue
            # Copies of single shards show whose fault it is.
            for shard in (each for each in shard_ids if each not in missed):
                results = []
                with self._isolated(shard, missed):
                    results = self._copy([shard])
                yield from results

    def _try_together(self, shard_ids: list[int], missed: dict[int, str]) -> list[CopyResult]:
        """Returns nothing if any of them fails."""
        try:
            return self._copy(shard_ids)
        except (DatabaseDown, StartupError):
            raise
        except Exception:
            # This raises if all of Redis is away.
            _, unreached = self._wait(self._redis.statuses())
            missed |= unreached
            return []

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
            pages = self._wait(self._redis.take(shard_ids, names))
            behind = {row.id for row in rows if _is_behind(pages[row.id], row, restored)}
            repairs, lost = self._apply(connection, rows, pages, behind)
            upsert(connection, shards, [vars(shard) for shard in rows])
        if lost:
            self.lost_events += lost
            log.warning(
                "%d events were dropped before they could be archived, so some visits are missing",
                lost,
            )
        receipts = {}
        for shard in rows:
            page = pages[shard.id]
            reconcile = bool(shard.doubt_at) and page.complete and not page.reconciling
            serial = None if shard.id in behind else shard.serial
            receipts[shard.id] = Receipt(page, repairs, reconcile, serial)
        confirmed = self._wait(self._redis.confirm(receipts))
        return [
            CopyResult(page, shard in behind, confirmed[shard] and page.complete)
            for shard, page in pages.items()
        ]

    def _apply(
        self,
        connection: Connection,
        rows: list[ShardRow],
        pages: Mapping[int, ArchivePage],
        behind: Collection[int],
    ) -> tuple[dict[str, Repair], int]:
        """Returns what Redis must get back, by room, and how many events were lost."""
        cache = RoomCache(connection, self._store.calendar)
        lease = round(self._store.renewal * RENEWALS_PER_LEASE * SECOND)
        bulk, appliers = BulkEvents(cache, lease), []
        for shard in rows:
            page = pages[shard.id]
            loss: Cause | None = "store_lost" if shard.id in behind else None
            if _was_archived_elsewhere(page, shard):
                loss = "database_lost"
            shard.serial += 1
            appliers.append(EventApplier(cache, bulk, shard))
            appliers[-1].apply(page, loss)
        for applier in appliers:
            applier.finish()
        records = [record for page in pages.values() for record in page.records]
        repairs = RecordMerger(cache, {shard.id: shard.serial for shard in rows}).merge(records)
        cache.save()
        return repairs, sum(applier.lost for applier in appliers)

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


def _is_behind(page: ArchivePage, shard: ShardRow, restored: ArchivePage | None) -> bool:
    """Redis lacks what SQL has, unless the repair that began with `restored` has made that good."""
    mark = (page.epoch, page.archived_serial)
    is_restored = restored is not None and (restored.epoch, restored.archived_serial) == mark
    return page.archived_serial < shard.serial and not is_restored


def _batches(backlogs: Mapping[int, _Backlog]) -> list[list[int]]:
    """The shards for each transaction. One that is beyond the bounds by itself goes alone."""
    batches: list[list[int]] = []
    events = rooms = 0
    for shard, backlog in backlogs.items():
        page_rooms = min(backlog.rooms, PAGE_ROOMS)
        events, rooms = events + backlog.events, rooms + page_rooms
        if not batches or events > EVENTS_PER_COPY or rooms > ROOMS_PER_COPY:
            batches.append([])
            events, rooms = backlog.events, page_rooms
        batches[-1].append(shard)
    return batches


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
