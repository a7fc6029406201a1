"""Follows the event streams from inside a node, reading a shard only when it has news."""

import asyncio
import contextlib
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

from presence_ws.core.ids import SHARDS
from presence_ws.store.events import Event, EventReader
from presence_ws.store.sync import Sync

BUSY_RETRY = 0.5


class EventPage(NamedTuple):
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


class EventConsumer:
    def __init__(self, sync: Sync, consumer: str, consumers: Sequence[str], claim: float) -> None:
        """`consumers` names all that read the streams. `claim` is how long a page may take."""
        self._sync = sync
        self._reader = EventReader(sync.store, consumer, consumers, claim)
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
        """Wait for shards that may have unread events, the one that has waited longest first."""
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

    async def take(self, shard: int, limit: int) -> EventPage | None:
        """Claim a shard and read a page. None if it has no news or another node claims it."""
        self._unread.pop(shard, None)
        try:
            read, _ = await self._reader.take(shard, events=limit)
        except BaseException:
            self._unread[shard] = monotonic() + BUSY_RETRY
            raise
        self._cursors[shard], self._heads[shard] = read.cursor, read.head
        if read.cursor >= read.head and not read.missed:
            return None
        # Keep checking until the cursor has caught up, since a node that has the claim may die.
        self._unread[shard] = monotonic() + BUSY_RETRY
        if not read.claimed:
            return None
        events = read.events[:limit]
        through = events[-1].number if events else read.head
        lost = read.missed + through - len(events) - read.cursor
        return EventPage(shard, events, lost, through, read.token, read.epoch, read.missed)

    async def prolong(self, page: EventPage) -> None:
        await self._reader.prolong(page.shard, page.token)

    async def ack(self, page: EventPage) -> bool:
        """Mark a page done. False if its claim had lapsed, in which case it will come again."""
        done = await self._move_cursor(page, page.through, missed=0)
        if done and not self.backlog_of(page.shard):
            self._unread.pop(page.shard, None)
        else:
            self._look_again(page.shard, 0)
        return done

    async def release(self, page: EventPage, delay: float = 0) -> bool:
        """Give a page back unhandled. It will be read again: by this node, after `delay`."""
        done = await self._move_cursor(page, page.after, missed=page.lost)
        self._look_again(page.shard, delay)
        return done

    async def _move_cursor(self, page: EventPage, through: int, missed: int) -> bool:
        done = await self._reader.ack(page.shard, page.token, through, missed)
        if done:
            self._cursors[page.shard] = through
        return done

    def _look_again(self, shard: int, delay: float) -> None:
        self._unread[shard] = monotonic() + delay
        self._news.set()
