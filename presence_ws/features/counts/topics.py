"""The topics of this node: the latest figures of each room that its viewers watch or poll."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from time import monotonic
from typing import NamedTuple, Protocol

from presence_ws.core.figures import LiveFigures
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.presence.registry import Registry
from presence_ws.presence.sync import Sync
from presence_ws.settings import Settings

# A poll is answered from memory if the figures are younger than this many seconds.
POLL_FRESH = 0.95
# A polled room's figures are kept this long, to be given as stale if Redis goes away.
POLLED_KEPT = 300.0
MAX_POLLED = 20_000


class RoomState(NamedTuple):
    room: str
    figures: LiveFigures
    stale: bool
    hidden: bool = False  # Viewers may see only the counters.


class RoomTopic:
    __slots__ = (
        "figures",
        "hidden",
        "name",
        "read_at",
        "read_due",
        "shard",
        "stale",
        "subscription_count",
        "waiting",
    )

    def __init__(self, name: str, shard: int, hidden: bool = False) -> None:
        self.name = name
        self.hidden = hidden
        self.shard = shard
        self.subscription_count = 0
        self.figures: LiveFigures | None = None
        self.stale = False
        self.read_at = 0.0  # when Redis last gave the figures; zero if it never has
        self.read_due = False
        # Callbacks that wait for the next figures, each with the viewer whom those must include.
        self.waiting: deque[tuple[str | None, Callable[[], None]]] | None = None

    @property
    def state(self) -> RoomState:
        assert self.figures is not None, "read before the topic was ready"
        return RoomState(self.name, self.figures, self.stale, self.hidden)

    @property
    def is_blank(self) -> bool:
        """Whether nothing shows that the room was ever used."""
        return not (self.figures and (self.figures.total or self.figures.counters))


class TopicListener(Protocol):
    """Whoever sends topics' states to viewers."""

    def on_state(self, topic: RoomTopic) -> None:
        """The topic's state has changed."""

    def on_dropped(self, topic: RoomTopic) -> None:
        """Nobody uses the topic any more."""

    def is_sending(self, topic: RoomTopic) -> bool:
        """Whether an earlier state is still on its way, so that a newer one would have to wait."""


