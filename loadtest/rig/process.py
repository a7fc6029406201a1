"""Child processes and ports that several test runs can use side by side."""

import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol, Self

import psutil

from presence_ws.child_process import ProcessGroup

HOST = "127.0.0.1"
PATIENCE = 60.0

# Below the ports that the kernel hands out, so none is taken while its server restarts.
_PORTS = range(10_000, 32_000)
_claims: dict[int, socket.socket] = {}


def free_port() -> int:
    """A free TCP port. Holding its UDP twin keeps other processes' rigs from choosing it."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind((HOST, port))
            with socket.socket() as probe:
                probe.bind((HOST, port))
        except OSError:
            claim.close()
        else:
            _claims[port] = claim
            return port


def release_port(port: int) -> None:
    if claim := _claims.pop(port, None):
        claim.close()


def wait_until(condition: Callable[[], object], what: str, timeout: float = PATIENCE) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(0.02)


class Child(Protocol):
    pid: int

    def poll(self) -> int | None: ...
    def wait(self, timeout: float) -> int: ...


class Running:
    """Started on entering a `with` block and closed on leaving it."""

    def start(self) -> Self:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()


class Process(Running):
    """A program with a port, a scratch folder and a log, all of which outlast a restart."""

    def __init__(self, port: int | None = None) -> None:
        self.port = port or free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="rig-"))
        self.log_path = self.folder / "output.log"
        self.log_path.touch()
        self._child: Child | None = None
        # Ends the program and removes the folder, even if this process is killed.
        self._group = ProcessGroup("KILL", self.folder)
        self.closed = False

    def command(self) -> Sequence[str]:
        raise NotImplementedError

    def environment(self) -> Mapping[str, str]:
        # MariaDB, for one, clears its temporary folder at start, of other servers' files too.
        return {**os.environ, "TMPDIR": str(self.folder)}

    def is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    @property
    def pid(self) -> int:
        assert self._child is not None, "never started"
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def log(self) -> str:
        """Everything written to stdout and stderr so far."""
        return self.log_path.read_text(errors="replace")

    def spawn(self) -> Self:
        """Start without waiting."""
        assert not self.running, "already running"
        self._child = self._launch()
        return self

    def _launch(self) -> Child:
        with self.log_path.open("ab") as log:
            return self._group.spawn(
                self.command(),
                env=self.environment(),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_ready(self) -> Self:
        wait_until(lambda: not self.running or self.is_ready(), f"port {self.port} to be ready")
        if not self.running:
            raise RuntimeError(f"{type(self).__name__} exited at start:\n{self.log}")
        return self

    def start(self) -> Self:
        return self.spawn().wait_ready()

    def wait(self) -> int:
        """Wait for the exit code."""
        assert self._child is not None, "never started"
        return self._child.wait(PATIENCE)

    def stop(self) -> int:
        """SIGTERM, then the exit code."""
        if self.running:
            self.resume()
            os.kill(self.pid, signal.SIGTERM)
        return self.wait()

    def restart(self) -> Self:
        self.stop()
        return self.start()

    def kill(self) -> None:
        """SIGKILL to the process and all its descendants, as when the machine dies."""
        if self._child is not None:
            family = self._signal(signal.SIGKILL)
            self.wait()
            wait_until(lambda: not any(map(_alive, family)), "killed processes to end")

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.kill()
            self._group.close()
            release_port(self.port)

    def family(self) -> list[psutil.Process]:
        """The process, then its descendants."""
        if not self.running:
            return []
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.pid)
            return [parent, *parent.children(recursive=True)]
        return []

    def _signal(self, number: int) -> list[psutil.Process]:
        family = self.family()
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)
        return family


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
