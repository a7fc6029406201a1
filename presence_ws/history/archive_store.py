"""Redis's side of archiving: reading events and records, and repairing records from SQL."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine, Iterable, Sequence
from datetime import date
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import orjson

from presence_ws.core.days import DAY, HOUR, SECOND, numbered_day
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS
from presence_ws.history.channel import Rules
from presence_ws.presence.events import StreamEntry, stream_entry
from presence_ws.presence.figures import counters_in
from presence_ws.presence.scripts import script
from presence_ws.presence.store import RENEWALS_PER_LEASE, Store

T = TypeVar("T")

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
# Of members and sketches, roughly, for all the pages that are taken together.
SKETCH_BYTES = 400_000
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


class DaySketches(NamedTuple):
    """Who has come since the room was last archived."""

    number: str  # of the day, as in Redis's keys
    day: date
    viewers: bytes
    addresses: bytes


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
    started: bool
    total: int
    rough: bool
    peak: int
    counters: dict[str, int]
    members: bytes
    sketch: bytes
    part: str  # the name of the current one
    parts: list[Part]
    sketches: list[DaySketches]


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
    started: bool = False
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


class Receipt(NamedTuple):
    """What Redis must hear of a page that SQL has committed."""

    page: ArchivePage
    repairs: dict[str, Repair]  # by room
    reconcile: bool  # SQL may have missed events
    archived_serial: int | None  # None leaves Redis's copy as it is


# Writes a shard's bans and policies to Redis again.
PutBack = Callable[[Store, int, Rules], Coroutine[Any, Any, None]]


class ArchiveStore:
    def __init__(self, store: Store, consumers: Sequence[str], put_back: PutBack) -> None:
        """`consumers` names all that read the event streams."""
        self.store = store
        self.put_back = put_back
        self._consumers = list(consumers)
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

    async def take(
        self, shards: Sequence[int], rooms: Sequence[str] | None = None
    ) -> dict[int, ArchivePage]:
        """Each one's next page. With `rooms`, it has their records in place of the changed ones."""
        token = secrets.token_hex(8)
        request: dict[str, Any] = {
            "consumer": CONSUMER,
            "token": token,
            "claim": CLAIM * SECOND,
            "force": True,
            "is_regular": True,
            "bytes": self._page,
            "limit": PAGE_ROOMS,
            "sketch_bytes": SKETCH_BYTES // len(shards),
        }
        if rooms:
            request["rooms"] = rooms

        async def take(some: list[int]) -> list[ArchivePage]:
            replies = await self.store.call_raw(TAKE, some[0], request | {"shards": some})
            return [_page(shard, token, *each) for shard, each in zip(some, replies, strict=True)]

        return await self._by_group(shards, take)

    async def confirm(self, receipts: dict[int, Receipt]) -> dict[int, bool]:
        """Tell shards that SQL has it all. False for one whose repairs came too late to be made."""

        async def confirm(some: list[int]) -> list[bool]:
            blobs: list[bytes] = []
            request = {
                "consumer": CONSUMER,
                "consumers": self._consumers,
                "is_regular": True,
                "pages": [_encode_receipt(receipts[shard], blobs) for shard in some],
            }
            return list(orjson.loads(await self.store.call_raw(CONFIRM, some[0], request, *blobs)))

        return await self._by_group(receipts, confirm)

    async def _by_group(
        self, shards: Iterable[int], call: Callable[[list[int]], Coroutine[Any, Any, list[T]]]
    ) -> dict[int, T]:
        """One call for each group's shards. If one fails, the others still end before this does."""
        wanted = set(shards)
        shares = (sorted(wanted.intersection(group)) for group in self.store.groups)
        groups = [some for some in shares if some]
        outcomes = await asyncio.gather(*map(call, groups), return_exceptions=True)
        results: dict[int, T] = {}
        for some, outcome in zip(groups, outcomes, strict=True):
            if isinstance(outcome, BaseException):
                raise outcome
            results.update(zip(some, outcome, strict=True))
        return results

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


def _page(shard: int, token: str, read: list[Any], status: bytes, rows: list[Any]) -> ArchivePage:
    cursor, through, head, _, _, epoch, _, found = read
    entries = [stream_entry(*each) for each in found]
    records = [_record(*row) for row in rows]
    position = (epoch.decode(), cursor, head, through)
    state: list[Any] = orjson.loads(status)
    return ArchivePage(shard, token, entries, records, *position, *state)


def _encode_receipt(receipt: Receipt, blobs: list[bytes]) -> dict[str, Any]:
    """A page of archive_confirm.lua's request. Adds to `blobs` what JSON cannot carry."""
    page, rooms = receipt.page, []
    for record in page.records:
        fields = None
        if repair := receipt.repairs.get(record.room):
            blobs += [repair.members, repair.sketch]
            fields = repair._asdict() | {
                "members": len(blobs) + 1,
                "sketch": len(blobs) + 2,
                "members_read": 0 if repair.restart else len(record.members),
            }
        days = [each.number for each in record.sketches]
        has_earlier_parts = any(part.name != record.part for part in record.parts)
        rooms.append((record.room, str(record.version), days, has_earlier_parts, fields))
    encoded = {
        "shard": page.shard,
        "token": page.token,
        "through": page.through,
        "epoch": page.epoch,
        "repair_version": page.repair_version,
        "rooms": rooms,
        "reconcile": receipt.reconcile,
    }
    if receipt.archived_serial is not None:
        encoded["archived"] = (page.archived_serial, receipt.archived_serial)
    return encoded


def _record(
    room: bytes, joined: bytes, days: bytes, members: bytes, sketch: bytes, *of_days: bytes
) -> RoomRecord:
    texts = map(bytes.decode, joined.split(b"\xff"))
    fields = dict(zip(texts, texts, strict=False))
    parts: dict[str, dict[str, str]] = {}
    for field, value in fields.items():
        if field[:2] == "t:":
            _, part, what = field.split(":", 2)
            parts.setdefault(part, {})[what] = value
    sketches = [
        DaySketches(number, _day(number), of_days[2 * n], of_days[2 * n + 1])
        for n, number in enumerate(days.decode().split())
    ]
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
        started=fields.get("started", "") == fields.get("show"),
        total=int(fields.get("total", 0)),
        rough="rough" in fields,
        peak=int(fields.get("peak", 0)),
        counters=counters_in(fields),
        members=members,
        sketch=sketch,
        part=fields.get("part", ""),
        parts=[_part(*each) for each in parts.items()],
        sketches=sketches,
    )


def _part(name: str, fields: dict[str, str]) -> Part:
    day, show, _ = name.split("/")
    pv, peak = int(fields.get("pv", 0)), int(fields.get("peak", 0))
    version = int(fields["#"])
    return Part(name, _day(day), int(show), version, pv, peak, counters_in(fields))


@lru_cache(32)
def _day(number: str) -> date:
    return numbered_day(int(number))
