"""Starting, watching and ending child processes: workers, history and the embedded Redis."""

import fcntl
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal

log = logging.getLogger(__name__)

# Seconds before a child is started again, by how many times in a row it has ended early.
_RESTART_PAUSES = (0.1, 0.5, 1, 2, 5)
# A child that ran this long was not in a crash loop.
_STEADY_SECONDS = 10

# What asks a server to drain and exit. Under nohup a hangup is ignored, and stays so.
STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT]
if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
    STOP_SIGNALS.append(signal.SIGHUP)

_WATCH = """trap '' HUP INT TERM; read -r line;
[ -z "$2" ] || command -p rm -rf -- "$2";
kill -s "$1" 0"""


class ProcessGroup:
    """Children that end with this process, however it ends.

    They share a process group with a shell that reads a pipe from us. When we die, even by SIGKILL,
    the kernel closes the pipe and the shell signals its group. Unlike PR_SET_PDEATHSIG this works
    on macOS too. The group also keeps the terminal's Ctrl-C from the children, so we choose the
    order in which they stop.
    """

    def __init__(self, signal: Literal["TERM", "KILL"], scratch: Path | None = None) -> None:
        """At the end the children get `signal`, and the directory `scratch` is removed."""
        self._command = ["/bin/sh", "-c", _WATCH, "presence-ws-watcher", signal, str(scratch or "")]
        self._watcher = self._watch() if scratch else None  # else with the first child
        # systemd-tmpfiles clears old files out of /tmp, but not from a directory that is locked.
        self._scratch = os.open(scratch, os.O_RDONLY) if scratch else None
        if self._scratch is not None:
            with suppress(OSError):
                fcntl.flock(self._scratch, fcntl.LOCK_SH)

    def _watch(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(self._command, stdin=subprocess.PIPE, process_group=0)

    @property
    def id(self) -> int:
        if self._watcher is None or self._watcher.poll() is not None:
            self._watcher = self._watch()
        return self._watcher.pid

    def spawn(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen(command, process_group=self.id, **options)

    def close(self) -> None:
        if self._watcher:
            self._watcher.communicate()
        if self._scratch is not None:
            os.close(self._scratch)
            self._scratch = None


class ChildProcess:
    """One program that may be started again and again."""

    def __init__(self, name: str, group: ProcessGroup) -> None:
        self.name = name
        self._group = group
        self._process: subprocess.Popen[bytes] | None = None
        self._started_at = 0.0
        self._early_exits = 0

    def start(self, command: Sequence[str], **options: Any) -> None:
        """`options` are those of Popen."""
        self._started_at = time.monotonic()
        self._process = self._group.spawn(command, stdin=subprocess.DEVNULL, **options)

    def start_module(
        self,
        module: str,
        files: Sequence[socket.socket | IO[bytes]],
        environment: Mapping[str, str],
    ) -> None:
        """Run one of our modules, with the files' descriptors as its arguments."""
        descriptors = [each.fileno() for each in files]
        self.start(
            [sys.executable, "-P", "-m", module, *map(str, descriptors)],
            pass_fds=descriptors,
            # The child must import the same copy of the package, installed or not.
            env={**environment, "PYTHONPATH": os.pathsep.join(sys.path)},
        )

    @property
    def pid(self) -> int:
        assert self._process is not None, "never started"
        return self._process.pid

    def poll(self) -> int | None:
        """The exit status, or None while it runs."""
        assert self._process is not None, "never started"
        return self._process.poll()

    def wait(self) -> int:
        assert self._process is not None, "never started"
        return self._process.wait()

    def restart_pause(self) -> float:
        """Seconds to wait before the next start. Call it once for each exit or failed start."""
        if time.monotonic() - self._started_at > _STEADY_SECONDS:
            self._early_exits = 0
        self._early_exits += 1
        # The next attempt may fail before it reaches start(), and must count as early too.
        self._started_at = time.monotonic()
        return _RESTART_PAUSES[min(self._early_exits, len(_RESTART_PAUSES)) - 1]

    def kill(self, *, wait: bool = True) -> None:
        if self._process:
            self._process.kill()
            if wait:
                self._process.wait()

    @staticmethod
    def stop_all(children: Sequence["ChildProcess"], timeout: float) -> None:
        """Send SIGTERM to all, and kill those that still run after `timeout` seconds."""
        started = {child: child._process for child in children if child._process}
        for process in started.values():
            process.terminate()
        deadline = time.monotonic() + timeout
        for child, process in started.items():
            try:
                process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                log.error("%s did not stop in %g s; killing it", child.name, timeout)
                child.kill()


def describe_exit(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
