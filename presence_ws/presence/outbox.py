"""What one node still has to tell one group of shards.

Holds wait as state, and not as a log: only the fact that a viewer's share has changed is kept, and
the share is read as it is sent. A hold that has ended waits as a stay, with its own times. Every
table has a cap, and what does not fit is reported as a gap in history.

A key is a place and a viewer. The site's place is NO_ROOM. Times are milliseconds on Redis's clock.
"""

import math
from collections.abc import Callable, Sized
from itertools import filterfalse, islice
from typing import Any, NamedTuple, TypeVar

from presence_ws.core.ids import NO_ROOM, is_guest, shard_of

K = TypeVar("K")
V = TypeVar("V")
Key = tuple[str, str]
Row = dict[str, Any]

BATCH = 500
# A beat may edit two records, a user's and that of the guest in their browser.
BEAT_COST = 2
MAX_INCREMENTS = 20_000
# Of viewers with stays or beats waiting, in all of a node's outboxes together.
MAX_WAITING = 200_000
MAX_ROWS_OF_ONE = 10
# History takes a date that is no older than this to be now. See lua/lib/places.lua.
ON_TIME = 1000


# Its text, since when the node has held the viewer, and their place in the order. Both times are
# zero if it holds nobody, and only has a place in line or says who is in a guest's browser.
Share = tuple[str, int, int]


class Stay(NamedTuple):
    since: int
    until: int
    was_held: bool  # Redis has it under the present lease
    is_roomless: bool  # on the site, in no room
    is_urgent: bool  # the viewer was removed, and so is on no other node


class Spells(NamedTuple):
    """When a viewer was away from a room, for history, in case Redis hears of it late."""

    unsent_from: int
    ends: dict[int, int]  # by their starts; zero for one that goes on


def take_oldest(table: dict[K, V], limit: int) -> list[tuple[K, V]]:
    taken = list(islice(table.items(), limit))
    if len(taken) == len(table):
        table.clear()
    else:
        for key, _ in taken:
            del table[key]
    return taken


class _BatchDraft(dict[str, Row]):
    """A batch's parts by place, as they are put together, in the form of lua/lib/holds.lua."""

    def __init__(self, lease: int, now: int) -> None:
        self.now = now
        self.lease = lease

    def __missing__(self, room: str) -> Row:
        part = self[room] = {"room": room, "shard": shard_of(room), "oldest": self.now}
        return part

    def add(self, room: str, name: str, row: object) -> None:
        self[room].setdefault(name, []).append(row)

    def stamp(self, since: int) -> str:
        return str(since * 1000 + self.lease)

    def hold(self, room: str, viewer: str, text: str, since: int, place: int) -> None:
        part = self[room]
        if "viewers" not in part:
            part |= {"viewers": [], "shares": [], "stamps": []}
        part["viewers"].append(viewer)
        part["shares"].append(text)
        part["stamps"].append(self.stamp(place or self.now))
        if since < place and since < self.now - ON_TIME:
            part.setdefault("dates", {})[viewer] = since
        if 0 < since < part["oldest"]:
            part["oldest"] = since

    def release(self, room: str, viewer: str, until: int) -> None:
        part = self[room]
        if "leavers" not in part:
            part |= {"leavers": [], "left_at": []}
        part["leavers"].append(viewer)
        part["left_at"].append(str(until * 1000 if room == NO_ROOM else until))
        if until < part["oldest"]:
            part["oldest"] = until

    def finish(self, is_limited: Callable[[str], bool], *, has_webhook: bool) -> list[Row]:
        for room, part in self.items():
            viewers, leavers = part.get("viewers", ()), part.get("leavers", ())
            if "guests" in part or "beats" in part:
                beats = part.get("beats", ())
                named = {*part.get("guests", ()), *(row.get("browser") for row in beats)}
                if both := named.intersection((*viewers, *leavers)):
                    part["browsers"] = dict.fromkeys(both, True)
            if room == NO_ROOM:
                # A viewer's own shard has their webhook events, and a user's time of leaving.
                users = filterfalse(is_guest, leavers)
                names = (*viewers, *leavers) if has_webhook else users
                part["shards"] = {name: shard_of(name) for name in names}
            elif is_limited(room):
                part["is_limited"] = True
        return list(self.values())


