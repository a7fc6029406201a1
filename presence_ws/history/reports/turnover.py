"""How many visits began and ended in each step of a curve. A sign-in is neither."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from sqlalchemy import BigInteger, ColumnElement, Connection, bindparam, func, literal, select, true

from presence_ws.core.days import MINUTE, SECOND
from presence_ws.core.ids import SHARDS
from presence_ws.history.reports.erased import erased_rooms
from presence_ws.history.reports.visit_search import Conditions, VisitSearch
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import SITE_ID, open_visits, sign_ins, visits

# From this length on, a count for each step is quicker than sorting all visits by their minutes.
LONG_STEP = 15 * MINUTE
# A user who comes this close to a guest's leaving has taken over from them.
HANDOVER = SECOND


def read_turnover(
    connection: Connection, room: RoomRow, edges: Sequence[int], floor: int
) -> list[tuple[int, int]]:
    """The inner edges are whole minutes. A visit that ended by `floor` is left out."""
    since = max(floor, edges[0] - 1)
    search = VisitSearch(room, since, edges[-1], erased_rooms=erased_rooms(connection))
    joined = _by_minute(connection, edges, open_visits.c.joined_at, search.going_on())
    left = Counter[int]()
    if edges[-1] - edges[0] < LONG_STEP * (len(edges) - 1):
        for conditions in search.ended():
            joined += _by_minute(connection, edges, visits.c.joined_at, conditions)
            left += _by_minute(connection, edges, visits.c.left_at, conditions)
    else:
        for step, (came, went) in enumerate(_by_step(connection, edges, search, since)):
            joined[step] += came
            left[step] += went
    for went, came in _handovers(connection, search, since, edges[-1]):
        left[bisect_right(edges, went) - 1] -= went > since
        joined[bisect_right(edges, came) - 1] -= 1
    return [(joined[step], left[step]) for step in range(len(edges) - 1)]


def _by_minute(
    connection: Connection, edges: Sequence[int], time: ColumnElement[int], conditions: Conditions
) -> Counter[int]:
    minute = time - time % literal(MINUTE, literal_execute=True)
    query = select(minute, func.count()).where(*conditions, time >= edges[0], time < edges[-1])
    counts = Counter[int]()
    for at, number in connection.execute(query.group_by(minute)).all():
        counts[max(0, bisect_right(edges, at) - 1)] += number
    return counts


def _by_step(
    connection: Connection, edges: Sequence[int], search: VisitSearch, since: int
) -> list[tuple[int, int]]:
    """Departures follow from arrivals and those present at each edge, who are far fewer to read."""
    start, stop = (bindparam(name, type_=BigInteger) for name in ("start", "stop"))
    [began] = replace(search, since=None, until=stop).ended()
    arrivals = select(func.count()).where(*began, visits.c.joined_at >= start)
    arrivals = arrivals.where(visits.c.left_at > since)
    parts = replace(search, since=start, until=stop).ended()
    overlapping = select(*(select(func.count()).where(*each).scalar_subquery() for each in parts))
    present = [
        sum(connection.execute(overlapping, {"start": max(since, edge - 1), "stop": edge}).one())
        for edge in edges
    ]
    steps = []
    for (first, last), (before, after) in zip(pairwise(edges), pairwise(present), strict=True):
        joined = connection.execute(arrivals, {"start": first, "stop": last}).scalar_one()
        steps.append((joined, before + joined - after))
    return steps


def _handovers(
    connection: Connection, search: VisitSearch, since: int, until: int
) -> list[tuple[int, int]]:
    """When each guest left who signed in, and when the user came."""
    at, user = sign_ins.c.signed_in_at, sign_ins.c.viewer
    later = visits.alias()
    in_any_shard = open_visits.c.shard.in_(range(SHARDS))
    arrivals = (
        select(func.min(table.c.joined_at + 0))
        .where(table.c.viewer == user, table.c.room_id + 0 == visits.c.room_id, on_index)
        .where((table.c.joined_at + 0).between(at - HANDOVER, at + HANDOVER))
        .correlate(sign_ins, visits)
        .scalar_subquery()
        for table, on_index in ((later, true()), (open_visits, in_any_shard))
    )
    query = (
        select(visits.c.left_at, func.coalesce(*arrivals), user, visits.c.room_id)
        .join_from(sign_ins, visits, visits.c.id == sign_ins.c.visit_id + 0)
        .where(at.between(since - HANDOVER, until + HANDOVER), visits.c.left_at >= at - HANDOVER)
        .where(visits.c.room_id.not_in(search.erased_rooms))
    )
    if search.room.id != SITE_ID:
        query = query.where(visits.c.room_id + 0 == search.room.id)
    # Two browsers that sign in at once make one arrival.
    found = {(came, *rest): went for went, came, *rest in connection.execute(query) if came}
    return [(went, came) for (came, *_), went in found.items()]
