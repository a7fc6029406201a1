"""What everybody else sees of history while a big job runs."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import httpx

SLOWEST_ANSWER = 2.0
LONGEST_LAG = 2  # archive intervals
PERIOD = 0.25
QUICK = "site/stats"


class Measurement(NamedTuple):
    name: str
    seconds: float
    limit: float | None = None
    fault: str = ""

    @property
    def is_fine(self) -> bool:
        return not self.fault and (self.limit is None or self.seconds <= self.limit)


def timed(
    client: httpx.Client, path: str, method: str = "GET", also_fine: int = 0
) -> tuple[Measurement, httpx.Response]:
    answer = client.request(method, path)
    is_fine = answer.is_success or answer.status_code == also_fine
    fault = "" if is_fine else f"{answer.status_code} {answer.text[:200]}"
    return Measurement(path, answer.elapsed.total_seconds(), SLOWEST_ANSWER, fault), answer


class Pulse:
    """Reports a new viewer four times a second, and asks how far the archive reaches."""

    def __init__(self, client: httpx.Client, interval: float, log: Path | None) -> None:
        """`log` is SQLite's write-ahead log."""
        self._client = client
        self._interval = interval
        self._log = log
        self._started_at = time.time()

    @contextmanager
    def watching(self, job: str) -> Iterator[list[Measurement]]:
        """The list is filled when the block ends."""
        seen: list[Measurement] = []
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            watch = thread.submit(self._watch, job, stop)
            try:
                yield seen
            finally:
                stop.set()
        seen += watch.result()

    def _watch(self, job: str, stop: threading.Event) -> list[Measurement]:
        timings: list[Measurement] = []
        lag, log_size = 0.0, 0
        while not (timings and stop.wait(PERIOD)):
            self._client.post("rooms/live/heartbeats", json={"viewers": [str(time.time_ns())]})
            timing, answer = timed(self._client, QUICK)
            timings.append(timing)
            if answer.is_success:
                # Before the server's first round, the archive ends where the made-up past does.
                complete_at = answer.json()["complete_at"]
                reached = datetime.fromisoformat(complete_at).timestamp() if complete_at else 0
                lag = max(lag, time.time() - max(reached, self._started_at))
            if self._log:
                with suppress(FileNotFoundError):
                    log_size = max(log_size, self._log.stat().st_size)
        slowest = max(timings, key=lambda each: (bool(each.fault), each.seconds))
        log_note = f" (SQLite's log reached {log_size / 1e6:.0f} MB)" if log_size else ""
        return [
            slowest._replace(name=f"beside {job}: the slowest of {len(timings)} quick reports"),
            Measurement(
                f"beside {job}: archiving's lag{log_note}", lag, LONGEST_LAG * self._interval
            ),
        ]
