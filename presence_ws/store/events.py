"""Reads the shards' event streams on behalf of one consumer, from any number of nodes.

No node is elected for good. Whichever learns of new events claims the shard, deals with a page
and lets go, so a quiet deployment makes no calls and a dead node's claim simply lapses.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

import orjson

from presence_ws.core.ids import SHARDS
from presence_ws.store.scripts import script
from presence_ws.store.sync import Sync

TAKE = script("events_take")
ACK = script("events_ack")
BUSY_RETRY = 0.5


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


class Page(NamedTuple):
    shard: int
    events: list[Event]
    lost: int  # events before these that the backlog's cap dropped
    through: int
    token: str


class EventLog:
    def __init__(self, sync: Sync, consumer: str, consumers: Sequence[str], claim: float) -> None:
        """`consumers` names all that read the streams. `claim` is how long a page may take."""
        self._sync = sync
        self._consumer = consumer
        self._consumers = list(consumers)
        self._claim = round(claim * 1000)
        self._cursors = [0] * SHARDS
        # When to look at each shard that may have unread events.
        self._unread = dict.fromkeys(range(SHARDS), 0.0)
        self._news = asyncio.Event()
        sync.event_listeners.append(self._on_events)

    def _on_events(self, shard: int) -> None:
        self._unread.setdefault(shard, 0.0)
        self._news.set()

    def backlog(self) -> int:
        """Events not yet acknowledged, as far as this node knows."""
        return sum(max(0, self._sync.shards[s].events - self._cursors[s]) for s in self._unread)

    async def pending(self) -> list[int]:
        """Wait for shards that may have unread events, the longest neglected first."""
        while True:
            now = monotonic()
            if ready := [shard for shard, at in self._unread.items() if at <= now]:
                return ready
            self._news.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(BUSY_RETRY if self._unread else None):
                    await self._news.wait()

    async def take(self, shard: int, limit: int, token: str | None = None) -> Page | None:
        """Claim a shard and read on from the cursor. None if it is read, or claimed by another.

        With the token of an earlier page, this prolongs that page's claim.
        """
        token = token or secrets.token_hex(8)
        request = {"consumer": self._consumer, "token": token, "claim": self._claim, "limit": limit}
        self._unread.pop(shard, None)
        try:
            cursor, head, busy, *entries = await self._sync.store.call_raw(TAKE, shard, request)
        except BaseException:
            self._unread[shard] = monotonic() + BUSY_RETRY
            raise
        self._cursors[shard] = cursor
        if cursor >= head:
            return None
        # The shard stays unread until a later look finds nothing, whoever does the work.
        self._unread[shard] = monotonic() + BUSY_RETRY
        if busy:
            return None
        events = [e for entry in entries for e in _unpack(shard, *entry) if e.number > cursor]
        if not events:
            return Page(shard, [], head - cursor, head, token)
        del events[limit:]
        return Page(shard, events, events[0].number - cursor - 1, events[-1].number, token)

    async def ack(self, page: Page) -> bool:
        """Mark a page done. False if its claim had lapsed, in which case it will come again."""
        request = {
            "consumer": self._consumer,
            "consumers": self._consumers,
            "token": page.token,
            "through": page.through,
        }
        done: bool = await self._sync.store.call(ACK, page.shard, request)
        if done:
            self._cursors[page.shard] = page.through
        self._unread[page.shard] = 0.0
        return done


def _unpack(shard: int, entry_id: bytes, fields: list[bytes]) -> list[Event]:
    epoch, at, rows = fields[1].decode(), int(fields[3]), orjson.loads(fields[5])
    first = int(entry_id.partition(b"-")[0]) - len(rows) + 1
    return [
        Event(epoch, shard, number, kind, at, viewer or None, room or None, *(detail or [None]))
        for number, (kind, viewer, room, *detail) in enumerate(rows, first)
    ]
