"""A subscription ties one socket to one room, or to the site. A socket may have many."""

from typing import Protocol

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import NO_ROOM
from presence_ws.presence.connection import Connection


class Subscriber(Protocol):
    def on_removed(self, room: str | None, reason: Refusal) -> None:
        """The viewer has been removed from a room, or from everywhere.

        The subscriber must unsubscribe. One that has the site's subscription hears of every room.
        """


class Subscription:
    """As it stands, that of the site: it is in no room."""

    __slots__ = ("connection", "status", "subscriber", "viewer")

    def __init__(self, subscriber: Subscriber, viewer: str, status: str | None) -> None:
        self.subscriber = subscriber
        self.viewer = viewer
        self.status = status  # None for an observer, who is not counted
        self.connection: Connection | None = None  # once it is counted

    @property
    def room(self) -> str:
        return NO_ROOM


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
        if isinstance(own, set):
            own.remove(subscription)
            if len(own) == 1:
                self._by_viewer[subscription.viewer] = own.pop()
        else:
            del self._by_viewer[subscription.viewer]
