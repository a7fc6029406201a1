"""SQLite's file, which can be damaged or deleted while several processes have it open."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from presence_ws.history.failures import DatabaseDown

log = logging.getLogger(__name__)

# The write-ahead log and its index. They belong to one database, and would spoil the next.
_COMPANIONS = ("-wal", "-shm")


class SqliteFile:
    def __init__(self, path: str) -> None:
        self._path = Path(path).resolve()
        self._inode: int | None = None

    def adopt(self) -> bool:
        """Use the file that is there now, or a new one. True if it is another than before."""
        before = self._inode
        try:
            if self._inode_now() is None:
                self._create()
            self._inode = self._inode_now()
        except OSError as error:
            raise DatabaseDown(f"cannot create {self._path}: {error.strerror}") from error
        return self._inode != before

    def check(self) -> int | None:
        """The adopted file's inode. SQLite would go on writing to a deleted file, all in vain."""
        inode = self._inode
        if inode is not None and inode != self._inode_now():
            raise DatabaseDown(f"{self._path} was deleted, moved or replaced")
        return inode

    def set_aside(self, inode: int | None, damage: str) -> DatabaseDown:
        """Make way for a new file. Returns the error for the work that met the damage."""
        problem = f"{self._path} is damaged ({damage})"
        try:
            with self._lock():
                # Otherwise another was first, and this is already the new file.
                if inode == self._inode_now():
                    log.warning(
                        "%s. It is kept as %s, and history begins again in a new file",
                        problem,
                        self._move("", *_COMPANIONS),
                    )
        except OSError as error:
            return DatabaseDown(f"{problem}, and cannot be set aside: {error.strerror}")
        return DatabaseDown(problem)

    def _create(self) -> None:
        if any(self._named(suffix).exists() for suffix in _COMPANIONS):
            with self._lock():
                if self._inode_now() is None:
                    self._move(*_COMPANIONS)
        # Never opens a file that exists: closing it would drop SQLite's locks on it.
        with suppress(FileExistsError):
            self._path.touch(0o644, exist_ok=False)

    def _move(self, *suffixes: str) -> Path:
        mark = f".damaged-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
        for suffix in suffixes:
            with suppress(FileNotFoundError):
                self._named(suffix).rename(self._named(mark + suffix))
        return self._named(mark)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        with self._named(".lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _named(self, suffix: str) -> Path:
        return Path(f"{self._path}{suffix}")

    def _inode_now(self) -> int | None:
        try:
            return os.stat(self._path).st_ino
        except OSError:
            return None
