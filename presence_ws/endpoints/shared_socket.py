"""The protocol of `/v1/ws`: one connection with all of a page's subscriptions.

Most pages are in one room and do nothing else. They should cost what a room's own socket does, so
all that they do not need is None.
"""

import random
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar, cast

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import is_guest, room_name
from presence_ws.endpoints.feeds import FeedOptions, RoomFeed
from presence_ws.endpoints.hub import Hub
from presence_ws.endpoints.viewer_socket import RESTARTING, ViewerSocket
from presence_ws.features.counts.pushes import CountGroup, SlowCountGroup
from presence_ws.gateway.auth import Identity, pack_identity
from presence_ws.gateway.holdings import JOINED_AS_MEMBER, JOINED_ROOM, Holdings, size_of
from presence_ws.gateway.message_types import MessageType, OpenPage, Rest
from presence_ws.gateway.messages import (
    BadMessage,
    Fields,
    number_in,
    room_in,
    switch_in,
    text_in,
)
from presence_ws.gateway.request import MAX_WINDOW, ROOMS_CACHED, JoinRequest, quotable
from presence_ws.gateway.watchers import PageWatcher
from presence_ws.presence.subscriptions import Subscription
from presence_ws.transport.websocket import SocketLimits, WebSocketConnection

MAX_ROOMS = 100  # of one socket

W = TypeVar("W", bound=PageWatcher)

# A crowd names one room.
_first_room_name = lru_cache(ROOMS_CACHED)(room_name)


class JoinRoom(NamedTuple):
    room: str
    observe: bool
    resume: bool
    every: float
    coarse: str | None
    members: int


class LeaveRoom(NamedTuple):
    room: str


def _parse_join(fields: Fields) -> JoinRoom:
    """An option that is null is not asked for."""
    room, every = room_in(fields), fields.get("every")
    if every is None:
        every = 0
    if isinstance(every, bool) or not isinstance(every, int | float) or every < 0:
        raise BadMessage("every must be a number of seconds, such as 5")
    return JoinRoom(
        room,
        switch_in(fields, "observe"),
        switch_in(fields, "resume"),
        every,
        None if fields.get("coarse") is None else text_in(fields, "coarse").lower(),
        number_in(fields, "members", MAX_WINDOW, default=0),
    )


