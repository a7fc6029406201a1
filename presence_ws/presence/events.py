"""Reading the shards' event streams, for webhooks and for the archiver.

A consumer is a named reader with a cursor in each shard. Any node may read for it: the node claims
the shard, handles one page and releases the claim. So a quiet deployment makes no calls, and a dead
node's claim simply expires.
"""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from presence_ws.core.ids import shard_of
from presence_ws.presence.scripts import script
from presence_ws.presence.store import Store

TAKE = script("events_take")
ACK = script("events_ack")
PROLONG = script("events_prolong")
CLAIM = script("events_claim")
LOOK = script("events_look")
REPORTED = script("events_reported")
ERASED = script("events_erased")

RESET = "presence.reset"


class Event(NamedTuple):
    epoch: str
    shard: int
    number: int
    type: str
    at: int  # milliseconds
    viewer: str | None
    room: str | None
    detail: Any

    @property
    def id(self) -> str:
        return f"{self.epoch}-{self.shard}-{self.number}"

    @property
    def happened_at(self) -> int:
        """Redis may have heard of an arrival or a departure late, as after an outage."""
        return int(self.detail) if self.detail and self.type.startswith("viewer.") else self.at


class StreamEntry(NamedTuple):
    """One call's events in one shard. They stay encoded until they are needed."""

    epoch: str
    last: int  # the number of the last one
    at: int
    encoded: bytes  # a row may have a list of viewers, and then their details by viewer

    def rows_after(self, number: int) -> list[list[Any]]:
        """Each is a type, a viewer or False, a room or False, and perhaps a detail."""
        if number >= self.last:
            return []
        rows: list[list[Any]] = []
        for row in orjson.loads(self.encoded):
            kind, viewers, room, *rest = row
            if not isinstance(viewers, list):
                rows.append(row)
                continue
            dates = rest[0] if rest else {}
            rows += [
                [kind, each, room, dates[each]] if each in dates else [kind, each, room]
                for each in viewers
            ]
        return rows[number - self.last :]

    def event(self, shard: int, number: int, row: list[Any]) -> Event:
        kind, viewer, room, *rest = row
        detail = rest[0] if rest else None
        return Event(self.epoch, shard, number, kind, self.at, viewer or None, room or None, detail)


class StreamRead(NamedTuple):
    """One read of a shard's stream. `cursor`, `through`, `head` and `told` are event numbers."""

    cursor: int  # the last one acknowledged
    through: int  # the last one read
    head: int  # the last one that there is
    owed: bool  # the consumer has a loss to report
    told: int  # resets up to this one are reported
    epoch: str
    claimed: bool  # if not, there was nothing to read, or another node has the claim
    shard: int
    entries: list[StreamEntry]  # the cursor may stand in the middle of the first
    token: str

    @property
    def events(self) -> list[Event]:
        """Decoded anew at each use."""
        events = []
        for entry in self.entries:
            rows = entry.rows_after(self.cursor)
            first = entry.last - len(rows) + 1
            events += [entry.event(self.shard, *each) for each in enumerate(rows, first)]
        return events


class StreamPosition(NamedTuple):
    """Where a consumer stands in one shard, whichever node reads for it."""

    shard: int
    epoch: str
    cursor: int
    head: int
    owed: bool
    told: int
    missed: int  # how many events it has lost and not yet reported
    sent: int  # the last event that it delivered
    oldest_at: int  # when the first unacknowledged event happened, or 0
    failed_through: int  # the last event of the last page that could not be delivered
    failure: str  # and why not
    has_straggler: bool  # a page from before a loss may still be on its way


class EventReader:
    def __init__(self, store: Store, consumer: str, consumers: Sequence[str], claim: float) -> None:
        """`consumers` names all that read the streams. `claim` is the seconds a page may take."""
        self._store = store
        self._consumer = consumer
        self._consumers = list(consumers)
        self._claim = round(claim * 1000)

    async def take(self, shard: int, **options: Any) -> StreamRead:
        """Claim a shard and read a page. `options` are those of `stream.take` in stream.lua."""
        token = secrets.token_hex(8)
        request = {"consumer": self._consumer, "token": token, "claim": self._claim, **options}
        [page] = await self._store.call_raw(TAKE, shard, request)
        cursor, through, head, owed, told, epoch, claimed, found = page
        position = (cursor, through, head, owed == 1, told, epoch.decode())
        entries = [stream_entry(*each) for each in found]
        return StreamRead(*position, claimed == 1, shard, entries, token)

    async def prolong(self, shard: int, token: str, epoch: str = "") -> bool:
        """False if the claim has lapsed, or the `epoch` in which its page was read has ended."""
        request = {"consumer": self._consumer, "token": token, "claim": self._claim}
        return bool(await self._store.call(PROLONG, shard, {**request, "epoch": epoch}))

    async def claim(self, shard: int, token: str) -> bool:
        """Claim without reading, so that the claim serves as a lock."""
        request = {"consumer": self._consumer, "token": token, "claim": self._claim}
        return bool(await self._store.call(CLAIM, shard, request))

    async def unclaim(self, shard: int, token: str) -> None:
        request = {"consumer": self._consumer, "token": token, "claim": 0, "epoch": ""}
        await self._store.call(PROLONG, shard, request)

    async def look(self, shard: int) -> StreamPosition:
        reply = await self._store.call_raw(LOOK, shard, {"consumer": self._consumer})
        epoch, cursor, head, owed, told, missed, sent, oldest_at, failure, straggler = reply
        through, _, why = failure.decode().partition("\n")
        numbers = (told, missed, sent, oldest_at, int(through or 0))
        position = (epoch.decode(), cursor, head, owed == 1)
        return StreamPosition(shard, *position, *numbers, why, straggler == 1)

    async def reported(self, position: StreamPosition) -> None:
        """Every loss up to that position has been reported."""
        request = {"consumer": self._consumer, **position._asdict()}
        await self._store.call(REPORTED, position.shard, request)

    async def ack(
        self,
        shard: int,
        token: str,
        through: int,
        missed: int = 0,
        reset: int = 0,
        failure: tuple[int, str] | None = None,
        sent: bool = False,
    ) -> bool:
        """Move the cursor and release the claim. False if the claim had expired."""
        request = {
            "consumer": self._consumer,
            "consumers": self._consumers,
            "token": token,
            "through": through,
            "missed": missed,
            "reset": reset,
            "sent": sent,
            "failure": "{}\n{}".format(*failure) if failure else "",
        }
        return bool(await self._store.call(ACK, shard, request))


async def was_erased(store: Store, viewer: str) -> bool:
    """Within the last day, which is as long as an event is kept."""
    return bool(await store.call(ERASED, shard_of(viewer), {"viewer": viewer}))


def stream_entry(entry_id: bytes, fields: list[bytes]) -> StreamEntry:
    last = int(entry_id.partition(b"-")[0])
    return StreamEntry(fields[1].decode(), last, int(fields[3]), fields[5])
