"""The embedded Redis: a real server on a private Unix socket, kept running while we run."""

import fcntl
import logging
import os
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
from presence_ws.redis.program import find_redis_server

log = logging.getLogger(__name__)

_MAX_SOCKET_PATH = 100  # sun_path holds 104 bytes on macOS and 108 on Linux
_STOP_SECONDS = 30
_CONFIG = {
    "port": "0",
    "unixsocketperm": "600",
    "appendonly": "yes",
    "appendfsync": "everysec",
    "save": "",
    "loglevel": "warning",
}


@contextmanager
def embedded_redis(data_dir: Path) -> Iterator[str]:
    """Run Redis on the files in `data_dir`, and give its URL."""
    home = data_dir.absolute() / "redis"
    with ExitStack() as stack:
        try:
            home.mkdir(mode=0o700, exist_ok=True)
            owner_lock = stack.enter_context((home / "owner.lock").open("w"))
            files_lock = stack.enter_context((home / "files.lock").open("w"))
        except OSError as error:
            raise StartupError(
                f"cannot write in {home} ({error.strerror}); "
                "make it a directory of this user's, or choose another --data-dir"
            ) from None
        if not _try_lock(owner_lock):
            raise StartupError(
                f"another presence-ws runs its Redis in {data_dir}; choose another --data-dir, "
                "or add nodes with --workers or a shared --redis"
            )
        _wait_for_predecessor(files_lock, home)
        program = find_redis_server()

        address, scratch = home / "redis.sock", None
        if len(os.fsencode(address)) > _MAX_SOCKET_PATH:
            # Not TMPDIR, which may be long too.
            scratch = Path(tempfile.mkdtemp(prefix="presence-ws-", dir="/tmp"))
            address = scratch / address.name
        group = stack.enter_context(closing(ProcessGroup("TERM", scratch)))
        server = _RedisProcess(program, home, address, group, files_lock)
        stack.callback(server.stop)
        server.wait_until_loaded()
        server.monitor.start()
        yield f"unix://{quote(str(address))}"


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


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
        self._home = home
        self._log = home / "redis.log"
        self._address = address
        self._process = ChildProcess("the embedded Redis", group)
        self._files_lock = files_lock
        self._stopping = threading.Event()
        self._spawning = threading.Lock()
        self._spawn()
        self.monitor = threading.Thread(
            target=self._restart_when_it_exits, name="embedded-redis", daemon=True
        )

    def _spawn(self) -> None:
        with self._log.open("wb") as output:
            self._process.start(
                self._command,
                cwd=self._home,
                # Redis 7.2 and later refuse to start in a locale that is not installed.
                env={**os.environ, "LC_ALL": "C"},
                stdout=output,
                stderr=output,
                pass_fds=[self._files_lock.fileno()],
            )

    def _answers(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            try:
                probe.connect(str(self._address))
                probe.sendall(b"PING\r\n")
                return probe.recv(64).startswith(b"+PONG")
            except OSError:
                return False

    def wait_until_loaded(self) -> None:
        while not self._answers():
            if self._process.poll() is not None:
                last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise StartupError(
                    f"the embedded Redis did not start ({last_line.split(' # ', 1)[-1]}); see "
                    f"{self._log}, or move that directory aside: history is safe in SQL"
                )
            time.sleep(0.02)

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
                with self._spawning:
                    if self._stopping.is_set():
                        break
                    self._spawn()
                self.wait_until_loaded()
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
