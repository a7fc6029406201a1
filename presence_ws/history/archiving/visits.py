"""Who came and went: visits, the first users of each show, and each user's days."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import date
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, select

from presence_ws.core.days import SECOND
from presence_ws.core.ids import is_guest
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.database import (
    chunks,
    execute_among,
    insert,
    insert_tuples,
    select_in,
    upsert,
)
from presence_ws.history.rows import RoomRow, ShardRow, ShowRow
from presence_ws.history.schema import (
    FIRST_PLACES,
    firsts,
    is_user,
    open_visits,
    rooms,
    shows,
    user_days,
    visits,
)

VISITS_PER_STEP = 5000
# An event that is on time is dated when Redis heard of it, which is at most this much later.
ON_TIME = SECOND

_ADD_FIRST, _ADD_SHOW = firsts.insert(), shows.insert()


class VisitWriter:
    """An arrival of somebody present, or a departure of somebody absent, is ignored.

    Late news may leave a viewer with visits that overlap. redraw.py unites those.
    """

    def __init__(
        self,
        cache: RoomCache,
        shard: ShardRow,
        viewers: Collection[str],
        late: Mapping[str, int] = {},
    ) -> None:
        """The arguments after the first are as for turn_to()."""
        self._cache = cache
        self._opened: dict[tuple[int, str], tuple[int, int]] = {}
        self._open_rows: list[tuple[int, str, int, int, int, int, str]] = []
        self._confirmed: list[int] = []
        self._finished: list[int] = []
        self._closed: list[tuple[int, str, int, int, int, str]] = []
        self._longest = 0
        self._begun: dict[int, tuple[RoomRow, str, int]] = {}  # by the visit's id
        self._before_show: set[int] = set()  # visits that ended before the current show
        self._days: dict[tuple[date, str], int] = {}
        self._load(shard, viewers, late)

    def turn_to(self, shard: ShardRow, viewers: Collection[str], late: Mapping[str, int]) -> None:
        """Go on with a shard that this writer has not had yet. save() writes for all of them.

        `viewers` are all who may arrive or leave there. `late` has those who may arrive or stay
        late, each with the earliest such date.
        """
        self._end_shard()
        self._load(shard, viewers, late)

    def _load(self, shard: ShardRow, viewers: Collection[str], late: Mapping[str, int]) -> None:
        self._shard = shard
        query = (
            f"SELECT id, viewer, room_id, joined_at, away FROM {open_visits.name} "
            f"WHERE shard = {shard.id:d} AND viewer IN"
        )
        # In order, the lookups follow the index.
        found = execute_among(self._cache.connection, query, sorted(viewers))
        self._stored = {
            (room_id, viewer): (visit, joined_at) for visit, viewer, room_id, joined_at, _ in found
        }
        self._away = {row[0]: row[4] for row in found if row[4] != ""}  # by the visit's id
        self._late = late
        self._ended = _visits_since(self._cache.connection, late)

    def _end_shard(self) -> None:
        """Open visits carry their shard, and its latest reconciliation."""
        roll, shard = self._shard.roll, self._shard.id
        for some in chunks(self._confirmed):
            confirm = open_visits.update().where(open_visits.c.id.in_(some))
            self._cache.connection.execute(confirm.values(roll=roll, shard=shard))
        self._open_rows += [
            (visit, viewer, room_id, at, roll, shard, "")
            for (room_id, viewer), (visit, at) in self._opened.items()
        ]
        self._confirmed, self._opened = [], {}

    def open_since(self, room: RoomRow, viewer: str) -> int | None:
        key = (room.id, viewer)
        found = self._stored.get(key) or self._opened.get(key)
        return found[1] if found else None

    def arrive(self, room: RoomRow, viewer: str, at: int) -> None:
        key = (room.id, viewer)
        self.mark_day(viewer, at)
        if key in self._stored:
            self._confirmed.append(self._stored[key][0])
        elif key not in self._opened:
            visit = self._cache.new_id()
            self._opened[key], self._begun[visit] = (visit, at), (room, viewer, at)

    def leave(self, room: RoomRow, viewer: str, at: int) -> None:
        key = (room.id, viewer)
        found = self._opened.pop(key, None)
        if found is None:
            if (found := self._stored.pop(key, None)) is None:
                return
            self._finished.append(found[0])
        visit, joined_at = found
        self._close(visit, room, viewer, joined_at, max(at, joined_at))

    def arrive_late(self, room: RoomRow, viewer: str, at: int) -> None:
        """The viewer has been here since then. History may have some of that time already."""
        joined_at = self.open_since(room, viewer)
        if joined_at is None:
            joined_at = self._first_unknown(room, viewer, at)
            self._shard.note_change(joined_at)
        elif at < joined_at - ON_TIME:
            self.stay(room, viewer, at, joined_at)
        self.arrive(room, viewer, joined_at)

    def leave_late(self, room: RoomRow, viewer: str, at: int, known_until: int = 0) -> None:
        """A visit that was stored as open does not end before `known_until`."""
        joined_at, key = self.open_since(room, viewer), (room.id, viewer)
        if joined_at is None:
            return
        if at <= joined_at and key in self._opened:
            # History had all of this visit already, or the room was erased since.
            del self._begun[self._opened.pop(key)[0]]
            return
        if key in self._stored:
            at = max(at, known_until)
        self.leave(room, viewer, at)
        room.active_at = max(room.active_at, at)
        self._shard.note_change(max(at, joined_at))

    def stay(self, room: RoomRow, viewer: str, since: int, until: int) -> None:
        """The viewer was here for that time, whether or not they are now."""
        since, joined_at = self._first_unknown(room, viewer, since), self.open_since(room, viewer)
        # It is kept even within an open visit, which may yet turn out to have ended earlier.
        changed_from = since
        if joined_at is not None and joined_at <= since + ON_TIME:
            since, changed_from = max(since, joined_at), until
        if since >= until:
            return
        visit = self._cache.new_id()
        self._begun[visit] = (room, viewer, since)
        self.mark_day(viewer, since)
        self._close(visit, room, viewer, since, until)
        self._shard.note_change(changed_from)

    def _first_unknown(self, room: RoomRow, viewer: str, at: int) -> int:
        """The first moment from then on that neither an ended visit nor an erasure covers."""
        at = max(at, room.erased // 1000)
        for joined_at, left_at in sorted(self._ended[room.id, viewer]):
            if joined_at <= at + ON_TIME:
                at = max(at, left_at)
        return at

    def _close(self, visit: int, room: RoomRow, viewer: str, joined_at: int, at: int) -> None:
        self._closed.append((visit, viewer, room.id, joined_at, at, self._away.get(visit, "")))
        room.untallied += 1
        room.longest_visit = max(room.longest_visit, at - joined_at)
        self._longest = max(self._longest, at - joined_at)
        if viewer in self._late:
            self._ended[room.id, viewer].append((joined_at, at))
        if at < room.show_id:
            self._before_show.add(visit)
        day_of = self._cache.calendar.day_of
        if not is_guest(viewer) and day_of(at) != day_of(joined_at):
            self.mark_day(viewer, at)

    def mark_day(self, viewer: str, at: int) -> None:
        """Record that a user was here on that day."""
        if not is_guest(viewer):
            day = self._cache.calendar.day_of(at)
            key = (day.replace(day=1), viewer)
            self._days[key] = self._days.get(key, 0) | 1 << day.day - 1

    def save(self) -> None:
        self._end_shard()
        connection = self._cache.connection
        execute_among(connection, f"DELETE FROM {open_visits.name} WHERE id IN", self._finished)
        insert_tuples(connection, open_visits, self._open_rows)
        insert_tuples(connection, visits, self._closed)
        if self._longest:
            site = self._cache.room("")
            site.longest_visit = max(site.longest_visit, self._longest)
        self._welcome()
        seen = [{"month": m, "viewer": v, "days": bits} for (m, v), bits in self._days.items()]
        upsert(connection, user_days, seen, _with_more_days)

    def _welcome(self) -> None:
        """What the start of a visit means for the room and its show."""
        new_shows, candidates = [], []
        for visit, (room, viewer, at) in self._begun.items():
            if at > room.active_at:
                room.active_at = at
            if not room.show_id:
                room.show_id = at
                new_shows.append(vars(ShowRow(room.id, at, settled=True)))
            if not is_guest(viewer):
                room.kept = True
                if room.ranked < FIRST_PLACES and visit not in self._before_show:
                    candidates.append((room, viewer, at))
        insert(self._cache.connection, _ADD_SHOW, new_shows)
        rank(self._cache, sorted(candidates, key=itemgetter(2)))


def _visits_since(
    connection: Connection, dates: Mapping[str, int]
) -> defaultdict[tuple[int, str], list[tuple[int, int]]]:
    """The times of these viewers' ended visits, from the earliest date on, by room and viewer."""
    found = defaultdict[tuple[int, str], list[tuple[int, int]]](list)
    if dates:
        query = select(*visits.c["room_id", "viewer", "joined_at", "left_at"])
        query = query.where(visits.c.left_at >= min(dates.values()))
        for room_id, viewer, start, end in select_in(connection, query, visits.c.viewer, dates):
            found[room_id, viewer].append((start, end))
    return found


