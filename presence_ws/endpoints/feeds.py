"""What a socket is sent of a room that it has entered: the count, and perhaps the members.
Until it has a seat, that is its place in line.

Both kinds of socket go through here, so their viewers share frames and broadcast groups.
"""

from typing import NamedTuple, Protocol

from presence_ws.core.errors import Refusal
from presence_ws.features.counts.pushes import CountGroup, CountPublisher, PushForm
from presence_ws.features.counts.topics import RoomSubscription
from presence_ws.features.members.pushes import MemberFeed, MemberPublisher, MemberReader
from presence_ws.features.policies.line import Lines
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.request import Join
from presence_ws.presence.subscriptions import Subscriber
from presence_ws.transport.websocket import WebSocketConnection


class FeedOptions(NamedTuple):
    form: PushForm
    members: int  # zero for none


class FeedReader(Subscriber, MemberReader, Protocol):
    """A socket, as its feeds see it."""

    socket: WebSocketConnection

    def who(self) -> Identity: ...

    def on_ready(self, feed: "RoomFeed") -> None: ...

    def on_seat(self, feed: "RoomFeed") -> None: ...


class RoomFeed(RoomSubscription):
    """One room on one socket. It extends the subscription, which saves each viewer an object."""

    __slots__ = ("pushes",)

    subscriber: FeedReader

    def __init__(self, subscriber: FeedReader, join: Join, options: FeedOptions) -> None:
        super().__init__(subscriber, join.viewer, join.status)
        # What it asked for; from its first count on, the group that gets that; None once ended.
        self.pushes: FeedOptions | CountGroup | None = options

    def on_ready(self) -> None:
        self.subscriber.on_ready(self)

    @property
    def is_waiting(self) -> bool:
        return self.status is not None and self.connection is None

    def on_place(self, frame: bytes) -> None:
        """A socket whose buffer is full gets the newest when that has drained."""
        socket = self.subscriber.socket
        if socket.writable:
            socket.send(frame)

    def on_seat(self) -> None:
        self.subscriber.on_seat(self)

    def on_refused(self, refusal: Refusal) -> None:
        self.subscriber.on_removed(self.room, refusal)


class RoomFeeds:
    def __init__(self, counts: CountPublisher, members: MemberPublisher, lines: Lines) -> None:
        self._lines = lines
        self._counts = counts
        self._members = members
        # Kept here, so that a feed with no members pays no memory for them.
        self._windows: dict[RoomFeed, MemberFeed] = {}

    def options_for(self, every: float, coarse: str | None, members: int) -> FeedOptions:
        return FeedOptions(self._counts.form_for(every, coarse), members)

    def start(self, socket: WebSocketConnection, feed: RoomFeed) -> None:
        """Send the first count. The feed may have ended while it waited for that."""
        options = feed.pushes
        if isinstance(options, FeedOptions):
            form = (
                options.form._replace(members=options.members) if options.members else options.form
            )
            feed.pushes = self._counts.add(socket, feed.topic, form)
            if options.members:
                self._windows[feed] = MemberFeed(
                    self._members, socket.transport, feed.subscriber, feed.room, feed.pushes
                )

    def change(self, socket: WebSocketConnection, feed: RoomFeed, options: FeedOptions) -> None:
        """The room's state is sent again, as the answer."""
        before, feed.pushes = feed.pushes, options
        if isinstance(before, CountGroup):
            self._counts.remove(socket, feed.topic, before)
            earlier_window = self._windows.pop(feed, None)
            self.start(socket, feed)
            # Last, so that the node goes on knowing the members.
            if earlier_window:
                earlier_window.close()
        elif feed.is_waiting:
            feed.on_place(self._lines.frame_for(feed))

    def end_members(self, socket: WebSocketConnection, feed: RoomFeed) -> None:
        assert feed.pushes is not None, "a feed that has ended has no members"
        self.change(socket, feed, FeedOptions(feed.pushes.form._replace(members=0), members=0))

    def end(self, socket: WebSocketConnection, feed: RoomFeed) -> None:
        if isinstance(feed.pushes, CountGroup):
            self._counts.remove(socket, feed.topic, feed.pushes)
        feed.pushes = None
        if feed in self._windows:
            self._windows.pop(feed).close()

    def has_members(self, feed: RoomFeed) -> bool:
        if isinstance(feed.pushes, FeedOptions):
            return feed.pushes.members > 0
        return feed in self._windows

    def catch_up(self, socket: WebSocketConnection, feed: RoomFeed) -> None:
        if isinstance(feed.pushes, CountGroup):
            self._counts.catch_up(socket, feed.pushes)
        elif feed.is_waiting:
            feed.on_place(self._lines.frame_for(feed))
        if feed in self._windows and socket.writable:
            self._windows[feed].on_writable()

    def frame_for_ping(self, socket: WebSocketConnection, feed: RoomFeed) -> bytes:
        if isinstance(feed.pushes, CountGroup):
            return self._counts.frame_for_ping(socket, feed.pushes)
        return self._lines.frame_for(feed)
