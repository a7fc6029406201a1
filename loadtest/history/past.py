"""Writes a made-up past straight into SQLite, since living through one would take hours."""

import random
from datetime import timedelta

from sqlalchemy import Connection, func, select, text

from presence_ws.core.days import DAY, HOUR, MINUTE, Calendar
from presence_ws.core.ids import shard_of
from presence_ws.history import schema
from presence_ws.history.database import Database
from presence_ws.history.rows import DayRow, RoomRow
from presence_ws.history.sketch import REGISTERS, Sketch

DAYS = 89
ROOMS = 100
VISITS_PER_VIEWER = 4
BUSIEST = "room1"

# Half of the visits are to the first room. Viewers are scattered, as real ids are.
_VISITS = """
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :visits)
    INSERT INTO presence_visits (id, viewer, room_id, joined_at, left_at)
    SELECT :rooms + i,
           printf('guest:%016x', abs(random()) % :viewers * 2654435761 % 4294967296 * 2147483647),
           CASE WHEN i % 2 THEN 1 ELSE 2 + abs(random()) % (:rooms - 1) END,
           :start + i * :span / :visits,
           :start + i * :span / :visits + abs(random()) % :longest
    FROM n
"""


def fill(database: Database, visits: int, now: int) -> None:
    """Does nothing if the database has visits already."""
    start = now - now % MINUTE - DAYS * DAY
    with database.writing() as connection:
        if connection.scalar(select(func.max(schema.visits.c.id))):
            return
        rooms = [
            RoomRow(n, f"room{n}", shard_of(f"room{n}"), kept=True) for n in range(1, ROOMS + 1)
        ]
        connection.execute(schema.rooms.insert(), [vars(room) for room in rooms])
        connection.execute(schema.rooms.update().values(longest_visit=HOUR))
        connection.execute(schema.archive.update().values(last_id=ROOMS + visits))
        for index in schema.visits.indexes:
            index.drop(connection)
        sizes = {"visits": visits, "viewers": visits // VISITS_PER_VIEWER + 1, "rooms": ROOMS}
        times = {"start": start, "span": DAYS * DAY - HOUR, "longest": HOUR}
        connection.execute(text(_VISITS), sizes | times)
        for index in schema.visits.indexes:
            index.create(connection)
        for room_id in (schema.SITE_ID, 1):
            _fill_figures(connection, room_id, start, now)


def _fill_figures(connection: Connection, room_id: int, start: int, now: int) -> None:
    """The costliest case: a row for every minute, and a full sketch for every day."""
    rows = [
        {"room_id": room_id, "at": at, "viewer_ms": 50 * MINUTE, "peak": 60, "closing": 50}
        for at in range(start, now - HOUR, MINUTE)
    ]
    connection.execute(schema.minutes.insert(), [*rows[:-1], rows[-1] | {"closing": 0}])
    first = Calendar("UTC").day_of(start)
    header = b"HYLL" + bytes(12)
    for number in range(DAYS + 1):
        # Random registers up to 15, about as varied as those of 100,000 viewers.
        groups = (random.getrandbits(24) & 0x3CF3CF for _ in range(REGISTERS // 4))
        sketch = Sketch().add_redis(header + b"".join(g.to_bytes(3, "little") for g in groups))
        stored, count = sketch.to_stored(), sketch.count()
        day = DayRow(room_id, first + timedelta(days=number), count, count, count, 60, 50 * DAY)
        day.uv_sketch = day.ips_sketch = stored
        connection.execute(schema.days.insert(), vars(day))
