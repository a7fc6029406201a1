"""A subscription ties one connection to one room. The hub allows a connection several."""

from typing import Protocol

from presence_ws.core.errors import Refusal
from presence_ws.hub.topics import RoomTopic


class Subscriber(Protocol):
    """A connection, as the hub sees it."""

    def on_ready(self, subscription: "Subscription") -> None:
        """The topic's state now includes this viewer, or is stale. It is time to send it."""

    def on_removed(self, subscription: "Subscription", reason: Refusal) -> None:
        """The operator has removed the viewer from the room. The subscriber must unsubscribe."""


class Subscription:
    __slots__ = ("status", "subscriber", "topic", "viewer")

    def __init__(
        self, subscriber: Subscriber, topic: RoomTopic, viewer: str, status: str | None
    ) -> None:
        self.subscriber = subscriber
        self.topic = topic
        self.viewer = viewer
        self.status = status  # None for an observer, who is not counted

    def notify_ready(self) -> None:
        self.subscriber.on_ready(self)


class BrowserSubscription(Subscription):
    """That of a user who also gave a guest id. It is apart so that guests pay no memory for it."""

    __slots__ = ("guest",)
    guest: str


class SubscriptionIndex:
    """This node's subscriptions, by viewer."""

    def __init__(self) -> None:
        # Most viewers have one subscription, and a set would be the largest object that they own.
        self._by_viewer: dict[str, Subscription | set[Subscription]] = {}

    def of(self, viewer: str) -> set[Subscription]:
        found = self._by_viewer.get(viewer)
        return found if isinstance(found, set) else {found} if found else set()

    def add(self, subscription: Subscription) -> None:
        earlier = self._by_viewer.setdefault(subscription.viewer, subscription)
        if isinstance(earlier, set):
            earlier.add(subscription)
        elif earlier is not subscription:
            self._by_viewer[subscription.viewer] = {earlier, subscription}

    def remove(self, subscription: Subscription) -> None:
        own = self._by_viewer[subscription.viewer]
        if isinstance(own, set) and len(own) > 1:
            own.remove(subscription)
        else:
            del self._by_viewer[subscription.viewer]
