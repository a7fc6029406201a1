"""A room's count within a part of a minute, which its curve cannot tell. This reads the visits."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from presence_ws.history.reports.visit_search import VisitSearch
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import visits


class Headcount(NamedTuple):
    viewer_ms: int
    peak: int
    peak_at: int | None


def headcount(
    connection: Connection, room: RoomRow, since: int, until: int, *, ongoing: bool = False
) -> Headcount:
    """With `ongoing`, `until` is the present, and whoever has come at that very moment counts."""
    changes = Counter[int]()
    if since < until or ongoing:
        for table, conditions in VisitSearch(room, since, until + ongoing).parts():
            times = [table.c.joined_at, *([visits.c.left_at] if table is visits else [])]
            query = select(func.count(), *times).where(*conditions).group_by(*times)
            for number, joined_at, *left in connection.execute(query).all():
                changes[max(joined_at, since)] += number
                if left and left[0] <= until:
                    changes[left[0]] -= number
    count, viewer_ms, peak, peak_at = 0, 0, 0, None
    for at, change in sorted(changes.items()):
        count += change
        viewer_ms += change * (until - at)
        if count > peak:
            peak, peak_at = count, at
    return Headcount(viewer_ms, peak, peak_at)
