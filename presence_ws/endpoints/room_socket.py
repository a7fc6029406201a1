"""The protocol of `/v1/rooms/{room}/ws`: a connection with exactly one subscription."""

from presence_ws.core.errors import Refusal
from presence_ws.endpoints.feeds import FeedOptions, RoomFeed
from presence_ws.endpoints.hub import Hub
from presence_ws.endpoints.viewer_socket import ViewerSocket
from presence_ws.gateway.auth import Identity, pack_identity
from presence_ws.gateway.messages import BadMessage, Fields
from presence_ws.gateway.request import Join
from presence_ws.gateway.tokens import MAX_TOKEN_BYTES
from presence_ws.transport.websocket import (
    MAX_MESSAGE,
    MESSAGE_BURST,
    MESSAGES_PER_SECOND,
    SocketLimits,
    WebSocketConnection,
)


class RoomSocket(ViewerSocket):
    __slots__ = ("_feed",)

    def __init__(
        self,
        hub: Hub,
        identity: Identity,
        join: Join,
        options: FeedOptions,
        limit_key: str | None,
        socket: WebSocketConnection,
    ) -> None:
        self._hub, self.socket, self.client = hub, socket, limit_key
        self._viewer, self._identity = join.viewer, pack_identity(identity)
        self._backlog = None
        if options.members:
            try:
                hub.admission.authorizer.authorize_members(join.room)
            except Refusal as refusal:
                options = self._without_members(options, refusal, join.room)
        self._feed = RoomFeed(self, join, options)
        hub.subscribe(self._feed, join)
        if options.members:
            self.watch_expiry()

    @property
    def _feeds(self) -> tuple[RoomFeed, ...]:
        return (self._feed,)

    def on_removed(self, room: str | None, reason: Refusal) -> None:
        self.refuse(reason)

    @property
    def _own_room(self) -> str:
        return self._feed.room

    def _on_error(self, error: Refusal | BadMessage, subject: Fields) -> None:
        if isinstance(error, BadMessage):
            self._report(error, {})
        elif subject.get("request") == "add":
            # It would have created the room, so it is refused as a viewer's entry would be.
            self.refuse(error)
        else:
            self._report(error, subject)

    def _on_rights_changed(self, refusals: dict[str, Refusal]) -> None:
        for refusal in refusals.values():
            self.refuse(refusal)

    def frames_before_ping(self) -> bytes:
        return self._hub.feeds.frame_for_ping(self.socket, self._feed)

    def on_writable(self) -> None:
        self._hub.feeds.catch_up(self.socket, self._feed)

    def on_close(self) -> None:
        self._hub.admission.expiry.forget(self)
        feed = self._feed
        self._hub.unsubscribe(self.socket, feed)
        self._hub.on_socket_closed(self.client, feed.viewer, feed.status is not None)


class UserRoomSocket(RoomSocket):
    """Its messages have room for a fresh token of any size."""

    __slots__ = ()
    limits = SocketLimits(MAX_TOKEN_BYTES + MAX_MESSAGE, MESSAGES_PER_SECOND, MESSAGE_BURST)