class RoomTopics:
    """Creates and drops topics, and keeps their states current as the store reports changes."""

    def __init__(self, settings: Settings, registry: Registry, sync: Sync) -> None:
        self.listeners: list[TopicListener] = []
        self._registry = registry
        self._shards = sync.shards
        self._policies = sync.policies
        self._read_gap = settings.push_interval / 2
        self._topics: list[dict[str, RoomTopic]] = [{} for _ in range(SHARDS)]
        self._polled: OrderedDict[RoomTopic, float] = OrderedDict()

    def _open(self, room: str) -> RoomTopic:
        shard = shard_of(room)
        topic = self._topics[shard].get(room)
        if topic is None:
            hidden = room in self._policies and self._policies[room].hide_count
            topic = self._topics[shard][room] = RoomTopic(room, shard, hidden)
        return topic

    def _drop_if_unused(self, topic: RoomTopic) -> None:
        if not topic.subscription_count and not topic.waiting and topic not in self._polled:
            self._topics[topic.shard].pop(topic.name, None)
            for listener in self.listeners:
                listener.on_dropped(topic)

    def acquire(self, room: str) -> RoomTopic:
        topic = self._open(room)
        topic.subscription_count += 1
        return topic

    def release(self, topic: RoomTopic) -> None:
        topic.subscription_count -= 1
        if self._shards[topic.shard].is_unanswered:
            self._set_last_known(topic)
        self._drop_if_unused(topic)

    def when_counted(self, topic: RoomTopic, viewer: str | None, ready: Callable[[], None]) -> None:
        """Call `ready` once the topic's state includes the viewer, or is marked stale."""
        if self._shards[topic.shard].is_unanswered:
            self._set_last_known(topic)
            self._shards[topic.shard].read(topic.name)
            ready()
            return
        if topic.waiting is None:
            topic.waiting = deque()
        topic.waiting.append((viewer, ready))
        self._shards[topic.shard].read(topic.name)

    async def poll(self, room: str, newcomer: str | None = None) -> RoomTopic:
        """The topic, with a state under a second old or stale. Many polls share one read."""
        topic, now = self._open(room), monotonic()
        self._polled[topic] = now
        self._polled.move_to_end(topic)
        # Each poll evicts up to two old entries, so the table shrinks with no long sweep.
        for _ in range(2):
            oldest, polled_at = next(iter(self._polled.items()))
            if len(self._polled) > MAX_POLLED or now - polled_at > POLLED_KEPT:
                del self._polled[oldest]
                self._drop_if_unused(oldest)
        if newcomer or now - topic.read_at > POLL_FRESH:
            ready = asyncio.Event()
            self.when_counted(topic, newcomer, ready.set)
            await ready.wait()
        return topic

    def rooms_in(self, shard: int) -> Iterable[str]:
        topics = self._topics[shard].values()
        return [topic.name for topic in topics if topic.subscription_count or topic.waiting]

    def on_figures(self, room: str, figures: LiveFigures, stale: bool) -> None:
        topic = self._topics[shard_of(room)].get(room)
        if topic is None:
            return
        if self._shards[topic.shard].recovering and topic.read_at:
            figures = figures.at_least(topic.state.figures)
        topic.read_at = monotonic()
        self._set_state(topic, figures, stale)
        if topic.waiting:
            self._release_waiting(topic, everybody=False)

    def on_changed(self, room: str) -> None:
        """Another node changed the room. Read it, but not much more often than it is pushed."""
        topic = self._topics[shard_of(room)].get(room)
        if topic is None or not topic.subscription_count or topic.read_due:
            return
        sending = any(listener.is_sending(topic) for listener in self.listeners)
        delay = topic.read_at + self._read_gap - monotonic() if sending else 0
        if delay <= 0:
            self._read(topic)
        else:
            topic.read_due = True
            asyncio.get_running_loop().call_later(delay, self._read, topic)

    def _read(self, topic: RoomTopic) -> None:
        topic.read_due = False
        self._shards[topic.shard].read(topic.name)

    def on_outage(self, shard: int) -> None:
        for topic in list(self._topics[shard].values()):
            self._set_last_known(topic)
            if topic.waiting:
                self._release_waiting(topic, everybody=True)

    def on_stale(self, shard: int, stale: bool) -> None:
        """Only the mark changes. A topic that Redis has yet to describe keeps it till then."""
        for topic in self._topics[shard].values():
            if topic.read_at:
                self._set_state(topic, topic.state.figures, stale)

    def _set_last_known(self, topic: RoomTopic) -> None:
        """With no figures from Redis at all, this node's own viewers are the best guess."""
        own = self._registry.viewers_in(topic.name)
        figures = topic.state.figures if topic.read_at else LiveFigures(own, own, own, {})
        self._set_state(topic, figures, stale=True)

    def _set_state(self, topic: RoomTopic, figures: LiveFigures, stale: bool) -> None:
        before, was_stale = topic.figures, topic.stale
        topic.figures, topic.stale = figures, stale
        # A push for a hidden figure would give its changes away.
        is_same = before and (
            before.counters == figures.counters if topic.hidden else before == figures
        )
        if not is_same or stale != was_stale:
            for listener in self.listeners:
                listener.on_state(topic)

    def set_hidden(self, room: str, hidden: bool) -> None:
        if topic := self._topics[shard_of(room)].get(room):
            topic.hidden = hidden
            for listener in self.listeners if topic.figures else ():
                listener.on_state(topic)

    def _release_waiting(self, topic: RoomTopic, *, everybody: bool) -> None:
        # Joins go to Redis in order of arrival. If one has not gone yet, no later one has.
        while topic.waiting:
            viewer, ready = topic.waiting[0]
            if viewer and not everybody and not self._registry.is_sent(topic.name, viewer):
                self._shards[topic.shard].read(topic.name)
                return
            topic.waiting.popleft()
            ready()
        topic.waiting = None
        self._drop_if_unused(topic)
