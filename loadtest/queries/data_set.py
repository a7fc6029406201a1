"""A made-up past that is built once, and a throwaway copy of it for each run."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import NullPool, create_engine

from loadtest.queries.past import PastSize, write_past
from loadtest.rig.databases import Postgres

KINDS = ("sqlite", "postgresql")
# Only for building. Runs have the defaults.
_SQLITE_HASTE = ("journal_mode = OFF", "synchronous = OFF", "cache_size = -500000")
_POSTGRESQL_HASTE = "-c work_mem=1GB -c maintenance_work_mem=1GB -c temp_buffers=1GB -c jit=off"


def build(kind: str, size: PastSize, folder: Path) -> Path:
    """Returns its file or folder. One that is there already is used again."""
    kept = folder / f"{kind}-{size.visits}-visits-{size.rooms}-rooms"
    if not kept.exists():
        folder.mkdir(parents=True, exist_ok=True)
        # So that a build that is cut short is not taken for a whole one.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            unfinished = Path(scratch, "data")
            (_build_sqlite if kind == "sqlite" else _build_postgresql)(size, unfinished)
            unfinished.rename(kept)
    return kept


@contextmanager
def copy_of(kept: Path) -> Iterator[str]:
    """Yields the copy's URL."""
    if kept.is_file():
        with tempfile.TemporaryDirectory() as folder:
            _copy(kept, Path(folder, "history.db"))
            yield f"sqlite:///{folder}/history.db"
    else:
        server = Postgres()
        (server.folder / "data").rename(server.folder / "unused")
        _copy(kept, server.folder / "data")
        with server:
            yield server.url(server.admin_database)


def _build_sqlite(size: PastSize, target: Path) -> None:
    engine = create_engine(f"sqlite:///{target}")
    with engine.connect() as connection:
        for setting in _SQLITE_HASTE:
            connection.exec_driver_sql(f"PRAGMA {setting}")
    write_past(engine, size, int(time.time() * 1000))
    engine.dispose()


def _build_postgresql(size: PastSize, target: Path) -> None:
    with Postgres() as server:
        url = server.url(server.admin_database, "+psycopg")
        engine = create_engine(url, poolclass=NullPool, connect_args={"options": _POSTGRESQL_HASTE})
        write_past(engine, size, int(time.time() * 1000))
        # As autovacuum would have left it.
        server.execute("VACUUM ANALYZE")
        server.execute("CHECKPOINT")
        server.stop()
        _copy(server.folder / "data", target)


def _copy(source: Path, target: Path) -> None:
    """With its owner, which PostgreSQL checks. Synced, or the first commit would pay for it."""
    subprocess.run(["cp", "-a", source, target], check=True)
    os.sync()
