"""The latest figures of each room that this node's viewers watch or poll."""

from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from presence_ws.core.policies import NO_POLICY, Policy
from presence_ws.features.counts.live_figures import LiveFigures
from presence_ws.presence.follower import Group
from presence_ws.presence.polls import Polls
from presence_ws.presence.subscriptions import Subscription
from presence_ws.presence.sync import Sync
from presence_ws.presence.topic import Topic, Topics

ROOM_CHANGED = "r"  # as in changes.lua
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


class RoomTopic(Topic):
    __slots__ = ("figures", "hidden")

    def __init__(self, name: str, group: Group, hidden: bool = False) -> None:
        super().__init__(name, group)
        self.hidden = hidden
        self.figures: LiveFigures | None = None

    @property
    def state(self) -> RoomState:
        assert self.figures is not None, "read before the topic was ready"
        return RoomState(self.name, self.figures, self.stale, self.hidden)

    @property
    def is_blank(self) -> bool:
        """Whether nothing shows that the room was ever used."""
        return not (self.figures and (self.figures.total or self.figures.counters))


class RoomSubscription(Subscription):
    __slots__ = ("topic",)

    topic: RoomTopic  # set as it subscribes

    @property
    def room(self) -> str:
        return self.topic.name

    def on_ready(self) -> None:
        """The topic's state now includes this viewer, or is stale. It is time to send it."""


class TopicListener:
    """Whoever sends topics' states to viewers."""

    def on_state(self, topic: RoomTopic) -> None:
        """The topic's state has changed."""

    def is_sending(self, topic: RoomTopic) -> bool:
        """Whether an earlier state is still on its way, so that a newer one would have to wait."""
        return False


class RoomTopics(Topics[RoomTopic]):
    kind = ROOM_CHANGED

    def __init__(self, sync: Sync, policies: Mapping[str, Policy]) -> None:
        super().__init__(sync)
        self.listeners: list[TopicListener] = []
        self._policies = policies
        self.quiet_after = sync.store.settings.push_interval
        self._read_gap = sync.store.settings.push_interval / 2
        self._polls: Polls[str, RoomTopic] = Polls(self.drop_if_unused, MAX_POLLED, POLLED_KEPT)

    def make(self, name: str, group: Group) -> RoomTopic:
        return RoomTopic(name, group, self._policies.get(name, NO_POLICY).hide_count)

    def take(self, topic: RoomTopic, argument: Any, value: Any) -> bool:
        count, recent, total, counters = value
        counters = {name: int(number) for name, number in counters.items()}
        figures = LiveFigures(count, recent, int(total), counters)
        if topic.read_at and not topic.group.trust.is_whole:
            figures = figures.at_least(topic.state.figures)
        return self._set_figures(topic, figures)

    def guess(self, topic: RoomTopic) -> bool:
        own = self.sync.registry.viewers_in(topic.name)
        return self._set_figures(topic, LiveFigures(own, own, own, {}))

    def _set_figures(self, topic: RoomTopic, figures: LiveFigures) -> bool:
        before, topic.figures = topic.figures, figures
        # A push for a hidden figure would give its changes away.
        if before and topic.hidden:
            return before.counters != figures.counters
        return before != figures

    def publish(self, topic: RoomTopic) -> None:
        for listener in self.listeners:
            listener.on_state(topic)

    def read_gap(self, topic: RoomTopic) -> float:
        """A room is not read much more often than it is pushed."""
        return self._read_gap * any(listener.is_sending(topic) for listener in self.listeners)

    def is_used(self, topic: RoomTopic) -> bool:
        return super().is_used(topic) or topic.name in self._polls

    def when_counted(self, topic: RoomTopic, viewer: str | None, ready: Callable[[], None]) -> None:
        """Call `ready` once the topic has been read anew, with the viewer, or is marked stale."""
        self.read(topic)
        self.when_ready(topic, ready, viewer)

    async def poll(self, room: str, newcomer: str | None = None) -> RoomTopic:
        """The topic, with a state that includes `newcomer` or is under a second old, or is stale.

        It is read only when a poll asks, since a busy room changes more often than that.
        """
        topic = self._polls.keep(room, partial(self.open, room))
        if newcomer:
            # Unlike a socket, a request holds one of a proxy's few connections while it waits.
            self.sync.group_of(room).hurry()
        if newcomer or topic.read_at <= max(monotonic() - POLL_FRESH, topic.group.whole_since):
            self.read(topic)
            await self.until_ready(topic, newcomer)
        return topic

    def set_hidden(self, room: str, hidden: bool) -> None:
        if topic := self.find(room):
            topic.hidden = hidden
            if topic.figures:
                self.publish(topic)
