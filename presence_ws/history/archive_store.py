"""Redis's side of archiving: reading events and records, and repairing records from SQL."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from datetime import date
from typing import Any, NamedTuple

import orjson

from presence_ws.core.days import DAY, HOUR, SECOND, numbered_day
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS
from presence_ws.history.channel import Rules
from presence_ws.presence.events import EventReader, StreamEntry
from presence_ws.presence.figures import as_fields, counters_in
from presence_ws.presence.scripts import script
from presence_ws.presence.store import RENEWALS_PER_LEASE, Store

STATUS = script("history/lua/archive_status")
TAKE = script("history/lua/archive_take")
CONFIRM = script("history/lua/archive_confirm")
ELECT = script("history/lua/archive_elect")
EXPIRY = script("history/lua/archive_expiry")

CONSUMER = "archiver"
# Seconds. Archivers exclude each other by the database's lock, so this only needs to be long.
CLAIM = 600
# Large pages are quicker, and small ones take less memory, so their size follows the backlog.
SMALLEST_PAGE, LARGEST_PAGE, BYTES_PER_WAITING_EVENT = 64_000, 1_000_000, 3
PAGE_ROOMS = 100
# How long a record outlasts the retention: see records.KEPT in lua/lib/records.lua.
RECORD_MARGIN = DAY + HOUR


class ShardStatus(NamedTuple):
    epoch: str
    head: int  # the number of the last event
    archived_serial: int  # of the last SQL transaction that the shard reflects
    reconciling: bool  # a reconciliation is scheduled or under way, or Redis is evicting keys
    last_call_at: int  # of any node
    cursor: int  # the last event that the archiver acknowledged
    unarchived_rooms: int
    now: int


class Part(NamedTuple):
    """What one day, show and epoch have added to a room."""

    name: str
    day: date
    show: int
    version: int
    pv: int
    peak: int
    counters: dict[str, int]


class RoomRecord(NamedTuple):
    """A room's figures in Redis. All is zero or empty if it has none. See records.lua."""

    room: str
    born: int
    version: int
    kept: bool
    show: int
    known: bool
    title: str
    off_air: bool
    total: int
    rough: bool
    peak: int
    counters: dict[str, int]
    members: bytes
    sketch: bytes
    parts: list[Part]
    sketches: dict[date, tuple[bytes, bytes]]  # viewers and addresses


class Repair(NamedTuple):
    """What SQL knows of a room's current show. The counters are amounts to add."""

    show: int = 0
    total: int = 0
    rough: bool = False
    peak: int = 0
    counters: dict[str, int] = {}  # noqa: RUF012
    members: bytes = b""
    sketch: bytes = b""
    title: str = ""
    off_air: bool = False
    restart: bool = False  # Redis is still in an earlier show
    erase: bool = False  # Redis still has what was erased


class ArchivePage(NamedTuple):
    """One atomic read of a shard. The numbers mean what they do in ShardStatus and StreamRead."""

    shard: int
    token: str
    entries: list[StreamEntry]
    records: list[RoomRecord]  # only on a complete page
    epoch: str
    cursor: int
    head: int
    through: int
    archived_serial: int
    reconciling: bool
    now: int
    repair_version: int

    @property
    def complete(self) -> bool:
        """Whether the page reaches the end of the stream."""
        return self.through >= self.head


# Writes a shard's bans and policies to Redis again.
PutBack = Callable[[Store, int, Rules], Coroutine[Any, Any, None]]


