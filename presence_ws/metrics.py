"""Prometheus metrics, added up over all the workers behind one port.

An update costs about a microsecond, so hot loops update once per pass: `PUSHES.inc(n)`.
A gauge names a `live...` mode, so that it dies with its worker, and is `set`, never computed by a
callback, which only the worker that answers the scrape would run.
"""

import asyncio
import os
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
    values,
)
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from presence_ws import __version__
from presence_ws.core.errors import CONNECTION_CODES, REFUSAL_CODES

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Workers share values through files. These are named by the worker's slot rather than its pid, so
# a replacement carries its predecessor's counters on and the number of files is fixed.
# The variable is taken away, or a child of the worker would write to the same files.
_SLOT = os.environ.pop("_PRESENCE_WORKER_SLOT", None)
values.ValueClass = (
    values.MultiProcessValue(lambda: _SLOT)  # type: ignore[no-untyped-call]
    if _SLOT
    else values.MutexValue
)
disable_created_metrics()  # type: ignore[no-untyped-call]

_REGISTRY = CollectorRegistry()
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class PerTurn:
    """Counts in a plain integer, and updates its counter once in a turn of the loop."""

    def __init__(self, counter: Counter) -> None:
        self._counter = counter
        self._pending = 0

    def inc(self) -> None:
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._update)
        self._pending += 1

    def _update(self) -> None:
        self._counter.inc(self._pending)
        self._pending = 0


def _counter(name: str, help: str, *labels: str) -> Counter:
    return Counter(f"presence_{name}", help, labels, registry=_REGISTRY)


def _gauge(name: str, help: str, *labels: str, mode: str = "livesum") -> Gauge:
    return Gauge(f"presence_{name}", help, labels, registry=_REGISTRY, multiprocess_mode=mode)  # type: ignore[arg-type]


def _histogram(name: str, help: str) -> Histogram:
    return Histogram(f"presence_{name}_seconds", help, buckets=_SECONDS, registry=_REGISTRY)


SOCKETS = _gauge("sockets", "Open WebSockets, observers included.")
JOINS = _counter("joins", "Sockets admitted.")
MOVED = _counter("moved_sockets", "Sockets closed so that they reconnect to an emptier node.")
REFUSALS = _counter("refusals", "Clients turned away, by the code that they were given.", "code")
PUSHES = _counter("pushes", "Counts and other states written to sockets.")
SKIPPED_WRITES = _counter("skipped_writes", "Frames held back from sockets with a full buffer.")
SINGLE_PUSHES = PerTurn(PUSHES)
PUSH_DELAY = _histogram("push_delay", "From learning of a change to writing its last frame.")
LOOP_LAG = _histogram("loop_lag", "How late the event loop ran a timer.")
REDIS_CALLS = _counter("redis_calls", "Calls made to Redis.")
REDIS_LATENCY = _histogram("redis_latency", "Round trip of a call to Redis.")
REDIS_ERRORS = _counter("redis_errors", "Calls to Redis that failed or timed out.")
REFILLS = _counter("refills", "Times that a node sent a shard all its viewers again.")
SWEEPS = _counter("swept_holds", "Holds removed because their node's lease ran out.")
SHARDS_DOWN = _gauge("shards_down", "Shards out of reach, on the worst worker.", mode="livemax")
REDIS_STATE = _gauge(
    "redis_state", "1 for each state of Redis that some worker sees.", "state", mode="livemax"
)
PUBSUB_CONNECTED = _gauge(
    "bell_connected", "1 while every worker hears Redis's notifications.", mode="livemin"
)
PUBSUB_RECONNECTS = _counter("bell_reconnects", "Times that the notification link was replaced.")
WEBHOOK_EVENTS = _counter("webhook_events", "Events that a receiver acknowledged.", "url")
WEBHOOK_FAILURES = _counter("webhook_failures", "POSTs that were not acknowledged.", "url")
WEBHOOK_LOST = _counter("webhook_lost_events", "Events that overflowed or expired unsent.", "url")
WEBHOOK_BACKLOG = _gauge(
    "webhook_backlog", "Events that wait for a receiver, before its filter.", "url", mode="livemax"
)
WEBHOOK_REJECTED = _counter(
    "webhook_rejected_events", "Events set aside because a receiver kept rejecting them.", "url"
)
WEBHOOK_UP = _gauge("webhook_up", "1 while a receiver's state is ok.", "url", mode="livemin")
HISTORY_PROCESS_UP = _gauge(
    "history_process_up", "1 while every worker's history process answers.", mode="livemin"
)
ARCHIVING_UP = _gauge("archiving_up", "1 while history is not overdue.", mode="livemin")
DATABASE_UP = _gauge("database_up", "1 while every worker can use the database.", mode="livemin")
ARCHIVE_LAG = _gauge("archive_lag_seconds", "How far history is behind.", mode="livemax")
ARCHIVE_LOST_EVENTS = _counter("archive_lost_events", "Events dropped before they were archived.")

# rate() misses the first increase of a series that did not start at zero.
for _code in (*REFUSAL_CODES, *CONNECTION_CODES):
    REFUSALS.labels(_code)


if _SLOT:
    # This is not exported. It tells the worker that answers a scrape where to find the others.
    _gauge("worker_pid", "", mode="liveall").set(os.getpid())
else:
    ProcessCollector(registry=_REGISTRY)


class SiteFigures(NamedTuple):
    """Of the whole deployment, so every node reports the same."""

    viewers: int
    rooms: int


class _Scrape:
    def __init__(self, audience: SiteFigures | None) -> None:
        self._audience = audience

    def collect(self) -> Iterator[Metric]:
        kept = MultiProcessCollector(None) if _SLOT else _REGISTRY  # type: ignore[no-untyped-call]
        for family in kept.collect():
            if family.name == "presence_worker_pid":
                yield from _workers_figures(family)
            else:
                yield family
        build = GaugeMetricFamily("presence_build_info", "Always 1.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build
        if self._audience:
            viewers, rooms = self._audience
            yield GaugeMetricFamily("presence_viewers", "Distinct viewers, on all nodes.", viewers)
            yield GaugeMetricFamily("presence_rooms", "Occupied rooms, on all nodes.", rooms)


def _workers_figures(pids: Metric) -> Iterator[Metric]:
    """Each worker has its own series, since a sum would hide the one that is at its limit."""
    merged: dict[str, Metric] = {}
    for worker in pids.samples:
        # The library's label `pid` holds the worker's slot.
        labels = {"worker": worker.labels["pid"]}
        for family in ProcessCollector(pid=partial(int, worker.value), registry=None).collect():
            samples = [sample._replace(labels=labels) for sample in family.samples]
            family.samples = []
            merged.setdefault(family.name, family).samples += samples
    yield from merged.values()


def render(audience: SiteFigures | None = None) -> bytes:
    return generate_latest(_Scrape(audience))
