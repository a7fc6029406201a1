"""Redis's side of archiving: what a shard hands over, and what it may be given back."""

import asyncio
import secrets
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

import orjson

from presence_ws.core.days import numbered_day
from presence_ws.core.ids import SHARDS
from presence_ws.store.client import Store
from presence_ws.store.events import ACK, Event, unpack_entry
from presence_ws.store.figures import as_fields, counters_in
from presence_ws.store.scripts import script

PEEK = script("archive_peek")
TAKE = script("archive_take")
CONFIRM = script("archive_confirm")
ELECT = script("archive_elect")

CONSUMER = "archiver"
# Large pages are quicker, and small ones take less memory, so their size follows the backlog.
SMALLEST_PAGE, LARGEST_PAGE, BYTES_PER_WAITING_EVENT = 64_000, 1_000_000, 3
PAGE_ROOMS = 100


class Glance(NamedTuple):
    epoch: str
    head: int  # the number of the last event
    archived: int  # the last of SQL's writes that the shard reflects
    calling: bool  # a roll call is owed or under way
    wall: int  # when a node last called
    cursor: int
    unarchived: int  # rooms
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


class Record(NamedTuple):
    """A room's figures in Redis. All is zero or empty if it has none."""

    room: str
    born: int
    version: int
    kept: bool
    show: int
    known: bool
    total: int
    rough: bool
    peak: int
    counters: dict[str, int]
    members: bytes
    crowd: bytes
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
    crowd: bytes = b""
    restart: bool = False  # Redis is still in an earlier show
    erase: bool = False  # Redis still has what was erased


class Handover(NamedTuple):
    shard: int
    token: str
    events: list[Event]
    records: list[Record]
    epoch: str
    head: int
    archived: int
    calling: bool
    now: int
    turn: int
    through: int

    @property
    def complete(self) -> bool:
        return self.through >= self.head


class Feed:
    def __init__(self, store: Store, consumers: Sequence[str]) -> None:
        """`consumers` names all that read the event streams."""
        self.store = store
        self._consumers = list(consumers)
        self._page = SMALLEST_PAGE

    async def glance(self) -> list[Glance | None]:
        """None stands for a shard that is out of reach, unless they all are."""
        replies = await asyncio.gather(
            *(self.store.call(PEEK, shard, {"consumer": CONSUMER}) for shard in range(SHARDS)),
            return_exceptions=True,
        )
        glances = [None if isinstance(row, BaseException) else Glance(*row) for row in replies]
        answered = next(filter(None, glances), None)
        if answered is None:
            raise replies[0]
        self.store.set_time(answered.now)
        waiting = sum(glance.head - glance.cursor for glance in glances if glance)
        self._page = min(LARGEST_PAGE, max(SMALLEST_PAGE, waiting * BYTES_PER_WAITING_EVENT))
        return glances

    async def take(self, shard: int, rooms: Sequence[str] | None = None) -> Handover:
        token = secrets.token_hex(8)
        request = {"consumer": CONSUMER, "token": token, "bytes": self._page, "limit": PAGE_ROOMS}
        if rooms:
            request["rooms"] = rooms
        status, entries, rows = await self.store.call_raw(TAKE, shard, request)
        events = [event for entry in entries for event in unpack_entry(shard, *entry)]
        records = [_record(*row) for row in rows]
        return Handover(shard, token, events, records, *orjson.loads(status))

    async def confirm(
        self, taken: Handover, repairs: dict[str, Repair], *, roll: bool, archived: int | None
    ) -> bool:
        """Tell the shard that SQL has it all. False if some repair came too late to be made."""
        blobs: list[bytes] = []
        rooms = []
        for record in taken.records:
            fields = None
            if repair := repairs.get(record.room):
                blobs += [repair.members, repair.crowd]
                fields = repair._asdict() | {
                    "members": len(blobs) + 1,
                    "crowd": len(blobs) + 2,
                    "members_read": 0 if repair.restart else len(record.members),
                }
            rooms.append((record.room, str(record.version), fields))
        request = {"epoch": taken.epoch, "turn": taken.turn, "rooms": rooms, "roll": roll}
        if archived is not None:
            request["archived"] = (taken.archived, archived)
        acknowledgement = {
            "consumer": CONSUMER,
            "consumers": self._consumers,
            "token": taken.token,
            "through": taken.through,
            "missed": 0,
        }
        await self.store.call(ACK, taken.shard, acknowledgement)
        return bool(await self.store.call_raw(CONFIRM, taken.shard, request, *blobs) == b"true")

    async def site_count(self) -> int | None:
        """None while the shards' counts are in doubt after an upset."""
        command, key = self.store.link.command, self.store.key
        hushed, *counts = await asyncio.gather(
            command("HGET", key(0, "meta"), "hushed"),
            *(command("ZCARD", key(shard, "online")) for shard in range(SHARDS)),
        )
        return int(sum(counts)) if hushed == b"0" else None

    async def elect(self, database: str, *, healthy: bool = False, resign: bool = False) -> str:
        request = {"database": database, "node": self.store.node}
        options = {"healthy": healthy, "resign": resign}
        return str(await self.store.call(ELECT, 0, request | options))

    async def database_of_peers(self) -> str | None:
        found: bytes | None = await self.store.link.command("GET", self.store.key(0, "database"))
        return found.decode() if found else None


def _record(
    room: bytes, flat: list[bytes], members: bytes, crowd: bytes, sketches: list[Any]
) -> Record:
    fields = as_fields(flat)
    tallies: dict[str, dict[str, str]] = {}
    for field, value in fields.items():
        if field.startswith("t:"):
            _, part, what = field.split(":", 2)
            tallies.setdefault(part, {})[what] = value
    return Record(
        room=room.decode(),
        born=int(fields.get("born", 0)),
        version=int(fields.get("version", 0)),
        kept="kept" in fields,
        show=int(fields.get("show", 0)),
        known="known" in fields,
        total=int(fields.get("total", 0)),
        rough="rough" in fields,
        peak=int(fields.get("peak", 0)),
        counters=counters_in(fields),
        members=members,
        crowd=crowd,
        parts=[_part(*each) for each in tallies.items()],
        sketches={numbered_day(int(day)): (uv, ips) for day, uv, ips in sketches},
    )


def _part(name: str, fields: dict[str, str]) -> Part:
    day, show, _ = name.split("/")
    pv, peak = int(fields.get("pv", 0)), int(fields.get("peak", 0))
    version = int(fields["#"])
    return Part(name, numbered_day(int(day)), int(show), version, pv, peak, counters_in(fields))
