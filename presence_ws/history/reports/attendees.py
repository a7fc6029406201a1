"""From visits to attendees: each viewer's visits, cut at a show's edges and added up.

A guest's visit that a user signed in from is the user's. It may overlap the user's own.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, Select, Table, func, literal, select

from presence_ws.core.ids import SHARDS, is_guest
from presence_ws.history.away import OPEN, spells
from presence_ws.history.database import select_in
from presence_ws.history.schema import open_visits, shows, sign_ins, visits

# The attendee, when the visit began and ended, and its `away` column.
Stay = tuple[str, int, int, str | None]


class Attended(NamedTuple):
    watch_ms: int
    active_ms: int | None  # None if a visit is from before away time was kept
    counted_ms: int  # as the room's count has it, in which visits that overlap each count
    first_at: int
    last_at: int
    is_returning: bool = False

    def plus(self, later: "Attended") -> "Attended":
        is_known = self.active_ms is not None and later.active_ms is not None
        return Attended(
            self.watch_ms + later.watch_ms,
            (self.active_ms or 0) + (later.active_ms or 0) if is_known else None,
            self.counted_ms + later.counted_ms,
            self.first_at,
            later.last_at,
            self.is_returning,
        )


def select_stays(table: Table) -> Select[*Stay]:
    attendee = func.coalesce(sign_ins.c.viewer, table.c.viewer)
    left_at = visits.c.left_at if table is visits else literal(OPEN, BigInteger)
    query = select(attendee, table.c.joined_at, left_at, table.c.away)
    return query.outerjoin_from(table, sign_ins, sign_ins.c.visit_id == table.c.id)


def _of_attendees(table: Table, query: Select[*tuple[Any, ...]]) -> Iterator[tuple[Any, Any]]:
    """For a query that is built on `select_stays`: two of it, each with its key to attendees."""
    own = query.where(sign_ins.c.viewer.is_(None))
    if table is open_visits:
        own = own.where(open_visits.c.shard.in_(range(SHARDS)))
    yield own, table.c.viewer
    # Said again, it makes the join an inner one. Otherwise SQLite reads every visit.
    yield query.where(sign_ins.c.visit_id == table.c.id), sign_ins.c.viewer


def stays_of(
    connection: Connection, room_id: int, viewers: Collection[str], since: int, ended_before: int
) -> list[Stay]:
    """Those that go on after `since`. With `ended_before` beyond OPEN, open ones too."""
    found: list[Any] = []
    for table in (visits, open_visits) if ended_before > OPEN else (visits,):
        # `+ 0` keeps the planner to the indexes of viewers.
        query = select_stays(table).where(table.c.room_id + 0 == room_id)
        if table is visits:
            query = query.where((visits.c.left_at + 0).between(since + 1, ended_before - 1))
        for some, key in _of_attendees(table, query):
            found += select_in(connection, some, key, viewers)
    return found


def returning(
    connection: Connection, room_id: int, show_id: int, viewers: Iterable[str]
) -> set[str]:
    """The users among them who were in an earlier show that somebody started."""
    own = select(func.max(shows.c.id)).where(shows.c.room_id == room_id)
    started = own.where(shows.c.started, ~shows.c.off_air, shows.c.id < show_id)
    if connection.scalar(started) is None:
        return set()
    users, found = {viewer for viewer in viewers if not is_guest(viewer)}, set[str]()
    for table in (visits, open_visits):
        stays = select_stays(table)
        attendee, joined_at, left_at, _ = stays.selected_columns
        came_in = own.where(shows.c.id <= joined_at).correlate(table).scalar_subquery()
        last_seen = started.where(shows.c.id < left_at).correlate(table).scalar_subquery()
        query = stays.with_only_columns(attendee).where(
            table.c.room_id + 0 == room_id,
            joined_at + 0 < show_id,
            last_seen >= func.coalesce(came_in, 0),
        )
        for some, key in _of_attendees(table, query.distinct()):
            found.update(row[0] for row in select_in(connection, some, key, sorted(users - found)))
    return found


def add_up(stays: Iterable[Stay], since: int, until: int) -> dict[str, Attended]:
    by_viewer = defaultdict[str, list[tuple[int, int, str | None]]](list)
    for viewer, start, end, away in stays:
        by_viewer[viewer].append((max(start, since), min(end, until), away))
    return {viewer: _attended(own) for viewer, own in by_viewer.items()}


def _attended(own: list[tuple[int, int, str | None]]) -> Attended:
    if len(own) == 1 and not own[0][2]:
        start, end, away = own[0]
        return Attended(end - start, None if away is None else end - start, end - start, start, end)
    present = [(start, end) for start, end, _ in own]
    active: list[tuple[int, int]] = []
    for start, end, away in own:
        for turned_away, came_back in spells(away, start, end) if away else ():
            active.append((start, turned_away))
            start = came_back
        active.append((start, end))
    return Attended(
        watch_ms=_covered(present),
        active_ms=None if any(away is None for _, _, away in own) else _covered(active),
        counted_ms=sum(end - start for start, end in present),
        first_at=min(start for start, _ in present),
        last_at=max(end for _, end in present),
    )


def _covered(spans: list[tuple[int, int]]) -> int:
    """Where spans overlap, the time counts once."""
    total = reached = 0
    for start, end in sorted(spans):
        if end > reached:
            total += end - max(start, reached)
            reached = end
    return total
