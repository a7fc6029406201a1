"""What a room's own socket and a shared one have in common."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from time import monotonic, thread_time

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import NO_ROOM
from presence_ws.endpoints.backlog import Backlog
from presence_ws.endpoints.feeds import FeedOptions, RoomFeed
from presence_ws.endpoints.hub import Hub
from presence_ws.gateway.askers import valid_room
from presence_ws.gateway.auth import Identity, pack_identity, unpack_identity
from presence_ws.gateway.claims import expired_token
from presence_ws.gateway.holdings import WITH_MESSAGES
from presence_ws.gateway.message_types import MessageType, Rest
from presence_ws.gateway.messages import (
    BadMessage,
    Fields,
    error_frame,
    error_message,
    expiring_message,
    hello_message,
    parse_status,
    text_in,
)
from presence_ws.gateway.tokens import KeysNeeded
from presence_ws.presence.subscriptions import Subscription
from presence_ws.transport.frames import close_frame, text_frame
from presence_ws.transport.poller import SLICE
from presence_ws.transport.websocket import WebSocketConnection, WebSocketHandler

log = logging.getLogger(__name__)

REFUSALS_CACHED = 32
RESTARTING = Refusal("restarting", "this node is shutting down; reconnect", retry_after=1)


def refusal_frames(refusal: Refusal) -> bytes:
    """The error message and the close frame."""
    reason = refusal.subject.get("reason")
    return _encode_refusal(refusal.code, refusal.message, refusal.close_code, reason)


@lru_cache(REFUSALS_CACHED)
def _encode_refusal(code: str, message: str, close_code: int, reason: str | None) -> bytes:
    """Cached, since a node that is shedding or draining sends the same one to a whole crowd."""
    error = error_message(code, message, {"reason": reason} if reason else None)
    return text_frame(error) + close_frame(close_code, code)


class ViewerSocket(WebSocketHandler):
    """An OpenPage, a Subscriber, a MemberReader and a TokenHolder."""

    __slots__ = ("_backlog", "_hub", "_identity", "_viewer", "client", "socket")
    _backlog: Backlog | None
    _identity: bytes | str  # packed
    client: str | None  # the user or address whose slot it has; None if exempt
    _hub: Hub
    socket: WebSocketConnection
    _viewer: str

    @property
    def _feeds(self) -> tuple[RoomFeed, ...]:
        raise NotImplementedError

    @property
    def subscriptions(self) -> tuple[Subscription, ...]:
        return self._feeds

    @property
    def _own_room(self) -> str | None:
        return None

    def _feed_in(self, room: str) -> RoomFeed | None:
        for feed in self._feeds:
            if feed.topic.name == room:
                return feed
        return None

    def joined(self, room: str) -> RoomFeed:
        if feed := self._feed_in(room):
            return feed
        raise BadMessage("join this room first")

    def set_status(self, status: str) -> None:
        for feed in self._feeds:
            self._hub.set_status(feed, status)

    def on_removed(self, room: str | None, reason: Refusal) -> None:
        raise NotImplementedError

    def who(self) -> Identity:
        return unpack_identity(self._viewer, self._identity)

    def _hello(self) -> bytes:
        return text_frame(hello_message(self._viewer, self._hub.settings.ping_interval))

    def refuse(self, refusal: Refusal) -> None:
        if self.socket.is_open:
            self.on_put_out(refusal.code, refusal.detail)
            self.socket.close_with(refusal_frames(refusal))

    def on_put_out(self, code: str, detail: str) -> None:
        """It is noted once, under the socket's first room."""
        room = self._feeds[0].room if self._feeds else NO_ROOM
        self._hub.admission.refusals.note(code, detail, room, self._viewer)

    def noted_error(self, error: Refusal | BadMessage, subject: Fields) -> bytes:
        if isinstance(error, Refusal):
            room = valid_room((error.subject | subject).get("room") or self._own_room)
            request = subject.get("request", "join")
            detail = error.detail if request == "join" else f"{request}: {error.detail}"
            self._hub.admission.refusals.note(error.code, detail, room, self._viewer)
        return error_frame(error, subject)

    def on_ready(self, feed: RoomFeed) -> None:
        self._hub.feeds.start(self.socket, feed)

    def on_seat(self, feed: RoomFeed) -> None:
        self._hub.let_in(feed)

    def on_flood(self) -> None:
        limits = self.socket.limits
        limit = f"{limits.rate:g} messages a second, in bursts of {limits.burst}"
        self.refuse(Refusal("rate_limited", f"a socket may send {limit}"))

    def wait_for_turn(self) -> float:
        return self._hub.admission.costs.wait_for_turn(self.client)

    def on_work(self, seconds: float) -> None:
        self._hub.admission.costs.on_work(self.client, seconds)

    def hold(self, size: int) -> None:
        self.pay(size, WITH_MESSAGES)

    def pay(self, size: int, stretch: float = 1) -> None:
        holdings = self._hub.admission.costs.holdings
        holdings.check(self.client, size, stretch)
        holdings.add_bytes(self.client, size)

    def refuse_members(self, room: str, refusal: Refusal) -> None:
        """End a room's members. Its count goes on."""
        for feed in self._feeds:
            if feed.room == room:
                self._hub.feeds.end_members(self.socket, feed)
                self._report(refusal, {"request": "members", "room": room})

    def _report(self, error: Refusal | BadMessage, subject: Fields) -> None:
        self.socket.send(self.noted_error(error, subject))

    def _without_members(self, options: FeedOptions, refusal: Refusal, room: str) -> FeedOptions:
        """A refusal of the members leaves the count coming."""
        self._report(refusal, {"request": "members", "room": room})
        return options._replace(members=0)

    # Commands, in order.

    def on_message(self, message: str | bytes) -> None:
        received = self._hub.messages.parse(message, self._own_room)
        if self._backlog is None:
            self._begin(partial(received.handle, self, received.command), received.subject)
        elif not self._backlog.add(received):
            self.refuse(Refusal("rate_limited", "too many messages wait for an earlier one"))

    def _begin(self, action: Callable[[], Rest], subject: Fields) -> None:
        try:
            rest = action()
        except (BadMessage, Refusal) as error:
            # Its traceback would keep the message alive until the next collection.
            self._on_error(error.with_traceback(None), subject)
            return
        if rest:
            backlog = self._backlog = self._backlog or Backlog()
            backlog.task = asyncio.create_task(self._finish(rest, subject, backlog))

    async def _finish(self, rest: Awaitable[None], subject: Fields, backlog: Backlog) -> None:
        try:
            try:
                await rest
            except Refusal as refusal:
                self._on_error(refusal, subject)
            backlog.task = None
            self._take_waiting(backlog)
        except Exception:
            log.exception("a connection failed")
            self.socket.abort()
        if backlog.task is None:
            self._backlog = None

    def _take_waiting(self, backlog: Backlog) -> None:
        """For a slice of time. The rest then waits for the client's next turn."""
        ends, began = monotonic() + SLICE, thread_time()
        while self.socket.is_open and (received := backlog.take()):
            self._begin(partial(received.handle, self, received.command), received.subject)
            if monotonic() > ends and not backlog.task:
                self._begin(lambda: asyncio.sleep(self.wait_for_turn()), {})
        self.on_work(thread_time() - began)
        self.socket.count_input()

    def waiting_size(self) -> int:
        return self._backlog.memory if self._backlog else 0

    def _on_error(self, error: Refusal | BadMessage, subject: Fields) -> None:
        self._report(error, subject)

    async def _after(self, wait: Callable[[], Awaitable[None]], then: Callable[[], Rest]) -> None:
        await wait()
        if self.socket.is_open and (rest := then()):
            await rest

    # The token's life.

    def renew_token(self, token: str, keys_are_fresh: bool = False) -> Rest:
        try:
            self._take_token(token, keys_are_fresh)
        except KeysNeeded:
            refresh = self._hub.admission.tokens.refresh
            return self._after(refresh, partial(self.renew_token, token, True))
        return None

    def _take_token(self, token: str, keys_are_fresh: bool) -> None:
        """From now on it alone counts. After a Refusal or KeysNeeded, the old one still does."""
        admission = self._hub.admission
        identity = admission.renew(self.who(), token, keys_are_fresh=keys_are_fresh)
        infos, refusals = {}, {}
        for feed in self._feeds:
            try:
                admission.authorizer.authorize_room(identity, feed.room)
            except Refusal as refusal:
                refusals[feed.room] = refusal
            else:
                infos[feed] = admission.info_of(identity, feed.room)
        self._identity = pack_identity(identity)
        for feed, info in infos.items():
            self._hub.set_info(feed, info)
        if identity.claims and self._hub.registry.rooms_of(identity.claims.viewer):
            self._hub.take_profile(identity.claims)
        self._on_rights_changed(refusals)
        self.watch_expiry()
        self.socket.send(self._hello())
        for feed in infos if identity.claims and identity.claims.is_host else ():
            self._hub.lines.let_past(feed)

    def _on_rights_changed(self, refusals: dict[str, Refusal]) -> None:
        """End the rooms that are refused, and whatever else is no longer allowed."""
        raise NotImplementedError

    def _private_members(self) -> list[RoomFeed]:
        """The rooms whose members it follows, and could not without a token."""
        feeds, authorizer = self._hub.feeds, self._hub.admission.authorizer
        return [
            feed
            for feed in self._feeds
            if feeds.has_members(feed) and not authorizer.is_guest_room(feed.room)
        ]

    def _needs_token(self) -> bool:
        return bool(self._private_members())

    def watch_expiry(self) -> None:
        """Call this when the socket has a new token, or may have begun to show other people."""
        expiry, claims = self._hub.admission.expiry, self.who().claims
        if claims and self.socket.is_open and self._needs_token():
            expiry.watch(self, claims.expires, time.time())
        else:
            expiry.forget(self)

    def on_token_expiring(self, seconds: int) -> None:
        if self._needs_token():
            self.socket.send(text_frame(expiring_message(seconds)))

    def on_token_expired(self) -> None:
        for feed in self._private_members():
            self.refuse_members(feed.room, expired_token())


STATUS = MessageType[ViewerSocket, str](
    "status",
    lambda fields: parse_status(fields.get("status")),
    lambda socket, status: socket.set_status(status),
)
TOKEN = MessageType("token", lambda fields: text_in(fields, "token"), ViewerSocket.renew_token)
