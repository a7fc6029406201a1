"""How much CPU this process may use. In a container that is less than the machine has."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> float:
    """The least of the cores that it may run on and its cgroups' quotas, which may be fractions."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *_quotas(root)])


def _quotas(root: Path) -> Iterator[float]:
    for folder, files in _cgroups(root):
        # A cgroup without a quota lacks the files, or says "max" or -1.
        with suppress(OSError, ValueError):
            quota, period = " ".join((folder / name).read_text() for name in files).split()
            if int(quota) > 0:
                yield int(quota) / int(period)


def _cgroups(root: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """The process's own and all above it, each with the files that hold a quota and its period.

    A container may see only its own, in the place of the topmost.
    """
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    files: tuple[str, ...]
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, files = "sys/fs/cgroup", ("cpu.max",)
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        else:
            continue
        own = PurePosixPath(path.lstrip("/"))
        for each in (own, *own.parents):
            yield root / mount / each, files
