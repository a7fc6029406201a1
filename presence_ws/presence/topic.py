"""A topic is the whole current state of one thing in Redis, such as a room's figures.

It is read once for all its subscribers, no more often than its pace, and is marked stale whenever
it may be out of date. A feature says only what its values are, and what to do with a new one.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, Generic, TypeVar

from presence_ws.presence.follower import Follower, Group
from presence_ws.presence.sync import Sync

# A quiet topic's change does not wait for a busy group's next call, as long as such changes are
# rare: so many a second, after a burst. Their calls then cost at most a fiftieth of a core. When
# there are more, none is hurried, since it is many changes in one call that make them cheap.
HURRIES_PER_SECOND, HURRY_BURST = 40, 20


class Topic:
    __slots__ = (
        "group",
        "is_behind",
        "is_read_due",
        "name",
        "read_at",
        "shown_stale",
        "subscribers",
        "waiting",
    )

    def __init__(self, name: str, group: Group) -> None:
        self.name = name
        self.group = group
        self.subscribers = 0
        self.read_at = 0.0  # when Redis last gave its value; zero if it never has
        self.is_behind = True  # this node knows of a change that it has not read
        self.is_read_due = False
        self.shown_stale = False  # as subscribers last heard
        # Callbacks that wait for a value, each with the viewer whom it must include.
        self.waiting: deque[tuple[str | None, Callable[[], None]]] | None = None

    @property
    def stale(self) -> bool:
        return self.group.trust.is_stale or self.read_at <= self.group.whole_since


T = TypeVar("T", bound=Topic)


class Topics(Follower, Generic[T]):
    """All of a node's topics of one kind."""

    quiet_after = math.inf  # seconds without a read, after which a topic is quiet

    def __init__(self, sync: Sync) -> None:
        self.sync = sync
        self._hurries_end = 0.0  # when those wanted so far would end, at the allowed rate
        self._by_group: dict[Group, dict[str, T]] = {group: {} for group in sync.groups}
        sync.follow(self)

    # What a feature says.

    def make(self, name: str, group: Group) -> T:
        raise NotImplementedError

    def take(self, topic: T, argument: Any, value: Any) -> bool:
        """Keep a value from Redis. Returns whether subscribers would see a difference."""
        raise NotImplementedError

    def publish(self, topic: T) -> None:
        """Its value or its stale mark has changed."""
        raise NotImplementedError

    def guess(self, topic: T) -> bool:
        """Redis has never given its value, and will not soon. Returns as `take` does."""
        return False

    def read_gap(self, topic: T) -> float:
        """The least seconds between two reads, for a topic that keeps changing."""
        return 0

    def on_dropped(self, topic: T) -> None:
        """Nobody uses it any more."""

    # For subscribers.

    def find(self, name: str) -> T | None:
        return self._by_group[self.sync.group_of(name)].get(name)

    def all_in(self, group: Group) -> list[T]:
        return list(self._by_group[group].values())

    def open(self, name: str) -> T:
        """It is not kept up to date unless it has subscribers."""
        group = self.sync.group_of(name)
        topic = self._by_group[group].get(name)
        if topic is None:
            topic = self._by_group[group][name] = self.make(name, group)
        return topic

    def acquire(self, name: str) -> T:
        topic = self.open(name)
        topic.subscribers += 1
        return topic

    def release(self, topic: T) -> None:
        topic.subscribers -= 1
        if not topic.group.trust.is_answering:
            self._show(topic)
        self.drop_if_unused(topic)

    def is_used(self, topic: T) -> bool:
        return bool(topic.subscribers or topic.waiting)

    def drop_if_unused(self, topic: T) -> None:
        topics = self._by_group[topic.group]
        if not self.is_used(topic) and topics.get(topic.name) is topic:
            del topics[topic.name]
            self.on_dropped(topic)

    def read(self, topic: T) -> None:
        topic.is_behind, topic.is_read_due = True, False
        topic.group.read(self, topic.name)
        now = monotonic()
        if topic.subscribers and 0 < topic.read_at < now - self.quiet_after:
            self._hurry_if_rare(topic.group, now)

    def _hurry_if_rare(self, group: Group, now: float) -> None:
        recent = max(0.0, self._hurries_end - now) * HURRIES_PER_SECOND
        self._hurries_end = now + min(recent + 1, 2 * HURRY_BURST) / HURRIES_PER_SECOND
        if recent < HURRY_BURST:
            group.hurry()

    def when_ready(self, topic: T, ready: Callable[[], None], viewer: str | None = None) -> None:
        """Call `ready` once the topic has all that this node knows of, and includes the viewer.

        While Redis does not answer, that is at once, and the topic is stale.
        """
        if topic.is_behind and topic.group.trust.is_answering:
            topic.waiting = topic.waiting or deque()
            topic.waiting.append((viewer, ready))
        else:
            self._show(topic)
            ready()

    async def until_ready(self, topic: T, viewer: str | None = None) -> None:
        ready = asyncio.Event()
        self.when_ready(topic, ready.set, viewer)
        await ready.wait()

    # From the sync.

    def on_changed(self, group: Group, names: Sequence[str]) -> None:
        for topic in filter(None, map(self._by_group[group].get, names)):
            topic.is_behind = True
            if topic.subscribers and not topic.is_read_due:
                self._read_in_pace(topic)

    on_hint = on_changed

    def _read_in_pace(self, topic: T) -> None:
        delay = topic.read_at + self.read_gap(topic) - monotonic()
        if delay <= 0:
            self.read(topic)
        else:
            topic.is_read_due = True
            asyncio.get_running_loop().call_later(delay, self._read_if_behind, topic)

    def _read_if_behind(self, topic: T) -> None:
        topic.is_read_due = False
        if topic.is_behind:
            self.read(topic)

    def read_all(self, group: Group) -> None:
        for topic in self.all_in(group):
            if topic.subscribers or topic.waiting:
                self.read(topic)

    def on_trust(self, group: Group) -> None:
        for topic in self.all_in(group):
            self._show(topic)
            if topic.waiting and not group.trust.is_answering:
                self._release_waiting(topic, everybody=True)

    def on_value(self, group: Group, name: str, argument: Any, value: Any) -> None:
        if topic := self._by_group[group].get(name):
            topic.is_behind = False
            is_news = self.take(topic, argument, value)
            topic.read_at = monotonic()
            self._show(topic, is_news=is_news)
            if topic.waiting and not topic.is_behind:
                self._release_waiting(topic, everybody=False)

    def _show(self, topic: T, *, is_news: bool = False) -> None:
        if not topic.read_at:
            is_news = not topic.group.trust.is_answering and self.guess(topic)
        if is_news or (topic.read_at and topic.stale != topic.shown_stale):
            topic.shown_stale = topic.stale
            self.publish(topic)

    def _release_waiting(self, topic: T, *, everybody: bool) -> None:
        # Arrivals go to Redis in order. If one has not gone yet, no later one has.
        while topic.waiting:
            viewer, ready = topic.waiting[0]
            if viewer and not everybody and not self.sync.registry.is_sent(topic.name, viewer):
                self.read(topic)
                return
            topic.waiting.popleft()
            ready()
        topic.waiting = None
        self.drop_if_unused(topic)
