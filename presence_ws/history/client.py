"""A node's handle on history: it keeps the history process alive, and passes requests to it."""

import asyncio
import contextlib
import itertools
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from presence_ws import metrics
from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.history.channel import Channel, Status
from presence_ws.settings import Settings
from presence_ws.store.archive import CONSUMER, Feed
from presence_ws.store.sync import Sync

log = logging.getLogger(__name__)

MAX_WAITING = 64
PATIENCE = 30.0
OPEN_PATIENCE = 20.0
FINISH_PATIENCE = 3.0
RESPAWN_GAP = 1.0


def archiver_names(settings: Settings) -> list[str]:
    return [] if settings.database == "none" else [CONSUMER]


class History:
    OFF = "history is off: this server runs with --database none"

    def __init__(self, settings: Settings, sync: Sync, consumers: Sequence[str]) -> None:
        self.enabled = settings.database != "none"
        self._settings = settings
        self._sync = sync
        self._consumers = list(consumers)
        self._status = Status("ok" if self.enabled else "none")
        self._process: subprocess.Popen[bytes] | None = None
        self._channel: Channel | None = None
        self._listening: asyncio.Task[None] | None = None
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._epochs: dict[int, str] = {}
        metrics.DATABASE_UP.set(1)
        sync.event_listeners.append(self._on_events)

    def health(self) -> tuple[str, str | None]:
        """From memory: a readiness probe must not wait for SQL."""
        return self._status.state, self._status.detail

    async def open(self) -> None:
        """Raises StartupError for a database that can never work. One that is down may come."""
        if not self.enabled:
            return
        await self._spawn()
        try:
            await self._ask("open", OPEN_PATIENCE)
        except StoreUnavailable as error:
            self._on_status(Status("down", str(error)))

    async def run(self) -> None:
        """Until cancelled. Archiving starts here, when the node's own shards are open."""
        if not self.enabled:
            await self._warn_of_peers_with_history()
        while self._listening:
            self._nudge()
            await asyncio.shield(self._listening)
            self._on_status(Status("down", "the history process ended, and is being replaced"))
            await asyncio.sleep(RESPAWN_GAP)
            try:
                await self.open()
            except (StartupError, OSError) as error:
                self._on_status(Status("down", str(error)))
                self._end_process()

    async def _warn_of_peers_with_history(self) -> None:
        feed = Feed(self._sync.store, self._consumers)
        while True:
            # By then the mark of a peer that has died is gone.
            await asyncio.sleep(2 * self._settings.lease)
            with contextlib.suppress(StoreUnavailable):
                if await feed.database_of_peers():
                    break
        log.warning(
            "This node runs with --database none while its live peers keep history, which will be "
            "incomplete; give every node of a deployment the same --database"
        )

    async def finish(self) -> None:
        """Archive what is left, if that is quick. Otherwise it waits in Redis."""
        with contextlib.suppress(StoreUnavailable):
            await self._ask("finish", FINISH_PATIENCE)

    def close(self) -> None:
        self._end_process()
        if self._listening:
            self._listening.cancel()

    async def report(
        self, kind: str, options: dict[str, Any], columns: Sequence[str] | None = None
    ) -> Any:
        """See `Worker.report`."""
        return await self._ask("report", PATIENCE, kind=kind, options=options, columns=columns)

    async def archive(self, room: str | None = None, patience: float = PATIENCE) -> None:
        """Wait until SQL has all that Redis has now: of one room, or of all."""
        if self.enabled:
            await self._ask("archive", patience, room=room)

    async def _ask(self, name: str, patience: float, **arguments: Any) -> Any:
        if self._channel is None:
            raise StoreUnavailable(self._status.detail or self.OFF)
        if len(self._waiting) >= MAX_WAITING:
            raise StoreUnavailable("too many requests are waiting for the database")
        number = next(self._numbers)
        # It stays listed until answered, even if nobody waits, so that the cap holds over there.
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        self._channel.send((number, name, arguments))
        try:
            outcome = await asyncio.wait_for(answer, patience)
        except TimeoutError:
            raise StoreUnavailable(f"the database did not answer in {patience:g} s") from None
        if isinstance(outcome, StartupError) and name != "open":
            raise StoreUnavailable(str(outcome))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _nudge(self) -> None:
        if self._channel:
            self._channel.send((-1, "nudge", {}))

    def _on_events(self, shard: int) -> None:
        """Redis may have lost figures, and they should be back before its counts are trusted."""
        epoch = self._sync.shards[shard].lease.epoch
        if self._epochs.setdefault(shard, epoch) != epoch:
            self._epochs[shard] = epoch
            self._nudge()

    async def _spawn(self) -> None:
        self._end_process()
        ours, theirs = socket.socketpair()
        # Its calls to Redis must not land in this worker's metrics files.
        environment = {k: v for k, v in os.environ.items() if "PRESENCE_" not in k}
        environment.pop("PROMETHEUS_MULTIPROC_DIR", None)
        # Or glibc keeps the memory of a whole page of events for each thread that ever held one.
        environment.setdefault("MALLOC_ARENA_MAX", "1")
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "presence_ws.history.worker", str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self._channel = await Channel.open(ours)
        self._channel.send((self._settings, self._consumers, self._sync.store.now()))
        self._listening = asyncio.create_task(self._listen(self._channel))

    async def _listen(self, channel: Channel) -> None:
        while message := await channel.receive():
            number, outcome = message
            if number is None:
                self._on_status(outcome)
            elif (answer := self._waiting.pop(number, None)) and not answer.done():
                answer.set_result(outcome)
        self._end_process()

    def _end_process(self) -> None:
        if self._channel:
            self._channel.close()
        if self._process:
            self._process.kill()
            self._process.wait()
        self._channel = self._process = None
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(StoreUnavailable("the history process ended"))
        self._waiting.clear()

    def _on_status(self, status: Status) -> None:
        before, self._status = self._status, status
        metrics.DATABASE_UP.set(status.state == "ok")
        metrics.ARCHIVE_LAG.set(status.lag)
        metrics.ARCHIVE_LOST_EVENTS.inc(max(0, status.lost_events - before.lost_events))
        if status.state == before.state:
            return
        if status.state == "ok":
            log.info("The database is back and history is being brought up to date")
        else:
            log.warning("History is unavailable, and live counts go on: %s", status.detail)