class SharedSocket(ViewerSocket):
    __slots__ = ("_rooms", "_site", "_status", "_watchers")

    # A page may join all its rooms at once, and change their options as it is hidden and shown.
    limits = SocketLimits(max_message=64 * 1024, rate=50, burst=4 * MAX_ROOMS)

    def __init__(
        self,
        hub: Hub,
        identity: Identity,
        request: JoinRequest,
        limit_key: str | None,
        socket: WebSocketConnection,
    ) -> None:
        """The viewer has an id, if only a made-up one, and has been sent `hello`."""
        viewer = identity.viewer
        assert viewer is not None
        self._hub, self.socket, self.client = hub, socket, limit_key
        self._viewer, self._status = viewer, request.status
        self._identity = pack_identity(identity)
        self._rooms: RoomFeed | tuple[RoomFeed, ...] = ()
        self._site: Subscription | None = None
        self._watchers: dict[object, PageWatcher] | None = None  # by what made each
        self._backlog = None
        if request.online:
            self._site = Subscription(self, self._viewer, request.status)
            hub.enter_site(self._site, identity.guest if identity.is_user else None)
            if identity.claims:
                hub.take_profile(identity.claims)
        if (name := request.first_room) is not None:
            first_join = partial(self._join_first_room, identity, request, name)
            self._begin(first_join, {"request": "join", "room": quotable(name)})
        if not self._rooms:
            self._update_site()

    # Rooms.

    @property
    def _feeds(self) -> tuple[RoomFeed, ...]:
        return self._rooms if isinstance(self._rooms, tuple) else (self._rooms,)

    def _set_feeds(self, feeds: tuple[RoomFeed, ...]) -> None:
        self._rooms = feeds[0] if len(feeds) == 1 else feeds
        self._update_site()

    @property
    def _holdings(self) -> Holdings:
        """It is charged for all of the socket's rooms but the first, which its slot stands for."""
        return self._hub.admission.costs.holdings

    def _size_in(self, room: str) -> int:
        shows_members = self._hub.admission.authorizer.shows_members
        may_be_member = not is_guest(self._viewer) and shows_members(room)
        return JOINED_AS_MEMBER if may_be_member else JOINED_ROOM

    def _give_back(self, feed: RoomFeed) -> None:
        self._holdings.remove_names(self.client, [feed.room], self._size_in(feed.room))

    def _join_first_room(self, identity: Identity, request: JoinRequest, name: str) -> Rest:
        """The handshake has just been counted against the limits, and was not shed."""
        request = JoinRequest(_first_room_name(name), *request[1:])
        self._hub.admission.check_room(identity, request.room)
        options = self._hub.feeds.options_for(request.every, request.coarse, request.members)
        return self._enter(identity, request, options)

    def join(self, command: JoinRoom) -> Rest:
        room, observe, resume, every, coarse, members = command
        admission, feeds = self._hub.admission, self._hub.feeds
        try:
            options = feeds.options_for(every, coarse, members)
        except Refusal as refusal:
            raise BadMessage(refusal.message) from None
        identity, feed = self.who(), self._feed_in(room)
        if feed and observe == (feed.status is None):
            feeds.change(self.socket, feed, self._allowed(options, identity, room, feed))
            if members:
                self.watch_expiry()
            return None
        if not feed and self._rooms:
            if len(self._feeds) >= MAX_ROOMS:
                raise Refusal("too_many_subscriptions", f"a socket may join {MAX_ROOMS} rooms")
            self._holdings.check(self.client, size_of([room], self._size_in(room)))
        request = JoinRequest(room, None, None, observe, resume, self._status, every, coarse)
        # To stop being counted is no new entry.
        if not (feed and observe):
            admission.admit_to_room(identity, request)
        return self._enter(identity, request, options)

    def _allowed(
        self, options: FeedOptions, identity: Identity, room: str, earlier: RoomFeed | None
    ) -> FeedOptions:
        """To add members to a room that is open already is a new subscription."""
        if not options.members or (earlier and self._hub.feeds.has_members(earlier)):
            return options
        admission = self._hub.admission
        try:
            if earlier:
                admission.admit_subscription(identity)
                admission.check_room(identity, room)
            admission.authorizer.authorize_members(room)
        except Refusal as refusal:
            return self._without_members(options, refusal, room)
        return options

    def _enter(self, identity: Identity, request: JoinRequest, options: FeedOptions) -> Rest:
        room, hub = request.room, self._hub
        if hub.is_shutting_down:
            self.refuse(RESTARTING)
            return None
        if self._backlog and self._backlog.leaves_next(room):
            return None
        if lookup := hub.admission.next_lookup(identity, request):
            return self._after(lookup, partial(self._enter, identity, request, options))
        join = hub.admission.join_of(identity, request)
        if identity.claims and join.status:
            hub.take_profile(identity.claims)
        earlier = self._feed_in(room) if self._rooms else None
        allowed = self._allowed(options, identity, room, earlier) if options.members else options
        feed = RoomFeed(self, join, allowed)
        if earlier:
            self._end(earlier)
        if others := self._feeds:
            self._holdings.add_names(self.client, [room], self._size_in(room))
        self._set_feeds((*others, feed))
        hub.subscribe(feed, join)
        if options.members:
            self.watch_expiry()
        return None

    def leave(self, command: LeaveRoom) -> None:
        if feed := self._feed_in(command.room):
            is_slow = isinstance(feed.pushes, SlowCountGroup)
            self._end(feed)
            # Its repeats did not come with pings, so the next ping may be two intervals after one.
            if is_slow and not self._rooms:
                self.socket.send(self._hello())

    def _end(self, feed: RoomFeed) -> None:
        first, *charged = self._feeds
        if charged:
            self._give_back(charged[0] if feed is first else feed)
        self._hub.unsubscribe(self.socket, feed)
        self._set_feeds(tuple(other for other in self._feeds if other is not feed))

    # The rest of the site.

    @property
    def subscriptions(self) -> tuple[Subscription, ...]:
        return (*self._feeds, self._site) if self._site else self._feeds

    def _update_site(self) -> None:
        """A kick or a ban finds a socket by its subscriptions. Its rooms' are often enough."""
        is_needed = not self._rooms or self._watchers is not None
        if is_needed and not self._site:
            self._site = Subscription(self, self._viewer, None)
            self._hub.enter_site(self._site)
        elif self._site and not is_needed and not self._site.status:
            self._hub.leave_site(self._site)
            self._site = None

    def set_status(self, status: str) -> None:
        self._status = status
        if self._site:
            self._hub.set_status(self._site, status)
        super().set_status(status)

    @property
    def _watching(self) -> tuple[PageWatcher, ...]:
        return tuple(self._watchers.values()) if self._watchers else ()

    def watcher(self, make: Callable[[OpenPage], W]) -> W:
        watchers = self._watchers = self._watchers or {}
        if make not in watchers:
            watchers[make] = make(self)
            self._update_site()
        return cast(W, watchers[make])

    # The token.

    def _on_rights_changed(self, refusals: dict[str, Refusal]) -> None:
        ended = {feed.room: feed for feed in self._feeds if feed.room in refusals}
        for feed in ended.values():
            self._end(feed)
        errors = [self.noted_error(refusals[room], {"room": room}) for room in ended]
        for watcher in self._watching:
            untold = [each for each in watcher.recheck() if each.subject.get("room") not in ended]
            errors += [self.noted_error(each, {}) for each in untold]
        if errors:
            self.socket.send(b"".join(errors))

    def _needs_token(self) -> bool:
        return any(each.needs_token() for each in self._watching) or super()._needs_token()

    def on_token_expired(self) -> None:
        super().on_token_expired()
        for watcher in self._watching:
            watcher.on_token_expired()

    # From the hub and the WebSocket.

    def on_removed(self, room: str | None, reason: Refusal) -> None:
        if room is None:
            self.refuse(reason)
        else:
            self._on_rights_changed({room: reason})

    def frames_before_ping(self) -> bytes:
        """A page cannot see pings. Counts repeat as often, so only a page with none needs more."""
        feeds = [f for f in self._feeds if isinstance(f.pushes, CountGroup) or f.is_waiting]
        if not feeds:
            return self._hello()
        return b"".join([self._hub.feeds.frame_for_ping(self.socket, f) for f in feeds])

    def on_writable(self) -> None:
        catch_up = self._hub.feeds.catch_up
        steps: list[Callable[[], None]] = [partial(catch_up, self.socket, f) for f in self._feeds]
        steps += [watcher.on_writable for watcher in self._watching]
        # In a fixed order, one large state that keeps changing could starve those after it.
        random.shuffle(steps)
        for step in steps:
            if self.socket.writable:
                step()

    def on_close(self) -> None:
        self._hub.admission.expiry.forget(self)
        feeds = self._feeds
        for feed in feeds:
            self._hub.unsubscribe(self.socket, feed)
        if self._site:
            self._hub.leave_site(self._site)
        for watcher in self._watching:
            watcher.close()
        for feed in feeds[1:]:
            self._give_back(feed)
        # Each of these refers back to this socket.
        self._rooms, self._site, self._watchers = (), None, None
        self._hub.on_socket_closed(self.client, self._viewer, True)


JOIN = MessageType("join", _parse_join, SharedSocket.join, ("room",), shared_only=True)
LEAVE = MessageType(
    "leave",
    lambda fields: LeaveRoom(room_in(fields)),
    SharedSocket.leave,
    ("room",),
    shared_only=True,
)
