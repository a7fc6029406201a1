"""Lists of topics, such as rooms or users. A topic is read once, whatever lists name it."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from presence_ws.presence.topic import Topic, Topics

T = TypeVar("T", bound=Topic)
V = TypeVar("V")


class ListItem(Generic[V]):
    __slots__ = ("encoded", "is_ready", "lists", "topic", "value", "version")

    def __init__(self, topic: Any) -> None:
        self.topic = topic
        self.lists: set[TopicList[V]] = set()
        self.is_ready = False  # Redis has answered, or is not worth waiting for
        self.value: V | None = None  # None until it is more than a guess
        self.version = 0  # that of all lists, when the value last changed
        self.encoded: bytes | None = None  # for whoever sends it; cleared with the value


class TopicList(Generic[V]):
    """It calls `on_change` whenever it may have changed."""

    __slots__ = ("items", "on_change", "owner", "unready")

    def __init__(
        self, owner: "TopicLists[Any, V]", items: list[ListItem[V]], on_change: Callable[[], None]
    ) -> None:
        self.owner = owner
        self.items = items
        self.on_change = on_change
        self.unready = sum(not item.is_ready for item in items)

    @property
    def is_ready(self) -> bool:
        return not self.unready

    @property
    def is_whole(self) -> bool:
        return all(item.value for item in self.items)

    @property
    def stale(self) -> bool:
        return bool(self.owner.doubted) and not self.owner.doubted.isdisjoint(self.items)

    def close(self) -> None:
        self.owner.close(self)


class TopicLists(Generic[T, V]):
    """A feature says what a list shows of a topic, and calls `on_state` for each new state."""

    notice_gap: float  # seconds for which changes gather, so that a list is told once of many

    def __init__(self, topics: Topics[T]) -> None:
        self.items: dict[str, ListItem[V]] = {}
        self.doubted: set[ListItem[V]] = set()  # stale or unknown
        self.version = 0
        self._topics = topics
        self._changed: set[ListItem[V]] = set()

    def value_of(self, topic: T, before: V | None) -> V | None:
        raise NotImplementedError

    def open(self, names: Sequence[str], on_change: Callable[[], None]) -> TopicList[V]:
        """No name may repeat. `on_change` is not called before this returns."""
        items = [self.items.get(name) or self._open_item(name) for name in names]
        topic_list = TopicList(self, items, on_change)
        for item in items:
            item.lists.add(topic_list)
        return topic_list

    def _open_item(self, name: str) -> ListItem[V]:
        item = self.items[name] = ListItem(self._topics.acquire(name))
        self._topics.read(item.topic)
        self._topics.when_ready(item.topic, partial(self._on_ready, item))
        return item

    def close(self, topic_list: TopicList[V]) -> None:
        for item in topic_list.items:
            item.lists.remove(topic_list)
            if not item.lists:
                del self.items[item.topic.name]
                self.doubted.discard(item)
                self._topics.release(item.topic)

    def _on_ready(self, item: ListItem[V]) -> None:
        if self.items.get(item.topic.name) is not item:
            return
        item.is_ready = True
        self._take_state(item)
        for topic_list in tuple(item.lists):
            topic_list.unready -= 1
            if topic_list.is_ready:
                topic_list.on_change()

    def _take_state(self, item: ListItem[V]) -> None:
        value = self.value_of(item.topic, item.value) if item.topic.read_at else None
        if value != item.value:
            self.version += 1
            item.value, item.version, item.encoded = value, self.version, None
        if value is None or item.topic.stale:
            self.doubted.add(item)
        else:
            self.doubted.discard(item)

    def on_state(self, topic: T) -> None:
        item = self.items.get(topic.name)
        if item and item.is_ready:
            self._take_state(item)
            if not self._changed:
                asyncio.get_running_loop().call_later(self.notice_gap, self.tell_lists)
            self._changed.add(item)

    def tell_lists(self) -> None:
        items, self._changed = self._changed, set()
        for topic_list in set().union(*(item.lists for item in items)):
            topic_list.on_change()
