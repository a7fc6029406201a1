"""Merges rooms' records from Redis into days and shows, and works out what Redis must get back.

Every merge can be repeated: sketches and peaks take the maximum, and a part adds only what it has
gained since the version that SQL last saw.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields
from datetime import date
from typing import Any

from sqlalchemy import BindParameter, Connection, bindparam, select

from presence_ws.history.archive_store import Part, Repair, RoomRecord
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.archiving.shows import label
from presence_ws.history.archiving.visits import begin_show
from presence_ws.history.database import chunks, upsert
from presence_ws.history.rows import DayRow, RoomRow, ShowRow, add_counters, difference
from presence_ws.history.schema import SITE_ID, days, firsts, rooms, shows
from presence_ws.history.sketch import Sketch, compress, decompress, includes

EXACT = 1000
DIGEST = 6

_IDS: BindParameter[int] = bindparam("ids", expanding=True)
_DAYS = select(*(days.c[field.name] for field in fields(DayRow))).where(
    days.c.room_id.in_(_IDS), days.c.day.in_(bindparam("dates", expanding=True))
)
_CURRENT_SHOWS = (
    select(*(shows.c[field.name] for field in fields(ShowRow)))
    .join(rooms, (rooms.c.id == shows.c.room_id) & (rooms.c.show_id == shows.c.id))
    .where(rooms.c.id.in_(_IDS))
)


def show_at(connection: Connection, room: RoomRow, moment: int) -> ShowRow:
    """The show that was under way at that moment, or else the first.

    After a data loss, Redis names the show by the next join. That is not really a new show.
    """
    own = select(shows).where(shows.c.room_id == room.id).limit(1)
    row = connection.execute(own.where(shows.c.id <= moment).order_by(shows.c.id.desc())).first()
    return ShowRow(**(row or connection.execute(own.order_by(shows.c.id)).one())._asdict())


def remove_from_show(connection: Connection, room: RoomRow, viewer: str) -> None:
    """The viewer goes on under another id. As in Redis, the next newcomer takes their place."""
    show = show_at(connection, room, room.show_id)
    unwanted = hashlib.sha1((room.name + viewer).encode(), usedforsecurity=False).digest()[:DIGEST]
    show.members = b"".join(each for each in _digests(show.members) if each != unwanted)
    upsert(connection, shows, [vars(show)])


def _backdate_only_show(connection: Connection, room: RoomRow, began: int) -> None:
    """SQL lacks the show's start, and has dated it from the first visit that it knows of."""
    earlier = select(shows.c.id).where(shows.c.room_id == room.id, shows.c.id < room.show_id)
    if connection.scalar(earlier.limit(1)) is None:
        connection.execute(shows.update().filter_by(room_id=room.id).values(id=began))
        connection.execute(firsts.update().filter_by(room_id=room.id).values(show_id=began))
        room.show_id = began


def _digests(members: bytes) -> list[bytes]:
    return [members[i : i + DIGEST] for i in range(0, len(members), DIGEST)]


