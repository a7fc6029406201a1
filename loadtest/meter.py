"""CPU and memory as the operating system counts them."""

import ctypes
import time
from collections.abc import Iterable

import psutil

from loadtest.usage import Usage


def exact_cpu_seconds(process: psutil.Process) -> float:
    """With all its threads, and its children that have ended. For Linux.

    psutil counts in ticks of 10 ms, which is a twentieth of what some runs cost Redis.
    """
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise psutil.NoSuchProcess(process.pid)
    times = process.cpu_times()
    return time.clock_gettime(clock.value) + times.children_user + times.children_system


class Meter:
    """Some processes, with all their threads and children."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._roots = [psutil.Process(pid) for pid in pids]

    def read(self) -> Usage:
        times = [process.cpu_times() for process in self._processes()]
        cpu = sum(t.user + t.system + t.children_user + t.children_system for t in times)
        return Usage(time.monotonic(), cpu)

    def resident_bytes(self) -> int:
        return sum(process.memory_info().rss for process in self._processes())

    def resident_bytes_without_children(self) -> int:
        return sum(root.memory_info().rss for root in self._roots)

    def _processes(self) -> list[psutil.Process]:
        return [each for root in self._roots for each in (root, *root.children(recursive=True))]
