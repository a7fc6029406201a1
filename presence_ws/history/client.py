"""A node's handle on history: it keeps the history process alive, and passes requests to it."""

import asyncio
import contextlib
import itertools
import logging
import os
import socket
from collections.abc import Collection, Sequence
from time import monotonic
from typing import Any

from presence_ws.child_process import ChildProcess, ProcessGroup, describe_exit
from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.core.ids import shard_of
from presence_ws.history.address_digests import AddressDigests, first_secret
from presence_ws.history.archive_store import CONSUMER, ArchiveStore, PutBack
from presence_ws.history.channel import Channel, HistoryStatus, ReportReply
from presence_ws.history.health import HUNG_AFTER, HistoryHealth
from presence_ws.history.outage_watch import OutageWatch
from presence_ws.history.safekeeping import Safekeeping
from presence_ws.history.watchdog import Silence, usage_of
from presence_ws.presence.sync import Sync
from presence_ws.settings import Settings

log = logging.getLogger(__name__)

MAX_WAITING = 64
REQUEST_TIMEOUT = 30.0
OPEN_TIMEOUT = 20.0
ERASING_WAIT = 20.0
FINISH_TIMEOUT = 3.0
PROFILES_TIMEOUT = 1.0
PING_PERIOD = 1.0
KILL_AFTER = 2 * HUNG_AFTER


def archiver_names(settings: Settings) -> list[str]:
    return [] if settings.database == "none" else [CONSUMER]


