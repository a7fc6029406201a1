"""A node's history process. SQL, sketches and CSV would stall the sockets, even from a thread.

It has a process group of its own, so Ctrl-C reaches only the node, which first archives what is
left. It ends when its channel closes, so it never outlives the node, however that ends.
"""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import uvloop
from sqlalchemy import Connection, select

from presence_ws import logs
from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.core.ids import shard_of
from presence_ws.history.archive_service import ArchiveService
from presence_ws.history.archive_store import ArchiveStore
from presence_ws.history.archiving.shows import set_title
from presence_ws.history.channel import Channel, HistoryStatus, Outage, ReportReply, Restored
from presence_ws.history.database import Database
from presence_ws.history.lazy_link import LazyLink
from presence_ws.history.readers import Readers
from presence_ws.history.reports import attendance, profiles, series, shows, stats, users, visits
from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.reports.erased import erased_viewers, without
from presence_ws.history.reports.spreadsheet import to_csv, to_rows
from presence_ws.history.schema import idempotency_keys
from presence_ws.presence.figures import restore_key
from presence_ws.presence.store import Store
from presence_ws.settings import Settings

log = logging.getLogger("presence_ws.history")
T = TypeVar("T")

# These only read, so they can be given up anywhere.
CANCELLABLE = ("report", "profiles", "last_visits")
# Seconds. SQLite's driver lets go of the GIL for each row, and would wait 5 ms to get it back.
SWITCH_INTERVAL = 0.0002
# Viewers come first when they share a core with history.
NICENESS = 10
FILE_CARE_PERIOD, FILE_CARE_RETRY = 86_400, 600
REPORTS: dict[str, Callable[..., Report | None]] = {
    "stats": stats.stats,
    "stats_by_room": stats.stats_by_room,
    "counter_names": stats.counter_names,
    "series": series.series,
    "visits": visits.list_visits,
    "more_visits_than": visits.has_more_than,
    "shows": shows.list_shows,
    "show": shows.read_show,
    "show_span": shows.read_span,
    "show_report": shows.report_show,
    "attendance": attendance.list_attendance,
    "first": shows.list_first,
    "returning": users.returning,
    "days": users.days_of,
    "profiles": profiles.list_profiles,
}


def read_report(context: ReportContext, kind: str, options: dict[str, Any]) -> Report | None:
    report = REPORTS[kind](context, **options)
    return report and without(report, erased_viewers(context.connection), options.get("viewer"))


