"""Sends lists of rooms and rankings. All sockets that asked for the same one share each frame."""

from collections.abc import Callable
from time import monotonic
from typing import Generic, TypeVar

from presence_ws.gateway.holdings import Holdings, Listed
from presence_ws.gateway.message_types import OpenPage
from presence_ws.presence.topic import Watch
from presence_ws.transport.broadcaster import Broadcaster, BroadcastGroup
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.frames import text_frame
from presence_ws.transport.websocket import WebSocketConnection

LIST_GAP = 1.0

K = TypeVar("K", bound=Listed)
W = TypeVar("W", bound=Watch)


class ListPublisher(Generic[K, W]):
    """The lists of one kind, by what was asked for."""

    def __init__(
        self,
        broadcaster: Broadcaster,
        open_watch: Callable[[K, Callable[[], None]], W],
        encode: Callable[[W], bytes],
    ) -> None:
        self.broadcaster = broadcaster
        self.open_watch = open_watch
        self.encode = encode
        self.groups: dict[K, ListGroup[K, W]] = {}

    def switch(
        self, page: OpenPage, holdings: Holdings, before: "ListGroup[K, W] | None", key: K | None
    ) -> "ListGroup[K, W] | None":
        """Move a socket, and what it pays for, from one list to another. Either may be none."""
        group = None
        if key:
            group = self.groups[key] = self.groups.get(key) or ListGroup(self, key)
            holdings.add_list(page.client, group.key)
            group.add(page.socket)
        if before:
            holdings.remove_list(page.client, before.key)
            if before is not group:
                before.discard(page.socket)
        return group


class ListGroup(BroadcastGroup, Generic[K, W]):
    """A list changes far more often than it is sent, so it is encoded only when a frame is due."""

    __slots__ = ("_is_outdated", "_publisher", "_unanswered", "_watch", "key")

    def __init__(self, publisher: ListPublisher[K, W], key: K) -> None:
        super().__init__(LIST_GAP)
        self.key = key
        self._publisher = publisher
        self._is_outdated = True
        # Sockets whose first message waits for Redis, or for their buffer to drain.
        self._unanswered: dict[WebSocketConnection, None] = {}
        self._watch = publisher.open_watch(key, self._on_change)

    def add(self, socket: WebSocketConnection) -> None:
        """Send the list as soon as possible, even if the socket is in the group already."""
        if socket.transport in self.sockets:
            self.remove(socket.transport)
        self._unanswered[socket] = None
        self.catch_up(socket)

    def discard(self, socket: WebSocketConnection) -> None:
        if socket in self._unanswered:
            del self._unanswered[socket]
        else:
            self.remove(socket.transport)
        if not self.sockets and not self._unanswered:
            del self._publisher.groups[self.key]
            self._watch.close()

    def catch_up(self, socket: WebSocketConnection) -> None:
        """Send the newest list to a socket that has had none, or that a pass has skipped."""
        is_owed = socket in self._unanswered or self.was_skipped(socket.transport)
        if is_owed and socket.writable and self._watch.is_ready:
            self._unanswered.pop(socket, None)
            if not self.sockets:
                self.next_push = monotonic() + LIST_GAP
            self._encode()
            socket.transport.write(self.frame_for(socket.transport))

    def _on_change(self) -> None:
        self._is_outdated = True
        if self.sockets:
            self._publisher.broadcaster.push(self)
        for socket in tuple(self._unanswered):
            self.catch_up(socket)

    def _encode(self) -> None:
        if self._is_outdated:
            self._is_outdated = False
            self.frame = self.version = text_frame(self._publisher.encode(self._watch))

    def begin_pass(self, now: float) -> list[Descriptor]:
        if self.sockets:
            self._encode()
        return super().begin_pass(now)
