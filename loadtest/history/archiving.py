"""Times the archiver on waves of visits that the real store code puts into Redis."""

import asyncio
import secrets
import time
from collections.abc import Iterable

from sqlalchemy import func, select

from loadtest.crowd import assign_rooms
from loadtest.errors import LoadError
from presence_ws.core.figures import LiveFigures
from presence_ws.history.archive_store import CONSUMER, ArchiveStore
from presence_ws.history.archiving.archiver import Archiver
from presence_ws.history.database import Database
from presence_ws.history.process import tune_gc
from presence_ws.history.schema import visits
from presence_ws.presence.registry import Registry
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import connect
from presence_ws.settings import Settings

ROOMS = [f"live{n}" for n in range(100)]


class _NoSockets:
    def rooms_in(self, shard: int) -> Iterable[str]:
        return ()

    def on_figures(self, room: str, figures: LiveFigures, stale: bool) -> None: ...
    def on_changed(self, room: str) -> None: ...
    def on_outage(self, shard: int) -> None: ...
    def on_stale(self, shard: int, stale: bool) -> None: ...
    def on_reason(self, viewer: str, room: str | None, reason: str | None) -> None: ...
    def on_kick(self, viewer: str, room: str | None) -> None: ...
    def on_bans(self, viewer: str, ends_by_room: dict[str, int]) -> None: ...


async def pace(settings: Settings, wave: int, waves: int) -> list[tuple[float, float]]:
    """Visits a second, and CPU seconds a visit, for each wave.

    Each wave comes as the one before leaves, so every visit is written open and then closed.
    Half of the viewers are users, and all are new: the dearest mix for the indexes.
    """
    link = await connect(settings.redis or "", timeout=60)
    store, registry, database = Store(link, settings), Registry(), Database(settings)
    sync = Sync(store, registry)
    await sync.open(_NoSockets(), _NoSockets())
    archiver = Archiver(database, ArchiveStore(store, [CONSUMER]))
    tune_gc()
    before = _stored(database)
    present: list[tuple[str, str]] = []
    rates = []
    for _ in range(waves + 1):
        for room, viewer in present:
            registry.leave(room, viewer, "online")
        present = [
            (room, "guest:" * (n % 2) + secrets.token_hex(8))
            for n, room in enumerate(assign_rooms(wave, ROOMS, zipf=True))
        ]
        for room, viewer in present:
            registry.join(room, viewer, "online")
            registry.view(room, viewer)
        for shard in sync.shards:
            while shard.lease.has_work():
                await shard.call()
        started, cpu = time.perf_counter(), time.process_time()
        await asyncio.to_thread(archiver.round)
        rates.append((wave / (time.perf_counter() - started), (time.process_time() - cpu) / wave))
    await link.close()
    if (stored := _stored(database) - before) < wave * waves:
        raise LoadError(f"{stored} visits were archived, not {wave * waves}")
    return rates[1:]


def _stored(database: Database) -> int:
    with database.reading() as connection:
        return connection.execute(select(func.count()).select_from(visits)).scalar_one()
