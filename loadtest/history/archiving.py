"""Times the archiver on waves of visits that the real store code puts into Redis."""

import asyncio
import secrets
import time
from dataclasses import replace

from sqlalchemy import func, select

from loadtest.crowd import assign_rooms
from loadtest.errors import LoadError
from loadtest.socketless import SocketlessNode
from presence_ws.features.restoring import put_back
from presence_ws.history.archive_store import CONSUMER, ArchiveStore
from presence_ws.history.archiving.archiver import Archiver
from presence_ws.history.database import Database
from presence_ws.history.process import tune_gc
from presence_ws.history.schema import visits
from presence_ws.settings import Settings

ROOMS = [f"live{n}" for n in range(100)]


async def pace(settings: Settings, wave: int, waves: int) -> list[tuple[float, float]]:
    """Visits a second, and CPU seconds a visit, for each wave.

    Each wave comes as the one before leaves, so every visit is written open and then closed.
    Half of the viewers are users, and all are new: the dearest mix for the indexes.
    """
    database = Database(settings)
    tune_gc()
    before = _stored(database)
    present: list[tuple[str, str]] = []
    rates = []
    async with SocketlessNode(replace(settings, grace=0)) as node:
        archiver = Archiver(database, ArchiveStore(node.sync.store, [CONSUMER], put_back))
        for _ in range(waves + 1):
            for room, viewer in present:
                node.leave(room, viewer)
            present = [
                (room, "guest:" * (n % 2) + secrets.token_hex(8))
                for n, room in enumerate(assign_rooms(wave, ROOMS, zipf=True))
            ]
            for room, viewer in present:
                node.join(room, viewer)
                node.registry.view(room, viewer)
            await node.settle()
            started, cpu = time.perf_counter(), time.process_time()
            await asyncio.to_thread(archiver.round)
            seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
            rates.append((wave / seconds, cpu / wave))
    if (stored := _stored(database) - before) < wave * waves:
        raise LoadError(f"{stored} visits were archived, not {wave * waves}")
    return rates[1:]


def _stored(database: Database) -> int:
    with database.reading() as connection:
        return connection.execute(select(func.count()).select_from(visits)).scalar_one()
