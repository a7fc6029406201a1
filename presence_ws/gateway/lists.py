"""Lists that viewers watch or poll. All who ask for the same one share its reads and its frame."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Generic, Protocol, TypeVar

from presence_ws.gateway.admission import Admission
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.holdings import Client, Listed
from presence_ws.gateway.message_types import OpenPage
from presence_ws.presence.polls import Polls, no_answer
from presence_ws.transport.broadcaster import Broadcaster, BroadcastGroup
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.frames import text_frame
from presence_ws.transport.websocket import WebSocketConnection

LIST_GAP = 1.0
# Names in all polled lists of one kind.
MAX_POLLED_NAMES = 50_000


class Watch(Protocol):
    """Many topics that are shown as one list. It calls back whenever that may have changed."""

    @property
    def is_ready(self) -> bool:
        """Whether it is time for a first message: Redis has answered, or will not soon."""

    @property
    def is_whole(self) -> bool:
        """False while it lacks something that this node has never learned. It is then stale."""

    @property
    def stale(self) -> bool: ...

    def close(self) -> None: ...


K = TypeVar("K", bound=Listed)
W = TypeVar("W", bound=Watch)


class ListPublisher(Generic[K, W]):
    """The lists of one kind, by what was asked for."""

    def __init__(
        self,
        admission: Admission,
        broadcaster: Broadcaster,
        open_watch: Callable[[K, Callable[[], None]], W],
        encode: Callable[[W], bytes],
    ) -> None:
        self.broadcaster = broadcaster
        self.open_watch = open_watch
        self.encode = encode
        self.groups: dict[K, ListGroup[K, W]] = {}
        self._admission = admission
        self._holdings = admission.costs.holdings
        self._polls: Polls[K, tuple[Client, ListGroup[K, W]]]
        self._polls = Polls(self._end_poll, MAX_POLLED_NAMES)

    def _charge(self, client: Client, key: K) -> "ListGroup[K, W]":
        group = self.groups[key] = self.groups.get(key) or ListGroup(self, key)
        self._holdings.add_list(client, group.key)
        return group

    def switch(
        self, page: OpenPage, before: "ListGroup[K, W] | None", key: K | None
    ) -> "ListGroup[K, W] | None":
        """Move a socket, and what it pays for, from one list to another. Either may be none."""
        group = self._charge(page.client, key) if key else None
        if group:
            group.add(page.socket)
        if before:
            self._holdings.remove_list(page.client, before.key)
            if before is not group:
                before.discard(page.socket)
        return group

    async def poll(self, who: Identity, key: K) -> "ListGroup[K, W]":
        """Its first poller pays. Refuses if they cannot, or if the list is not whole."""
        names = key if isinstance(key, tuple) else ()
        begin = partial(self._begin_poll, who, key, names)
        _, group = self._polls.keep(key, begin, size=len(names) or 1)
        if not group.watch.is_ready:
            await group.until_ready()
        if not group.watch.is_whole:
            raise no_answer()
        return group

    def _begin_poll(
        self, who: Identity, key: K, names: tuple[str, ...]
    ) -> "tuple[Client, ListGroup[K, W]]":
        limits, owner = self._admission.limits_of(who)
        client = limits.key_of(owner)
        self._admission.costs.admit_names(client, names, self._holdings.growth(client, key))
        group = self._charge(client, key)
        group.polls += 1
        return client, group

    def _end_poll(self, polled: "tuple[Client, ListGroup[K, W]]") -> None:
        client, group = polled
        self._holdings.remove_list(client, group.key)
        group.end_poll()


class ListGroup(BroadcastGroup, Generic[K, W]):
    """A list changes far more often than it is sent, so it is encoded only when a frame is due."""

    __slots__ = (
        "_body",
        "_is_outdated",
        "_publisher",
        "_ready",
        "_unanswered",
        "key",
        "polls",
        "watch",
    )

    def __init__(self, publisher: ListPublisher[K, W], key: K) -> None:
        super().__init__(LIST_GAP)
        self.key = key
        self._publisher = publisher
        self._is_outdated = True
        self.polls = 0
        self._body: bytes | None = None  # only for polls
        self._ready: asyncio.Event | None = None
        # Sockets whose first message waits for Redis, or for their buffer to drain.
        self._unanswered: dict[WebSocketConnection, None] = {}
        self.watch = publisher.open_watch(key, self._on_change)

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
        self._close_if_unused()

    async def until_ready(self) -> None:
        """The request counts as a poll too, since others may push that one out meanwhile."""
        self._ready = self._ready or asyncio.Event()
        self.polls += 1
        try:
            await self._ready.wait()
        finally:
            self.end_poll()

    def body(self) -> bytes:
        self._body = self._body or self._publisher.encode(self.watch)
        return self._body

    def end_poll(self) -> None:
        self.polls -= 1
        self._close_if_unused()

    def _close_if_unused(self) -> None:
        if not (self.sockets or self._unanswered or self.polls):
            del self._publisher.groups[self.key]
            self.watch.close()

    def catch_up(self, socket: WebSocketConnection) -> None:
        """Send the newest list to a socket that has had none, or that a pass has skipped."""
        is_owed = socket in self._unanswered or self.was_skipped(socket.transport)
        if is_owed and socket.writable and self.watch.is_ready:
            self._unanswered.pop(socket, None)
            if not self.sockets:
                self.next_push = monotonic() + LIST_GAP
            self._encode()
            socket.transport.write(self.frame_for(socket.transport))

    def _on_change(self) -> None:
        self._is_outdated, self._body = True, None
        if self._ready and self.watch.is_ready:
            self._ready.set()
        if self.sockets:
            self._publisher.broadcaster.push(self)
            self._publisher.broadcaster.set_stale(self, self.watch.stale)
        for socket in tuple(self._unanswered):
            self.catch_up(socket)

    def _encode(self) -> None:
        if self._is_outdated:
            self._is_outdated = False
            self.frame = self.version = text_frame(self._publisher.encode(self.watch))

    def begin_pass(self, now: float) -> list[Descriptor]:
        if self.sockets:
            self._encode()
        return super().begin_pass(now)
