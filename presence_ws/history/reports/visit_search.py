"""Finds the visits that overlap a span, ended ones and open ones, each along the right index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, BindParameter, ColumnElement, Table
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from presence_ws.core.ids import SHARDS
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import IS_LONG, LONG_VISIT, SITE_ID, is_user, open_visits, visits

Moment = int | BindParameter[int]
Conditions = list[ColumnElement[bool]]


class _Unindexed(FunctionElement[int]):
    """Leaves the planner only the indexes of long visits. MySQL has none, and keeps its others."""

    type = BigInteger()
    inherit_cache = True


@compiles(_Unindexed)
def _unindexed(element: _Unindexed, compiler: SQLCompiler, **options: Any) -> str:
    column = compiler.process(element.clauses, **options)
    return column if compiler.dialect.name == "mysql" else f"({column} + 0)"


@dataclass
class VisitSearch:
    room: RoomRow
    since: Moment | None
    until: Moment | None
    viewer: str | None = None
    users: bool = False
    erased_rooms: Sequence[int] = ()
    by_viewer: bool = False  # go along the index of viewers, as a search for one of them does

    def parts(self) -> Iterator[tuple[Table, Conditions]]:
        """Each visit that is wanted meets the conditions of exactly one."""
        for conditions in self.ended():
            yield visits, conditions
        yield open_visits, self.going_on()

    def going_on(self) -> Conditions:
        in_any_shard = [open_visits.c.shard.in_(range(SHARDS))] if self.viewer else []
        return self._common(open_visits, self._indexed(open_visits.c.joined_at)) + in_any_shard

    def ended(self) -> Iterator[Conditions]:
        """Those that began long before the span are looked for apart, by when they ended."""
        joined_at = self._indexed(visits.c.joined_at)
        if self.since is None:
            yield self._common(visits, joined_at)
            return
        overlaps, longest = visits.c.left_at > self.since, self.room.longest_visit
        reach = longest if self.viewer or self.by_viewer else min(longest, LONG_VISIT)
        yield [*self._common(visits, joined_at), overlaps, joined_at >= self.since - reach]
        if reach < longest:
            joined_at = _Unindexed(joined_at)
            is_early = joined_at.between(self.since - longest, self.since - reach - 1)
            yield [*self._common(visits, joined_at), overlaps, is_early, IS_LONG]

    def _indexed(self, column: ColumnElement[int]) -> ColumnElement[int]:
        """`+ 0` keeps the planner to the index of viewers."""
        return column + 0 if self.viewer or self.by_viewer else column

    def _common(self, table: Table, joined_at: ColumnElement[int]) -> Conditions:
        found = []
        if self.room.id != SITE_ID:
            found.append(self._indexed(table.c.room_id) == self.room.id)
        elif self.erased_rooms:
            found.append(table.c.room_id.not_in(self.erased_rooms))
        if self.viewer:
            found.append(table.c.viewer == self.viewer)
        if self.users:
            found.append(is_user(table.c.viewer))
        if self.until is not None:
            found.append(joined_at < self.until)
        return found
