"""Merges rooms' records from Redis into days and shows, and works out what Redis must get back.

Every merge can be repeated: sketches and peaks take the maximum, and a part adds only what it has
gained since the version that SQL last saw.
"""

import hashlib
from datetime import date

from sqlalchemy import BindParameter, Connection, bindparam, select

from presence_ws.history.archive_store import Part, Repair, RoomRecord
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.archiving.shows import label
from presence_ws.history.archiving.visits import begin_show
from presence_ws.history.database import chunks, upsert
from presence_ws.history.rows import DayRow, RoomRow, ShardRow, ShowRow, add_counters, difference
from presence_ws.history.schema import SITE_ID, days, firsts, rooms, shows
from presence_ws.history.sketch import Sketch

EXACT = 1000
DIGEST = 6

_IDS: BindParameter[int] = bindparam("ids", expanding=True)
_DAYS = select(days).where(
    days.c.room_id.in_(_IDS), days.c.day.in_(bindparam("dates", expanding=True))
)
_CURRENT_SHOWS = (
    select(shows)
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
    def __init__(self, cache: RoomCache, shard: ShardRow) -> None:
        self._cache = cache
        self._shard = shard
        self._days: dict[tuple[int, date], DayRow] = {}
        self._shows: dict[tuple[int, int], ShowRow] = {}
        self._site_sketches: dict[date, tuple[Sketch, Sketch]] = {}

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
        self._cache.save()
        named = self._cache.rooms(named)
        self._load([room.id for room in named.values()], records)

        repairs = {}
        for record in records:
            room = named[record.room]
            erased = 0 < record.born < room.erased
            sketch = Sketch().add_redis(record.sketch)
            if not erased:
                self._add(room, record, sketch)
            if repair := self._repair(room, record, sketch, erased):
                repairs[record.room] = repair
        for day, sketches in self._site_sketches.items():
            _merge_sketches(self._day(SITE_ID, day), *sketches)
        upsert(connection, days, [vars(row) for row in self._days.values()])
        upsert(connection, shows, [vars(row) for row in self._shows.values()])
        return repairs

    def _load(self, ids: list[int], records: list[RoomRecord]) -> None:
        connection = self._cache.connection
        dates = {part.day for record in records for part in record.parts}
        for some in chunks([SITE_ID, *ids]):
            for row in connection.execute(_DAYS, {"ids": some, "dates": list(dates)}).all():
                self._days[row.room_id, row.day] = DayRow(**row._asdict())
            for row in connection.execute(_CURRENT_SHOWS, {"ids": some}).all():
                self._shows[row.room_id, row.id] = ShowRow(**row._asdict())

    def _day(self, room_id: int, day: date) -> DayRow:
        return self._days.setdefault((room_id, day), DayRow(room_id, day))

    def _show(self, room: RoomRow, moment: int) -> ShowRow:
        if moment >= room.show_id:
            return self._shows[room.id, room.show_id]
        found = show_at(self._cache.connection, room, moment)
        return self._shows.setdefault((room.id, found.id), found)

    def _add(self, room: RoomRow, record: RoomRecord, sketch: Sketch) -> None:
        show = self._show(room, record.show) if record.show else None
        is_new = show is not None and not (show.total or show.counters)
        for part in record.parts:
            self._add_part(room, part)
        for day, encoded in record.sketches.items():
            if any(encoded):
                viewers, addresses = (Sketch().add_redis(each) for each in encoded)
                site = self._site_sketches.setdefault(day, (Sketch(), Sketch()))
                site[0].add(viewers)
                site[1].add(addresses)
                _merge_sketches(self._day(room.id, day), viewers, addresses)
        room.kept |= record.kept
        if show and show.id == record.show:
            # The event that says this may have been dropped.
            label(show, record.title, record.off_air)
        if show and show.id == room.show_id:
            # The show may be older than this database, and Redis then has more than its parts.
            if is_new:
                show.counters = dict(record.counters)
            _merge_audience(show, record, sketch)

    def _add_part(self, room: RoomRow, part: Part) -> None:
        row = self._day(room.id, part.day)
        version, pv, counters = row.parts.get(part.name, (0, 0, {}))
        if part.version <= version:
            return
        row.parts[part.name] = (part.version, part.pv, part.counters)
        gained = difference(part.counters, counters)
        for each in (row, self._day(SITE_ID, part.day)):
            each.pv += part.pv - pv
            each.peak = max(each.peak, part.peak)
            add_counters(each.counters, gained)
        if gained and room.show_id:
            add_counters(self._show(room, part.show).counters, gained)
        room.active_at, room.serial = max(room.active_at, part.version // 1000), self._shard.serial

    def _repair(
        self, room: RoomRow, record: RoomRecord, sketch: Sketch, erased: bool
    ) -> Repair | None:
        if not room.show_id:
            return Repair(erase=True, restart=True) if erased else None
        show = self._shows[room.id, room.show_id]
        restart = erased or bool(record.show and self._show(room, record.show) is not show)
        repair = Repair(
            show=show.id,
            total=show.total,
            rough=show.rough,
            peak=show.peak,
            counters=difference(show.counters, {} if restart else record.counters),
            members=show.members,
            sketch=Sketch().add_stored(show.sketch).to_redis(),
            title=show.title or "",
            off_air=show.off_air,
            restart=restart,
            erase=erased,
        )
        in_redis = repair._replace(
            show=record.show,
            total=record.total,
            rough=record.rough,
            peak=record.peak,
            counters={},
            members=record.members,
            sketch=sketch.to_redis(),
            title=record.title,
            off_air=record.off_air,
            restart=False,
        )
        return None if repair == in_redis else repair


def _merge_sketches(row: DayRow, viewers: Sketch, addresses: Sketch) -> None:
    viewers.add_stored(row.uv_sketch)
    addresses.add_stored(row.ips_sketch)
    row.uv, row.uv_sketch = viewers.count(), viewers.to_stored()
    row.ips, row.ips_sketch = addresses.count(), addresses.to_stored()


def _merge_audience(show: ShowRow, record: RoomRecord, in_redis: Sketch) -> None:
    sketch = Sketch().add(in_redis).add_stored(show.sketch)
    show.sketch = sketch.to_stored()
    if record.members.startswith(show.members):
        show.members = record.members
    else:
        show.members = b"".join(dict.fromkeys(_digests(show.members + record.members)))
    total = len(show.members) // DIGEST
    if show.rough or record.rough or total > EXACT:
        show.rough, show.members, total = True, b"", max(EXACT + 1, sketch.count())
    show.total = max(show.total, record.total, total)
    show.peak = max(show.peak, record.peak)
