"""The embedded Redis: a real server on a private Unix socket, kept running while we run."""

import errno
import fcntl
import logging
import os
import re
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

from presence_ws.child_process import ChildProcess, ProcessGroup, describe_exit
from presence_ws.core.errors import StartupError
from presence_ws.redis import salvage
from presence_ws.redis.program import find_redis_server, version_of

log = logging.getLogger(__name__)

_STOP_SECONDS = 30
_REWRITE_AFTER = 3600
_REWRITE_CHECK = 60
_CONFIG = {
    "port": "0",
    "unixsocketperm": "600",
    "appendonly": "yes",
    "appendfsync": "everysec",
    # Redis would cut the file itself, and keep no copy.
    "aof-load-truncated": "no",
    "save": "",
    # Only a backup ever syncs, so there are no other replicas to wait for.
    "repl-diskless-sync-delay": "0",
    "loglevel": "warning",
    # A crash report quotes the command that was running, with viewers' ids and details.
    "crash-log-enabled": "no",
}
# When Redis logs one of these, the fault is the machine's and its files may be sound.
_MACHINE_ERRORS = (errno.EACCES, errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EMFILE)


@contextmanager
def embedded_redis(data_dir: Path) -> Iterator[str]:
    """Run Redis on the files in `data_dir`, and give its URL."""
    home = data_dir.absolute() / "redis"
    with ExitStack() as stack:
        try:
            home.mkdir(mode=0o700, exist_ok=True)
            owner_lock = stack.enter_context((home / "owner.lock").open("a"))
            files_lock = stack.enter_context((home / "files.lock").open("a"))
        except OSError as error:
            raise StartupError(
                f"cannot write in {home} ({error.strerror}); "
                "make it a directory of this user's, or choose another --data-dir"
            ) from None
        # It may have been made by hand, for a restore. A network share may have no modes.
        with suppress(OSError):
            home.chmod(0o700)
        if not _try_lock(owner_lock):
            raise StartupError(
                f"another presence-ws runs its Redis in {data_dir}; choose another --data-dir, "
                "or add nodes with --workers or a shared --redis"
            )
        _wait_for_predecessor(files_lock, home)
        program = find_redis_server()

        address, scratch = home / "redis.sock", None
        if not _can_hold_socket(address):
            scratch = _socket_directory(home)
            address = scratch / address.name
        group = stack.enter_context(closing(ProcessGroup("TERM", scratch)))
        server = _RedisProcess(program, home, address, group, files_lock)
        stack.callback(server.stop)
        server.start()
        server.monitor.start()
        server.rewriter.start()
        yield f"unix://{quote(str(address))}"


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # the second is an SMB share's way to say it
        return False
    except OSError as error:
        raise StartupError(
            f"cannot lock {file.name} ({error.strerror}), so two servers could ruin its data; "
            "choose a --data-dir on a file system that has locks"
        ) from None
    return True


def _can_hold_socket(address: Path) -> bool:
    """Not if the path is over about 100 bytes, or on a share such as Docker Desktop's."""
    try:
        address.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
            listener.bind(str(address))
            listener.listen()
            address.chmod(0o600)
            client.connect(str(address))
    except OSError:
        return False
    finally:
        with suppress(OSError):
            address.unlink()
    return True


def _socket_directory(home: Path) -> Path:
    try:
        # Not TMPDIR, which may be long too.
        return Path(tempfile.mkdtemp(prefix="presence-ws-", dir="/tmp"))
    except OSError as error:
        raise StartupError(
            f"{home} cannot hold a Unix socket, nor can /tmp ({error.strerror}); "
            "make /tmp writable, or name a running Redis with --redis"
        ) from None


def _wait_for_predecessor(files_lock: IO[str], home: Path) -> None:
    """Redis inherits this lock, so a killed server's Redis holds it until its last write."""
    deadline = time.monotonic() + _STOP_SECONDS
    while not _try_lock(files_lock):
        if time.monotonic() > deadline:
            raise StartupError(f"a Redis from an earlier run still uses {home}; stop it first")
        time.sleep(0.05)


