"""Time reports, files, erasing and retention on a large history, through a real server's API.

The run fails if a report or a page takes over 2 s, if a request fails, or if archiving lags by
over two intervals.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import httpx
from sqlalchemy import Engine, func, select

from loadtest.options import amount, count, some_of
from loadtest.queries import data_set, jobs, reports
from loadtest.queries.past import LOBBY_ID, PastSize
from loadtest.queries.pulse import Measurement, Pulse
from loadtest.rig import Server
from presence_ws.core.days import DAY
from presence_ws.history.database import Database
from presence_ws.history.schema import visits
from presence_ws.settings import Settings

PARTS = ("reports", "files", "crowding", "erasing", "retention")
SHORTER_RETENTION = 80  # days


def configure(parser: argparse.ArgumentParser) -> None:
    add, kinds = parser.add_argument, data_set.KINDS
    add("--databases", type=some_of(kinds), default=kinds, help=", ".join(kinds))
    add("--parts", type=some_of(PARTS), default=PARTS, help=", ".join(PARTS))
    add("--visits", type=count, default=10_000_000, help="over 90 days, half of them in one room")
    add("--rooms", type=count, default=20_000)
    add("--keep", type=Path, metavar="FOLDER", help="build each history once, and keep it there")
    add("--patience", type=amount, default=math.inf, help="seconds for which to follow a deletion")
    add("--archive-interval", type=amount, default=Settings().archive_interval)


def run(arguments: argparse.Namespace) -> int:
    size, failures = PastSize(arguments.visits, max(arguments.rooms, 3)), 0
    with tempfile.TemporaryDirectory() as scratch:
        for kind in arguments.databases:
            print(f"{kind}: {size.visits:,} visits in {size.rooms:,} rooms", flush=True)
            kept = data_set.build(kind, size, arguments.keep or Path(scratch))
            for timing in _measure(kept, arguments):
                verdict = "" if timing.is_fine else f"  FAILED: {timing.fault or 'too slow'}"
                print(f"{timing.seconds:8.2f} s  {timing.name}{verdict}", flush=True)
                failures += not timing.is_fine
    print(f"{failures} failed" if failures else "All passed")
    return int(failures > 0)


def _measure(kept: Path, arguments: argparse.Namespace) -> Iterator[Measurement]:
    parts, patience = set(arguments.parts), arguments.patience
    with data_set.copy_of(kept) as url:
        database, began = Database(Settings(database=url)), time.monotonic()
        database.open()
        yield Measurement("migrating the schema", time.monotonic() - began)
        engine, ended_at = database.engine, _end_of_past(database.engine)
        with _serving(url, arguments) as (client, pulse):
            if parts & {"reports", "files", "crowding"}:
                yield from jobs.time_tallying(pulse, engine)
            if "reports" in parts:
                last_day = datetime.fromtimestamp(ended_at / 1000, UTC).date()
                yield from reports.time_reports(client, last_day)
            if "files" in parts:
                yield from reports.time_files(client)
            if "crowding" in parts:
                yield from reports.time_crowding(client, pulse)
        if "retention" in parts:
            # A history that was kept has aged since it was built.
            days = SHORTER_RETENTION + (int(time.time() * 1000) - ended_at) // DAY
            deletion = jobs.expiring(engine, days)
            with _serving(url, arguments, retention_days=days) as (_, pulse):
                yield from jobs.time_retention(pulse, deletion, patience)
        engine.dispose()
    if "erasing" in parts:
        # A copy of its own, so that the big room is whole and no other job is under way.
        with data_set.copy_of(kept) as url:
            database = Database(Settings(database=url))
            database.open()
            with _serving(url, arguments) as (client, pulse):
                yield from jobs.time_erasing(client, pulse, database.engine, patience)
            database.engine.dispose()


def _end_of_past(engine: Engine) -> int:
    with engine.connect() as connection:
        latest = select(func.max(visits.c.joined_at)).filter_by(room_id=LOBBY_ID)
        return int(connection.execute(latest).scalar_one())


@contextmanager
def _serving(
    url: str, arguments: argparse.Namespace, retention_days: int | None = None
) -> Iterator[tuple[httpx.Client, Pulse]]:
    interval = arguments.archive_interval
    with Server(database=url, archive_interval=interval, retention_days=retention_days) as server:
        headers = server.operator_headers
        api = f"{server.url}/v1"
        with httpx.Client(base_url=api, headers=headers, timeout=None, trust_env=False) as client:
            is_sqlite = url.startswith("sqlite")
            log = Path(f"{url.removeprefix('sqlite:///')}-wal") if is_sqlite else None
            yield client, Pulse(client, interval, log)
