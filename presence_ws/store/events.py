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
PROLONG = script("events_prolong")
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
    lost: int  # events before these that the consumer will never get
    through: int
    token: str
    epoch: str = ""
    lost_earlier: int = 0  # the part of `lost` that an earlier release() has recorded

    @property
    def after(self) -> int:
        """The number of the last event before the page."""
        return self.through - len(self.events)


class EventLog:
    def __init__(self, sync: Sync, consumer: str, consumers: Sequence[str], claim: float) -> None:
        """`consumers` names all that read the streams. `claim` is how long a page may take."""
        self._sync = sync
        self._consumer = consumer
        self._consumers = list(consumers)
        self._claim = round(claim * 1000)
        self._cursors: dict[int, int] = {}
        self._heads = [0] * SHARDS
        # When to look at each shard that may have unread events.
        self._unread = dict.fromkeys(range(SHARDS), 0.0)
        self._news = asyncio.Event()
        sync.event_listeners.append(self._on_events)

    def _on_events(self, shard: int) -> None:
        self._unread.setdefault(shard, 0.0)
        self._news.set()

    def backlog(self) -> int:
        """Events not yet acknowledged, as far as this node knows."""
        return sum(map(self.backlog_of, self._cursors))

    def backlog_of(self, shard: int) -> int:
        head = max(self._heads[shard], self._sync.shards[shard].events)
        return max(0, head - self._cursors.get(shard, head))

    async def pending(self) -> list[int]:
        """Wait for shards that may have unread events, the longest neglected first."""
        while True:
            now = monotonic()
            if ready := [shard for shard, at in self._unread.items() if at <= now]:
                return ready
            self._news.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    min(self._unread.values()) - now if self._unread else None
                ):
                    await self._news.wait()

    async def take(self, shard: int, limit: int, token: str | None = None) -> Page | None:
        """Claim a shard and read on from the cursor. None if it is read, or claimed by another.

        With the token of an earlier page, this prolongs that page's claim.
        """
        token = token or secrets.token_hex(8)
        request = {"consumer": self._consumer, "token": token, "claim": self._claim, "limit": limit}
        self._unread.pop(shard, None)
        try:
            reply = await self._sync.store.call_raw(TAKE, shard, request)
        except BaseException:
            self._unread[shard] = monotonic() + BUSY_RETRY
            raise
        cursor, head, missed, epoch, busy, *entries = reply
        self._cursors[shard], self._heads[shard] = cursor, head
        if cursor >= head and not missed:
            return None
        # The shard stays unread until it is seen to be read, whoever does the work.
        self._unread[shard] = monotonic() + BUSY_RETRY
        if busy:
            return None
        events = [e for entry in entries for e in unpack_entry(shard, *entry) if e.number > cursor]
        del events[limit:]
        through = events[-1].number if events else head
        lost = missed + through - len(events) - cursor
        return Page(shard, events, lost, through, token, epoch.decode(), missed)

    async def prolong(self, page: Page) -> None:
        request = {"consumer": self._consumer, "token": page.token, "claim": self._claim}
        await self._sync.store.call(PROLONG, page.shard, request)

    async def ack(self, page: Page) -> bool:
        """Mark a page done. False if its claim had lapsed, in which case it will come again."""
        done = await self._let_go(page, page.through, missed=0)
        if done and not self.backlog_of(page.shard):
            self._unread.pop(page.shard, None)
        else:
            self._look_again(page.shard, 0)
        return done

    async def release(self, page: Page, delay: float = 0) -> bool:
        """Give a page back undone: its events and its `lost` come again, here after `delay`."""
        done = await self._let_go(page, page.after, missed=page.lost)
        self._look_again(page.shard, delay)
        return done

    async def _let_go(self, page: Page, through: int, missed: int) -> bool:
        request = {
            "consumer": self._consumer,
            "consumers": self._consumers,
            "token": page.token,
            "through": through,
            "missed": missed,
        }
        done: bool = await self._sync.store.call(ACK, page.shard, request)
        if done:
            self._cursors[page.shard] = through
        return done

    def _look_again(self, shard: int, delay: float) -> None:
        self._unread[shard] = monotonic() + delay
        self._news.set()


def unpack_entry(shard: int, entry_id: bytes, fields: list[bytes]) -> list[Event]:
    epoch, at, rows = fields[1].decode(), int(fields[3]), orjson.loads(fields[5])
    first = int(entry_id.partition(b"-")[0]) - len(rows) + 1
    return [
        Event(epoch, shard, number, kind, at, viewer or None, room or None, *(detail or [None]))
        for number, (kind, viewer, room, *detail) in enumerate(rows, first)
    ]
