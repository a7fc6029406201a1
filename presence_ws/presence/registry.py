"""Which viewers this node holds. Redis has a copy, which this can rebuild.

Each connection holds its viewer in two places: in its room, and on the site. One in NO_ROOM holds
them only on the site. A connection that closes stays for the grace period, so a reload on this node
changes nothing, and one onto another node is added there before it is released here.

Nothing here does I/O. Times are milliseconds on Redis's clock.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from presence_ws.core.ids import NO_ROOM, SHARDS, shard_of
from presence_ws.presence.beats import Beats
from presence_ws.presence.browsers import Browsers
from presence_ws.presence.connection import (
    Connection,
    Entries,
    encode,
    room_share,
    site_share,
)
from presence_ws.presence.connection_index import ConnectionIndex
from presence_ws.presence.entries import WAS_COVERED
from presence_ws.presence.outbox import Key, Outbox, Share
from presence_ws.presence.waiters import Waiters
from presence_ws.settings import Settings

# A node that has not run for a lease and this long was frozen, or its machine suspended.
PAUSE_SLACK = 4000
# Milliseconds by which an arrival's place may be ahead of its time. Beyond that, places are shared.
MOST_AHEAD = 100


@dataclass(slots=True)
class _RoomLoad:
    outbox: Outbox
    viewers: int = 0
    sockets: int = 0


class Registry:
    def __init__(self, settings: Settings, clock: Callable[[], int], group_size: int) -> None:
        groups = SHARDS // group_size
        has_webhook = bool(settings.webhook_url)
        self.outboxes = [
            Outbox(self._share, groups, has_webhook=has_webhook) for _ in range(groups)
        ]
        self.clock = clock
        self._by_shard = [self.outboxes[shard // group_size] for shard in range(SHARDS)]
        self._grace = round(settings.grace * 1000)
        self._longest_pause = round(settings.lease * 1000) + PAUSE_SLACK
        self.beats = Beats(self.outbox_of, clock, self._grace, round(settings.timeout * 1000))
        self.waiters = Waiters(
            clock, self._grace, self.restate, lambda room: self._count(room, viewers=0, sockets=0)
        )
        # Whether a viewer who has left that room must stay for now, beyond the grace period.
        self.keeps_seat: Callable[[str], bool] = lambda room: False

        self._connections = ConnectionIndex()
        self.browsers = Browsers(
            self._connections,
            self.beats,
            clock,
            outbox_of=self.outbox_of,
            restate=self.restate,
            remove=partial(self._end, is_urgent=True),
        )
        self._rooms: dict[str, _RoomLoad] = {}
        self._away: dict[Key, int] = {}  # since when, on all of their connections to a room
        self._closed: deque[Connection] = deque()  # the first to end is first
        self._kept: dict[str, list[Connection]] = {}  # by room
        self._last_place = 0
        self._ticked_at = clock()
        self._sent_away: set[Connection] | None = None  # while the node shuts down

    def outbox_of(self, name: str) -> Outbox:
        """Of a room, or of a viewer on the site."""
        return self._by_shard[shard_of(name)]

    def connections(self, room: str, viewer: str) -> list[Connection]:
        """Those in their grace period too."""
        return list(self._connections.in_room(room, viewer))

    def rooms_of(self, viewer: str) -> set[str]:
        return set(self._connections.rooms_of(viewer))

    def has_connections(self) -> bool:
        return bool(self._connections.viewers)

    def viewers_in(self, room: str) -> int:
        return self._rooms[room].viewers if room in self._rooms else 0

    def all_in(self, room: str) -> Iterator[Connection]:
        """It may be read over several turns of the loop, and then skips those that have ended."""
        for viewer in list(self._connections.viewers) if room in self._rooms else ():
            yield from self.connections(room, viewer)

    def is_sent(self, room: str, viewer: str) -> bool:
        """Whether the viewer's arrival has left the outbox for Redis."""
        is_waiting = not self._by_shard[shard_of(room)].changed.get((room, viewer), True)
        return not is_waiting and self.beats.is_sent(room, viewer)

    # What viewers do.

    def connect(
        self,
        room: str,
        viewer: str,
        status: str,
        browser: str | None = None,
        entries: Entries | None = None,
    ) -> Connection:
        connection = Connection(room, viewer, status, self.clock(), browser, entries)
        was_held, earlier = viewer in self._connections.viewers, None
        if was_held:
            earlier = next(reversed(self._connections.in_room(room, viewer)), None)
        if earlier:
            connection.since, connection.place = earlier.since, earlier.place
            connection.is_covered = earlier.is_covered
        else:
            connection.place = self._next_place(connection.since)
        if not earlier or {earlier.status, *self._supersede(room, viewer)} != {status}:
            self._change(NO_ROOM, viewer, was_held=was_held)
        self._connections.add(connection)
        if room != NO_ROOM:
            outbox = self._count(room, viewers=not earlier, sockets=1)
            if not earlier or entries:
                outbox.change((room, viewer), bool(earlier))
            if earlier or status != "online":
                self._note_turn(room, viewer, max(connection.place, self.clock()))
        if browser:
            self.browsers.sign_in(connection, browser)
        return connection

    def _supersede(self, room: str, viewer: str) -> set[str]:
        """Take their statuses from the connections that have closed since the last one came."""
        statuses = set()
        for each in reversed(self._connections.in_room(room, viewer)):
            if not (each.until and each.status):
                break
            statuses.add(each.status)
            self._connections.set_status(each, None)
            self.browsers.on_change(each)
        return statuses

    def _next_place(self, now: int) -> int:
        """A stamp has nothing finer than milliseconds, so each arrival takes one of its own."""
        self._last_place = min(max(now, self._last_place + 1), now + MOST_AHEAD)
        return self._last_place

    def disconnect(self, connection: Connection) -> None:
        if connection.until:
            return  # It was dismissed.
        now = self.clock()
        connection.until = now + self._grace * connection.has_grace
        self._connections.add(connection)  # It moves to the end, where _supersede looks.
        if connection.room != NO_ROOM:
            self._count(connection.room, viewers=0, sockets=-1)
        if self._sent_away is not None:
            self._sent_away.add(connection)
        elif connection.until == now:
            self._end(connection)
        else:
            self._closed.append(connection)
            if connection.browser:
                self.browsers.on_close(connection, connection.browser)

    def set_status(self, connection: Connection, status: str) -> None:
        if not connection.until:
            self._connections.set_status(connection, status)
            self._change(NO_ROOM, connection.viewer)
            self._note_turn(connection.room, connection.viewer, self.clock())

    def _note_turn(self, room: str, viewer: str, at: int) -> None:
        """Tell Redis if the viewer has turned away from that room, or back to it."""
        key, is_away = (room, viewer), self._connections.is_away(room, viewer)
        if room != NO_ROOM and is_away != (key in self._away):
            since = self._away.setdefault(key, at) if is_away else self._away.pop(key)
            self.outbox_of(room).note_spell(key, since, 0 if is_away else at, unsent_from=at)
            self._change(room, viewer)

    def set_entry(self, connection: Connection, key: str, entry: str | None) -> None:
        """For a feature's entries in a room. None takes it out."""
        if connection in self._connections.in_room(connection.room, connection.viewer):
            others = {k: text for k, text in (connection.entries or {}).items() if k != key}
            connection.entries = others | {key: entry} if entry else others
            self._change(connection.room, connection.viewer)

    def dismiss(self, room: str, viewer: str) -> None:
        """The viewer is not coming back: no grace period, and no waiting for a next beat."""
        self.beats.dismiss(room, viewer)
        for connection in self.connections(room, viewer):
            self._end(connection, is_urgent=True)

    def view(self, room: str, address: str) -> None:
        if room != NO_ROOM:
            self._by_shard[shard_of(room)].view(room, address, self.clock())

    def add_to_counter(self, room: str, counter: str, amount: int) -> None:
        self.outbox_of(room).add(room, counter, amount, self.clock())

    # Telling Redis.

    def _change(self, place: str, viewer: str, *, was_held: bool = True) -> None:
        self._by_shard[shard_of(place or viewer)].change((place, viewer), was_held)

    def restate(self, place: str, viewer: str) -> None:
        """Send the node's share of a record again, even if it has none."""
        index = self._connections
        is_held = index.in_room(place, viewer) if place else viewer in index.viewers
        self._change(place, viewer, was_held=bool(is_held))

    def _share(self, key: Key) -> Share | None:
        place, viewer = key
        own = self._connections.in_place(place, viewer)
        extra = key in self.browsers.in_browser and encode(sorted(self.browsers.entries(*key)))
        if place in self.waiters.by_room:
            extra = (extra or "") + encode(self.waiters.entries(place, viewer, is_seated=bool(own)))
        if not own:
            return (extra, 0, 0) if extra else None
        first = own[0]
        text = room_share(own, is_away=key in self._away) if place else site_share(own)
        if first.is_covered and place:
            now = self.clock()
            return encode([f"o{now}", WAS_COVERED]) + (extra or ""), now, now
        if extra:
            text = (text or encode([f"o{first.since}"])) + extra
        return text, first.since, first.place

    def _count(self, room: str, viewers: int, sockets: int) -> Outbox:
        """Returns the room's outbox."""
        load = self._rooms.get(room)
        if load is None:
            load = self._rooms[room] = _RoomLoad(self.outbox_of(room))
        load.viewers += viewers
        load.sockets += sockets
        is_used = load.viewers or room in self.waiters.by_room
        if not is_used:
            del self._rooms[room]
        load.outbox.count_sockets(room, load.sockets if is_used else None, sockets)
        return load.outbox

    def resend(self, outbox: Outbox, *, was_held: bool) -> None:
        """Every share that goes to that group."""
        for room, load in self._rooms.items():
            if load.outbox is outbox:
                outbox.count_sockets(room, load.sockets)
        for viewer in self._connections.viewers:
            for place in dict.fromkeys((*self._connections.rooms_of(viewer), NO_ROOM)):
                if (self._rooms[place].outbox if place else self.outbox_of(viewer)) is outbox:
                    outbox.changed.setdefault((place, viewer), was_held)
        for key, since in self._away.items():
            if self.outbox_of(key[0]) is outbox:
                outbox.note_spell(key, since, 0, unsent_from=outbox.heard_at)
        for place, guest in self.browsers.in_browser:
            if self.outbox_of(place or guest) is outbox:
                outbox.changed.setdefault((place, guest), False)
        for key in self._waiting_in(outbox):
            outbox.changed.setdefault(key, False)

    def _waiting_in(self, outbox: Outbox) -> Iterator[Key]:
        for room in self.waiters.by_room:
            if self.outbox_of(room) is outbox:
                yield from self.waiters.keys_in(room)

    # Time.

    def tick(self) -> None:
        """End the grace periods that are over. Call it several times in a lease."""
        now = self.clock()
        while self._closed and self._closed[0].until <= now:
            connection = self._closed.popleft()
            # One that was superseded need not keep the seat: its successor does.
            if connection.status and self.keeps_seat(connection.room):
                self._kept.setdefault(connection.room, []).append(connection)
            else:
                self._end(connection)
        for room in [room for room in self._kept if not self.keeps_seat(room)]:
            for connection in self._kept.pop(room):
                self._end(connection)
        self.beats.expire(now)
        self.waiters.expire(now, self.keeps_seat)
        if now - self._ticked_at > self._longest_pause:
            self._leave_out(self._ticked_at, now)
        self._ticked_at = now

    def _end(self, connection: Connection, *, is_urgent: bool = False) -> None:
        room, viewer = connection.room, connection.viewer
        if connection not in self._connections.in_room(room, viewer):
            return
        was_open, now = not connection.until, self.clock()
        since = connection.since
        until = connection.until = min(connection.until or now, now)
        if connection.is_covered:
            since = until
        self._connections.remove(connection)

        is_gone = viewer not in self._connections.viewers
        is_last = is_gone or not self._connections.in_room(room, viewer)
        if room != NO_ROOM:
            outbox = self._count(room, viewers=-is_last, sockets=-was_open)
            if not is_last or (room, viewer) in self._away:
                self._note_turn(room, viewer, until)
            if is_last:
                outbox.end((room, viewer), since, until, False, is_urgent)
            elif connection.entries is not None:
                self._change(room, viewer)
        if is_gone:
            self.outbox_of(viewer).end((NO_ROOM, viewer), since, until, not room, is_urgent)
        elif connection.status:
            self._change(NO_ROOM, viewer)
        if connection.browser:
            self.browsers.on_end(connection, connection.browser)

    def _leave_out(self, since: int, until: int) -> None:
        """The node did not run in that time, so nobody watched through it."""
        for viewer in self._connections.viewers:
            own = list(self._connections.in_place(NO_ROOM, viewer))
            for room, began in {e.room: e.since for e in own if not e.is_covered}.items():
                if room != NO_ROOM and began <= since:
                    self.outbox_of(room).end((room, viewer), began, since, False, False)
                    self._change(room, viewer, was_held=False)
            for each in own:
                if each.since <= since:
                    # Without entries, the place is the only date that Redis is told.
                    each.since, each.place = until, each.place if each.entries else until

    # Shutting down.

    def stop_releasing(self) -> None:
        """From now on viewers stay until the lease ends, which gives them time to reconnect."""
        self._sent_away, self.waiters.is_releasing = set(), False

    def farewell(self, outbox: Outbox) -> dict[str, int]:
        """The holds that the node leaves behind in a group, as sync.lua takes them."""
        holds: dict[Key, bool] = {}
        for viewer in self._connections.viewers:
            for each in self._connections.in_place(NO_ROOM, viewer):
                is_expected = not each.until or each in (self._sent_away or ())
                for key in ((each.room, viewer), (NO_ROOM, viewer)):
                    if self.outbox_of(key[0] or viewer) is outbox:
                        holds[key] = holds.get(key, False) or is_expected
        sent_away, waiting = sum(holds.values()), len(list(self._waiting_in(outbox)))
        return {"sent_away": sent_away, "leaving": len(holds) - sent_away, "waiting": waiting}