def tune_gc() -> None:
    """A page is many small objects and no cycles. Collecting took a sixth of archiving's time."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000)


def _send_status(channel: Channel, database: Database, status: HistoryStatus | None) -> None:
    if status:
        detail = status.detail or database.repair_note
        status = status._replace(detail=detail, address_secret=database.address_secret)
    channel.send((None, status))


class HistoryProcess:
    def __init__(
        self, channel: Channel, service: ArchiveService, database: Database, store: Store
    ) -> None:
        self._channel = channel
        self._service = service
        self._database = database
        self._store = store
        self._readers = Readers(database)
        self._reads: dict[int, asyncio.Task[Any]] = {}  # by the request's number
        self._started = asyncio.Event()

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._run_service())
            while message := await self._channel.receive():
                tasks.create_task(self._answer(*message))
            # Threads may be waiting for SQL, and a transaction that is cut short does no harm.
            logs.flush()
            os._exit(0)

    async def _run_service(self) -> None:
        await self._started.wait()
        os.nice(NICENESS)
        # On Linux that holds only for this thread and those that it starts from now on.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
        tune_gc()
        sys.setswitchinterval(SWITCH_INTERVAL)
        await asyncio.gather(self._service.run(), self._look_after_file())

    async def _look_after_file(self) -> None:
        while True:
            try:
                self._service.check()
                await asyncio.to_thread(self._database.look_after)
            except StoreUnavailable:
                # The archive service meets the same fault, and reports it.
                self._service.wake()
                await asyncio.sleep(FILE_CARE_RETRY)
            else:
                await asyncio.sleep(FILE_CARE_PERIOD)

    async def _answer(self, number: int, name: str, arguments: dict[str, Any]) -> None:
        if name in CANCELLABLE and (task := asyncio.current_task()):
            self._reads[number] = task
        try:
            outcome = await getattr(self, name)(**arguments)
        except asyncio.CancelledError:
            outcome = StoreUnavailable("the request was given up")
        except StartupError as error:
            outcome = error
        except StoreUnavailable as error:
            outcome = StoreUnavailable(str(error))
        except Exception:
            log.exception("a history request failed")
            outcome = RuntimeError("the history process failed; its traceback is above")
        self._reads.pop(number, None)
        self._channel.send((number, outcome))

    async def cancel(self, number: int) -> None:
        """Nobody waits for that request's answer any more."""
        if task := self._reads.pop(number, None):
            task.cancel()

    async def open(self) -> None:
        await self._service.open()
        _send_status(self._channel, self._database, self._service.status)

    async def ping(self, now: int, sent_at: float) -> None:
        """The node goes by Redis's clock, and `sent_at` is on the monotonic one that we share."""
        if self._database.has_dead_connection(monotonic()):
            # A proxy can keep a dead connection open for ever, and a thread cannot be ended.
            log.error("A connection to the database has gone silent; starting again with new ones")
            logs.flush()
            os._exit(1)
        self._store.set_time(now + round((monotonic() - sent_at) * 1000))
        _send_status(self._channel, self._database, self._service.status)

    async def wake(self) -> None:
        self._started.set()
        self._service.wake()

    async def note_outage(self, outage: Outage) -> None:
        await self._service.note_outage(outage)

    async def finish(self, outage: Outage | None) -> None:
        await self._service.finish(outage)

    async def drain(self, shards: Collection[int]) -> None:
        self._service.check()
        await asyncio.to_thread(self._service.archiver.drain, shards)

    async def restore(self) -> Restored:
        self._service.check()
        return await asyncio.to_thread(self._service.archiver.restore_rules)

    async def recall_key(self, shard: int, digest: str) -> None:
        query = select(idempotency_keys).filter_by(digest=digest)
        if row := await self._look_up(lambda connection: connection.execute(query).first()):
            await restore_key(self._store, shard, digest, row.answer, row.ends_at)

    async def last_visits(self, viewers: Collection[str]) -> dict[str, int]:
        return await self._look_up(lambda connection: users.last_visits(connection, viewers))

    async def profiles(
        self, users: Collection[str], visited: Collection[str] | None
    ) -> dict[str, tuple[int, str]]:
        return await self._look_up(partial(profiles.dated_profiles, users=users, visited=visited))

    async def _look_up(self, read: Callable[[Connection], T]) -> T:
        self._service.check()
        return await self._readers.run(read)

    async def archive(self, room: str | None) -> None:
        """Bring SQL up to date now: with one room's shard, or with all."""
        self._service.check()
        archiver = self._service.archiver
        if room is not None:
            while not (
                await asyncio.to_thread(archiver.copy, shard_of(room), [room])
            ).page.complete:
                pass
        elif missed := await asyncio.to_thread(archiver.round):
            shard, reason = min(missed.items())
            raise StoreUnavailable(f"shard {shard} cannot be archived: {reason}")

    async def finish_erasures(self, subject: str, seconds: float) -> bool:
        self._service.check()
        return await self._service.upkeep.finish_erasures(subject, seconds)

    async def rename_show(self, room: str, show: int | None, title: str) -> int | None:
        """See `set_title`."""

        def write() -> int | None:
            with self._database.writing() as connection:
                return set_title(connection, room, show, title)

        await self.archive(room)
        renamed = await asyncio.to_thread(write)
        # This repairs Redis's copy of the title.
        await self.archive(room)
        return renamed

    async def report(
        self, kind: str, options: dict[str, Any], columns: Sequence[str] | None
    ) -> ReportReply | None:
        """The answer's fields, or with `columns` its Rows for a file."""
        return await self._look_up(partial(self._read, kind, options, columns))

    def _read(
        self,
        kind: str,
        options: dict[str, Any],
        columns: Sequence[str] | None,
        connection: Connection,
    ) -> ReportReply | None:
        calendar, now = self._store.calendar, self._store.now()
        context = ReportContext(connection, calendar, now, self._service.retention)
        report = read_report(context, kind, options)
        if report is None:
            return None
        body = report.fields if columns is None else to_rows(report.fields, columns)
        return ReportReply(body, report.after, report.coverage)

    async def to_csv(self, items: bytes, headers: Sequence[str], first: bool) -> bytes:
        return await asyncio.to_thread(to_csv, items, headers, first=first)


async def _run(end: socket.socket) -> None:
    channel = await Channel.open(end)
    if not (setup := await channel.receive()):
        return
    settings: Settings = setup[0]
    consumers, put_back, now = setup[1:]
    logs.configure(settings)
    try:
        database = Database(settings)
        store = Store(LazyLink(settings.redis or ""), settings)
    except StartupError as error:
        while message := await channel.receive():
            channel.send((message[0], error))
        return
    store.set_time(now)
    report = partial(_send_status, channel, database)
    service = ArchiveService(settings, database, ArchiveStore(store, consumers, put_back), report)
    await HistoryProcess(channel, service, database, store).serve()


if __name__ == "__main__":
    # A signal to the whole group or unit is for the node, which says when to finish.
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTTOU):
        signal.signal(ignored, signal.SIG_IGN)
    try:
        uvloop.new_event_loop().run_until_complete(_run(socket.socket(fileno=int(sys.argv[1]))))
    except Exception:
        log.exception("the history process failed")
        logs.flush()
        os._exit(1)
