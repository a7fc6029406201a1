"""The protocol of `/v1/rooms/{room}/ws`: a connection with exactly one subscription."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from prometheus_client import Counter

from presence_ws import metrics
from presence_ws.core.errors import Refusal
from presence_ws.core.ids import is_guest
from presence_ws.gateway.counts import CountGroup, CountPublisher, PushForm
from presence_ws.gateway.messages import Add, BadMessage, SetStatus, error_message, parse_message
from presence_ws.gateway.new_rooms import NewRooms
from presence_ws.hub.hub import Hub, Join
from presence_ws.hub.subscriptions import Subscription
from presence_ws.transport.frames import close_frame, text_frame
from presence_ws.transport.websocket import (
    MESSAGE_BURST,
    MESSAGES_PER_SECOND,
    WebSocketConnection,
    WebSocketHandler,
)

REFUSALS_CACHED = 32


def refusal_frames(refusal: Refusal) -> bytes:
    """The error message and the close frame. This counts the refusal."""
    counter, frames = _encode_refusal(refusal.code, refusal.message, refusal.close_code)
    counter.inc()
    return frames


@lru_cache(REFUSALS_CACHED)
def _encode_refusal(code: str, message: str, close_code: int) -> tuple[Counter, bytes]:
    """Cached, since a node that is shedding or draining sends the same one to a whole crowd."""
    frames = text_frame(error_message(code, message)) + close_frame(close_code, code)
    return metrics.REFUSALS.labels(code), frames


class SocketServices(NamedTuple):
    """What all room sockets share."""

    hub: Hub
    counts: CountPublisher
    counters: Collection[str]  # those that viewers may add to
    new_rooms: NewRooms
    on_close: Callable[["RoomSocket"], None]


class RoomSocket(WebSocketHandler):
    __slots__ = ("_pushes", "_services", "_socket", "limit_key", "subscription")

    def __init__(
        self,
        services: SocketServices,
        join: Join,
        form: PushForm,
        limit_key: str | None,
        socket: WebSocketConnection,
    ) -> None:
        self._services = services
        self._socket = socket
        # What it asked for, and from its first count on, the group that gets that.
        self._pushes: PushForm | CountGroup = form
        self.limit_key = limit_key  # the user or address whose slot it has; None if exempt
        self.subscription = services.hub.subscribe(self, join)

    def refuse(self, refusal: Refusal) -> None:
        if self._socket.is_open:
            self._socket.close_with(refusal_frames(refusal))

    # From the hub.

    def on_ready(self, subscription: Subscription) -> None:
        if self._socket.is_open and isinstance(self._pushes, PushForm):
            self._pushes = self._services.counts.add(self._socket, subscription.topic, self._pushes)

    def on_removed(self, subscription: Subscription, reason: Refusal) -> None:
        self.refuse(reason)

    # From the WebSocket.

    def on_message(self, message: str | bytes) -> None:
        try:
            if not isinstance(message, str):
                raise BadMessage("messages are JSON text, not binary")
            command = parse_message(message, self._services.counters)
        except BadMessage as error:
            self._socket.send(text_frame(error_message("bad_message", str(error))))
            return
        match command:
            case SetStatus(status):
                self._services.hub.set_status(self.subscription, status)
            case Add(counter, by):
                self._add(counter, by)

    def _add(self, counter: str, by: int) -> None:
        topic, viewer = self.subscription.topic, self.subscription.viewer
        try:
            # An observer creates no room by entering, but does by adding to its counter.
            if (
                not self.subscription.status
                and topic.is_blank
                and self.limit_key
                and is_guest(viewer)
            ):
                self._services.new_rooms.create(self.limit_key, topic.name)
        except Refusal as refusal:
            self.refuse(refusal)
        else:
            self._services.hub.add_to_counter(topic.name, counter, by)

    def frames_before_ping(self) -> bytes:
        if isinstance(self._pushes, PushForm):
            return b""
        return self._services.counts.frame_for_ping(self._socket, self._pushes)

    def on_writable(self) -> None:
        if isinstance(self._pushes, CountGroup):
            self._services.counts.catch_up(self._socket, self._pushes)

    def on_flood(self) -> None:
        limit = f"{MESSAGES_PER_SECOND} messages a second, in bursts of {MESSAGE_BURST}"
        self.refuse(Refusal("rate_limited", f"a socket may send {limit}"))

    def on_close(self) -> None:
        if isinstance(self._pushes, CountGroup):
            self._services.counts.remove(self._socket, self.subscription.topic, self._pushes)
        self._services.hub.unsubscribe(self.subscription)
        self._services.on_close(self)
