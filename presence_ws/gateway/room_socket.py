"""The protocol of `/v1/rooms/{room}/ws`: a connection with exactly one subscription."""

from presence_ws.core.errors import Refusal
from presence_ws.gateway.commands import SetState, SetStatus, parse_fields, parse_room_command
from presence_ws.gateway.feeds import FeedOptions, RoomFeed
from presence_ws.gateway.messages import Add, BadMessage
from presence_ws.gateway.viewer_socket import SocketServices, ViewerSocket
from presence_ws.hub.hub import Join
from presence_ws.transport.websocket import WebSocketConnection


class RoomSocket(ViewerSocket):
    __slots__ = ("_feed",)

    def __init__(
        self,
        services: SocketServices,
        join: Join,
        options: FeedOptions,
        limit_key: str | None,
        socket: WebSocketConnection,
    ) -> None:
        self._services, self._socket, self._limit_key = services, socket, limit_key
        if options.members:
            try:
                services.admission.authorizer.authorize_members(join.room)
            except Refusal as refusal:
                options = self._without_members(options, refusal, join.room)
        self._feed = RoomFeed(self, join, options)
        services.hub.subscribe(self._feed, join)

    def on_removed(self, room: str | None, reason: Refusal) -> None:
        self.refuse(reason)

    def on_message(self, message: str | bytes) -> None:
        try:
            command = parse_room_command(parse_fields(message), self._services.counters)
        except BadMessage as error:
            self._report(error, {})
            return
        match command:
            case SetStatus(status):
                self._services.hub.set_status(self._feed, status)
            case Add():
                try:
                    self._add(self._feed, command)
                except Refusal as refusal:
                    self.refuse(refusal)
            case SetState():
                try:
                    self._set_state(self._feed, command)
                except Refusal as refusal:
                    self._report(refusal, {"request": "state", "room": self._feed.room})

    def frames_before_ping(self) -> bytes:
        return self._services.feeds.frame_for_ping(self._socket, self._feed)

    def on_writable(self) -> None:
        self._services.feeds.catch_up(self._socket, self._feed)

    def on_close(self) -> None:
        feed = self._feed
        self._services.feeds.end(self._socket, feed)
        self._services.on_close(self._limit_key, feed.viewer, feed.status is not None)
