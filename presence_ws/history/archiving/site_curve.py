"""The site's count over time: from samples, and from visits where there are none."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from sqlalchemy import Connection, func, null, select, union_all

from presence_ws.core.days import SECOND
from presence_ws.history.archiving.curve import CurveWriter
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.rows import RoomRow
from presence_ws.history.schema import open_visits, shards, visits

# A sample stands for the count for at most this long.
SAMPLE_LASTS = 10 * SECOND


def record_samples(cache: RoomCache, samples: Sequence[tuple[int, int]]) -> int:
    """Returns the time of the last one recorded."""
    connection, site, curve = cache.connection, cache.room(""), CurveWriter(cache)
    for at, viewers in samples:
        if at <= site.active_at:
            continue
        if site.active_at and at - site.active_at > SAMPLE_LASTS:
            # Redis, the sampler or every node was away. Visits tell, once they are archived.
            if connection.execute(select(func.min(shards.c.complete_at))).scalar_one() < at:
                break
            for moment, count in _counts_from_visits(connection, site, site.active_at, at):
                curve.step(site, moment, count)
        curve.step(site, at, viewers)
        site.active_at = at
    curve.save()
    return site.active_at


def _counts_from_visits(
    connection: Connection, site: RoomRow, since: int, until: int
) -> Iterator[tuple[int, int]]:
    """The count at `since` and at each change. Somebody in several rooms counts once."""
    ended = select(*visits.c["viewer", "joined_at", "left_at"]).where(
        visits.c.joined_at.between(since - site.longest_visit, until), visits.c.left_at > since
    )
    going_on = select(*open_visits.c["viewer", "joined_at"], null())
    query = union_all(ended, going_on).order_by("viewer", "joined_at")
    changes = Counter({since: 0})
    last_viewer, counted_until = None, since
    for viewer, start, end in connection.execute(query, execution_options={"yield_per": 5000}):
        if viewer != last_viewer:
            last_viewer, counted_until = viewer, since
        start, end = max(start, counted_until), min(end or until, until)
        if start < end:
            changes[start] += 1
            changes[end] -= 1
            counted_until = end
    moments = sorted(changes.keys() - {until})
    return zip(moments, accumulate(changes[moment] for moment in moments), strict=True)
