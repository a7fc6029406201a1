"""The protocol of `/v1/rooms/{room}/ws`: a connection with exactly one subscription."""

import asyncio

from presence_ws.core.errors import Refusal
from presence_ws.endpoints.feeds import FeedOptions, RoomFeed
from presence_ws.endpoints.hub import Join
from presence_ws.endpoints.viewer_socket import SocketServices, ViewerSocket
from presence_ws.gateway.auth import Identity, pack_identity
from presence_ws.gateway.commands import (
    RenewToken,
    SetState,
    SetStatus,
    parse_fields,
    parse_room_command,
)
from presence_ws.gateway.messages import Add, BadMessage
from presence_ws.gateway.tokens import MAX_TOKEN_BYTES, KeysNeeded
from presence_ws.transport.websocket import (
    MAX_MESSAGE,
    MESSAGE_BURST,
    MESSAGES_PER_SECOND,
    SocketLimits,
    WebSocketConnection,
)


class RoomSocket(ViewerSocket):
    __slots__ = ("_feed", "_renewal")

    def __init__(
        self,
        services: SocketServices,
        identity: Identity,
        join: Join,
        options: FeedOptions,
        limit_key: str | None,
        socket: WebSocketConnection,
    ) -> None:
        self._services, self._socket, self._limit_key = services, socket, limit_key
        self._viewer, self._identity = join.viewer, pack_identity(identity)
        self._renewal: asyncio.Task[None] | None = None  # while a token waits for the key set
        if options.members:
            try:
                services.admission.authorizer.authorize_members(join.room)
            except Refusal as refusal:
                options = self._without_members(options, refusal, join.room)
        self._feed = RoomFeed(self, join, options)
        services.hub.subscribe(self._feed, join)
        if options.members:
            self._watch_expiry()

    @property
    def _feeds(self) -> tuple[RoomFeed, ...]:
        return (self._feed,)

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
            case RenewToken(token):
                self._cancel_renewal()
                self._renew_token(token, keys_are_fresh=False)

    def _renew_token(self, token: str, *, keys_are_fresh: bool) -> None:
        try:
            self._take_token(token, keys_are_fresh)
        except KeysNeeded:
            self._renewal = asyncio.create_task(self._renew_with_fresh_keys(token))
        except Refusal as refusal:
            self._report(refusal, {"request": "token"})

    async def _renew_with_fresh_keys(self, token: str) -> None:
        await self._services.admission.tokens.refresh()
        self._renewal = None
        if self._socket.is_open:
            self._renew_token(token, keys_are_fresh=True)

    def _cancel_renewal(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            self._renewal = None

    def _on_rights_changed(self, refusals: dict[str, Refusal]) -> None:
        for refusal in refusals.values():
            self.refuse(refusal)

    def frames_before_ping(self) -> bytes:
        return self._services.feeds.frame_for_ping(self._socket, self._feed)

    def on_writable(self) -> None:
        self._services.feeds.catch_up(self._socket, self._feed)

    def on_close(self) -> None:
        self._cancel_renewal()
        self._services.admission.expiry.forget(self)
        feed = self._feed
        self._services.feeds.end(self._socket, feed)
        self._services.on_close(self._limit_key, feed.viewer, feed.status is not None)


class UserRoomSocket(RoomSocket):
    """Its messages have room for a fresh token of any size."""

    __slots__ = ()
    limits = SocketLimits(MAX_TOKEN_BYTES + MAX_MESSAGE, MESSAGES_PER_SECOND, MESSAGE_BURST)
