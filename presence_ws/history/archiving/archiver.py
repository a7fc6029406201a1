"""Copies what the shards hand over to SQL, and gives back what Redis has lost.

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
from presence_ws.history.archiving.book import Book
from presence_ws.history.archiving.curve import Curve
from presence_ws.history.archiving.journal import Journal
from presence_ws.history.archiving.tallies import Tallies
from presence_ws.history.database import Database, DatabaseDown, chunks, upsert
from presence_ws.history.rows import Shard
from presence_ws.history.schema import bans, rooms, shards
from presence_ws.store.archive import Feed, Glance, Handover
from presence_ws.store.moderation import lift_bans, restore_ban

log = logging.getLogger(__name__)
T = TypeVar("T")

ROOMS_PER_RESTORE = 25


class Copied(NamedTuple):
    taken: Handover
    behind: bool  # Redis does not reflect all of SQL's earlier writes
    confirmed: bool


class Archiver:
    def __init__(self, database: Database, feed: Feed, retention: int) -> None:
        self._database = database
        self._feed = feed
        self._store = feed.store
        self._retention = retention
        self._loop = asyncio.get_running_loop()
        self.lost_events = 0

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    def round(self) -> int | None:
        """Archive all that has happened so far, in every shard that can be reached.

        Returns the time up to which history is complete; None if some shard is out of reach.
        """
        glances = dict(enumerate(self._wait(self._feed.glance())))
        with self._database.reading() as connection:
            known = {row.id: Shard(**row._asdict()) for row in connection.execute(select(shards))}
        reached = {shard: glance for shard, glance in glances.items() if glance}
        rooms_left = {s: g.unarchived for s, g in reached.items() if _has_news(g, known[s])}
        behind: dict[int, Handover] = {}
        # A page from each in turn, so that one busy shard holds no other up.
        while rooms_left:
            for shard in list(rooms_left):
                try:
                    taken, is_behind, _ = self.copy(shard)
                except DatabaseDown:
                    raise
                except StoreUnavailable:
                    del rooms_left[shard], reached[shard]
                    continue
                if is_behind and taken.complete and shard not in behind:
                    behind[shard] = taken
                    self._restore_bans(taken)
                rooms_left[shard] -= len(taken.records)
                if taken.complete and (rooms_left[shard] <= 0 or not taken.records):
                    del rooms_left[shard]
        for taken in behind.values():
            self._restore_rooms(taken)
        complete_at = self._mark(reached)
        return complete_at if len(reached) == len(glances) else None

    def copy(
        self, shard_id: int, names: Sequence[str] | None = None, restored: Handover | None = None
    ) -> Copied:
        """One page, in one transaction. `restored` says that a loss seen then is now made good."""
        with self._database.writing() as connection:
            row = connection.execute(select(shards).where(shards.c.id == shard_id)).one()
            shard = Shard(**row._asdict())
            taken = self._wait(self._feed.take(shard_id, names))
            behind = taken.archived < shard.serial
            if restored and (restored.epoch, restored.archived) == (taken.epoch, taken.archived):
                behind = False
            shard.serial += 1
            book = Book(connection, self._store.calendar)
            journal = Journal(book, shard, self._store.gap)
            journal.apply(taken)
            repairs = Tallies(book, shard).merge(taken.records)
            book.save()
            upsert(connection, shards, [vars(shard)])
        if journal.lost:
            self.lost_events += journal.lost
            log.warning(
                "%d events were dropped before they could be archived, so some visits are missing",
                journal.lost,
            )
        roll = bool(shard.doubt_at) and taken.complete and not taken.calling
        archived = None if behind else shard.serial
        confirmed = self._wait(self._feed.confirm(taken, repairs, roll=roll, archived=archived))
        return Copied(taken, behind, confirmed and taken.complete)

    def _restore_bans(self, loss: Handover) -> None:
        missed = select(bans).where(
            bans.c.shard == loss.shard, bans.c.serial > loss.archived, bans.c.ends_at > loss.now
        )
        with self._database.reading() as connection:
            rows = list(connection.execute(missed))
        for ban in [row for row in rows if row.lifted]:
            key = self._store.key(loss.shard, f"bans:{ban.viewer}")
            if self._wait(self._store.link.command("HGET", key, ban.room)) == b"%d" % ban.ends_at:
                # A ban from everywhere is lifted only with all the rest, so those go back below.
                with self._database.reading() as connection:
                    rows += connection.execute(select(bans).where(bans.c.viewer == ban.viewer))
                self._wait(lift_bans(self._store, ban.viewer, ban.room))
        for ban in rows:
            if not ban.lifted:
                self._wait(restore_ban(self._store, ban.viewer, ban.room, ban.ends_at))

    def _restore_rooms(self, loss: Handover) -> None:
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

    def _mark(self, drained: dict[int, Glance]) -> int:
        """Time passes for rooms where nothing happens, too. Returns the earliest mark."""
        marks = [
            {"shard": shard, "seen": glance.epoch, "wall": glance.wall}
            for shard, glance in drained.items()
            if not glance.calling
        ]
        wall = bindparam("wall", type_=shards.c.heard_at.type)
        same = shards.update().where(
            shards.c.id == bindparam("shard"),
            shards.c.epoch == bindparam("seen"),
            shards.c.doubt_at == 0,
        )
        with self._database.writing() as connection:
            if marks:
                for column in (shards.c.complete_at, shards.c.heard_at):
                    connection.execute(same.where(column < wall).values({column: wall}), marks)
            return int(min(connection.scalars(select(shards.c.complete_at))))

    def record_site(self, samples: Sequence[tuple[int, int]]) -> None:
        """Times and counts of the whole site. Samples older than the last recorded are ignored."""
        with self._database.writing() as connection:
            book = Book(connection, self._store.calendar)
            site, curve = book.room(""), Curve(book)
            for at, viewers in samples:
                if at > site.active_at:
                    if at - site.active_at > self._store.gap:
                        curve.step(site, site.active_at, 0)
                    curve.step(site, at, viewers)
                    site.active_at = at
            curve.save()
            book.save()


def _has_news(glance: Glance, shard: Shard) -> bool:
    in_redis = (glance.epoch, glance.head, glance.cursor, glance.archived, glance.unarchived)
    wants_roll = bool(shard.doubt_at) and not glance.calling
    return wants_roll or in_redis != (shard.epoch, shard.number, shard.number, shard.serial, 0)
