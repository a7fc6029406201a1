"""What a room's own socket and a shared one have in common."""

import time
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from prometheus_client import Counter

from presence_ws import metrics
from presence_ws.core.errors import Refusal
from presence_ws.endpoints.feeds import FeedOptions, RoomFeed, RoomFeeds
from presence_ws.endpoints.hub import Hub
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.auth import Identity, pack_identity, unpack_identity
from presence_ws.gateway.claims import expired_token
from presence_ws.gateway.commands import Fields, SetState
from presence_ws.gateway.holdings import WITH_MESSAGES
from presence_ws.gateway.messages import (
    Add,
    BadMessage,
    error_message,
    expiring_message,
    hello_message,
)
from presence_ws.gateway.watching import WatchPublishers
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
    """A Subscriber of the hub, a MemberReader and a TokenHolder."""

    __slots__ = ("_identity", "_limit_key", "_services", "_socket", "_viewer")
    _identity: bytes | str  # packed
    _limit_key: str | None  # the user or address whose slot it has; None if exempt
    _services: SocketServices
    _socket: WebSocketConnection
    _viewer: str

    @property
    def _feeds(self) -> tuple[RoomFeed, ...]:
        raise NotImplementedError

    def on_removed(self, room: str | None, reason: Refusal) -> None:
        raise NotImplementedError

    def _who(self) -> Identity:
        return unpack_identity(self._viewer, self._identity)

    def _hello(self) -> bytes:
        return text_frame(hello_message(self._viewer, self._services.interval))

    def refuse(self, refusal: Refusal) -> None:
        if self._socket.is_open:
            self._socket.close_with(refusal_frames(refusal))

    def on_ready(self, feed: RoomFeed) -> None:
        self._services.feeds.start(self._socket, feed)

    def on_flood(self) -> None:
        limits = self._socket.limits
        limit = f"{limits.rate:g} messages a second, in bursts of {limits.burst}"
        self.refuse(Refusal("rate_limited", f"a socket may send {limit}"))

    def wait_for_turn(self) -> float:
        return self._services.admission.costs.wait_for_turn(self._limit_key)

    def on_work(self, seconds: float) -> None:
        self._services.admission.costs.on_work(self._limit_key, seconds)

    def hold(self, size: int) -> None:
        self.pay(size, WITH_MESSAGES)

    def pay(self, size: int, stretch: float = 1) -> None:
        holdings = self._services.admission.costs.holdings
        holdings.check(self._limit_key, size, stretch)
        holdings.add_bytes(self._limit_key, size)

    def refuse_members(self, room: str, refusal: Refusal) -> None:
        """End a room's members. Its count goes on."""
        for feed in self._feeds:
            if feed.room == room:
                self._services.feeds.end_members(self._socket, feed)
                self._report(refusal, {"request": "members", "room": room})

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

    # The token's life.

    def _take_token(self, token: str, keys_are_fresh: bool) -> None:
        """From now on it alone counts. After a Refusal or KeysNeeded, the old one still does."""
        admission = self._services.admission
        identity = admission.renew(self._who(), token, keys_are_fresh=keys_are_fresh)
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
            self._services.hub.set_info(feed, info)
        self._on_rights_changed(refusals)
        self._watch_expiry()
        self._socket.send(self._hello())

    def _on_rights_changed(self, refusals: dict[str, Refusal]) -> None:
        """End the rooms that are refused, and whatever else is no longer allowed."""
        raise NotImplementedError

    def _private_members(self) -> list[RoomFeed]:
        """The rooms whose members it follows, and could not without a token."""
        feeds, authorizer = self._services.feeds, self._services.admission.authorizer
        return [
            feed
            for feed in self._feeds
            if feeds.has_members(feed) and not authorizer.is_guest_room(feed.room)
        ]

    def _needs_token(self) -> bool:
        return bool(self._private_members())

    def _watch_expiry(self) -> None:
        """Call this when the socket has a new token, or may have begun to show other people."""
        expiry, claims = self._services.admission.expiry, self._who().claims
        if claims and self._socket.is_open and self._needs_token():
            expiry.watch(self, claims.expires, time.time())
        else:
            expiry.forget(self)

    def on_token_expiring(self, seconds: int) -> None:
        if self._needs_token():
            self._socket.send(text_frame(expiring_message(seconds)))

    def on_token_expired(self) -> None:
        for feed in self._private_members():
            self.refuse_members(feed.room, expired_token())
