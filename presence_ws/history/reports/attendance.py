"""The list of a show's attendees: the rows of its tally, merged with those that are newer."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, func, select

from presence_ws.core.days import SECOND
from presence_ws.core.ids import is_guest
from presence_ws.history.database import select_in
from presence_ws.history.profiles import fold, has_in_profile, profiles_of
from presence_ws.history.reports.attendees import Attended
from presence_ws.history.reports.context import Report, ReportContext
from presence_ws.history.reports.show_spans import ShowChoice, find_show
from presence_ws.history.reports.tally import (
    ATTENDEE_COLUMNS,
    Changes,
    Tally,
    one_attendee,
    tally_of,
    to_attendee,
    untallied,
)
from presence_ws.history.reports.visits import visits_of
from presence_ws.history.schema import attendees, is_user, profiles

Ranked = tuple[int, str, Attended]  # in the order of the list
# A search takes this many matches at once, so that it seldom reads all rows again to count them.
MATCHES_AT_ONCE = 2000


@dataclass
class _Filter:
    min_ms: int
    min_active_ms: int
    users: bool
    part: str  # folded
    with_profiles: bool

    def stored(self, tally: Tally) -> Select[*tuple[Any, ...]]:
        query = select(*ATTENDEE_COLUMNS).where(tally.rows)
        if least := max(self.min_ms, self.min_active_ms):
            query = query.where(self.order <= -least)
        if self.min_active_ms:
            query = query.where(attendees.c.active_ms >= self.min_active_ms)
        if self.users:
            query = query.where(is_user(attendees.c.viewer))
        if self.part:
            texts = [attendees.c.folded, attendees.c.viewer]
            if self.with_profiles:
                texts.insert(0, profiles.c.folded)
                query = query.outerjoin(profiles, profiles.c.viewer == attendees.c.viewer)
            query = query.where(func.coalesce(*texts).contains(self.part, autoescape=True))
        return query

    @property
    def order(self) -> Any:
        """A search may have to read every row, which is far quicker in the order of viewers."""
        return attendees.c.minus_watch_ms + 0 if self.part else attendees.c.minus_watch_ms

    def apply(self, connection: Connection, changes: Changes) -> Changes:
        by_profile = set()
        if self.part and self.with_profiles:
            query = select(profiles.c.viewer).where(has_in_profile(self.part))
            users = sorted(each for each in {*changes.old, *changes.new} if not is_guest(each))
            by_profile = {row[0] for row in select_in(connection, query, profiles.c.viewer, users)}

        def matching(rows: Mapping[str, Attended]) -> dict[str, Attended]:
            return {
                viewer: row
                for viewer, row in rows.items()
                if row.watch_ms >= self.min_ms
                and (row.active_ms or 0) >= self.min_active_ms
                and not (self.users and is_guest(viewer))
                and (not self.part or viewer in by_profile or self.part in fold(viewer))
            }

        return Changes(*map(matching, changes))

    def count(self, connection: Connection, tally: Tally) -> int:
        if not (self.min_ms or self.min_active_ms or self.part):
            return tally.sums.users if self.users else tally.sums.viewers
        counting = self.stored(tally).with_only_columns(func.count(), maintain_column_froms=True)
        return int(connection.execute(counting).scalar_one())


def list_attendance(
    context: ReportContext,
    name: str,
    show: ShowChoice,
    min_ms: int,
    viewer: str | None,
    users: bool,
    after: tuple[int, int, int, str] | None,
    limit: int,
    min_active_ms: int = 0,
    part: str = "",
    with_profiles: bool = True,
) -> Report | None:
    """The longest first. None if there is no such show.

    Later pages keep to the show and the moment of the first, or those still watching would move.
    """
    connection = context.connection
    span = find_show(context, context.room(name), after[0] if after else show)
    if span is None:
        return None
    if after:
        span = span._replace(until=max(span.since, min(span.until, after[1])))
    if viewer:
        tally, changes = Tally.empty(span), one_attendee(connection, span, viewer)
    else:
        tally = tally_of(connection, span)
        changes = untallied(connection, span, tally)
    wanted = _Filter(min_ms, min_active_ms, users, fold(part), with_profiles)
    old, new = wanted.apply(connection, changes)

    start = after and (-after[2], after[3])
    # Outdated rows may take up any of the places.
    most = limit + 1 + len(old)
    if wanted.part and not after:
        most = max(most, MATCHES_AT_ONCE)
    stored = _stored_page(connection, tally, wanted, start, most)
    ranked = [(-row.watch_ms, who, row) for who, row in new.items()]
    ranked = [each for each in ranked if not start or each[:2] > start]
    found = heapq.nsmallest(limit + 1, ranked + [each for each in stored if each[1] not in old])

    fields: dict[str, Any] = {"items": _items(context, found[:limit], with_profiles)}
    if not after:
        in_tally = len(stored) if len(stored) < most else wanted.count(connection, tally)
        fields["total"] = in_tally - len(old) + len(new)
    position = None
    if len(found) > limit:
        _, last, row = found[limit - 1]
        position = (span.show.id, span.until, row.watch_ms, last)
    gaps = span.gaps(context, visits_of(viewer, users=users))
    return Report(fields, span.coverage, position).lacking(gaps)


def _stored_page(
    connection: Connection, tally: Tally, wanted: _Filter, start: tuple[int, str] | None, most: int
) -> list[Ranked]:
    if not tally.sums.viewers:
        return []
    query, order, viewer = wanted.stored(tally), wanted.order, attendees.c.viewer
    if start:
        query = query.where(order >= start[0], (order > start[0]) | (viewer > start[1]))
    rows = connection.execute(query.order_by(order, viewer).limit(most)).all()
    return [(-row.watch_ms, who, row) for who, row in map(to_attendee, rows)]


def _items(context: ReportContext, page: list[Ranked], with_profiles: bool) -> list[dict[str, Any]]:
    known = profiles_of(context.connection, [viewer for _, viewer, _ in page if with_profiles])
    return [
        {
            "viewer": viewer,
            "profile": known.get(viewer),
            "watch_seconds": row.watch_ms // SECOND,
            "active_seconds": row.active_ms and row.active_ms // SECOND,
            "first_at": context.calendar.format(row.first_at),
            "last_at": context.calendar.format(row.last_at),
        }
        for _, viewer, row in page
    ]
