"""What a fault costs: the slowest script in Redis, and how much each node's memory grows.

SLOWLOG measures by the wall clock, so on a busy machine it also counts the time in which Redis
waited for a core. The kernel says how long that was, and how long Redis ran. A script is judged
only by the CPU that it must have used; where the kernel does not say, it is only reported.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil
import redis

from loadtest.chaos.deployment import ChaosDeployment, Primary

_PERIOD = 0.2
_LOGGED_MICROSECONDS = 1000


class _Scheduled(NamedTuple):
    """Milliseconds of a process's main thread."""

    ran: float
    waited: float


def _scheduled(pid: int) -> _Scheduled | None:
    with suppress(OSError):
        ran, waited, _ = Path(f"/proc/{pid}/schedstat").read_text().split()
        return _Scheduled(int(ran) / 1e6, int(waited) / 1e6)
    return None


class SlowLog:
    """Of one Redis server, through its restarts."""

    def __init__(self, server: Primary) -> None:
        self.slowest_ms = self.slowest_cpu_ms = 0.0
        self._server = server
        self._client: Any = server.connect(timeout=0.5)
        self._pid = 0
        self._before: _Scheduled | None = None

    def sample(self) -> None:
        with suppress(psutil.NoSuchProcess):
            pid = self._server.pid
            try:
                self._read(pid)
            except redis.RedisError:
                # A stopped process neither runs nor waits, so its times would not add up.
                if psutil.Process(pid).status() == psutil.STATUS_STOPPED:
                    self._before = None

    def _read(self, pid: int) -> None:
        if pid != self._pid:
            self._client.config_set("slowlog-log-slower-than", _LOGGED_MICROSECONDS)
            self._client.slowlog_reset()
            self._pid, self._before = pid, None
        # Read on both sides, so that the two readings that are compared enclose each script.
        before, next_before = self._before, _scheduled(pid)
        with self._client.pipeline(transaction=False) as both:
            both.execute_command("SLOWLOG", "GET", -1)
            both.execute_command("SLOWLOG", "RESET")
            entries, _ = both.execute()
        self._before, after = next_before, _scheduled(pid)
        # Nodes do their work in scripts. Other slow commands are the faults' own.
        scripts = (entry[2] for entry in entries if entry[3][0].upper().startswith("EVAL"))
        slowest = max(scripts, default=0) / 1000
        self.slowest_ms = max(self.slowest_ms, slowest)
        if before and after:
            cpu = min(slowest - (after.waited - before.waited), after.ran - before.ran)
            self.slowest_cpu_ms = max(self.slowest_cpu_ms, cpu)

    def close(self) -> None:
        self._client.close()


class FaultCosts:
    """Samples in a thread of its own, since a frozen Redis keeps a caller waiting."""

    def __init__(self, deployment: ChaosDeployment) -> None:
        self._deployment = deployment
        servers: Sequence[Primary] = getattr(deployment.redis, "servers", deployment.primaries)
        self._logs = [SlowLog(server) for server in servers]
        self._first: dict[psutil.Process, int] = {}
        self._peak: dict[psutil.Process, int] = {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        # Only those that run now: one that starts later has yet to reach its usual size.
        for process in self._deployment.node_processes():
            self._first[process] = self._peak[process] = process.memory_info().rss
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        for log in self._logs:
            log.close()

    @property
    def slowest_ms(self) -> float:
        return round(max(log.slowest_ms for log in self._logs), 1)

    @property
    def slowest_cpu_ms(self) -> float:
        return round(max(log.slowest_cpu_ms for log in self._logs), 1)

    @property
    def growth_mb(self) -> list[float]:
        return [round((self._peak[each] - first) / 1e6, 1) for each, first in self._first.items()]

    def _run(self) -> None:
        self._sample()
        while not self._done.wait(_PERIOD):
            self._sample()
        self._sample()

    def _sample(self) -> None:
        for log in self._logs:
            log.sample()
        for process, peak in self._peak.items():
            with suppress(psutil.NoSuchProcess):
                self._peak[process] = max(peak, process.memory_info().rss)
