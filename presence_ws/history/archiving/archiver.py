"""Copies events and records from Redis to SQL, and restores to Redis what it has lost.

A page is read from Redis while the database's write lock is held, so pages are applied in order
whichever nodes archive. Redis is told only after the commit; if that fails, the page comes again
and changes nothing. These methods block: they run in a thread, and call Redis on the event loop.
"""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import bindparam, select

from presence_ws.core.errors import StoreUnavailable
from presence_ws.history.archiving.curve import CurveWriter
from presence_ws.history.archiving.events import EventApplier
from presence_ws.history.archiving.records import RecordMerger
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.database import Database, DatabaseDown, chunks, upsert
from presence_ws.history.rows import ShardRow
from presence_ws.history.schema import bans, rooms, shards
from presence_ws.store.archive import ArchivePage, ArchiveStore, ShardStatus
from presence_ws.store.moderation import ban_end, lift_bans, restore_ban

log = logging.getLogger(__name__)
T = TypeVar("T")

ROOMS_PER_RESTORE = 25


class CopyResult(NamedTuple):
    page: ArchivePage
    behind: bool  # Redis has lost data that SQL has
    confirmed: bool


class Archiver:
    def __init__(self, database: Database, archive_store: ArchiveStore, retention: int) -> None:
        self._database = database
        self._redis = archive_store
        self._store = archive_store.store
        self._retention = retention
        self._loop = asyncio.get_running_loop()
        self.lost_events = 0

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    def round(self) -> int | None:
        """Archive all that has happened so far, in every shard that can be reached.

        Returns the time up to which history is complete; None if some shard is out of reach.
        """
        statuses = dict(enumerate(self._wait(self._redis.statuses())))
        with self._database.reading() as connection:
            known = {
                row.id: ShardRow(**row._asdict()) for row in connection.execute(select(shards))
            }
        reached = {shard: status for shard, status in statuses.items() if status}
        rooms_left = {s: g.unarchived for s, g in reached.items() if _has_news(g, known[s])}
        behind: dict[int, ArchivePage] = {}
        # A page from each in turn, so that one busy shard holds no other up.
        while rooms_left:
            for shard in list(rooms_left):
                try:
                    page, is_behind, _ = self.copy(shard)
                except DatabaseDown:
                    raise
                except StoreUnavailable:
                    del rooms_left[shard], reached[shard]
                    continue
                if is_behind and page.complete and shard not in behind:
                    behind[shard] = page
                    self._restore_bans(page)
                rooms_left[shard] -= len(page.records)
                if page.complete and (rooms_left[shard] <= 0 or not page.records):
                    del rooms_left[shard]
        for page in behind.values():
            self._restore_rooms(page)
        complete_at = self._advance_complete_at(reached)
        return complete_at if len(reached) == len(statuses) else None

    def copy(
        self, shard_id: int, names: Sequence[str] | None = None, restored: ArchivePage | None = None
    ) -> CopyResult:
        """One page, in one transaction.

        `restored` is the page on which a data loss was noticed, once all of it has been repaired.
        """
        with self._database.writing() as connection:
            row = connection.execute(select(shards).where(shards.c.id == shard_id)).one()
            shard = ShardRow(**row._asdict())
            page = self._wait(self._redis.take(shard_id, names))
            behind = page.archived < shard.serial
            if restored and (restored.epoch, restored.archived) == (page.epoch, page.archived):
                behind = False
            shard.serial += 1
            cache = RoomCache(connection, self._store.calendar)
            applier = EventApplier(cache, shard, self._store.gap)
            applier.apply(page)
            repairs = RecordMerger(cache, shard).merge(page.records)
            cache.save()
            upsert(connection, shards, [vars(shard)])
        if applier.lost:
            self.lost_events += applier.lost
            log.warning(
                "%d events were dropped before they could be archived, so some visits are missing",
                applier.lost,
            )
        reconcile = bool(shard.doubt_at) and page.complete and not page.reconciling
        archived = None if behind else shard.serial
        confirmed = self._wait(
            self._redis.confirm(page, repairs, reconcile=reconcile, archived=archived)
        )
        return CopyResult(page, behind, confirmed and page.complete)

    def _restore_bans(self, loss: ArchivePage) -> None:
        missed = select(bans).where(
            bans.c.shard == loss.shard, bans.c.serial > loss.archived, bans.c.ends_at > loss.now
        )
        with self._database.reading() as connection:
            rows = list(connection.execute(missed))
        for ban in [row for row in rows if row.lifted]:
            if self._wait(ban_end(self._store, ban.viewer, ban.room)) == ban.ends_at:
                # An old snapshot has brought a lifted ban back. Lifting a ban from everywhere
                # lifts all the viewer's others too, so those are restored below.
                with self._database.reading() as connection:
                    rows += connection.execute(select(bans).where(bans.c.viewer == ban.viewer))
                self._wait(lift_bans(self._store, ban.viewer, ban.room))
        for ban in rows:
            if not ban.lifted:
                self._wait(restore_ban(self._store, ban.viewer, ban.room, ban.ends_at))

    def _restore_rooms(self, loss: ArchivePage) -> None:
        missed = select(rooms.c.name).where(
            rooms.c.shard == loss.shard,
            rooms.c.serial > loss.archived,
            rooms.c.active_at > loss.now - self._retention,
        )
        with self._database.reading() as connection:
            names = connection.scalars(missed.order_by(rooms.c.active_at.desc())).all()
        for some in chunks(names, ROOMS_PER_RESTORE):
            if not self.copy(loss.shard, some).confirmed:
                return
        self.copy(loss.shard, restored=loss)

    def _advance_complete_at(self, drained: dict[int, ShardStatus]) -> int:
        """Record that these shards are archived up to their last call, with or without events.

        Watch time of quiet rooms is counted up to there. Returns the earliest of all shards.
        """
        marks = [
            {"shard": shard, "seen": status.epoch, "last_call_at": status.last_call_at}
            for shard, status in drained.items()
            if not status.reconciling
        ]
        last_call_at = bindparam("last_call_at", type_=shards.c.heard_at.type)
        same = shards.update().where(
            shards.c.id == bindparam("shard"),
            shards.c.epoch == bindparam("seen"),
            shards.c.doubt_at == 0,
        )
        with self._database.writing() as connection:
            if marks:
                for column in (shards.c.complete_at, shards.c.heard_at):
                    connection.execute(
                        same.where(column < last_call_at).values({column: last_call_at}), marks
                    )
            return int(min(connection.scalars(select(shards.c.complete_at))))

    def record_site(self, samples: Sequence[tuple[int, int]]) -> None:
        """Times and counts of the whole site. Samples older than the last recorded are ignored."""
        with self._database.writing() as connection:
            cache = RoomCache(connection, self._store.calendar)
            site, curve = cache.room(""), CurveWriter(cache)
            for at, viewers in samples:
                if at > site.active_at:
                    if at - site.active_at > self._store.gap:
                        curve.step(site, site.active_at, 0)
                    curve.step(site, at, viewers)
                    site.active_at = at
            curve.save()
            cache.save()


def _has_news(status: ShardStatus, shard: ShardRow) -> bool:
    in_redis = (status.epoch, status.head, status.cursor, status.archived, status.unarchived)
    wants_reconciliation = bool(shard.doubt_at) and not status.reconciling
    return wants_reconciliation or in_redis != (
        shard.epoch,
        shard.number,
        shard.number,
        shard.serial,
        0,
    )
