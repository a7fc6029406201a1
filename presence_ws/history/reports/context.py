"""What every report starts from."""

from collections.abc import Iterable
from datetime import date
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from presence_ws.core.days import Calendar
from presence_ws.core.ids import shard_of
from presence_ws.history.channel import Coverage
from presence_ws.history.gaps import (
    ANY_NAME,
    EVERYWHERE,
    SOME_ROOM,
    Data,
    Gap,
    merged,
    name_scope,
    read_gaps,
    room_scope,
)
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import SITE_ID, days, rooms, shards, shows

_NEVER = 2**63 - 1


class Report(NamedTuple):
    """The fields of an answer, how complete it is, and its last item's sort key if more follow."""

    fields: dict[str, Any]
    coverage: Coverage
    after: tuple[int | str, ...] | None = None

    def lacking(self, gaps: Iterable[Gap]) -> "Report":
        # Plain tuples, which a node can read without loading SQLAlchemy.
        plain = tuple((since, until, cause) for since, until, cause in merged(gaps))
        return self._replace(coverage=self.coverage._replace(gaps=plain))


class ReportContext(NamedTuple):
    connection: Connection
    calendar: Calendar
    now: int
    retention: int

    def room(self, name: str | None) -> RoomRow:
        """None is the site. A room that SQL does not know has an id that no row has."""
        row = self.connection.execute(select(rooms).where(rooms.c.name == (name or ""))).first()
        return RoomRow(**row._asdict()) if row else RoomRow(-1, name or "", -1)

    def coverage(self, names: Iterable[str | None] = (), until: int | None = None) -> Coverage:
        """Of a question about these rooms, or with none about the site, that ends at `until`."""
        query = select(func.min(shards.c.complete_at))
        if own := {shard_of(name) for name in names if name}:
            query = query.where(shards.c.id.in_(own))
        return Coverage(self.connection.execute(query).scalar_one(), until)

    def gaps(
        self, wanted: Data, room: RoomRow | None, since: int | None = None, until: int | None = None
    ) -> list[Gap]:
        """Those that a question touches: about a room or the site, or with None about each room."""
        if room is None or room.id == SITE_ID:
            scopes = [EVERYWHERE] if room else [EVERYWHERE, SOME_ROOM]
            found = read_gaps(self.connection, scopes, wanted)
        else:
            found = self._gaps_of_room(wanted, room)
        end = _NEVER if until is None else until
        return [gap for gap in found if max(gap.since, since or 0) < min(gap.until, end)]

    def touches(self, gap: Gap, day: date) -> bool:
        return gap.since < self.calendar.end_of(day) and gap.until > self.calendar.start_of(day)

    def _gaps_of_room(self, wanted: Data, room: RoomRow) -> list[Gap]:
        connection = self.connection
        own = read_gaps(connection, [room_scope(room.id)], wanted)
        shared = read_gaps(connection, [EVERYWHERE], wanted)
        of_name = read_gaps(connection, [name_scope(room.name), ANY_NAME], wanted)
        if not (shared or of_name):
            return own
        first_day = connection.scalar(select(func.min(days.c.day)).filter_by(room_id=room.id))
        first_show = connection.scalar(select(func.min(shows.c.id)).filter_by(room_id=room.id))
        # A room can have been forgotten only before its first day, and expired only since then.
        born = self.calendar.start_of(first_day) if first_day else _NEVER
        own += [gap._replace(until=min(gap.until, born)) for gap in of_name]
        born = min(born, first_show or _NEVER)
        return own + [
            gap._replace(since=max(gap.since, born)) if gap.cause == "retention" else gap
            for gap in shared
        ]