class Outbox:
    def __init__(
        self, share_of: Callable[[Key], Share | None], groups: int, *, has_webhook: bool
    ) -> None:
        # Told whether a room has changed, or only the site.
        self.on_change: Callable[[bool], None] = lambda room_changed: None
        # Whether it has been told of a room since the last call began. Nothing is more urgent.
        self.is_announced = False
        self.is_limited: Callable[[str], bool] = lambda room: False
        # Until then a viewer's leave may be a move to another node, which has yet to say so.
        self.holds_back_until: float = 0
        self.heard_at = 0  # of the last answer while nothing was held back
        self.sockets_in_rooms = 0
        self.changed: dict[Key, bool] = {}  # -> whether Redis holds the viewer for this node
        self.beats: dict[tuple[str, str, str], list[Row]] = {}  # by key and tab
        self._share_of = share_of
        self._has_webhook = has_webhook
        self._most_waiting = MAX_WAITING // groups
        self._ended: dict[Key, list[Stay]] = {}
        self._spells: dict[Key, Spells] = {}
        self._signed_in: dict[Key, str] = {}  # by a place and a guest: the user in that browser
        # Rare requests, each a place, the name of a list in holds.lua, and a row for that list.
        self._notes: dict[tuple[str, str, tuple[str, str]], None] = {}
        self._sockets: dict[str, int | None] = {}  # by room; None where the node holds nobody
        self._views: dict[tuple[str, str], int] = {}
        self._counters: dict[tuple[str, str], int] = {}
        self._gaps: dict[str, tuple[int, int]] = {}  # by cause
        self._sent_stays: list[tuple[Key, list[Stay]]] = []
        self._sent_beats: list[tuple[tuple[str, str, str], list[Row]]] = []

    # From the registry.

    def change(self, key: Key, was_held: bool) -> None:
        self.changed.setdefault(key, was_held)
        if not self.is_announced:
            self._announce(key[0])

    def _announce(self, place: str) -> None:
        self.is_announced |= place != NO_ROOM
        self.on_change(place != NO_ROOM)

    def end(self, key: Key, since: int, until: int, is_roomless: bool, is_urgent: bool) -> None:
        """The node holds the viewer there no longer."""
        was_held, stays = self.changed.pop(key, True), self._ended.get(key, ())
        if was_held or (len(stays) < MAX_ROWS_OF_ONE and len(self._ended) < self._most_waiting):
            self._ended[key] = [*stays, Stay(since, until, was_held, is_roomless, is_urgent)]
        else:
            if not stays:
                self._spells.pop(key, None)
            self.note_gap(since, until, "backlog")
        if is_urgent:
            self.changed[key] = False
        if not self.is_announced:
            self._announce(key[0])

    def note_spell(self, key: Key, since: int, until: int, unsent_from: int) -> None:
        """The key must be waiting to be sent too, as a change or an end."""
        earliest, ends = self._spells.get(key, (unsent_from, {}))
        if not ends and len(self._spells) >= self._most_waiting:
            self.note_gap(unsent_from, unsent_from + 1, "backlog")
            return
        ends[since] = until
        if len(ends) > MAX_ROWS_OF_ONE:
            # The oldest two become one of their total length.
            first, second = islice(ends, 2)
            ends[first] += ends.pop(second) - second
        self._spells[key] = Spells(min(earliest, unsent_from), ends)

    def sign_in(self, place: str, guest: str, user: str) -> None:
        if len(self._signed_in) < MAX_INCREMENTS:
            self._signed_in[place, guest] = user
        if not self.is_announced:
            self._announce(place)

    def beat(self, key: Key, row: Row, now: int) -> None:
        """`row` is as beats.lua reads it. One that goes on from the last is merged with it."""
        name = (*key, row["tab"])
        rows = self.beats.get(name, [])
        if rows and "goodbye" not in rows[-1] and rows[-1]["till"] >= now:
            earlier = rows[-1]
            rows[-1] = earlier | row | {"since": earlier["since"], "place": earlier["place"]}
        elif len(rows) >= MAX_ROWS_OF_ONE or len(self.beats) >= self._most_waiting:
            self.note_gap(now, row["till"], "backlog")
        else:
            self.beats[name] = [*rows, row]
        if not self.is_announced:
            self._announce(key[0])

    def note(self, place: str, kind: str, room: str, viewer: str) -> None:
        if len(self._notes) < MAX_INCREMENTS:
            self._notes[place, kind, (room, viewer)] = None
        self.on_change(True)

    def count_sockets(self, room: str, sockets: int | None, more: int = 0) -> None:
        self._sockets[room] = sockets
        self.sockets_in_rooms += more
        if not self.is_announced:
            self._announce(room)

    def view(self, room: str, address: str, now: int) -> None:
        # When half full, keep the number of views and give up the address.
        key = (room, address if len(self._views) < MAX_INCREMENTS // 2 else "")
        self._increment(self._views, key, 1, now)

    def add(self, room: str, counter: str, amount: int, now: int) -> None:
        self._increment(self._counters, (room, counter), amount, now)

    def _increment(self, table: dict[Key, int], key: Key, amount: int, now: int) -> None:
        if key in table or len(table) < MAX_INCREMENTS:
            table[key] = table.get(key, 0) + amount
        else:
            self.note_gap(now, now + 1, "backlog")
        if not self.is_announced:
            self._announce(key[0])

    def note_gap(self, since: int, until: int, cause: str) -> None:
        earlier = self._gaps.get(cause, (since, until))
        self._gaps[cause] = min(since, earlier[0]), max(until, earlier[1])

    # For the lease.

    def is_holding_back(self, now: int) -> bool:
        return bool(self._ended) and now < self.holds_back_until

    def unsent_since(self) -> int | None:
        """From when history would lack something if the node ended now. None if it would not."""
        tables = (self.changed, self._ended, self.beats, self._views, self._counters, self._gaps)
        return self.heard_at if any(tables) else None

    def waiting(self, now: int) -> int:
        """A batch takes BATCH of each kind, so the most numerous decides how many batches go."""
        ended = 0 if now < self.holds_back_until else len(self._ended)
        others: tuple[Sized, ...] = (
            self._signed_in,
            self._notes,
            self._views,
            self._counters,
            self._gaps,
        )
        # While leaves are held back, so is the news that a place is empty.
        sockets = len(self._sockets) if ended == len(self._ended) else 0
        return max(
            len(self.changed) + ended, sockets, BEAT_COST * len(self.beats), *map(len, others)
        )

    def backlog(self) -> int:
        """How many batches the holds and beats waiting now will take."""
        return math.ceil(max(len(self.changed), BEAT_COST * len(self.beats)) / BATCH)

    def take(self, now: int, lease: int) -> Row:
        """Remove and return the next batch, in the form that sync.lua reads."""
        batch, may_release = _BatchDraft(lease, now), now >= self.holds_back_until
        self._sent_stays = []
        changed = take_oldest(self.changed, BATCH)
        for key, _ in changed:
            self._take_viewer(batch, key, now, may_release)
        for key in list(islice(self._ended, BATCH - len(changed) if may_release else 0)):
            self._take_viewer(batch, key, now, may_release)

        # A sign-in is made before its hold, or with it, so that the two never count together.
        for (place, guest), user in take_oldest(self._signed_in, BATCH):
            batch.add(place, "guests", guest)
            batch.add(place, "users", user)

        self._sent_beats = take_oldest(self.beats, BATCH // BEAT_COST)
        for (place, _, _), rows in self._sent_beats:
            for row in rows:
                batch.add(place, "beats", row | {"stamp": batch.stamp(row["place"])})
        for note, _ in take_oldest(self._notes, BATCH):
            batch.add(*note)

        places = batch.finish(self.is_limited, has_webhook=self._has_webhook)
        taken = {"places": places} | self._take_sockets(batch)
        taken |= self._take_increments()
        taken = {name: rows for name, rows in taken.items() if rows}
        return taken and taken | {"heard_at": self.heard_at}

    def _take_viewer(self, batch: _BatchDraft, key: Key, now: int, may_release: bool) -> None:
        room, viewer = key
        share, stays = self._share_of(key), self._ended.get(key)
        if stays and not (may_release or stays[-1].is_urgent or (share and share[1])):
            return
        if spells := self._spells.pop(key, None):
            held_until = stays[-1].until if stays and not (share and share[1]) else 0
            row = viewer, spells.unsent_from, held_until, sorted(spells.ends.items())
            batch.add(room, "spells", row)
        if stays:
            self._sent_stays.append((key, self._ended.pop(key)))
            if share is None and len(stays) == 1 and stays[0].was_held:
                batch.release(room, viewer, stays[0].until)
                return
            for stay in stays:
                since = max(stay.since, min(self.heard_at, stay.until)) if stay.was_held else None
                times = since or stay.since, stay.until
                batch.add(room, "stays", (viewer, *times, stay.was_held, stay.is_roomless))
        if share is None:
            batch.release(room, viewer, now)
            return
        batch.hold(room, viewer, *share)

    def _take_sockets(self, batch: _BatchDraft) -> dict[str, list[Any]]:
        """A lease lists a place from its first block there until its last, for the sweep."""
        sockets: list[str] = []
        emptied: list[str] = []
        is_drained = not (self.changed or self._ended)
        in_batch = [place for place in batch if place in self._sockets]
        for place in dict.fromkeys([*in_batch, *islice(self._sockets, BATCH)]):
            number = self._sockets.pop(place)
            if number is None and is_drained:
                emptied.append(place)
                continue
            sockets += place, str(number or 0)
            if number is None:
                self._sockets[place] = None
        # The site is always listed, with the sockets of all the group's rooms.
        if sockets or emptied or NO_ROOM in batch:
            sockets += NO_ROOM, str(self.sockets_in_rooms)
        return {"sockets": sockets, "emptied": emptied}

    def _take_increments(self) -> dict[str, list[Any]]:
        views: dict[str, list[Any]] = {}
        for (room, address), number in take_oldest(self._views, BATCH):
            row = views.setdefault(room, [room, 0, []])
            row[1] += number
            row[2] += [address] if address else []
        counters = [(*key, amount) for key, amount in take_oldest(self._counters, BATCH)]
        gaps = [(*span, cause) for cause, span in take_oldest(self._gaps, BATCH)]
        return {"views": list(views.values()), "counters": counters, "gaps": gaps}

    def start_over(self, batch: Row, now: int, *, may_have_counted: bool) -> None:
        """The lease is lost, and Redis has none of the node's holds. Take back the last batch."""
        for key, stays in self._sent_stays if "places" in batch else ():
            self._ended[key] = stays + self._ended.get(key, [])
        for key, stays in self._ended.items():
            self._ended[key] = [stay._replace(was_held=False) for stay in stays]
        dismissed = {(place, row[1]) for place, kind, row in self._notes if kind == "dismissed"}
        for name, rows in self._sent_beats if "places" in batch else ():
            if name[:2] not in dismissed:
                self.beats[name] = rows + self.beats.get(name, [])
        for part in batch.get("places", ()):
            for kind in ("dismissed", "replaced", "sought", "unqueued"):
                self._notes |= {(part["room"], kind, row): None for row in part.get(kind, ())}
            for viewer, unsent_from, _, spells in part.get("spells", ()):
                key = part["room"], viewer
                later = self._spells.get(key, Spells(0, {}))
                self._spells[key] = Spells(unsent_from, dict(spells) | later.ends)
            for guest, user in zip(part.get("guests", ()), part.get("users", ()), strict=True):
                self._signed_in.setdefault((part["room"], guest), user)
        for since, until, cause in batch.get("gaps", ()):
            self.note_gap(since, until, cause)
        self.changed = {}
        self._sockets = {}

        # An increment must never count twice.
        if may_have_counted and ("views" in batch or "counters" in batch):
            self.note_gap(batch["heard_at"], now, "store_lost")
            return
        for room, number, addresses in batch.get("views", ()):
            for address in addresses:
                self._increment(self._views, (room, address), 1, now)
            self._increment(self._views, (room, ""), number - len(addresses), now)
        for room, name, amount in batch.get("counters", ()):
            self._increment(self._counters, (room, name), amount, now)
