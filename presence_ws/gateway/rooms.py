"""What this node knows of the rooms that its viewers watch or poll."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from time import monotonic

from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.core.messages import Figures, count_message
from presence_ws.core.registry import Registry
from presence_ws.gateway.broadcaster import Audience, Broadcaster
from presence_ws.gateway.wire import payload_of, text_frame
from presence_ws.settings import Settings
from presence_ws.store.sync import Sync

POLL_FRESH = 0.95
# A polled room's figures are kept a while longer, to stand in if Redis goes away.
POLLED_KEPT = 300.0
MAX_POLLED = 20_000


class Room(Audience):
    __slots__ = ("figures", "members", "name", "read_at", "read_due", "shard", "waiting")

    def __init__(self, name: str, shard: int) -> None:
        super().__init__()
        self.name = name
        self.shard = shard
        self.members = 0  # sockets, including those still waiting for their first frame
        self.figures: Figures | None = None
        self.read_at = 0.0
        self.read_due = False
        # Who waits for the next figures, and the viewer, if any, that those must include.
        self.waiting: deque[tuple[str | None, Callable[[], None]]] | None = None


class Rooms:
    def __init__(self, settings: Settings, registry: Registry, sync: Sync) -> None:
        self._registry = registry
        self._shards = sync.shards
        self._broadcaster = Broadcaster(settings.push_interval)
        self._counters = tuple(dict.fromkeys((*settings.counter, *settings.public_counter)))
        self._interval = settings.ping_interval
        self._read_gap = settings.push_interval / 2
        self._rooms: list[dict[str, Room]] = [{} for _ in range(SHARDS)]
        self._polled: OrderedDict[Room, float] = OrderedDict()

    def _open(self, name: str) -> Room:
        shard = shard_of(name)
        room = self._rooms[shard].get(name)
        if room is None:
            room = self._rooms[shard][name] = Room(name, shard)
        return room

    def _forget_if_unused(self, room: Room) -> None:
        if not room.members and not room.waiting and room not in self._polled:
            self._rooms[room.shard].pop(room.name, None)

    def enter(self, name: str) -> Room:
        room = self._open(name)
        room.members += 1
        return room

    def leave(self, room: Room) -> None:
        room.members -= 1
        if self._shards[room.shard].down:
            self._show_last_known(room)
        self._forget_if_unused(room)

    def when_counted(self, room: Room, viewer: str | None, ready: Callable[[], None]) -> None:
        """Call `ready` once the room's message includes the viewer, or is marked stale."""
        if self._shards[room.shard].down:
            self._show_last_known(room)
            ready()
            return
        if room.waiting is None:
            room.waiting = deque()
        room.waiting.append((viewer, ready))
        self._shards[room.shard].read(room.name)

    async def poll(self, name: str, newcomer: str | None = None) -> bytes:
        """The room's message, under a second old or stale. Many polls share one read."""
        room, now = self._open(name), monotonic()
        self._polled[room] = now
        self._polled.move_to_end(room)
        # Two out for each one in, so that no call does a long sweep.
        for _ in range(2):
            oldest, polled_at = next(iter(self._polled.items()))
            if len(self._polled) > MAX_POLLED or now - polled_at > POLLED_KEPT:
                del self._polled[oldest]
                self._forget_if_unused(oldest)
        if newcomer or now - room.read_at > POLL_FRESH:
            ready = asyncio.Event()
            self.when_counted(room, newcomer, ready.set)
            await ready.wait()
        return payload_of(room.frame)

    def rooms_in(self, shard: int) -> Iterable[str]:
        return [name for name, room in self._rooms[shard].items() if room.members or room.waiting]

    def on_figures(self, name: str, figures: Figures, stale: bool) -> None:
        room = self._rooms[shard_of(name)].get(name)
        if room is None:
            return
        if stale and room.figures:
            figures = figures.at_least(room.figures)
        room.figures, room.read_at = figures, monotonic()
        self._show(room, figures, stale)
        if room.waiting:
            self._release_waiting(room, everybody=False)

    def on_changed(self, name: str) -> None:
        """Another node changed the room. Read it, but not much more often than it is pushed."""
        room = self._rooms[shard_of(name)].get(name)
        if room is None or not room.members or room.read_due:
            return
        # While a push is pending, the newest figures are not needed until it goes.
        delay = room.read_at + self._read_gap - monotonic() if room.pushing else 0
        if delay <= 0:
            self._read(room)
        else:
            room.read_due = True
            asyncio.get_running_loop().call_later(delay, self._read, room)

    def _read(self, room: Room) -> None:
        room.read_due = False
        self._shards[room.shard].read(room.name)

    def on_outage(self, shard: int) -> None:
        for room in list(self._rooms[shard].values()):
            self._show_last_known(room)
            if room.waiting:
                self._release_waiting(room, everybody=True)

    def _show_last_known(self, room: Room) -> None:
        own = self._registry.viewers_in(room.name)
        self._show(room, room.figures or Figures(own, own, own, {}), stale=True)

    def _show(self, room: Room, figures: Figures, stale: bool) -> None:
        message = count_message(room.name, figures, self._counters, self._interval, stale)
        if message != payload_of(room.frame):
            self._broadcaster.publish(room, text_frame(message))

    def _release_waiting(self, room: Room, *, everybody: bool) -> None:
        # Holds go to Redis in order of arrival, so the first that has not gone ends the search.
        while room.waiting:
            viewer, ready = room.waiting[0]
            if viewer and not everybody and not self._registry.is_sent(room.name, viewer):
                self._shards[room.shard].read(room.name)
                return
            room.waiting.popleft()
            ready()
        room.waiting = None
        self._forget_if_unused(room)
