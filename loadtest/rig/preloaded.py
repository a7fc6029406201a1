"""Starts `presence-ws` by forking a process that has imported it already.

Importing is most of a node's start, and tests start hundreds. The result is still a real process.
"""

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from presence_ws.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "presence_ws.launch.serve", "presence_ws.node"])


def _run(
    arguments: Sequence[str], environment: Mapping[str, str], folder: Path, log: Path, group: int
) -> None:
    os.setpgid(0, group)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("ab") as output:
        os.dup2(output.fileno(), sys.stdout.fileno())
        os.dup2(output.fileno(), sys.stderr.fileno())
    main(arguments)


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
