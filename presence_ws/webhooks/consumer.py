"""Follows the event streams from inside a node, reading a shard only when it has news."""

import asyncio
import contextlib
from collections.abc import Container, Iterable, Sequence
from time import monotonic
from typing import NamedTuple

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS
from presence_ws.presence.events import RESET, Event, EventReader, StreamPosition
from presence_ws.presence.sync import Sync

BUSY_RETRY = 0.5


class EventPage(NamedTuple):
    shard: int
    events: list[Event]
    lost: int  # events just before these that the consumer will never get
    through: int
    token: str
    epoch: str = ""
    owed: bool = False  # an earlier loss is not yet reported
    told: int = 0  # resets up to this event are

    @property
    def after(self) -> int:
        """The number of the last event before the page."""
        return self.through - len(self.events)

    @property
    def reset(self) -> int:
        """The number of the page's last reset that is not yet reported, or 0."""
        last = max((event.number for event in self.events if event.type == RESET), default=0)
        return last if last > self.told else 0

    def up_to(self, number: int) -> "EventPage":
        return self._replace(events=self.events[: number - self.after], through=number)


class EventConsumer:
    def __init__(self, sync: Sync, consumer: str, consumers: Sequence[str], claim: float) -> None:
        """`consumers` names all that read the streams. `claim` is how long a page may take."""
        self._sync = sync
        self._reader = EventReader(sync.store, consumer, consumers, claim)
        self._cursors: dict[int, int] = {}
        self._heads = [0] * SHARDS
        # By shard: the last event of a page that some node could not deliver, and why.
        self._failures: dict[int, tuple[int, str]] = {}
        # Shards with a loss that is not yet reported.
        self.owing: set[int] = set()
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
        return max(0, self.head(shard) - self._cursors.get(shard, self.head(shard)))

    def head(self, shard: int) -> int:
        return max(self._heads[shard], self._sync.heads[shard])

    def waits_for(self, shard: int, number: int) -> bool:
        """Whether that event is not yet acknowledged, as far as this node knows."""
        return self._cursors.get(shard, 0) < min(number, self.head(shard))

    def failures(self) -> dict[int, str]:
        """Why shards wait, for those whose delivery has failed on any node."""
        return {s: why for s, (last, why) in self._failures.items() if self.waits_for(s, last)}

    async def pending(self, but: Container[int] = ()) -> list[int]:
        """Wait for shards that may have unread events, the one that has waited longest first."""
        while True:
            now = monotonic()
            unread = {shard: at for shard, at in self._unread.items() if shard not in but}
            if ready := [shard for shard, at in unread.items() if at <= now]:
                return ready
            self._news.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(unread.values()) - now if unread else None):
                    await self._news.wait()

    def look_again(self, shard: int, delay: float = 0) -> None:
        self._unread[shard] = monotonic() + delay
        self._news.set()

    async def take(self, shard: int, limit: int) -> EventPage | None:
        """Claim a shard and read a page. None if it has no news or another node claims it."""
        self._unread.pop(shard, None)
        try:
            read = await self._reader.take(shard, events=limit)
        except BaseException:
            self._unread[shard] = monotonic() + BUSY_RETRY
            raise
        self._note(shard, read.cursor, read.head, read.owed)
        if read.cursor >= read.head:
            return None
        # Keep checking until the cursor has caught up, since a node that has the claim may die.
        self._unread[shard] = monotonic() + BUSY_RETRY
        if not read.claimed:
            return None
        events = read.events[:limit]
        through = events[-1].number if events else read.head
        lost = through - len(events) - read.cursor
        return EventPage(shard, events, lost, through, read.token, read.epoch, read.owed, read.told)

    async def look(self, shards: Iterable[int]) -> list[StreamPosition]:
        """The positions in those of the shards that answer."""
        return [found for found in await asyncio.gather(*map(self._look, shards)) if found]

    async def _look(self, shard: int) -> StreamPosition | None:
        try:
            position = await self._reader.look(shard)
        except StoreUnavailable:
            return None
        self._failures[shard] = position.failed_through, position.failure
        self._note(shard, position.cursor, position.head, position.owed)
        return position

    async def reported(self, position: StreamPosition) -> None:
        """Every loss up to that position has been reported, so pages that waited may go on."""
        await self._reader.reported(position)
        await self._look(position.shard)
        self.look_again(position.shard)

    async def prolong(self, page: EventPage) -> bool:
        """False if the page must not be sent, since later events may have gone before it."""
        return await self._reader.prolong(page.shard, page.token, page.epoch)

    async def ack(self, page: EventPage) -> bool:
        """Mark a page done. False if its claim had lapsed, in which case it will come again."""
        done = await self._move_cursor(page, page.through)
        if done and not self.backlog_of(page.shard):
            self._unread.pop(page.shard, None)
        else:
            self.look_again(page.shard)
        return done

    async def release(self, page: EventPage, delay: float = 0, failure: str = "") -> bool:
        """Give a page back unhandled. It will be read again: by this node, after `delay`."""
        failed = None
        if failure:
            # Part of a page that failed may succeed. That is no recovery yet.
            earlier = self._failures[page.shard][0] if page.shard in self.failures() else 0
            failed = self._failures[page.shard] = max(page.through, earlier), failure
        done = await self._move_cursor(page, page.after, failed)
        self.look_again(page.shard, delay)
        return done

    async def _move_cursor(
        self, page: EventPage, through: int, failure: tuple[int, str] | None = None
    ) -> bool:
        shard, reset = page.shard, page.reset
        sent = through > page.after
        done = await self._reader.ack(shard, page.token, through, page.lost, reset, failure, sent)
        if done:
            self._cursors[shard] = through
            if page.lost or reset:
                self.owing.add(shard)
        return done

    def _note(self, shard: int, cursor: int, head: int, owed: bool) -> None:
        if cursor < self._cursors.get(shard, 0):
            self._failures.pop(shard, None)  # Redis lost data, and its numbers begin again.
        self._cursors[shard], self._heads[shard] = cursor, head
        (self.owing.add if owed else self.owing.discard)(shard)
