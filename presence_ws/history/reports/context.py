"""What every report starts from."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from presence_ws.core.days import Calendar
from presence_ws.core.ids import shard_of
from presence_ws.history.channel import Coverage
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import rooms, shards


class Report(NamedTuple):
    """The fields of an answer, how complete it is, and its last item's sort key if more follow."""

    fields: dict[str, Any]
    coverage: Coverage
    after: tuple[int | str, ...] | None = None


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
