"""The newest members of each room whose list this node's viewers show.

A room has one topic, which is read at the largest size that anybody wants.
"""

import asyncio
import math
from collections import Counter, OrderedDict
from collections.abc import Callable
from time import monotonic

from presence_ws.core.errors import Refusal, StoreUnavailable
from presence_ws.core.ids import shard_of
from presence_ws.core.policies import NO_POLICY
from presence_ws.features.members.pages import MAX_WINDOW, MemberPage
from presence_ws.features.members.store import member_page
from presence_ws.presence.group_sync import ShardSync
from presence_ws.presence.query import LiveQuery
from presence_ws.presence.sync import Sync
from presence_ws.settings import Settings

# Seconds for which a topic is kept current after a poll: two of a page's default intervals.
POLLED_KEPT = 30.0
MAX_POLLED = 2000
# Pages share a connection with lease renewals, which must not queue behind a storm of them.
PAGES_AT_ONCE = 8


class MemberTopic:
    """A WindowListener of the store."""

    def __init__(self, room: str, shard: ShardSync, read_gap: float) -> None:
        self.room = room
        self.size = 0
        self.hidden = False  # Viewers may not see how many there are.
        self.window: MemberPage | None = None
        self.on_state: Callable[[], None] | None = None  # told when the window has changed
        self._shard = shard
        self._read_gap = read_gap
        self._sizes: Counter[int] = Counter()
        self._size_read = 0
        self._read_at = -math.inf
        self._is_behind = True
        self._kicked: set[str] = set()  # from the window, since it became stale
        self._timer: asyncio.TimerHandle | None = None
        self._waiting: dict[Callable[[], None], None] = {}
        shard.windows.follow(room, self)

    def add_size(self, size: int) -> None:
        self._sizes[size] += 1
        self.size = max(self.size, size)
        if size > self._size_read:
            self._read()

    def remove_size(self, size: int) -> None:
        """With the last, the topic ends."""
        self._sizes[size] -= 1
        if not self._sizes[size]:
            del self._sizes[size]
            self.size = max(self._sizes, default=0)
        if not self.size:
            self._cancel_timer()
            self._shard.windows.unfollow(self.room)

    def when_current(self, ready: Callable[[], None]) -> None:
        """Call `ready` once the window has all that this node knows to have happened.

        While Redis does not answer, that is at once, and the window is stale or None.
        """
        if self._is_behind and not self._shard.is_unanswered:
            self._waiting[ready] = None
        else:
            ready()

    def stop_waiting(self, ready: Callable[[], None]) -> None:
        self._waiting.pop(ready, None)

    def on_changed(self) -> None:
        self._is_behind = True
        if self._timer:
            return
        delay = self._read_at + self._read_gap - monotonic()
        if delay > 0:
            self._timer = asyncio.get_running_loop().call_later(delay, self._read)
        else:
            self._read()

    def on_window(self, window: MemberPage, size: int, *, is_incomplete: bool) -> None:
        if size < self.size:
            self._read()
            return
        if is_incomplete and self.window:
            window = window.at_least(self.window.without(self._kicked)).first(size)
        else:
            self._kicked.clear()
        self._size_read, self._read_at, self._is_behind = size, monotonic(), False
        self._set_window(window)
        self._release_waiting()

    def on_stale(self, *, is_unanswered: bool) -> None:
        if self.window:
            self._set_window(self.window._replace(stale=True))
        if is_unanswered:
            self._release_waiting()

    def on_kick(self, viewer: str) -> None:
        """A stale window keeps those whom Redis lacks, but not somebody who was removed."""
        window = self.window
        if window and window.stale and any(member.viewer == viewer for member in window.items):
            self._kicked.add(viewer)
            self.on_changed()

    def _read(self) -> None:
        self._cancel_timer()
        self._is_behind = True
        self._shard.windows.read(self.room)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _set_window(self, window: MemberPage) -> None:
        if window != self.window:
            self.window = window
            if self.on_state:
                self.on_state()

    def _release_waiting(self) -> None:
        # One by one, since a callback may end another's wait.
        for ready in list(self._waiting):
            if ready in self._waiting:
                del self._waiting[ready]
                ready()


class MemberTopics:
    def __init__(self, settings: Settings, sync: Sync) -> None:
        self._sync = sync
        self._read_gap = settings.push_interval / 2
        self._topics: dict[str, MemberTopic] = {}
        # Each topic and size that was lately polled, oldest first, with the timer that ends it.
        self._polled: OrderedDict[tuple[MemberTopic, int], asyncio.TimerHandle] = OrderedDict()
        self._pages = asyncio.Semaphore(PAGES_AT_ONCE)

    def acquire(self, room: str, size: int) -> MemberTopic:
        topic = self._topics.get(room)
        if topic is None:
            shard = self._sync.shards[shard_of(room)]
            topic = self._topics[room] = MemberTopic(room, shard, self._read_gap)
            topic.hidden = self.is_hidden(room)
        topic.add_size(size)
        return topic

    def is_hidden(self, room: str) -> bool:
        return self._sync.policies.get(room, NO_POLICY).hide_count

    def set_hidden(self, room: str, hidden: bool) -> None:
        if topic := self._topics.get(room):
            topic.hidden = hidden
            if topic.on_state:
                topic.on_state()

    def release(self, topic: MemberTopic, size: int) -> None:
        topic.remove_size(size)
        if not topic.size:
            del self._topics[topic.room]

    def on_kick(self, viewer: str, room: str | None) -> None:
        for topic in self._topics.values() if room is None else [self._topics.get(room)]:
            if topic:
                topic.on_kick(viewer)

    async def page(self, room: str, before: int | None, limit: int) -> MemberPage:
        """Those whose `since` is under `before`. However many poll a window, it is read once."""
        page = None
        if before is None and limit <= MAX_WINDOW:
            page = await self._poll(room, limit)
        elif not self._sync.shards[shard_of(room)].down:
            page = await self._read_page(room, before, limit)
        if page is None:
            reason = "the server's store is away or behind, and this node has no earlier answer"
            raise Refusal("store_unavailable", reason, retry_after=2)
        return page

    async def _read_page(self, room: str, before: int | None, limit: int) -> MemberPage | None:
        try:
            async with self._pages:
                return await member_page(LiveQuery(self._sync), room, before, limit)
        except StoreUnavailable:
            return None

    async def _poll(self, room: str, size: int) -> MemberPage | None:
        topic, ready = self.acquire(room, size), asyncio.Event()
        try:
            topic.when_current(ready.set)
            await ready.wait()
        finally:
            topic.stop_waiting(ready.set)
            self._release_later(topic, size)
        return topic.window.first(size) if topic.window else None

    def _release_later(self, topic: MemberTopic, size: int) -> None:
        if (topic, size) in self._polled:
            self._end_poll(topic, size)
        elif len(self._polled) >= MAX_POLLED:
            self._end_poll(*next(iter(self._polled)))
        loop = asyncio.get_running_loop()
        self._polled[topic, size] = loop.call_later(POLLED_KEPT, self._end_poll, topic, size)

    def _end_poll(self, topic: MemberTopic, size: int) -> None:
        self._polled.pop((topic, size)).cancel()
        self.release(topic, size)
