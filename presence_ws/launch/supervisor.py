"""`--workers N`: keeps N nodes running behind one port.

Each worker is a fresh interpreter, so the supervisor never loads what a node needs.
"""

import logging
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from presence_ws.core.errors import StartupError
from presence_ws.launch import worker
from presence_ws.launch.port import SharedPort
from presence_ws.settings import Settings
from presence_ws.tether import Tether, describe_exit

log = logging.getLogger(__name__)

_TICK = 0.1
_PAUSES = (0, 0.5, 1, 2, 5)
# A worker that lasted this long was not in a crash loop.
_STEADY_SECONDS = 10
# What a worker may take after its drain to write its last figures.
_FAREWELL_SECONDS = 15
# A worker that hangs is still dealt its share of new connections. One that only stalls keeps its
# sockets, so the wait is long.
HUNG_SECONDS = 60


@dataclass
class _Slot:
    number: int
    process: subprocess.Popen[bytes] | None = None
    channel: socket.socket | None = None
    report: bytes = b""
    ready: bool = False
    silence: float = 0
    start_at: float = 0
    failures: int = 0
    last_complaint: str = ""


class Supervisor:
    def __init__(self, settings: Settings, port: SharedPort) -> None:
        self._settings = settings
        self._port = port
        self._slots = [_Slot(number) for number in range(1, settings.workers + 1)]
        self._metrics_dir = Path(tempfile.mkdtemp(prefix="presence-ws-metrics-"))
        self._tether = Tether("KILL", scratch=self._metrics_dir)
        self._serving = False
        self._stopping = False
        self._patience = max(HUNG_SECONDS, 2 * settings.lease)
        self._tended_at = time.monotonic()

    def run(self, on_ready: Callable[[], None]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._ask_to_stop)
        with closing(self._tether):
            try:
                while not self._stopping:
                    self._tend()
                    if not self._serving and all(slot.ready for slot in self._slots):
                        self._serving = True
                        on_ready()
            finally:
                self._stop_workers()

    def _ask_to_stop(self, *_: object) -> None:
        self._stopping = True

    def _tend(self) -> None:
        now = time.monotonic()
        # If we were paused too, as with the whole container, that time is not a worker's fault.
        elapsed, self._tended_at = min(now - self._tended_at, worker.PULSE_PERIOD), now
        for slot in self._slots:
            if slot.process is None:
                if now >= slot.start_at:
                    self._start(slot)
            elif (status := slot.process.poll()) is not None:
                self._bury(slot, status)
            elif slot.ready:
                slot.silence += elapsed
                if slot.silence > self._patience:
                    slot.process.kill()
        channels = {slot.channel: slot for slot in self._slots if slot.channel}
        for channel in select.select(list(channels), [], [], _TICK)[0]:
            self._hear(channels[channel])

    def _start(self, slot: _Slot) -> None:
        slot.start_at = time.monotonic()
        slot.report, slot.silence = b"", 0
        try:
            slot.channel, theirs = socket.socketpair()
            with theirs, self._port.listener() as listener:
                descriptors = [listener.fileno(), theirs.fileno()]
                slot.process = self._tether.spawn(
                    [sys.executable, "-P", "-m", worker.__name__, *map(str, descriptors)],
                    stdin=subprocess.DEVNULL,
                    pass_fds=descriptors,
                    env={
                        **os.environ,
                        "PYTHONPATH": os.pathsep.join(sys.path),
                        "PROMETHEUS_MULTIPROC_DIR": str(self._metrics_dir),
                        "_PRESENCE_WORKER_SLOT": str(slot.number),
                    },
                )
        except OSError as error:
            self._retry(slot, f"could not be started ({error.strerror})")
            return
        # A worker that died already is found by the next poll.
        with suppress(OSError):
            slot.channel.sendall(pickle.dumps(self._settings))

    def _hear(self, slot: _Slot) -> None:
        assert slot.channel
        try:
            data = slot.channel.recv(65536)
        except OSError:
            data = b""
        if not data:
            slot.channel.close()
            slot.channel = None
        slot.report += data.replace(worker.PULSE, b"")
        if worker.PULSE in data:
            if self._serving and not slot.ready:
                log.info("worker %d is back", slot.number)
            slot.ready, slot.silence, slot.last_complaint = True, 0, ""

    def _bury(self, slot: _Slot, status: int) -> None:
        while slot.channel:
            self._hear(slot)
        slot.process = None
        slot.ready = False
        for gauges in self._metrics_dir.glob(f"gauge_live*_{slot.number}.db"):
            gauges.unlink()
        if self._stopping:
            return
        reason = slot.report.decode(errors="replace")
        if reason and not self._serving:
            raise StartupError(reason)
        if slot.silence > self._patience:
            self._retry(slot, f"hung for {self._patience:g} s and was killed")
        else:
            self._retry(slot, f"cannot start: {reason}" if reason else describe_exit(status))

    def _retry(self, slot: _Slot, complaint: str) -> None:
        if not self._serving:
            raise StartupError(f"worker {slot.number} {complaint}; try --workers 1 to see why")
        if complaint != slot.last_complaint:
            log.error("worker %d %s; replacing it", slot.number, complaint)
            slot.last_complaint = complaint
        now = time.monotonic()
        if now - slot.start_at > _STEADY_SECONDS:
            slot.failures = 0
        slot.start_at = now + _PAUSES[min(slot.failures, len(_PAUSES) - 1)]
        slot.failures += 1

    def _stop_workers(self) -> None:
        self._port.close()
        running = [slot.process for slot in self._slots if slot.process]
        for process in running:
            process.terminate()
        deadline = time.monotonic() + self._settings.drain + _FAREWELL_SECONDS
        for process in running:
            try:
                process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                log.error("worker process %d did not stop; killing it", process.pid)
                process.kill()
                process.wait()
