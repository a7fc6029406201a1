"""SQLite's file, which can be damaged or deleted while several processes have it open.

Whoever uses it shares a lock, and a repair takes that lock for itself. The files beside it say how
far a repair has come, so any worker can go on with one that was cut short:

    .repairing     somebody has met damage. Nobody uses the database, and this becomes the new one.
    .repaired      the same file once it is complete. It only has to be moved into place.
    .repair.json   what the last repair did, and the name under which it kept the original.
"""

import fcntl
import json
import logging
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from presence_ws.history.failures import DatabaseDown

log = logging.getLogger(__name__)

# It holds viewers' ids. SQLite gives its own side files the mode of the database.
PRIVATE = 0o600
_LOG, _LOG_INDEX = "-wal", "-shm"

# Fills the second file from the first, and says what was lost.
Salvage = Callable[[Path, Path], str]


class SqliteFile:
    def __init__(self, path: str) -> None:
        self.path = Path(path).resolve()
        self._inode: int | None = None
        self._repairing, self._repaired = self._named(".repairing"), self._named(".repaired")
        self._record = self._named(".repair.json")
        # What the last repair did, for as long as the original is kept.
        self.repair_note: str | None = None
        self._original = self.path

    def adopt(self, disconnect: Callable[[], None], salvage: Salvage) -> None:
        """Use the file that is there now, after any repair that it needs, or else a new one."""
        try:
            # The last connection to close deletes the log, which must not be a newer file's.
            with self._lock(fcntl.LOCK_SH):
                disconnect()
            if self.needs_repair() or self._inode_now() is None:
                with self._lock(fcntl.LOCK_EX):
                    self._repair(salvage)
                    self._create()
            self._inode = self._inode_now()
            self._read_record()
        except OSError as error:
            work = "repair the damaged" if self.needs_repair() else "create"
            raise DatabaseDown(f"cannot {work} {self.path}: {error.strerror}") from error

    def needs_repair(self) -> bool:
        return os.path.exists(self._repairing) or os.path.exists(self._repaired)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """No repair begins meanwhile, so none can miss a commit."""
        # Before the lock too, or those who keep taking it would keep a repair waiting.
        self._check()
        with self._lock(fcntl.LOCK_SH):
            self._check()
            if self.repair_note and not os.path.exists(self._original):
                self.repair_note = None
            yield

    def run_alone(self, work: Callable[[], None]) -> None:
        """Does nothing if another worker is at it."""
        with suppress(BlockingIOError), self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, ".care.lock"):
            work()

    def _check(self) -> None:
        if self.needs_repair():
            raise DatabaseDown(f"{self.path} is damaged, and is being repaired")
        # SQLite would go on writing to a deleted file, all in vain.
        if self._inode is not None and self._inode != self._inode_now():
            raise DatabaseDown(f"{self.path} was deleted, moved or replaced")

    def report_damage(self, damage: str) -> DatabaseDown:
        """Ask for a repair, from within `in_use`. Returns the error for the work that met it."""
        problem = f"{self.path} is damaged ({damage})"
        try:
            self._repairing.touch(PRIVATE)
        except OSError as error:
            return DatabaseDown(f"{problem}, and cannot be repaired: {error.strerror}")
        log.warning("%s. History waits while it is repaired", problem)
        return DatabaseDown(f"{problem}, and is being repaired")

    def _repair(self, salvage: Salvage) -> None:
        if self._inode_now() is None:
            # It has been deleted meanwhile, and there is nothing to read.
            self._repairing.unlink(missing_ok=True)
        if self._repairing.exists():
            self._rebuild(salvage)
        if self._repaired.exists():
            self._read_record()
            self._set_aside(self._original)
            self._repaired.rename(self.path)
            self._sync_folder()
            log.warning("%s", self._read_record())

    def _rebuild(self, salvage: Salvage) -> None:
        os.truncate(self._repairing, 0)
        before = self.path.stat()
        if shutil.disk_usage(self.path.parent).free < before.st_size:
            raise DatabaseDown(
                f"{self.path} is damaged, and its repair waits for "
                f"{before.st_size // 10**6 + 1} MB of free space beside it"
            )
        outcome = salvage(self.path, self._repairing)
        # Those who were allowed to read the database still are, if we may arrange that.
        with suppress(OSError):
            os.chown(self._repairing, -1, before.st_gid)
            self._repairing.chmod(stat.S_IMODE(before.st_mode))
        now = datetime.now(UTC)
        record = {"at": f"{now:%Y-%m-%d %H:%M} UTC", "original": self._aside(now).name}
        self._record.touch(PRIVATE)
        self._record.write_text(json.dumps(record | {"outcome": outcome}))
        _sync(self._record)
        _sync(self._repairing)
        self._repairing.rename(self._repaired)
        self._sync_folder()

    def _sync_folder(self) -> None:
        # Some shared folders cannot be synced. SQLite lets that pass too.
        with suppress(OSError):
            _sync(self.path.parent)

    def _read_record(self) -> str | None:
        self._original, self.repair_note = self._aside(datetime.now(UTC)), None
        with suppress(FileNotFoundError, ValueError):
            record = json.loads(self._record.read_text())
            self._original = self.path.with_name(record["original"])
            if self._original.exists():
                self.repair_note = (
                    f"{self.path} was damaged, and was repaired at {record['at']}. "
                    f"{record['outcome']} The original is kept as {self._original}; "
                    "check the disk, and then delete that copy"
                )
        return self.repair_note

    def _create(self) -> None:
        # Never opens a file that exists: closing it would drop SQLite's locks on it.
        if self._inode_now() is None:
            self._set_aside(self._aside(datetime.now(UTC)))
            self.path.touch(PRIVATE)

    def _set_aside(self, target: Path) -> None:
        """With its log, which belongs to one database and would spoil the next."""
        for suffix in ("", _LOG):
            with suppress(FileNotFoundError):
                moved = self._named(suffix).rename(f"{target}{suffix}")
                # Some shared folders have no modes.
                with suppress(OSError):
                    moved.chmod(PRIVATE)
        self._named(_LOG_INDEX).unlink(missing_ok=True)

    @contextmanager
    def _lock(self, kind: int, suffix: str = ".lock") -> Iterator[None]:
        path = self._named(suffix)
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, PRIVATE)
        except OSError as error:
            raise DatabaseDown(f"cannot create {path}: {error.strerror}") from error
        try:
            fcntl.flock(descriptor, kind)
            yield
        finally:
            os.close(descriptor)

    def _aside(self, moment: datetime) -> Path:
        return self._named(f".damaged-{moment:%Y%m%dT%H%M%S.%f}")

    def _named(self, suffix: str) -> Path:
        return Path(f"{self.path}{suffix}")

    def _inode_now(self) -> int | None:
        try:
            return os.stat(self.path).st_ino
        except OSError:
            return None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
