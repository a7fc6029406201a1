"""Sends each watcher the statuses that changed. No two watch the same users, so frames differ.

Watchers with news wait for a round, in which each gets one message and each status is encoded once.
"""

import asyncio
from collections.abc import Sequence
from time import monotonic

from presence_ws import metrics
from presence_ws.core.statuses import UserStatus
from presence_ws.features.statuses.topics import Statuses
from presence_ws.gateway.watch_messages import WatchEncoder, viewers_message
from presence_ws.transport.frames import text_frame
from presence_ws.transport.pacing import PushPace
from presence_ws.transport.websocket import WebSocketConnection

# Seconds from one round to the next: the least, and the most that saving CPU may make it.
ROUND_GAP, LONGEST_ROUND_GAP = 0.1, 2.0
# Seconds of writing in one turn of an otherwise idle loop.
LEAST_SLICE = 0.001


class StatusPublisher:
    def __init__(self, statuses: Statuses, encoder: WatchEncoder) -> None:
        self.statuses = statuses
        self._encoder = encoder
        self._pace = PushPace(LONGEST_ROUND_GAP)
        self._waiting: dict[StatusWatcher, None] = {}
        self._round: list[StatusWatcher] = []
        self._items: dict[UserStatus, bytes] = {}  # encoded in this round
        self._is_scheduled = False
        self._began = self._cost = self._next_round = 0.0

    def enqueue(self, watcher: "StatusWatcher") -> None:
        self._waiting[watcher] = None
        if not self._is_scheduled:
            self._schedule()

    def item(self, status: UserStatus) -> bytes:
        if status not in self._items:
            self._items[status] = self._encoder.viewer_item(status)
        return self._items[status]

    def _schedule(self) -> None:
        self._is_scheduled = True
        delay = max(0.0, self._next_round - monotonic())
        asyncio.get_running_loop().call_later(delay, self._begin_round)

    def _begin_round(self) -> None:
        self._round, self._waiting = list(reversed(self._waiting)), {}
        self._began, self._cost = monotonic(), 0.0
        self._turn(self._began)

    def _turn(self, yielded_at: float) -> None:
        """Like the broadcaster, write for as long as all other work has just taken."""
        started = now = monotonic()
        ends = now + max(LEAST_SLICE, now - yielded_at)
        while self._round and now < ends:
            self._round.pop().send_news()
            now = monotonic()
        self._cost += now - started
        if self._round:
            asyncio.get_running_loop().call_soon(self._turn, now)
            return
        self._items, self._is_scheduled = {}, False
        self._next_round = self._began + max(ROUND_GAP, self._pace.gap_after(self._cost, now))
        if self._waiting:
            self._schedule()


class StatusWatcher:
    """One socket's `watch_viewers`. While it cannot be written to, changes merge in its watch."""

    __slots__ = ("_publisher", "_sent_stale", "_socket", "_watch")

    def __init__(
        self, publisher: StatusPublisher, socket: WebSocketConnection, viewers: Sequence[str]
    ) -> None:
        self._publisher = publisher
        self._socket: WebSocketConnection | None = socket  # None once closed
        self._sent_stale: bool | None = None  # None until the first message
        self._watch = publisher.statuses.watch(viewers, self.wake)
        self.wake()

    @property
    def viewers(self) -> tuple[str, ...]:
        return tuple(user.name for user in self._watch.users)

    def wake(self) -> None:
        self._publisher.enqueue(self)

    def send_news(self) -> None:
        socket, watch, is_first = self._socket, self._watch, self._sent_stale is None
        if socket is None or not socket.writable or (is_first and not watch.is_ready):
            return
        stale = watch.stale
        if watch.changed or stale != self._sent_stale:
            self._sent_stale = stale
            items = map(self._publisher.item, watch.take(only_changed=not is_first))
            socket.transport.write(text_frame(viewers_message(items, stale)))
            metrics.SINGLE_PUSHES.inc()

    def close(self) -> None:
        self._socket = None
        self._watch.close()
        # This breaks the cycle between the two, so both are freed at once.
        del self._watch.on_change
