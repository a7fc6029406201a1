"""The protocol of `/v1/ws`: one connection with all of a page's subscriptions.

Most pages are in one room and do nothing else. They should cost what a room's own socket does, so
all that they do not need is None.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from time import monotonic, thread_time

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import is_guest, room_name
from presence_ws.endpoints.backlog import Backlog
from presence_ws.endpoints.feeds import FeedOptions, RoomFeed
from presence_ws.endpoints.viewer_socket import (
    RESTARTING,
    SocketServices,
    ViewerSocket,
    error_frame,
)
from presence_ws.features.counts.pushes import CountGroup, SlowCountGroup
from presence_ws.gateway.auth import Identity, pack_identity
from presence_ws.gateway.claims import expired_token
from presence_ws.gateway.commands import (
    MAX_ROOMS,
    MAX_WATCHED_VIEWERS,
    Fields,
    InRoom,
    JoinRoom,
    LeaveRoom,
    Received,
    RenewToken,
    SetStatus,
    WatchCommand,
    WatchTop,
    WatchViewers,
    parse_received,
)
from presence_ws.gateway.holdings import JOINED_AS_MEMBER, JOINED_ROOM, Holdings, size_of
from presence_ws.gateway.messages import Add, BadMessage
from presence_ws.gateway.request import ROOMS_CACHED, JoinRequest, quotable
from presence_ws.gateway.tokens import KeysNeeded
from presence_ws.gateway.watch_commands import WatchChange
from presence_ws.gateway.watching import SocketWatches
from presence_ws.presence.subscriptions import Subscription
from presence_ws.transport.poller import SLICE
from presence_ws.transport.websocket import SocketLimits, WebSocketConnection

log = logging.getLogger(__name__)

# Against the rate of messages, a list counts once more for so many names.
NAMES_PER_MESSAGE = 50
# And once more for so many errors, each of which costs several names' work.
ERRORS_PER_MESSAGE = 10

# The rest of a command that has to wait, if any.
Rest = Awaitable[None] | None

# A crowd names one room.
_first_room_name = lru_cache(ROOMS_CACHED)(room_name)


class SharedSocket(ViewerSocket):
    __slots__ = ("_backlog", "_rooms", "_site", "_status", "_watches")

    # A page may join all its rooms at once, and change their options as it is hidden and shown.
    limits = SocketLimits(max_message=64 * 1024, rate=50, burst=4 * MAX_ROOMS)

    def __init__(
        self,
        services: SocketServices,
        identity: Identity,
        request: JoinRequest,
        limit_key: str | None,
        socket: WebSocketConnection,
    ) -> None:
        """The viewer has an id, if only a made-up one, and has been sent `hello`."""
        viewer = identity.viewer
        assert viewer is not None
        self._services, self._socket, self._limit_key = services, socket, limit_key
        self._viewer, self._status = viewer, request.status
        self._identity = pack_identity(identity)
        self._rooms: RoomFeed | tuple[RoomFeed, ...] = ()
        self._site: Subscription | None = None
        self._watches: SocketWatches | None = None
        self._backlog: Backlog | None = None
        if request.online:
            self._site = Subscription(self, self._viewer, request.status)
            services.hub.enter_site(self._site, identity.guest if identity.is_user else None)
        if (name := request.first_room) is not None:
            first_join = partial(self._join_first_room, identity, request, name)
            self._begin(first_join, {"request": "join", "room": quotable(name)})
        if not self._rooms:
            self._update_site()

    # Commands, in order.

    def on_message(self, message: str | bytes) -> None:
        received = parse_received(message, self._services.counters)
        if self._backlog is None:
            self._begin(partial(self._do, received), received.subject)
        elif not self._backlog.add(received):
            self.refuse(Refusal("rate_limited", "too many messages wait for an earlier one"))

    def _begin(self, action: Callable[[], Rest], subject: Fields) -> None:
        try:
            rest = action()
        except (BadMessage, Refusal) as error:
            self._report(error, subject)
            return
        if rest:
            backlog = self._backlog = self._backlog or Backlog()
            backlog.task = asyncio.create_task(self._finish(rest, subject, backlog))

    async def _finish(self, rest: Awaitable[None], subject: Fields, backlog: Backlog) -> None:
        try:
            try:
                await rest
            except Refusal as refusal:
                self._report(refusal, subject)
            backlog.task = None
            self._take_waiting(backlog)
        except Exception:
            log.exception("a connection failed")
            self._socket.abort()
        if backlog.task is None:
            self._backlog = None

    def _take_waiting(self, backlog: Backlog) -> None:
        """For a slice of time. The rest then waits for the client's next turn."""
        ends, began = monotonic() + SLICE, thread_time()
        while self._socket.is_open and (received := backlog.take()):
            self._begin(partial(self._do, received), received.subject)
            if monotonic() > ends and not backlog.task:
                self._begin(lambda: asyncio.sleep(self.wait_for_turn()), {})
        self.on_work(thread_time() - began)
        self._socket.count_input()

    def waiting_size(self) -> int:
        return self._backlog.memory if self._backlog else 0

    def _do(self, received: Received) -> Rest:
        command, subject, _ = received
        match command:
            case JoinRoom():
                return self._join(command)
            case LeaveRoom(room):
                self._leave(room)
            case InRoom(room, action):
                if not (feed := self._feed_in(room)):
                    raise BadMessage("join this room first")
                if isinstance(action, Add):
                    self._add(feed, action)
                else:
                    self._set_state(feed, action)
            case SetStatus(status):
                self._status = status
                for subscription in filter(None, (self._site, *self._feeds)):
                    self._services.hub.set_status(subscription, status)
            case RenewToken(token):
                return self._renew_token(token)
            case BadMessage() | Refusal():
                self._report(command, subject)
            case _:
                self._watch(command, subject)
        return None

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
        return self._services.admission.costs.holdings

    def _size_in(self, room: str) -> int:
        shows_members = self._services.admission.authorizer.shows_members
        may_be_member = not is_guest(self._viewer) and shows_members(room)
        return JOINED_AS_MEMBER if may_be_member else JOINED_ROOM

    def _give_back(self, feed: RoomFeed) -> None:
        self._holdings.remove_names(self._limit_key, [feed.room], self._size_in(feed.room))

    def _feed_in(self, room: str) -> RoomFeed | None:
        for feed in self._feeds:
            if feed.topic.name == room:
                return feed
        return None

    def _join_first_room(self, identity: Identity, request: JoinRequest, name: str) -> Rest:
        """The handshake has just been counted against the limits, and was not shed."""
        request = JoinRequest(_first_room_name(name), *request[1:])
        self._services.admission.check_room(identity, request.room)
        options = self._services.feeds.options_for(request.every, request.coarse, request.members)
        return self._enter(identity, request, options)

    def _join(self, command: JoinRoom) -> Rest:
        room, observe, resume, every, coarse, members = command
        admission, feeds = self._services.admission, self._services.feeds
        try:
            options = feeds.options_for(every, coarse, members)
        except Refusal as refusal:
            raise BadMessage(refusal.message) from None
        identity, feed = self._who(), self._feed_in(room)
        if feed and observe == (feed.status is None):
            feeds.change(self._socket, feed, self._allowed(options, identity, room, feed))
            if members:
                self._watch_expiry()
            return None
        if not feed and len(self._feeds) >= MAX_ROOMS:
            raise Refusal("too_many_subscriptions", f"a socket may join {MAX_ROOMS} rooms")
        if not feed and self._feeds:
            self._holdings.check(self._limit_key, size_of([room], self._size_in(room)))
        request = JoinRequest(room, None, None, observe, resume, self._status, every, coarse)
        # To stop being counted is no new entry.
        if not (feed and observe):
            admission.admit_to_room(identity, request)
        return self._enter(identity, request, options)

    def _allowed(
        self, options: FeedOptions, identity: Identity, room: str, earlier: RoomFeed | None
    ) -> FeedOptions:
        """To add members to a room that is open already is a new subscription."""
        if not options.members or (earlier and self._services.feeds.has_members(earlier)):
            return options
        admission = self._services.admission
        try:
            if earlier:
                admission.admit_subscription(identity)
                admission.check_room(identity, room)
            admission.authorizer.authorize_members(room)
        except Refusal as refusal:
            return self._without_members(options, refusal, room)
        return options

    def _enter(self, identity: Identity, request: JoinRequest, options: FeedOptions) -> Rest:
        room, services = request.room, self._services
        if services.hub.is_shutting_down:
            self.refuse(RESTARTING)
            return None
        if self._backlog and self._backlog.leaves_next(room):
            return None
        if lookup := services.admission.next_lookup(identity, request):
            return self._after(lookup, partial(self._enter, identity, request, options))
        join, earlier = services.admission.join_of(identity, request), self._feed_in(room)
        feed = RoomFeed(self, join, self._allowed(options, identity, room, earlier))
        if earlier:
            self._end(earlier)
        if self._feeds:
            self._holdings.add_names(self._limit_key, [room], self._size_in(room))
        self._set_feeds((*self._feeds, feed))
        services.hub.subscribe(feed, join)
        if options.members:
            self._watch_expiry()
        return None

    async def _after(self, wait: Callable[[], Awaitable[None]], then: Callable[[], Rest]) -> None:
        await wait()
        if self._socket.is_open and (rest := then()):
            await rest

    def _leave(self, room: str) -> None:
        if feed := self._feed_in(room):
            is_slow = isinstance(feed.pushes, SlowCountGroup)
            self._end(feed)
            # Its repeats did not come with pings, so the next ping may be two intervals after one.
            if is_slow and not self._rooms:
                self._socket.send(self._hello())

    def _end(self, feed: RoomFeed) -> None:
        first, *charged = self._feeds
        if charged:
            self._give_back(charged[0] if feed is first else feed)
        self._services.feeds.end(self._socket, feed)
        self._set_feeds(tuple(other for other in self._feeds if other is not feed))

    # The rest of the site.

    def _update_site(self) -> None:
        """A kick or a ban finds a socket by its subscriptions. Its rooms' are often enough."""
        is_needed = not self._rooms or self._watches is not None
        if is_needed and not self._site:
            self._site = Subscription(self, self._viewer, None)
            self._services.hub.enter_site(self._site)
        elif self._site and not is_needed and not self._site.status:
            self._services.hub.leave_site(self._site)
            self._site = None

    def _watch(self, command: WatchCommand, subject: Fields) -> None:
        if not isinstance(command, WatchTop):
            # A longer list is refused unread.
            self._socket.spend(min(len(command.names), MAX_WATCHED_VIEWERS) / NAMES_PER_MESSAGE)
            if not self._socket.is_open:
                return
        if self._watches is None:
            self._watches = SocketWatches(
                self._services.watching, self._socket, self._holdings, self._limit_key
            )
            self._update_site()
        change = WatchChange(self._services.admission, self._who(), self._watches)
        change.apply(command)
        if isinstance(command, WatchViewers):
            self._watch_expiry()
        self._socket.spend(len(change.refusals) / ERRORS_PER_MESSAGE)
        if change.refusals:
            self._socket.send(b"".join(error_frame(each, subject) for each in change.refusals))

    # The token.

    def _renew_token(self, token: str, keys_are_fresh: bool = False) -> Rest:
        try:
            self._take_token(token, keys_are_fresh)
        except KeysNeeded:
            refresh = self._services.admission.tokens.refresh
            return self._after(refresh, partial(self._renew_token, token, True))
        return None

    def _on_rights_changed(self, refusals: dict[str, Refusal]) -> None:
        ended = {feed.room: feed for feed in self._feeds if feed.room in refusals}
        for feed in ended.values():
            self._end(feed)
        errors = [error_frame(refusals[room], {"room": room}) for room in ended]
        if self._watches:
            change = WatchChange(self._services.admission, self._who(), self._watches)
            change.recheck()
            untold = [each for each in change.refusals if each.subject.get("room") not in ended]
            errors += [error_frame(each, {}) for each in untold]
        if errors:
            self._socket.send(b"".join(errors))

    def _needs_token(self) -> bool:
        return bool(self._watches and self._watches.viewers) or super()._needs_token()

    def on_token_expired(self) -> None:
        super().on_token_expired()
        if self._watches and (viewers := self._watches.viewers):
            self._watches.watch_viewers(())
            self._report(expired_token(), {"request": "watch_viewers", "viewers": list(viewers)})

    # From the hub and the WebSocket.

    def on_removed(self, room: str | None, reason: Refusal) -> None:
        if room is None:
            self.refuse(reason)
        else:
            self._on_rights_changed({room: reason})

    def frames_before_ping(self) -> bytes:
        """A page cannot see pings. Counts repeat as often, so only a page with none needs more."""
        feeds = [feed for feed in self._feeds if isinstance(feed.pushes, CountGroup)]
        if not feeds:
            return self._hello()
        return b"".join([self._services.feeds.frame_for_ping(self._socket, f) for f in feeds])

    def on_writable(self) -> None:
        catch_up = self._services.feeds.catch_up
        steps: list[Callable[[], None]] = [partial(catch_up, self._socket, f) for f in self._feeds]
        if self._watches:
            steps.append(self._watches.on_writable)
        # In a fixed order, one large state that keeps changing could starve those after it.
        random.shuffle(steps)
        for step in steps:
            if self._socket.writable:
                step()

    def on_close(self) -> None:
        self._services.admission.expiry.forget(self)
        for feed in self._feeds:
            self._services.feeds.end(self._socket, feed)
        if self._site:
            self._services.hub.leave_site(self._site)
        if self._watches:
            self._watches.close()
        for feed in self._feeds[1:]:
            self._give_back(feed)
        # Each of these refers back to this socket.
        self._rooms, self._site, self._watches = (), None, None
        self._services.on_close(self._limit_key, self._viewer, True)
