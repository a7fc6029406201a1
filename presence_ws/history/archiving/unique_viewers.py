"""Adds viewers to days' `uv`. Redis does that itself only for rooms, and only for today.

A sketch cannot forget a guest who turns out to be a user. So a second one has those aliases, and
`uv` is the difference. An alias goes into both, in case it was never counted.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import date

from sqlalchemy import Connection, select

from presence_ws.history.database import select_in, upsert
from presence_ws.history.rows import DayRow
from presence_ws.history.schema import SITE_ID, days
from presence_ws.history.sketch import Sketch


def count_in_days(
    connection: Connection,
    seen: Mapping[tuple[int, date], Collection[str]],
    *,
    are_aliases: bool = False,
) -> None:
    """`seen` has viewers by a room's id and a day. They count for the site too."""
    if not seen:
        return
    sketches = defaultdict[tuple[int, date], Sketch](Sketch)
    for (room_id, day), viewers in seen.items():
        sketch = Sketch().add_items(viewers)
        for each in {room_id, SITE_ID}:
            sketches[each, day].add(sketch)
    query = select(days).where(days.c.day.in_({day for _, day in seen}))
    found = select_in(connection, query, days.c.room_id, {key[0] for key in sketches})
    stored = {(row.room_id, row.day): DayRow(**row._asdict()) for row in found}
    rows = []
    for key, sketch in sketches.items():
        row = stored.get(key) or DayRow(*key)
        if are_aliases:
            row.alias_sketch = Sketch().add_stored(row.alias_sketch).add(sketch).to_stored()
        row.set_viewers(sketch.add_stored(row.uv_sketch))
        rows.append(vars(row))
    upsert(connection, days, rows)
