"""What a room's own socket and a shared one have in common."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from prometheus_client import Counter

from presence_ws import metrics
from presence_ws.core.errors import Refusal
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.commands import Fields, SetState
from presence_ws.gateway.feeds import FeedOptions, RoomFeed, RoomFeeds
from presence_ws.gateway.messages import Add, BadMessage, error_message
from presence_ws.gateway.watching import WatchPublishers
from presence_ws.hub.hub import Hub
from presence_ws.hub.subscriptions import RoomSubscription
from presence_ws.transport.frames import close_frame, text_frame
from presence_ws.transport.websocket import WebSocketConnection, WebSocketHandler

REFUSALS_CACHED = 32
RESTARTING = Refusal("restarting", "this node is shutting down; reconnect", retry_after=1)


def refusal_frames(refusal: Refusal) -> bytes:
    """The error message and the close frame. This counts the refusal."""
    reason = refusal.subject.get("reason")
    counter, frames = _encode_refusal(refusal.code, refusal.message, refusal.close_code, reason)
    counter.inc()
    return frames


@lru_cache(REFUSALS_CACHED)
def _encode_refusal(
    code: str, message: str, close_code: int, reason: str | None
) -> tuple[Counter, bytes]:
    """Cached, since a node that is shedding or draining sends the same one to a whole crowd."""
    error = error_message(code, message, {"reason": reason} if reason else None)
    frames = text_frame(error) + close_frame(close_code, code)
    return metrics.REFUSALS.labels(code), frames


def error_frame(error: Refusal | BadMessage, subject: Fields) -> bytes:
    """An error after which the socket stays open. This counts a refusal."""
    if isinstance(error, BadMessage):
        return text_frame(error_message("bad_message", str(error), subject))
    metrics.REFUSALS.labels(error.code).inc()
    details = error.subject | subject
    if error.retry_after:
        details["retry_after"] = error.retry_after
    return text_frame(error_message(error.code, error.message, details))


class SocketServices(NamedTuple):
    """What all viewers' sockets share."""

    hub: Hub
    admission: Admission
    feeds: RoomFeeds
    watching: WatchPublishers
    counters: Collection[str]  # those that viewers may add to
    interval: float
    # Told the socket's limit key and viewer, and whether they may still be counted.
    on_close: Callable[[str | None, str, bool], None]


class ViewerSocket(WebSocketHandler):
    """A Subscriber of the hub, once a subclass adds `on_removed`."""

    __slots__ = ("_limit_key", "_services", "_socket")
    _limit_key: str | None  # the user or address whose slot it has; None if exempt
    _services: SocketServices
    _socket: WebSocketConnection

    def refuse(self, refusal: Refusal) -> None:
        if self._socket.is_open:
            self._socket.close_with(refusal_frames(refusal))

    def on_ready(self, subscription: RoomSubscription) -> None:
        assert isinstance(subscription, RoomFeed)
        self._services.feeds.start(self._socket, subscription)

    def on_flood(self) -> None:
        limits = self._socket.limits
        limit = f"{limits.rate:g} messages a second, in bursts of {limits.burst}"
        self.refuse(Refusal("rate_limited", f"a socket may send {limit}"))

    def _report(self, error: Refusal | BadMessage, subject: Fields) -> None:
        self._socket.send(error_frame(error, subject))

    def _without_members(self, options: FeedOptions, refusal: Refusal, room: str) -> FeedOptions:
        """A refusal of the members leaves the count coming."""
        self._report(refusal, {"request": "members", "room": room})
        return options._replace(members=0)

    def _add(self, feed: RoomFeed, add: Add) -> None:
        address = None if self._limit_key == feed.viewer else self._limit_key
        # An observer creates no room by entering, but does by adding to its counter.
        if address and not feed.status and feed.topic.is_blank:
            self._services.admission.new_rooms.create(address, feed.room)
        self._services.hub.add_to_counter(feed.room, add.counter, add.by)

    def _set_state(self, feed: RoomFeed, command: SetState) -> None:
        self._services.admission.authorizer.authorize_members(feed.room)
        if not self._services.hub.set_state(feed, command.state):
            reason = "only a member has a state, and guests and observers are not members"
            raise Refusal("members_forbidden", reason)
