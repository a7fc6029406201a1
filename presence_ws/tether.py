"""Child processes that end with this one, however it ends.

The children share a process group with a shell that reads a pipe from us. When we die, even by
SIGKILL, the kernel closes the pipe and the shell signals its group. Unlike PR_SET_PDEATHSIG this
works on macOS too. A group of their own also keeps the terminal's Ctrl-C from the children, so we
choose the order in which they stop.
"""

import fcntl
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

_WATCH = """trap '' HUP INT TERM; read -r line;
[ -z "$2" ] || command -p rm -rf -- "$2";
kill -s "$1" 0"""


class Tether:
    def __init__(self, signal: Literal["TERM", "KILL"], scratch: Path | None = None) -> None:
        """At the end the children get `signal`, and the directory `scratch` is removed."""
        self._command = ["/bin/sh", "-c", _WATCH, "presence-ws-tether", signal, str(scratch or "")]
        self._watcher = self._watch()
        # systemd-tmpfiles clears old files out of /tmp, but not from a directory that is locked.
        self._scratch = os.open(scratch, os.O_RDONLY) if scratch else None
        if self._scratch is not None:
            with suppress(OSError):
                fcntl.flock(self._scratch, fcntl.LOCK_SH)

    def _watch(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(self._command, stdin=subprocess.PIPE, process_group=0)

    def spawn(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        if self._watcher.poll() is not None:
            self._watcher = self._watch()
        return subprocess.Popen(command, process_group=self._watcher.pid, **options)

    def close(self) -> None:
        self._watcher.communicate()
        if self._scratch is not None:
            os.close(self._scratch)
            self._scratch = None


def describe_exit(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
