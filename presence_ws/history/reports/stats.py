"""Figures by day, merged over days and rooms. Uniques are merged as sketches, never added."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, case, exists, func, literal, select

from presence_ws.core.days import days_between
from presence_ws.history.database import chunks, select_in
from presence_ws.history.gaps import Data, merged
from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.rows import DayRow, add_counters
from presence_ws.history.schema import SITE_ID, days, rooms, shards
from presence_ws.history.sketch import Sketch
from presence_ws.keys.room_filter import RoomFilter

ROOMS_READ = 2000


class Sum:
    def __init__(self) -> None:
        self._total = DayRow(0, date.min)
        self._sketched = 0
        self._viewers, self._addresses, self._aliases = Sketch(), Sketch(), Sketch()

    def add(self, row: DayRow) -> None:
        total = self._total
        total.pv += row.pv
        total.watch_ms += row.watch_ms
        total.peak = max(total.peak, row.peak)
        add_counters(total.counters, row.counters)
        self._aliases.add_stored(row.alias_sketch)
        if row.uv or row.ips or row.alias_sketch:
            # One row has its counts ready, so sketches are opened only when a second comes.
            self._sketched += 1
            if self._sketched == 1:
                total.uv_sketch, total.ips_sketch = row.uv_sketch, row.ips_sketch
            else:
                self._viewers.add_stored(row.uv_sketch)
                self._addresses.add_stored(row.ips_sketch)
            total.uv, total.ips = max(total.uv, row.uv), max(total.ips, row.ips)

    def figures(self) -> dict[str, Any]:
        total = self._total
        if self._sketched > 1:
            viewers = self._viewers.add_stored(total.uv_sketch).count() - self._aliases.count()
            total.uv = max(total.uv, viewers)
            total.ips = max(total.ips, self._addresses.add_stored(total.ips_sketch).count())
        return {
            "pv": total.pv,
            "uv": total.uv,
            "ips": total.ips,
            "peak": total.peak,
            "watch_seconds": total.watch_ms // 1000,
            "counters": dict(sorted(total.counters.items())),
        }


def stats(context: ReportContext, names: Sequence[str], first: date, last: date) -> Report:
    """Without names, of the whole site."""
    asked = [context.room(name) for name in names] or [context.room(None)]
    ids = [room.id for room in asked]
    since, until = context.calendar.start_of(first), context.calendar.end_of(last)
    gaps = merged(gap for room in asked for gap in context.gaps(Data.FIGURES, room, since, until))
    losses = [gap for gap in gaps if gap.is_loss]
    whole, by_day = Sum(), {day: Sum() for day in days_between(first, last)}
    for row in _rows(context, ids, first, last):
        whole.add(row)
        by_day[row.day].add(row)
    complete_at = context.coverage().complete_at
    listed = [
        {"day": str(day), **each.figures(), "final": context.calendar.end_of(day) <= complete_at}
        | ({"partial": True} if any(context.touches(gap, day) for gap in losses) else {})
        for day, each in by_day.items()
    ]
    fields = {"from": str(first), "to": str(last), **whole.figures(), "days": listed}
    return Report(fields, context.coverage(names, until)).lacking(gaps)


def stats_by_room(
    context: ReportContext,
    first: date,
    last: date,
    wanted: RoomFilter,
    after: tuple[str] | None,
    limit: int,
) -> Report:
    """The first page also says how many rooms there are."""
    found = _rooms_in_use(context, first, last, wanted, after[0] if after else "")
    page = list(islice(found, limit + 1))
    fields: dict[str, Any] = {}
    if not after and wanted.keeps_all:
        count = select(func.count()).where(rooms.c.id != SITE_ID, _in_use(first, last))
        fields["total"] = context.connection.scalar(count)
    elif not after:
        fields["total"] = len(page) + sum(1 for _ in found)
    sums = defaultdict[int, Sum](Sum)
    for ids in chunks(room_id for room_id, _ in page[:limit]):
        for row in _rows(context, ids, first, last):
            sums[row.room_id].add(row)
    items = [{"room": name, **sums.pop(room_id).figures()} for room_id, name in page[:limit]]
    since, until = context.calendar.start_of(first), context.calendar.end_of(last)
    names = wanted.exact_names
    asked = [None] if names is None else [context.room(name) for name in names]
    gaps = (gap for room in asked for gap in context.gaps(Data.FIGURES, room, since, until))
    position = (page[limit - 1][1],) if len(page) > limit else None
    return Report({"items": items} | fields, context.coverage(until=until), position).lacking(gaps)


def counter_names(context: ReportContext, first: date, last: date, wanted: RoomFilter) -> Report:
    ids = [SITE_ID]
    if not wanted.keeps_all:
        ids = [room_id for room_id, _ in _rooms_in_use(context, first, last, wanted)]
    query = select(days.c.counters).where(days.c.day.between(first, last))
    rows = select_in(context.connection, query, days.c.room_id, ids)
    names = {name for (counters,) in rows for name in counters}
    return Report({"names": sorted(names)}, context.coverage())


def _in_use(first: date, last: date) -> ColumnElement[bool]:
    return exists().where(days.c.room_id == rooms.c.id, days.c.day.between(first, last))


def _rooms_in_use(
    context: ReportContext, first: date, last: date, wanted: RoomFilter, after: str = ""
) -> Iterator[tuple[int, str]]:
    """Ids and names, by name. Filtered here, since each database folds letter case its own way."""
    query = select(rooms.c.id, rooms.c.name).where(_in_use(first, last))
    if (names := wanted.exact_names) is not None:
        query = query.where(rooms.c.name.in_(names))
    query = query.order_by(rooms.c.name).limit(ROOMS_READ)
    while True:
        rows = context.connection.execute(query.where(rooms.c.name > after)).all()
        yield from ((room_id, name) for room_id, name in rows if wanted.keeps(name))
        if len(rows) < ROOMS_READ:
            return
        after = rows[-1].name


def _rows(context: ReportContext, ids: list[int], first: date, last: date) -> Iterator[DayRow]:
    wanted = [column for column in days.c if column.name != "parts"]
    query = select(*wanted).where(days.c.room_id.in_(ids), days.c.day.between(first, last))
    for row in context.connection.execute(query, execution_options={"yield_per": 200}):
        yield DayRow(**row._asdict())
    yield from _unwritten(context, ids, first, last)


def _unwritten(context: ReportContext, ids: list[int], first: date, last: date) -> Iterator[DayRow]:
    """Watch time since each occupied room's last step, which is in no row yet."""
    calendar, site = context.calendar, ids == [SITE_ID]
    occupied = (
        select()
        .select_from(rooms.join(shards, shards.c.id == rooms.c.shard))
        .where(rooms.c.viewers > 0, rooms.c.since < shards.c.complete_at)
    )
    if not site:
        occupied = occupied.where(rooms.c.id.in_(ids))
    span = occupied.add_columns(func.min(rooms.c.since), func.max(shards.c.complete_at))
    since, until = context.connection.execute(span).one()
    for day, _ in calendar.split(since or 0, until or 0):
        if not first <= day <= last:
            continue
        start, end = calendar.start_of(day), calendar.end_of(day)
        begins = case((rooms.c.since > start, rooms.c.since), else_=start)
        ends = case((shards.c.complete_at < end, shards.c.complete_at), else_=end)
        query = occupied.where(begins < ends).add_columns(
            literal(SITE_ID) if site else rooms.c.id,
            func.max(rooms.c.viewers),
            func.sum(rooms.c.viewers * (ends - begins)),
        )
        for room_id, peak, watch_ms in context.connection.execute(
            query if site else query.group_by(rooms.c.id)
        ):
            yield DayRow(room_id, day, peak=peak or 0, watch_ms=int(watch_ms or 0))
