"""Times the reports of one large show, while it is under way and after its end."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import httpx
from sqlalchemy import Connection, text

from loadtest.errors import LoadError
from loadtest.rig import Server
from presence_ws.core.days import DAY, HOUR, MINUTE, Calendar
from presence_ws.core.ids import shard_of
from presence_ws.history import schema
from presence_ws.history.archiving.redraw import redraw
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.database import Database
from presence_ws.history.rows import RoomRow, ShardRow, ShowRow
from presence_ws.settings import Settings

ROOM = "webinar"
REPEATS = 5

# The dearest audience: every visit is another user's. Half of them were in the show before too.
_VISITS = """
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :visits)
    INSERT INTO presence_visits (id, viewer, room_id, joined_at, left_at)
    SELECT :first_id + i, printf('%016x', (:first_user + i) * 2654435761 % 4294967296), 1,
           :start + i * :hour / :visits, :start + i * :hour / :visits + 1 + abs(random()) % :hour
    FROM n
"""


def measure(file: Path, visits: int, client_of: Callable[[Server], httpx.Client]) -> float:
    """Prints a table, and returns the seconds that the slowest report took."""
    url = f"sqlite:///{file}"
    database = Database(Settings(database=url))
    database.open()
    with database.writing() as connection:
        show = _fill(connection, visits, int(time.time() * 1000))
    database.engine.dispose()

    path = f"/v1/rooms/{ROOM}/shows/{show}"
    with Server(database=url, archive_interval=1) as server, client_of(server) as client:
        print(f"a show of {visits:,} visits; median (slowest) of {REPEATS}, ms")
        slowest = _time(client, "report, under way", path)
        _time(client, "attendance, a page", f"{path}/viewers")
        _time(client, "list of shows", f"/v1/rooms/{ROOM}/shows")
        client.post(f"{path}/end").raise_for_status()
        slowest = max(slowest, _time(client, "report, ended", path))
        if (users := client.get(path).json()["users"]) != visits:
            raise LoadError(f"the report has {users:,} users")
        _download(client, f"{path}/viewers?format=csv", visits)
    return slowest


def _fill(connection: Connection, visits: int, now: int) -> int:
    """Two shows of as many visits, a day apart, and the time off air. Returns the later one."""
    start = now - 2 * HOUR - MINUTE
    earlier = start - DAY
    room = RoomRow(1, ROOM, shard_of(ROOM), show_id=start, longest_visit=HOUR, kept=True)
    room.active_at = now
    connection.execute(schema.rooms.insert(), vars(room))
    connection.execute(schema.archive.update().values(last_id=1 + 2 * visits))
    for number, show in enumerate((earlier, start)):
        numbers = {"first_id": 1 + number * visits, "first_user": number * visits // 2}
        connection.execute(text(_VISITS), numbers | {"visits": visits, "start": show, "hour": HOUR})
        connection.execute(schema.shows.insert(), vars(ShowRow(1, show, total=visits)))
    connection.execute(schema.shows.insert(), vars(ShowRow(1, earlier + 2 * HOUR, off_air=True)))
    cache = RoomCache(connection, Calendar("UTC"))
    redraw(cache, ShardRow(room.shard, redraw_from=earlier), now)
    cache.save()
    return start


def _time(client: httpx.Client, label: str, path: str) -> float:
    times = [client.get(path).raise_for_status().elapsed.total_seconds() for _ in range(REPEATS)]
    print(f"{label:32}{statistics.median(times) * 1000:8,.0f} ({max(times) * 1000:,.0f})")
    return max(times)


def _download(client: httpx.Client, path: str, viewers: int) -> None:
    began = time.perf_counter()
    with client.stream("GET", path) as response:
        first_byte = time.perf_counter() - began
        rows = sum(chunk.count(b"\n") for chunk in response.iter_bytes()) - 1
    whole = time.perf_counter() - began
    print(
        f"{'attendance as CSV, once':32}{whole * 1000:8,.0f}, begun after {first_byte * 1000:,.0f}"
    )
    if rows != viewers:
        raise LoadError(f"the CSV has {rows:,} rows")
