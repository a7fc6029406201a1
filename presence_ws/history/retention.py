"""The retention, which is stored with the history so that a start without the flag keeps to it.

Redis has a copy, from which nodes set their expiries even while SQL is away.
"""

import asyncio
import logging
from contextlib import suppress

from sqlalchemy import Connection, select

from presence_ws.core.errors import StoreUnavailable
from presence_ws.history.archive_store import ArchiveStore
from presence_ws.history.database import Database
from presence_ws.history.schema import archive
from presence_ws.history.unmarked import UnmarkedHistory
from presence_ws.settings import DEFAULT_RETENTION_DAYS, LONGEST_RETENTION_DAYS

log = logging.getLogger(__name__)

# Stored for a history from before 0.3 whose retention cannot be told. All of it is kept.
UNKNOWN = 0

_STORED = select(archive.c.retention_days)


class StoredRetention:
    def __init__(self, database: Database, redis: ArchiveStore, flag: int | None) -> None:
        self._database = database
        self._redis = redis
        self._store = redis.store
        self._flag = flag  # until it is stored: after that, a node that starts later may change it
        self.is_stored = False

    async def load(self) -> None:
        """Store the flag's value if that is still to do, and go by what is stored."""
        stored = await asyncio.to_thread(self._read)
        if stored is None or self._flag not in (None, stored):
            try:
                default = self._flag or await self._remembered()
            except StoreUnavailable:
                # Too short a guess would delete history, so nothing expires until Redis is back.
                return
            stored = await asyncio.to_thread(self._write, default)
        self._flag = None
        self.follow(stored)

    def follow(self, stored: int | None) -> None:
        """Go by what was just read, which another node may have changed."""
        self.is_stored = stored is not None
        if stored is None:
            return
        days = stored or LONGEST_RETENTION_DAYS
        if stored == UNKNOWN and self._store.retention_days != days:
            log.warning(
                "This history is older than %d days and does not say how long it was to be kept, "
                "so nothing in it expires; start once with --retention-days",
                DEFAULT_RETENTION_DAYS,
            )
        self._store.set_retention(days)

    async def announce_flag(self) -> None:
        """While SQL is away, so that Redis's old copy does not overrule the flag."""
        if self._flag:
            with suppress(StoreUnavailable):
                await self._redis.share_retention(self._flag)

    async def _remembered(self) -> int:
        """For a database that replaces a lost one, or is from before 0.3."""
        if days := self._store.retention_days or await self._redis.shared_retention():
            return days
        # Earlier releases left only this trace, which is no request to delete sooner.
        return max(await self._redis.retention_of_expiries(), DEFAULT_RETENTION_DAYS)

    def _read(self) -> int | None:
        with self._database.reading() as connection:
            days: int | None = connection.scalar(_STORED)
        return days

    def _write(self, default: int) -> int:
        with self._database.writing() as connection:
            stored: int | None = connection.scalar(_STORED)
            if stored is None:
                stored = self._adopt(connection, default)
            days = self._flag or stored
            connection.execute(archive.update().values(retention_days=days))
        return days

    def _adopt(self, connection: Connection, default: int) -> int:
        history = UnmarkedHistory(connection, self._store.calendar)
        history.mark_losses()
        if not history.fits(default, self._store.now()):
            return UNKNOWN
        if history.is_used and not self._flag:
            log.info("This history stored no retention, and is kept for %d days from now", default)
        return default
