"""Tells a history process that has hung from one that is only short of CPU."""

import os
from contextlib import suppress
from pathlib import Path


def usage_of(pid: int) -> tuple[float, bool]:
    """A process's seconds of CPU, and whether a thread is waiting for a core or for the disk.

    Without Linux's /proc these are 0 and False, and silence alone decides.
    """
    folder = Path(f"/proc/{pid}")
    with suppress(OSError):
        user, system = _stat(folder)[11:13]
        states = {_stat(thread)[0] for thread in (folder / "task").iterdir()}
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), bool(states & {"R", "D"})
    return 0, False


def _stat(folder: Path) -> list[str]:
    """The fields after the program's name, which may hold spaces."""
    return (folder / "stat").read_text().rpartition(")")[2].split()


class Silence:
    """How long the process has left a ping unanswered.

    It is counted in the node's own ticks, so a node that was frozen too does not blame its child.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        # The part in which it could have answered: it slept, was stopped, or had a core.
        self.unexcused = 0.0
        self._cpu: float | None = None

    def add(self, seconds: float, cpu: float, held_up: bool) -> None:
        used, self._cpu = 0 if self._cpu is None else max(0, cpu - self._cpu), cpu
        self.seconds += seconds
        self.unexcused += min(used, seconds) if held_up else seconds