def _with_more_days(new: Any) -> dict[str, Any]:
    return {"days": user_days.c.days.bitwise_or(new.days)}


def end_visits(cache: RoomCache, shard: ShardRow, at: int, condition: Any) -> bool:
    """End those of the shard's open visits that meet the condition. Returns whether any did."""
    chosen = (
        select(rooms.c.name, open_visits.c.viewer)
        .join(rooms, rooms.c.id == open_visits.c.room_id)
        .where(open_visits.c.shard == shard.id, condition)
        .limit(VISITS_PER_STEP)
    )
    has_ended_some = False
    while rows := cache.connection.execute(chosen).all():
        named = cache.rooms(name for name, _ in rows)
        writer = VisitWriter(cache, shard, {viewer for _, viewer in rows})
        for name, viewer in rows:
            writer.leave(named[name], viewer, at)
        writer.save()
        has_ended_some = True
    return has_ended_some


def rank(cache: RoomCache, arrivals: Iterable[tuple[RoomRow, str, int]]) -> None:
    """Give users the next places in their rooms' current shows, unless they have one."""
    arrivals = list(arrivals)
    if not arrivals:
        return
    users = {viewer for _, viewer, _ in arrivals}
    query = select(*firsts.c["room_id", "show_id", "viewer"])
    placed = {tuple(row) for row in select_in(cache.connection, query, firsts.c.viewer, users)}
    rows = []
    for room, viewer, at in arrivals:
        if room.ranked < FIRST_PLACES and (room.id, room.show_id, viewer) not in placed:
            placed.add((room.id, room.show_id, viewer))
            room.ranked += 1
            show = {"room_id": room.id, "show_id": room.show_id}
            rows.append(show | {"place": room.ranked, "viewer": viewer, "at": at})
    insert(cache.connection, _ADD_FIRST, rows)


def begin_show(cache: RoomCache, room: RoomRow, show_id: int) -> None:
    """Those present take the first places, in order of arrival."""
    show = ShowRow(room.id, show_id, started=bool(room.show_id))
    room.show_id, room.ranked = show_id, 0
    cache.connection.execute(shows.insert(), vars(show))
    ended = (shows.c.room_id == room.id) & (shows.c.id < show_id) & (shows.c.sketch != b"")
    cache.connection.execute(shows.update().where(ended).values(members=b"", sketch=b""))
    present = (
        select(open_visits.c.viewer, open_visits.c.joined_at)
        .where(open_visits.c.room_id == room.id, is_user(open_visits.c.viewer))
        .order_by(open_visits.c.joined_at, open_visits.c.id)
        .limit(FIRST_PLACES)
    )
    rank(cache, ((room, viewer, at) for viewer, at in cache.connection.execute(present)))
