"""The embedded Redis: a real server on a private Unix socket, kept running while we run."""

import fcntl
import logging
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

from presence_ws.core.errors import StartupError
from presence_ws.store.program import find_redis_server
from presence_ws.tether import Tether, describe_exit

log = logging.getLogger(__name__)

_MAX_SOCKET_PATH = 100  # sun_path holds 104 bytes on macOS and 108 on Linux
_STOP_SECONDS = 30
_RESTART_PAUSES = (0.1, 0.5, 1, 2, 5)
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
        tether = stack.enter_context(closing(Tether("TERM", scratch)))
        server = _Server(program, home, address, tether, files_lock)
        stack.callback(server.stop)
        server.wait_until_loaded()
        server.keeper.start()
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


class _Server:
    def __init__(
        self, program: Path, home: Path, address: Path, tether: Tether, files_lock: IO[str]
    ) -> None:
        self._command = [str(program), "--unixsocket", str(address)]
        for name, value in _CONFIG.items():
            self._command += [f"--{name}", value]
        self._home = home
        self._log = home / "redis.log"
        self._address = address
        self._tether = tether
        self._files_lock = files_lock
        self._stopping = threading.Event()
        self._spawning = threading.Lock()
        self._process = self._spawn()
        self.keeper = threading.Thread(target=self._keep, name="embedded-redis", daemon=True)

    def _spawn(self) -> subprocess.Popen[bytes]:
        with self._log.open("wb") as output:
            return self._tether.spawn(
                self._command,
                cwd=self._home,
                # Redis 7.2 and later refuse to start in a locale that is not installed.
                env={**os.environ, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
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

    def _keep(self) -> None:
        while True:
            status = self._process.wait()
            if self._stopping.is_set():
                return
            last_words = self._log.with_name("crash.log")
            with suppress(OSError):
                self._log.replace(last_words)
            log.error(
                "the embedded Redis %s (see %s); restarting it", describe_exit(status), last_words
            )
            if not self._restart():
                return
            log.info("the embedded Redis is back")

    def _restart(self) -> bool:
        failures = 0
        while not self._stopping.wait(_RESTART_PAUSES[min(failures, len(_RESTART_PAUSES) - 1)]):
            try:
                with self._spawning:
                    if self._stopping.is_set():
                        break
                    self._process = self._spawn()
                self.wait_until_loaded()
            except (StartupError, OSError) as error:
                if not failures and not self._stopping.is_set():
                    log.error("still trying: %s", error)
                failures += 1
            else:
                return True
        return False

    def stop(self) -> None:
        with self._spawning:
            self._stopping.set()
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            log.error("the embedded Redis did not stop in %d s; killing it", _STOP_SECONDS)
            self._process.kill()
            self._process.wait()
