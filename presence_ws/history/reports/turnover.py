"""How many visits began and ended in each step of a curve."""

from bisect import bisect_right
from collections.abc import Sequence

from sqlalchemy import select

from presence_ws.history.reports.context import ReportContext
from presence_ws.history.reports.visits import _Search
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import open_visits, visits


def read_turnover(context: ReportContext, room: RoomRow, edges: Sequence[int]) -> list[list[int]]:
    search, steps = _Search(room, None, edges[0] - 1, edges[-1]), [[0, 0] for _ in edges[1:]]
    for side, time in (
        (0, visits.c.joined_at),
        (0, open_visits.c.joined_at),
        (1, visits.c.left_at),
    ):
        query = select(time).where(
            *search.conditions(time.table), time.between(edges[0], edges[-1] - 1)
        )
        for at in context.connection.scalars(query):
            steps[bisect_right(edges, at) - 1][side] += 1
    return steps
