"""Reading the shards' event streams, for webhooks and for the archiver.

A consumer is a named reader with a cursor in each shard. Any node may read for it: the node claims
the shard, handles one page and releases the claim. So a quiet deployment makes no calls, and a dead
node's claim simply expires.
"""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from presence_ws.redis.link import Script
from presence_ws.store.client import Store
from presence_ws.store.scripts import script

TAKE = script("events_take")
ACK = script("events_ack")
PROLONG = script("events_prolong")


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


class StreamRead(NamedTuple):
    """Events are numbered in each shard. These fields are such numbers, up to `missed`."""

    cursor: int  # the last one acknowledged
    through: int  # the last one read
    head: int  # the last one that there is
    missed: int  # how many the consumer has lost and not yet reported
    epoch: str
    claimed: bool  # if not, there was nothing to read, or another node has the claim
    events: list[Event]
    token: str


class EventReader:
    def __init__(self, store: Store, consumer: str, consumers: Sequence[str], claim: float) -> None:
        """`consumers` names all that read the streams. `claim` is the seconds a page may take."""
        self._store = store
        self._consumer = consumer
        self._consumers = list(consumers)
        self._claim = round(claim * 1000)

    async def take(
        self, shard: int, take: Script = TAKE, **options: Any
    ) -> tuple[StreamRead, list[Any]]:
        """Claim a shard and read a page. `options` are those of `stream.take` in stream.lua.

        Another script than TAKE may read more in the same atomic step. That is returned too.
        """
        token = secrets.token_hex(8)
        request = {"consumer": self._consumer, "token": token, "claim": self._claim, **options}
        page, *more = await self._store.call_raw(take, shard, request)
        cursor, through, head, missed, epoch, claimed, entries = page
        # The cursor may stand in the middle of the first entry.
        events = [e for entry in entries for e in _unpack(shard, *entry) if e.number > cursor]
        read = StreamRead(
            cursor, through, head, missed, epoch.decode(), claimed == 1, events, token
        )
        return read, more

    async def prolong(self, shard: int, token: str) -> None:
        request = {"consumer": self._consumer, "token": token, "claim": self._claim}
        await self._store.call(PROLONG, shard, request)

    async def ack(self, shard: int, token: str, through: int, missed: int = 0) -> bool:
        """Move the cursor and release the claim. False if the claim had expired."""
        request = {
            "consumer": self._consumer,
            "consumers": self._consumers,
            "token": token,
            "through": through,
            "missed": missed,
        }
        return bool(await self._store.call(ACK, shard, request))


def _unpack(shard: int, entry_id: bytes, fields: list[bytes]) -> list[Event]:
    epoch, at, rows = fields[1].decode(), int(fields[3]), orjson.loads(fields[5])
    first = int(entry_id.partition(b"-")[0]) - len(rows) + 1
    return [
        Event(epoch, shard, number, kind, at, viewer or None, room or None, *(detail or [None]))
        for number, (kind, viewer, room, *detail) in enumerate(rows, first)
    ]
