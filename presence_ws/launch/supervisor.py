"""`--workers N`: keeps N nodes running behind the same ports.

Each worker is a fresh interpreter, so the supervisor never loads what a node needs.
"""

import logging
import os
import pickle
import select
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from presence_ws.child_process import STOP_SIGNALS, ChildProcess, ProcessGroup, describe_exit
from presence_ws.core.errors import StartupError
from presence_ws.launch import worker
from presence_ws.launch.port import SharedPort
from presence_ws.settings import Settings

log = logging.getLogger(__name__)

_TICK = 0.1
# Seconds that a worker may take after its drain, to write its last figures.
_EXIT_SECONDS = 15
# A worker whose loop has not run for this long is killed, since the kernel still gives it a share
# of new connections. The wait is long because a worker that only stalls keeps its sockets.
HUNG_SECONDS = 60


@dataclass
class _Slot:
    number: int
    process: ChildProcess
    running: bool = False
    channel: socket.socket | None = None
    error_text: bytes = b""  # why it cannot start, if it has said so
    prepared: bool = False  # stays so, since a replacement waits for nobody
    ready: bool = False
    silence: float = 0
    start_at: float = 0
    last_logged: str = ""


class Supervisor:
    def __init__(self, settings: Settings, ports: Sequence[SharedPort]) -> None:
        self._settings = settings
        self._ports = ports
        self._metrics_dir = Path(tempfile.mkdtemp(prefix="presence-ws-metrics-"))
        self._group = ProcessGroup("KILL", scratch=self._metrics_dir)
        self._slots = [
            _Slot(number, ChildProcess(f"worker {number}", self._group))
            for number in range(1, settings.workers + 1)
        ]
        self._serving = False
        self._stopping = False
        self._hung_after = max(HUNG_SECONDS, 2 * settings.lease)
        self._checked_at = time.monotonic()

    def run(self, on_ready: Callable[[], None]) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, self._ask_to_stop)
        with closing(self._group):
            try:
                while not self._stopping:
                    self._check_workers()
                    if not self._serving and all(slot.ready for slot in self._slots):
                        self._serving = True
                        on_ready()
            finally:
                self._stop_workers()

    def _ask_to_stop(self, *_: object) -> None:
        self._stopping = True

    def _check_workers(self) -> None:
        now = time.monotonic()
        # If we were paused too, as with the whole container, that time is not a worker's fault.
        elapsed, self._checked_at = min(now - self._checked_at, worker.ALIVE_PERIOD), now
        for slot in self._slots:
            if not slot.running:
                if now >= slot.start_at:
                    self._start(slot)
            elif (status := slot.process.poll()) is not None:
                self._on_exit(slot, status)
            elif slot.ready:
                slot.silence += elapsed
                if slot.silence > self._hung_after:
                    slot.process.kill(wait=False)
        channels = {slot.channel: slot for slot in self._slots if slot.channel}
        for channel in select.select(list(channels), [], [], _TICK)[0]:
            self._read_channel(channels[channel])

    def _let_workers_listen(self) -> None:
        for slot in self._slots:
            if slot.channel:
                with suppress(OSError):
                    slot.channel.shutdown(socket.SHUT_WR)

    def _start(self, slot: _Slot) -> None:
        slot.error_text, slot.silence = b"", 0
        environment = {
            **os.environ,
            "PROMETHEUS_MULTIPROC_DIR": str(self._metrics_dir),
            "_PRESENCE_WORKER_SLOT": str(slot.number),
        }
        try:
            slot.channel, theirs = socket.socketpair()
            with theirs, ExitStack() as opened:
                listeners = [opened.enter_context(port.listener()) for port in self._ports]
                slot.process.start_module(worker.__name__, [theirs, *listeners], environment)
            slot.running = True
        except StartupError as error:
            self._cannot_start(slot, str(error))
            return
        except OSError as error:
            self._retry(slot, f"could not be started ({error.strerror})")
            return
        # A worker that died already is found by the next poll.
        with suppress(OSError):
            slot.channel.sendall(pickle.dumps(self._settings))

    def _read_channel(self, slot: _Slot) -> None:
        assert slot.channel
        try:
            data = slot.channel.recv(65536)
        except OSError:
            data = b""
        if not data:
            slot.channel.close()
            slot.channel = None
        slot.error_text += data.translate(None, worker.PREPARED + worker.ALIVE)
        if worker.PREPARED in data:
            slot.prepared = True
            if all(each.prepared for each in self._slots):
                self._let_workers_listen()
        if worker.ALIVE in data:
            if self._serving and not slot.ready:
                log.info("worker %d is back", slot.number)
            slot.ready, slot.silence, slot.last_logged = True, 0, ""

    def _on_exit(self, slot: _Slot, status: int) -> None:
        while slot.channel:
            self._read_channel(slot)
        slot.running = slot.ready = False
        for gauges in self._metrics_dir.glob(f"gauge_live*_{slot.number}.db"):
            gauges.unlink()
        if self._stopping:
            return
        if reason := slot.error_text.decode(errors="replace"):
            self._cannot_start(slot, reason)
        elif slot.silence > self._hung_after:
            self._retry(slot, f"hung for {self._hung_after:g} s and was killed")
        else:
            self._retry(slot, describe_exit(status))

    def _cannot_start(self, slot: _Slot, reason: str) -> None:
        if not self._serving:
            raise StartupError(reason)
        self._retry(slot, f"cannot start: {reason}")

    def _retry(self, slot: _Slot, problem: str) -> None:
        if not self._serving:
            raise StartupError(f"worker {slot.number} {problem}; try --workers 1 to see why")
        if problem != slot.last_logged:
            log.error("worker %d %s; replacing it", slot.number, problem)
            slot.last_logged = problem
        slot.start_at = time.monotonic() + slot.process.restart_pause()

    def _stop_workers(self) -> None:
        for port in self._ports:
            port.close()
        # One that still waits for the others cannot finish its shutdown.
        self._let_workers_listen()
        processes = [slot.process for slot in self._slots]
        ChildProcess.stop_all(processes, self._settings.drain + _EXIT_SECONDS)