class History:
    OFF = "history is off: this server runs with --database none"

    def __init__(
        self, settings: Settings, sync: Sync, consumers: Sequence[str], put_back: PutBack
    ) -> None:
        self._put_back = put_back
        self.enabled = settings.database != "none"
        self._settings = settings
        self._sync = sync
        self._consumers = list(consumers)
        self.health = HistoryHealth(settings, sync.store.now, lambda: sync.monitor.current.state)
        self.addresses = AddressDigests()
        self.safekeeping = Safekeeping(sync, self._ask, enabled=self.enabled)
        self._outages = OutageWatch(sync)
        self._cut_off: dict[int, int] = {}  # see HistoryStatus
        self._group = ProcessGroup("KILL")
        self._process = ChildProcess("the history process", self._group)
        self._silence: Silence | None = None  # while a ping is unanswered
        self._channel: Channel | None = None
        self._listening: asyncio.Task[None] | None = None
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        # Redis may have lost figures, and they should be back before its counts are trusted.
        sync.epoch_listeners.append(self._wake)

    async def open(self) -> None:
        """Raises StartupError for a database that can never work. One that is down may come."""
        if not self.enabled:
            return
        await self._spawn()
        try:
            await self._ask("open", OPEN_TIMEOUT)
        except StoreUnavailable as error:
            if self._channel and self.health.process.state == "ok":
                self.health.on_status(HistoryStatus("down", str(error)))
        if self.addresses.secret is None:
            stand_in = await asyncio.to_thread(first_secret, self._settings.api_key)
            # The database may have answered meanwhile.
            self.addresses.secret = self.addresses.secret or stand_in

    async def run(self) -> None:
        """Until cancelled. Archiving starts here, when the node's own shards are open."""
        if not self.enabled:
            await self._warn_of_peers_with_history()
            return
        self.health.start()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._replace_when_ended())
            tasks.create_task(self._watch())
            tasks.create_task(self._watch_outages())
            tasks.create_task(self.safekeeping.run())

    async def _replace_when_ended(self) -> None:
        while self._listening:
            self._wake()
            await asyncio.shield(self._listening)
            await asyncio.sleep(self._process.restart_pause())
            try:
                await self.open()
            except StartupError as error:
                # The operator may fix that, so it is tried again.
                self.health.on_status(HistoryStatus("mismatch", str(error)))
                self._end_process()
            except OSError as error:
                self.health.on_process_down(f"the history process cannot be started: {error}")
                self._end_process()

    async def _watch(self) -> None:
        """Its event loop answers pings, so a long query, which has a thread, is no silence."""
        while True:
            if self._silence:
                await self._judge(self._silence)
            elif self._channel:
                self._silence = Silence()
                clocks = {"now": self._sync.store.now(), "sent_at": monotonic()}
                self._channel.send((-1, "ping", clocks))
            self.health.publish()
            await asyncio.sleep(PING_PERIOD)

    async def _watch_outages(self) -> None:
        while True:
            if (outage := self._outages.check()) and self._channel:
                self._channel.send((-1, "note_outage", {"outage": outage}))
            with contextlib.suppress(StoreUnavailable):
                await self._sync.doubt(self._outages.newly_cut_off(self._cut_off))
            await asyncio.sleep(min(PING_PERIOD, self._sync.store.renewal))

    async def _judge(self, silence: Silence) -> None:
        cpu, held_up = await asyncio.to_thread(usage_of, self._process.pid)
        if silence is not self._silence:
            return
        silence.add(PING_PERIOD, cpu, held_up)
        if silence.seconds >= HUNG_AFTER:
            why = (
                "is short of CPU or disk time"
                if silence.unexcused < silence.seconds / 2
                else "has hung"
            )
            self.health.on_process_down(
                f"the history process {why}, and has not answered for {silence.seconds:g} s"
            )
        if silence.unexcused >= KILL_AFTER:
            self._process.kill(wait=False)

    async def _warn_of_peers_with_history(self) -> None:
        archive_store = ArchiveStore(self._sync.store, self._consumers, self._put_back)
        while True:
            # By then the entry of a peer that has died has expired.
            await asyncio.sleep(2 * self._settings.lease)
            with contextlib.suppress(StoreUnavailable):
                if await archive_store.database_of_peers():
                    break
        log.warning(
            "This node runs with --database none while its live peers keep history, which will be "
            "incomplete; give every node of a deployment the same --database"
        )

    async def finish(self) -> None:
        """Archive what is left, if that is quick. Otherwise it waits in Redis."""
        outage = self._outages.check()
        # What never reached Redis waits nowhere, and only this can mark its loss.
        timeout = REQUEST_TIMEOUT if outage and outage.owed else FINISH_TIMEOUT
        with contextlib.suppress(StoreUnavailable):
            await self._ask("finish", timeout, outage=outage)

    def close(self) -> None:
        self._end_process()
        if self._listening:
            self._listening.cancel()
        self._group.close()

    async def report(
        self, kind: str, options: dict[str, Any], columns: Sequence[str] | None = None
    ) -> ReportReply | None:
        """See `HistoryProcess.report`."""
        reply: ReportReply | None = await self._ask(
            "report", REQUEST_TIMEOUT, kind=kind, options=options, columns=columns
        )
        return reply

    async def to_csv(self, items: bytes, headers: Sequence[str], *, first: bool) -> bytes:
        text: bytes = await self._ask(
            "to_csv", REQUEST_TIMEOUT, items=items, headers=headers, first=first
        )
        return text

    async def profiles(
        self, users: Collection[str], visited: Collection[str] | None
    ) -> dict[str, tuple[int, str]]:
        """See `dated_profiles`. A live list waits for these, so they get little time."""
        found: dict[str, tuple[int, str]] = await self._ask(
            "profiles", PROFILES_TIMEOUT, users=users, visited=visited
        )
        return found

    async def archive(self, room: str | None = None, timeout: float = REQUEST_TIMEOUT) -> None:
        """Wait until SQL has all that Redis has now: of one room, or of all."""
        if self.enabled:
            await self._ask("archive", timeout, room=room)

    async def finish_erasures(self, name: str) -> bool:
        """Of a room or a viewer, once archived. Returns False if the deleting is still going on."""
        return not self.enabled or bool(
            await self._ask("finish_erasures", REQUEST_TIMEOUT, subject=name, seconds=ERASING_WAIT)
        )

    async def drain(self, room: str, timeout: float) -> None:
        """Wait until SQL has the room's events. Unlike `archive`, it takes any name at no cost."""
        await self._ask("drain", timeout, shards=[shard_of(room)])

    async def rename_show(self, room: str, show: int | None, title: str) -> int | None:
        """Without an id, the current show. Returns the id, or None if there is no such show."""
        renamed: int | None = await self._ask(
            "rename_show", REQUEST_TIMEOUT, room=room, show=show, title=title
        )
        return renamed

    async def _ask(self, name: str, timeout: float, **arguments: Any) -> Any:
        if self._channel is None:
            raise StoreUnavailable(self.health.database.detail or self.OFF)
        if len(self._waiting) >= MAX_WAITING:
            raise StoreUnavailable("too many requests are waiting for the database")
        number = next(self._numbers)
        # It stays listed until the process has stopped, so MAX_WAITING also bounds that one's work.
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        self._channel.send((number, name, arguments))
        try:
            outcome = await asyncio.wait_for(answer, timeout)
        except TimeoutError:
            raise StoreUnavailable(f"the database did not answer in {timeout:g} s") from None
        finally:
            if answer.cancelled() and self._channel:
                self._channel.send((-1, "cancel", {"number": number}))
        if isinstance(outcome, StartupError) and name != "open":
            raise StoreUnavailable(str(outcome))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _wake(self) -> None:
        if self._channel:
            self._channel.send((-1, "wake", {}))

    async def _spawn(self) -> None:
        self._end_process()
        ours, theirs = socket.socketpair()
        # Its calls to Redis must not land in this worker's metrics files.
        environment = {k: v for k, v in os.environ.items() if "PRESENCE_" not in k}
        environment.pop("PROMETHEUS_MULTIPROC_DIR", None)
        # Otherwise glibc keeps an arena, as large as a page of events, for each thread.
        environment.setdefault("MALLOC_ARENA_MAX", "1")
        with theirs:
            self._process.start_module("presence_ws.history.process", [theirs], environment)
        self._channel = await Channel.open(ours)
        self._channel.send(
            (self._settings, self._consumers, self._put_back, self._sync.store.now())
        )
        self._listening = asyncio.create_task(self._listen(self._channel))

    async def _listen(self, channel: Channel) -> None:
        while message := await channel.receive():
            number, outcome = message
            self._silence = None
            self.health.on_answer()
            if number is None and outcome:
                self.addresses.secret = outcome.address_secret or self.addresses.secret
                self._cut_off = dict(outcome.cut_off)
                self.health.on_status(outcome)
            elif (answer := self._waiting.pop(number, None)) and not answer.done():
                answer.set_result(outcome)
        # Otherwise it was this node that ended it, and the cause is known.
        if channel is self._channel:
            self._end_process()
            ending = describe_exit(self._process.wait())
            self.health.on_process_down(f"the history process {ending}, and is being replaced")

    def _end_process(self) -> None:
        if self._channel:
            self._channel.close()
        self._process.kill()
        self._channel = self._silence = None
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(StoreUnavailable("the history process ended"))
        self._waiting.clear()