class ArchiveStore:
    def __init__(self, store: Store, consumers: Sequence[str], put_back: PutBack) -> None:
        """`consumers` names all that read the event streams."""
        self.store = store
        self.put_back = put_back
        self._reader = EventReader(store, CONSUMER, consumers, CLAIM)
        self._page = SMALLEST_PAGE
        # Plain commands, because they run each second and a script would triple the load.
        self._count_commands: list[tuple[str, ...]] = []
        for first, *_ in store.groups:
            self._count_commands += [
                ("HMGET", store.key(first, "group"), "counts_unreliable", "last_call_at"),
                ("ZCARD", store.key(first, "online")),
            ]

    async def statuses(self) -> tuple[dict[int, ShardStatus], dict[int, str]]:
        """The shards that answer, and why each of the others does not. Raises if none does."""
        replies = await asyncio.gather(
            *(
                self.store.call(STATUS, shard, {"consumer": CONSUMER})
                for shard, *_ in self.store.groups
            ),
            return_exceptions=True,
        )
        statuses: dict[int, ShardStatus] = {}
        unreached: dict[int, str] = {}
        for group, reply in zip(self.store.groups, replies, strict=True):
            if isinstance(reply, StoreUnavailable):
                unreached |= dict.fromkeys(group, str(reply))
            elif isinstance(reply, BaseException):
                raise reply
            else:
                statuses |= {shard: ShardStatus(*row) for shard, row in enumerate(reply, group[0])}
        if not statuses:
            raise replies[0]
        self.store.set_time(max(status.now for status in statuses.values()))
        waiting = sum(status.head - status.cursor for status in statuses.values())
        self._page = min(LARGEST_PAGE, max(SMALLEST_PAGE, waiting * BYTES_PER_WAITING_EVENT))
        return statuses, unreached

    async def take(self, shard: int, rooms: Sequence[str] | None = None) -> ArchivePage:
        """The next page. With `rooms`, it has their records in place of the changed ones."""
        options: dict[str, Any] = {
            "force": True,
            "is_regular": True,
            "bytes": self._page,
            "limit": PAGE_ROOMS,
        }
        if rooms:
            options["rooms"] = rooms
        read, (status, rows) = await self._reader.take(shard, TAKE, **options)
        records = [_record(*row) for row in rows]
        position = (read.epoch, read.cursor, read.head, read.through)
        state: list[Any] = orjson.loads(status)
        return ArchivePage(shard, read.token, read.entries, records, *position, *state)

    async def confirm(
        self,
        page: ArchivePage,
        repairs: dict[str, Repair],
        *,
        reconcile: bool,
        archived_serial: int | None,
    ) -> bool:
        """Tell the shard that SQL has it all. False if some repair came too late to be made."""
        blobs: list[bytes] = []
        rooms = []
        for record in page.records:
            fields = None
            if repair := repairs.get(record.room):
                blobs += [repair.members, repair.sketch]
                fields = repair._asdict() | {
                    "members": len(blobs) + 1,
                    "sketch": len(blobs) + 2,
                    "members_read": 0 if repair.restart else len(record.members),
                }
            rooms.append((record.room, str(record.version), fields))
        request = {
            "epoch": page.epoch,
            "repair_version": page.repair_version,
            "rooms": rooms,
            "reconcile": reconcile,
            "is_regular": True,
        }
        if archived_serial is not None:
            request["archived"] = (page.archived_serial, archived_serial)
        await self._reader.ack(page.shard, page.token, page.through)
        return bool(await self.store.call_raw(CONFIRM, page.shard, request, *blobs) == b"true")

    async def site_count(self) -> int | None:
        """None unless every shard answers, and has been scanned since it last lost data."""
        try:
            replies = await self.store.link.read_together(self._count_commands)
            marks, counts = replies[::2], replies[1::2]
            if not all(self._is_reliable(*each) for each in marks):
                return None
            empty = [
                group[0]
                for group, count in zip(self.store.groups, counts, strict=True)
                if not count
            ]
            checks = [("EXISTS", self.store.key(shard, "leases")) for shard in empty]
            return sum(counts) if all(await self.store.link.read_together(checks)) else None
        except StoreUnavailable:
            return None

    def _is_reliable(self, unreliable: bytes | None, last_call_at: bytes | None) -> bool:
        # A shard that was flushed, or is back from a snapshot, is not marked until a node calls it.
        silence = self.store.now() - int(last_call_at or 0)
        return unreliable != b"1" and silence <= self.store.renewal * RENEWALS_PER_LEASE * 1000

    async def elect(self, database: str, *, healthy: bool = False, resign: bool = False) -> str:
        request = {"database": database, "node": self.store.node}
        options: dict[str, Any] = {"healthy": healthy, "resign": resign}
        # A node that cannot read the database may not know of a change.
        options["retention_days"] = (healthy and self.store.retention_days) or False
        return str(await self.store.call(ELECT, 0, request | options))

    async def share_retention(self, days: int) -> None:
        await self.store.link.command("SET", self.store.key(0, "retention"), days, "PX", days * DAY)

    async def shared_retention(self) -> int | None:
        found = await self.store.link.command("GET", self.store.key(0, "retention"))
        return int(found) if found else None

    async def retention_of_expiries(self) -> int:
        """The most days by which any shard's records were last set to expire, or 0."""
        calls = (self.store.call(EXPIRY, shard, {}) for shard in range(SHARDS))
        longest = 0
        for day, ends_at in filter(None, await asyncio.gather(*calls)):
            lifetime = ends_at - self.store.calendar.start_of(numbered_day(day))
            # The second covers rounding, for a record that was renewed at the stroke of midnight.
            longest = max(longest, (lifetime - RECORD_MARGIN + SECOND) // DAY)
        return longest

    async def database_of_peers(self) -> str | None:
        found: bytes | None = await self.store.link.command("GET", self.store.key(0, "database"))
        return found.decode() if found else None


def _record(
    room: bytes, flat: list[bytes], members: bytes, sketch: bytes, sketches: list[Any]
) -> RoomRecord:
    fields = as_fields(flat)
    parts: dict[str, dict[str, str]] = {}
    for field, value in fields.items():
        if field.startswith("t:"):
            _, part, what = field.split(":", 2)
            parts.setdefault(part, {})[what] = value
    titled_show, _, title = fields.get("title", "").partition("\n")
    return RoomRecord(
        room=room.decode(),
        born=int(fields.get("born", 0)),
        version=int(fields.get("version", 0)),
        kept="kept" in fields,
        show=int(fields.get("show", 0)),
        known="known" in fields,
        title=title if titled_show == fields.get("show") else "",
        off_air=fields.get("off_air", "") == fields.get("show"),
        total=int(fields.get("total", 0)),
        rough="rough" in fields,
        peak=int(fields.get("peak", 0)),
        counters=counters_in(fields),
        members=members,
        sketch=sketch,
        parts=[_part(*each) for each in parts.items()],
        sketches={numbered_day(int(day)): (uv, ips) for day, uv, ips in sketches},
    )


def _part(name: str, fields: dict[str, str]) -> Part:
    day, show, _ = name.split("/")
    pv, peak = int(fields.get("pv", 0)), int(fields.get("peak", 0))
    version = int(fields["#"])
    return Part(name, numbered_day(int(day)), int(show), version, pv, peak, counters_in(fields))