class _RedisProcess:
    def __init__(
        self, program: Path, home: Path, address: Path, group: ProcessGroup, files_lock: IO[str]
    ) -> None:
        self._command = [str(program), "--unixsocket", str(address)]
        for name, value in _CONFIG.items():
            self._command += [f"--{name}", value]
        self._program = program
        self._home = home
        self._files = home / salvage.DIRECTORY
        self._log = home / "redis.log"
        self._address = address
        self._process = ChildProcess("the embedded Redis", group)
        self._files_lock = files_lock
        self._stopping = threading.Event()
        self._spawning = threading.Lock()
        self.monitor = threading.Thread(
            target=self._restart_when_it_exits, name="embedded-redis", daemon=True
        )
        self.rewriter = threading.Thread(
            target=self._rewrite_hourly, name="embedded-redis-files", daemon=True
        )

    def _spawn(self) -> None:
        with self._spawning, self._log.open("wb") as output:
            if self._stopping.is_set():
                raise StartupError("the server is stopping")
            self._process.start(
                self._command,
                cwd=self._home,
                # Redis 7.2 and later refuse to start in a locale that is not installed.
                env={**os.environ, "LC_ALL": "C"},
                stdout=output,
                stderr=output,
                pass_fds=[self._files_lock.fileno()],
            )

    def _ask(self, command: bytes) -> bytes:
        """The start of the answer, or nothing if there is none."""
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            try:
                probe.connect(str(self._address))
                probe.sendall(command + b"\r\n")
                return probe.recv(64)
            except OSError:
                return b""

    def _rewrite_hourly(self) -> None:
        """The files hold every command since the last rewrite, with ids that were erased since.

        Redis itself waits until they reach 64 MB, which on a small site may be never.
        """
        while not self._stopping.is_set():
            with suppress(OSError):
                if time.time() - salvage.rewritten_at(self._files) > _REWRITE_AFTER:
                    self._ask(b"BGREWRITEAOF")
            self._stopping.wait(_REWRITE_CHECK)

    def start(self) -> None:
        """Returns once Redis has loaded its files, or as much of them as can be read."""
        if salvage.lacks_manifest(self._files):
            said = "their manifest is missing"
        elif self._loads():
            return
        else:
            said = self._log.read_text(errors="replace")
            self._refuse_if_files_may_be_sound(said)
        try:
            if self._start_on_salvage(said):
                return
        except OSError as error:
            said = str(error)
        raise self._did_not_start(said)

    def _loads(self) -> bool:
        self._spawn()
        while not self._ask(b"PING").startswith(b"+PONG"):
            if (status := self._process.poll()) is not None:
                # Somebody, or the kernel, ended it while it loaded.
                if status in (0, -signal.SIGTERM, -signal.SIGKILL):
                    raise self._did_not_start(f"it {describe_exit(status)}")
                return False
            time.sleep(0.02)
        return True

    def _refuse_if_files_may_be_sound(self, said: str) -> None:
        if not self._files.exists() or any(os.strerror(n) in said for n in _MACHINE_ERRORS):
            raise self._did_not_start(said)
        if re.search("RDB format version|Wrong signature|Bad file format.*base", said):
            writer, ours = salvage.writer(self._files), version_of(self._program)
            if writer and writer[1] != ours:
                raise StartupError(
                    f"the data in {self._home} was written by {' '.join(writer)}, and "
                    f"{self._program} is version {ours}, which cannot read it; put that version "
                    "or a later one on PATH, or move the directory aside: history is safe in SQL"
                )

    def _start_on_salvage(self, said: str) -> bool:
        """Set the files aside, and offer Redis less and less of them until it starts."""
        moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        aside = Path(tempfile.mkdtemp(prefix=f"damaged-{moment}-", dir=self._home))
        damaged, kept = self._files.rename(aside / self._files.name), None
        try:
            kept = self._load_most_of(damaged, said)
        finally:
            # If it cannot even start empty, the files were not the cause.
            if kept is None:
                self._process.kill()
                shutil.rmtree(self._files, ignore_errors=True)
                damaged.rename(self._files)
                aside.rmdir()
        if kept:
            log.error(
                "the embedded Redis could not load its files (%s); they are set aside in %s, and "
                "it has started with %s",
                _last_words(said),
                aside,
                kept,
            )
        return bool(kept)

    def _load_most_of(self, damaged: Path, said: str) -> str | None:
        for increments in (True, False):
            self._files.mkdir()
            try:
                kept = salvage.copy_readable(damaged, self._files, said, increments=increments)
            except OSError as error:
                # A bad sector is damage. A full disk is no reason to give data up.
                if error.errno in _MACHINE_ERRORS:
                    raise
                kept = None
            if kept and self._loads():
                return kept
            shutil.rmtree(self._files)
        return "no data" if self._loads() else None

    def _did_not_start(self, said: str) -> StartupError:
        return StartupError(
            f"the embedded Redis did not start ({_last_words(said)}); see {self._log}, or move "
            "that directory aside: history is safe in SQL"
        )

    def _restart_when_it_exits(self) -> None:
        while True:
            status = self._process.wait()
            if self._stopping.is_set():
                return
            crash_log = self._log.with_name("crash.log")
            with suppress(OSError):
                self._log.replace(crash_log)
            log.error(
                "the embedded Redis %s (see %s); restarting it", describe_exit(status), crash_log
            )
            if not self._restart():
                return
            log.info("the embedded Redis is back")

    def _restart(self) -> bool:
        logged = False
        while not self._stopping.wait(self._process.restart_pause()):
            try:
                self.start()
            except (StartupError, OSError) as error:
                if not logged and not self._stopping.is_set():
                    log.error("still trying: %s", error)
                logged = True
            else:
                return True
        return False

    def stop(self) -> None:
        with self._spawning:
            self._stopping.set()
        ChildProcess.stop_all([self._process], _STOP_SECONDS)


def _last_words(redis_log: str) -> str:
    # After a bad snapshot Redis prints a report on it, which does not begin with the cause.
    own_lines = redis_log.partition("[offset ")[0]
    last_line = own_lines.strip().rpartition("\n")[2].split(" # ", 1)[-1]
    # What follows is advice on repairing the file by hand.
    return re.split(r"[:.] (?:make a backup|You can)", last_line)[0]
