"""Sends each watcher the statuses that changed. No two watch the same users, so frames differ."""

from collections.abc import Iterable, Sequence

from presence_ws.core.days import format_time
from presence_ws.features.statuses.topics import Statuses, UserStatus
from presence_ws.gateway.messages import items_message, json_to_keep
from presence_ws.presence.topic_lists import TopicList
from presence_ws.transport.broadcaster import Broadcaster, BroadcastGroup
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.frames import text_frame
from presence_ws.transport.websocket import WebSocketConnection

PASS_GAP = 0.1


def viewers_message(items: Iterable[bytes], stale: bool) -> bytes:
    return items_message(b'"type":"viewers"', items, stale)


class StatusPublisher(BroadcastGroup):
    """A pass gives one message to each feed that has news, and encodes each status once."""

    longest_gap = 2.0
    writes_per_slice = 4  # Each may have a thousand users.

    def __init__(self, statuses: Statuses, broadcaster: Broadcaster) -> None:
        super().__init__(PASS_GAP)
        self.statuses = statuses
        self._broadcaster = broadcaster
        self._store = statuses.sync.store
        self._waiting: dict[Descriptor, StatusFeed] = {}
        self._in_pass: dict[Descriptor, StatusFeed] = {}
        self._items: dict[UserStatus, bytes] = {}  # encoded in this pass

    def encode(self, user: UserStatus) -> bytes:
        seen = user.left_at if user.status == "offline" else self._store.now()
        last_seen = None if seen is None else format_time(seen, self._store.settings.timezone)
        return json_to_keep({"viewer": user.viewer, "status": user.status, "last_seen": last_seen})

    def whole_message(self, users: TopicList[UserStatus]) -> bytes:
        items = (self.encode(each.value) for each in users.items if each.value)
        return viewers_message(items, users.stale)

    def item(self, user: UserStatus) -> bytes:
        if user not in self._items:
            self._items[user] = self.encode(user)
        return self._items[user]

    def enqueue(self, socket: Descriptor, feed: "StatusFeed") -> None:
        self._waiting[socket] = feed
        self._broadcaster.push(self)

    def begin_pass(self, now: float) -> list[Descriptor]:
        self._in_pass, self._waiting, self.changed_at = self._waiting, {}, None
        return list(reversed(self._in_pass))

    def write(self, sockets: list[Descriptor]) -> int:
        return sum(self._in_pass.pop(socket).send_news() for socket in sockets)

    def end_pass(self) -> None:
        super().end_pass()
        self._items = {}


class StatusFeed:
    """One socket's `watch_viewers`. While it cannot be written to, changes merge in its watch."""

    __slots__ = ("_publisher", "_sent_stale", "_sent_version", "_socket", "_watch")

    def __init__(
        self, publisher: StatusPublisher, socket: WebSocketConnection, viewers: Sequence[str]
    ) -> None:
        self._publisher = publisher
        self._socket: WebSocketConnection | None = socket  # None once closed
        self._sent_stale: bool | None = None  # None until the first message
        self._sent_version = 0
        self._watch = publisher.statuses.lists.open(viewers, self.wake)
        self.wake()

    @property
    def viewers(self) -> tuple[str, ...]:
        return tuple(each.topic.name for each in self._watch.items)

    def wake(self) -> None:
        if self._socket:
            self._publisher.enqueue(self._socket.transport, self)

    def send_news(self) -> bool:
        socket, watch, is_first = self._socket, self._watch, self._sent_stale is None
        if socket is None or not socket.writable or (is_first and not watch.is_ready):
            return False
        stale, sent = watch.stale, self._sent_version
        changed = [each.value for each in watch.items if each.version > sent and each.value]
        if not changed and stale == self._sent_stale:
            return False
        self._sent_stale, self._sent_version = stale, watch.owner.version
        items = map(self._publisher.item, changed)
        socket.transport.write(text_frame(viewers_message(items, stale)))
        return True

    def close(self) -> None:
        self._socket = None
        self._watch.close()
        # This breaks the cycle between the two, so both are freed at once.
        del self._watch.on_change
