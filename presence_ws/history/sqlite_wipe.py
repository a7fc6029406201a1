"""Leaves nothing of deleted rows in SQLite's file or its log.

`secure_delete` wipes a row where it is. But SQLite moves rows between pages as a tree grows, and
the copies that this leaves in unused space outlive about one erasure in a hundred. Only VACUUM
would clear them, by writing the whole file anew while all of history waits. So they are zeroed
here. No byte that means anything changes, and the work may be cut short anywhere.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from presence_ws.history.engines import SQLITE_LOG_BYTES, SQLITE_WRITES
from presence_ws.history.failures import DatabaseDown
from presence_ws.history.schema import archive
from presence_ws.history.sqlite_cells import is_whole, unused_ranges
from presence_ws.history.sqlite_pages import PageFile

WAIT_SECONDS = 10
# A checkpoint keeps writers out while it waits for readers, so it waits this long at a time.
CHECKPOINT_WAIT = 0.1
# SQLite's lock has no queue: a writer who waits looks for a gap every 0.1 s.
PAUSE = 0.3
ATTEMPTS = 50
PAGES_PER_STEP = 2000

# These stay open: to close one would drop every lock that SQLite holds on that file for us.
_descriptors: dict[Path, int] = {}
_one_at_a_time = threading.Lock()


def wipe(path: Path) -> None:
    try:
        with _one_at_a_time, _connect(path) as connection:
            _wipe(connection, path)
    except (sqlite3.Error, OSError) as error:
        raise DatabaseDown(f"deleted rows cannot be wiped from {path} now: {error}") from error


def shorten_log(path: Path) -> bool:
    """Empty the log if it has outgrown its usual size. Returns False if it is still too long."""
    with suppress(FileNotFoundError):
        if Path(f"{path}-wal").stat().st_size > SQLITE_LOG_BYTES:
            try:
                with _connect(path) as connection:
                    return _try_to_empty_log(connection)
            except sqlite3.Error as error:
                raise DatabaseDown(f"the log of {path} cannot be emptied: {error}") from error
    return True


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None)) as connection:
        for setting in SQLITE_WRITES:
            connection.execute(setting)
        yield connection


def _wipe(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute(f"SELECT wipes FROM {archive.name}").fetchone() == (None,):
        _blank_free_pages(connection)
    _empty_log(connection)
    descriptor = _descriptor_of(path)
    pages = PageFile(descriptor)
    # The first page holds only the list of tables.
    stained = [number for number in range(2, pages.count + 1) if _stains(pages.bytes_of(number))]
    for start in range(0, len(stained), PAGES_PER_STEP):
        if start:
            time.sleep(PAUSE)
        with _file_at_rest(connection, path):
            for number in stained[start : start + PAGES_PER_STEP]:
                # What a damaged page calls unused may well be rows.
                if is_whole(data := pages.bytes_of(number)):
                    for begin, end in _stains(data):
                        os.pwrite(descriptor, bytes(end - begin), (number - 1) * pages.size + begin)
            os.fsync(descriptor)


def _stains(data: bytes) -> list[tuple[int, int]]:
    return [span for span in unused_ranges(data) if data.count(0, *span) < span[1] - span[0]]


def _blank_free_pages(connection: sqlite3.Connection) -> None:
    """Before 0.3, `secure_delete` was off unless SQLite had been built with it."""
    connection.execute("BEGIN IMMEDIATE")
    if connection.execute("PRAGMA freelist_count").fetchone()[0]:
        connection.execute("CREATE TABLE presence_filler (zeros BLOB)")
        while connection.execute("PRAGMA freelist_count").fetchone()[0]:
            connection.execute("INSERT INTO presence_filler VALUES (zeroblob(65536))")
        connection.execute("DROP TABLE presence_filler")
    _commit_as_wiped(connection)


def _empty_log(connection: sqlite3.Connection) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while not _try_to_empty_log(connection):
        if time.monotonic() > deadline:
            raise sqlite3.OperationalError("a long query is using its log")


def _try_to_empty_log(connection: sqlite3.Connection) -> bool:
    """After a failure it pauses, to let writers in."""
    # Copying a long log takes seconds, and only this kind of checkpoint lets writers go on.
    is_busy, pages, copied = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
    is_busy = is_busy or pages - copied > PAGES_PER_STEP
    if not is_busy:
        connection.execute(f"PRAGMA busy_timeout = {CHECKPOINT_WAIT * 1000:.0f}")
        is_busy = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        connection.execute(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000:.0f}")
    if is_busy:
        time.sleep(PAUSE)
    return not is_busy


@contextmanager
def _file_at_rest(connection: sqlite3.Connection, path: Path) -> Iterator[None]:
    """With the write lock held and the log empty, nobody else can write to the file."""
    for _ in range(ATTEMPTS):
        _empty_log(connection)
        connection.execute("BEGIN IMMEDIATE")
        if not Path(f"{path}-wal").stat().st_size:
            yield
            # A commit makes other connections drop the pages that they have cached.
            _commit_as_wiped(connection)
            return
        connection.execute("ROLLBACK")
    raise sqlite3.OperationalError("others keep writing to it")


def _commit_as_wiped(connection: sqlite3.Connection) -> None:
    connection.execute(f"UPDATE {archive.name} SET wipes = coalesce(wipes, 0) + 1")
    connection.execute("COMMIT")


def _descriptor_of(path: Path) -> int:
    known = _descriptors.get(path)
    if known is not None and os.path.samestat(os.fstat(known), path.stat()):
        return known
    _descriptors[path] = os.open(path, os.O_RDWR)
    if known is not None:
        os.close(known)
    return _descriptors[path]