class RecordMerger:
    def __init__(self, cache: RoomCache, serials: Mapping[int, int]) -> None:
        """`serials` has the number of this transaction in each of the records' shards."""
        self._cache = cache
        self._serials = serials
        self._days: dict[tuple[int, date], DayRow] = {}
        self._shows: dict[tuple[int, int], ShowRow] = {}
        self._site_sketches = defaultdict[date, tuple[Sketch, Sketch]](lambda: (Sketch(), Sketch()))

    def merge(self, records: list[RoomRecord]) -> dict[str, Repair]:
        if not records:
            return {}
        connection = self._cache.connection
        named = self._cache.rooms(record.room for record in records)
        for record in records:
            room = named[record.room]
            is_next = record.known and record.show > room.show_id
            if record.born > room.erased and record.show and (is_next or not room.show_id):
                begin_show(self._cache, room, record.show)
            elif record.born > room.erased and 0 < record.show < room.show_id:
                _backdate_only_show(connection, room, record.show)
        self._cache.save_new_shows()
        self._load([room.id for room in named.values()], records)

        repairs = {}
        for record in records:
            room = named[record.room]
            erased = 0 < record.born < room.erased
            show = self._shows.get((room.id, room.show_id))
            lacks_viewers = bool(show and not includes(record.sketch, decompress(show.sketch)))
            if not erased:
                self._add(room, record, lacks_viewers)
            if repair := self._repair(room, record, lacks_viewers, erased):
                repairs[record.room] = repair
        for day, sketches in self._site_sketches.items():
            _merge_sketches(self._day(SITE_ID, day), *sketches)
        upsert(connection, days, [vars(row) for row in self._days.values()])
        upsert(connection, shows, [vars(row) for row in self._shows.values()], _figures)
        return repairs

    def _load(self, ids: list[int], records: list[RoomRecord]) -> None:
        connection = self._cache.connection
        dates = {part.day for record in records for part in record.parts}
        for some in chunks([SITE_ID, *ids]):
            for row in connection.execute(_DAYS, {"ids": some, "dates": list(dates)}).all():
                day = DayRow(*row)
                self._days[day.room_id, day.day] = day
            for row in connection.execute(_CURRENT_SHOWS, {"ids": some}).all():
                show = ShowRow(*row)
                self._shows[show.room_id, show.id] = show

    def _day(self, room_id: int, day: date) -> DayRow:
        row = self._days.get((room_id, day))
        if row is None:
            row = self._days[room_id, day] = DayRow(room_id, day)
        return row

    def _show(self, room: RoomRow, moment: int) -> ShowRow:
        if moment >= room.show_id:
            return self._shows[room.id, room.show_id]
        found = show_at(self._cache.connection, room, moment)
        return self._shows.setdefault((room.id, found.id), found)

    def _add(self, room: RoomRow, record: RoomRecord, lacks_viewers: bool) -> None:
        show = self._show(room, record.show) if record.show else None
        is_new = show is not None and not (show.total or show.counters)
        for part in record.parts:
            self._add_part(room, part)
        for _, day, new_viewers, new_addresses in record.sketches:
            if new_viewers or new_addresses:
                viewers = Sketch().add_redis(new_viewers)
                addresses = Sketch().add_redis(new_addresses)
                site_viewers, site_addresses = self._site_sketches[day]
                site_viewers.add(viewers)
                site_addresses.add(addresses)
                _merge_sketches(self._day(room.id, day), viewers, addresses)
        room.kept |= record.kept
        if show and show.id == record.show:
            # The event that says this may have been dropped.
            label(show, record.title, record.off_air, started=record.started)
        if show and show.id == room.show_id:
            # The show may be older than this database, and Redis then has more than its parts.
            if is_new:
                show.counters = dict(record.counters)
            _merge_audience(show, record, lacks_viewers)

    def _add_part(self, room: RoomRow, part: Part) -> None:
        row = self._day(room.id, part.day)
        version, pv, counters = row.parts.get(part.name, (0, 0, {}))
        if part.version <= version:
            return
        row.parts[part.name] = (part.version, part.pv, part.counters)
        gained = difference(part.counters, counters) if part.counters != counters else {}
        for each in (row, self._day(SITE_ID, part.day)):
            each.pv += part.pv - pv
            each.peak = max(each.peak, part.peak)
            add_counters(each.counters, gained)
        if gained and room.show_id:
            add_counters(self._show(room, part.show).counters, gained)
        room.active_at = max(room.active_at, part.version // 1000)
        room.serial = self._serials[room.shard]

    def _repair(
        self, room: RoomRow, record: RoomRecord, lacks_viewers: bool, erased: bool
    ) -> Repair | None:
        if not room.show_id:
            return Repair(erase=True, restart=True) if erased else None
        show = self._shows[room.id, room.show_id]
        restart = erased or bool(record.show and self._show(room, record.show) is not show)
        if not (restart or lacks_viewers) and _agree(show, record):
            return None
        return Repair(
            show=show.id,
            total=show.total,
            rough=show.rough,
            peak=show.peak,
            counters=difference(show.counters, {} if restart else record.counters),
            members=show.members,
            sketch=decompress(show.sketch),
            title=show.title or "",
            off_air=show.off_air,
            started=show.started,
            restart=restart,
            erase=erased,
        )


def _figures(new: Any) -> dict[str, Any]:
    """The columns of a show that a merge can change."""
    names = ("total", "peak", "counters", "rough", "members", "sketch", "title", "off_air")
    return {name: new[name] for name in (*names, "started")}


def _agree(show: ShowRow, record: RoomRecord) -> bool:
    """In all but the sketch."""
    return (
        (show.id, show.total, show.rough) == (record.show, record.total, record.rough)
        and (show.peak, show.members) == (record.peak, record.members)
        and (show.title or "", show.off_air) == (record.title, record.off_air)
        and show.started == record.started
        and (show.counters == record.counters or not difference(show.counters, record.counters))
    )


def _merge_sketches(row: DayRow, viewers: Sketch, addresses: Sketch) -> None:
    if (stored := Sketch().add_stored(row.uv_sketch)).grow_by(viewers):
        row.set_viewers(stored)
    if (stored := Sketch().add_stored(row.ips_sketch)).grow_by(addresses):
        row.ips, row.ips_sketch = stored.count(), stored.to_stored()


def _merge_audience(show: ShowRow, record: RoomRecord, lacks_viewers: bool) -> None:
    """`lacks_viewers` says that the show's sketch has some whom the record's does not."""
    sketch = record.sketch
    if lacks_viewers:
        sketch = Sketch().add_redis(sketch).add_stored(show.sketch).to_redis()
    show.sketch = compress(sketch)
    if record.members.startswith(show.members):
        show.members = record.members
    else:
        show.members = b"".join(dict.fromkeys(_digests(show.members + record.members)))
    total = len(show.members) // DIGEST
    if show.rough or record.rough or total > EXACT:
        show.rough, show.members = True, b""
        total = max(EXACT + 1, Sketch().add_redis(sketch).count())
    show.total = max(show.total, record.total, total)
    show.peak = max(show.peak, record.peak)
