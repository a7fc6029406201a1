"""What every report starts from."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from presence_ws.core.days import Calendar
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import rooms


class Report(NamedTuple):
    """The fields of an answer, and the sort key of its last item if more follow."""

    fields: dict[str, Any]
    after: tuple[int | str, ...] | None = None


class ReportContext(NamedTuple):
    connection: Connection
    calendar: Calendar
    now: int

    def room(self, name: str | None) -> RoomRow:
        """None is the site. A room that SQL does not know has an id that no row has."""
        row = self.connection.execute(select(rooms).where(rooms.c.name == (name or ""))).first()
        return RoomRow(**row._asdict()) if row else RoomRow(-1, name or "", -1)
