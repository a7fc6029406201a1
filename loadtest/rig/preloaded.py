"""Starts `presence-ws` by forking a process that has imported it already.

Importing is most of the start of a node and of its history process, and tests start hundreds. The
results are still real processes.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from presence_ws import logs
from presence_ws.child_process import ProcessGroup
from presence_ws.cli import main

HISTORY = "presence_ws.history.process"

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "presence_ws.launch.serve", "presence_ws.node", HISTORY])


class _ForkedHistory:
    """A node's first history process, forked before the node has a loop or a thread.

    It waits for its channel. Towards the node it is the part of Popen that ChildProcess uses.
    """

    def __init__(self) -> None:
        self._ours, theirs = socket.socketpair()
        self._status: int | None = None
        self.pid = os.fork()
        if not self.pid:
            self._ours.close()
            try:
                self._run(theirs)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        theirs.close()

    @staticmethod
    def _run(node: socket.socket) -> None:
        with node:
            _, descriptors, _, _ = socket.recv_fds(node, 1, 1)
        if descriptors:
            sys.argv[1:] = map(str, descriptors)
            del sys.modules[HISTORY]
            runpy.run_module(HISTORY, run_name="__main__")

    def start(self, group: int, channel: int) -> None:
        os.setpgid(self.pid, group)
        with self._ours:
            socket.send_fds(self._ours, [b"."], [channel])

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self, timeout: float | None = None) -> int | None:
        return self._reap(0)

    def _reap(self, options: int) -> int | None:
        if self._status is None:
            pid, status = os.waitpid(self.pid, options)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status

    def kill(self) -> None:
        if self._status is None:
            os.kill(self.pid, signal.SIGKILL)


def _fork_history() -> None:
    """Only the first start is replaced. A node restarts its history process as it always does."""
    history, spawn = _ForkedHistory(), ProcessGroup.spawn

    def start_forked(group: ProcessGroup, command: Sequence[str], **options: Any) -> Any:
        assert HISTORY in command, "a preloaded node has no other children"
        ProcessGroup.spawn = spawn  # type: ignore[method-assign]
        history.start(group.id, *options["pass_fds"])
        return history

    ProcessGroup.spawn = start_forked  # type: ignore[method-assign, assignment]


def _run(
    arguments: Sequence[str], environment: Mapping[str, str], folder: Path, log: Path, group: int
) -> None:
    # Or the first collection would copy every page that is shared with the parent.
    gc.freeze()
    os.setpgid(0, group)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("ab") as output:
        os.dup2(output.fileno(), sys.stdout.fileno())
        os.dup2(output.fileno(), sys.stderr.fileno())
    if "--database=none" not in arguments:
        _fork_history()
    try:
        main(arguments)
    finally:
        # multiprocessing ends its children with os._exit.
        logs.flush()


class PreloadedChild:
    """The part of Popen that the rig uses."""

    def __init__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        folder: Path,
        log: Path,
        group: int,
    ) -> None:
        settings = (arguments, dict(environment), folder, log, group)
        self._process = _CONTEXT.Process(target=_run, args=settings, daemon=True)
        self._process.start()
        self.pid = self._process.pid or 0

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self, timeout: float) -> int:
        self._process.join(timeout)
        if self._process.exitcode is None:
            raise subprocess.TimeoutExpired("presence-ws", timeout)
        return self._process.exitcode
