"""Writes a made-up past straight into SQL. Living through one would take months.

Half of the visits are to the lobby, which never started a show. A twentieth are to the five shows
of a webinar. The rest are to classes, which meet now and then and have each started one show.
The SQL is the same for SQLite and PostgreSQL, but for the few words in `_WORDS`.
"""

import random
from typing import NamedTuple

from sqlalchemy import Connection, Engine, MetaData, text

from presence_ws.core.days import DAY, HOUR, MINUTE
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.history.migrating import upgrade
from presence_ws.history.sketch import REGISTERS, Sketch

# The schema that this file writes. Later migrations are part of what a run measures.
REVISION = "0006"
DAYS = 90
LOBBY, WEBINAR, CLASS = "lobby", "webinar", "class-3"
LOBBY_ID = 1
KIOSK = "kiosk"  # a user who makes one in a hundred of the lobby's visits
WEBINARS = 5
CLASS_SIZE = 25
VISITS_PER_USER, VISITS_PER_GUEST = 8, 2

_WORDS = {
    "sqlite": {
        "numbers": "(WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n"
        " WHERE i + 1 < :count) SELECT i FROM n)",
        "hex": "printf('%x', who * 2654435761 % 4294967291 * 2147483647)",
        "date": "date(day * 86400, 'unixepoch')",
        "month": "date(day * 86400, 'unixepoch', 'start of month')",
        "day_of_month": "CAST(strftime('%d', day * 86400, 'unixepoch') AS int)",
    },
    "postgresql": {
        "numbers": "generate_series(CAST(0 AS bigint), :count - 1) AS i",
        "hex": "to_hex(who * 2654435761 % 4294967291 * 2147483647)",
        "date": "DATE '1970-01-01' + CAST(day AS int)",
        "month": "CAST(date_trunc('month', DATE '1970-01-01' + CAST(day AS int)) AS date)",
        "day_of_month": "CAST(extract(day FROM DATE '1970-01-01' + CAST(day AS int)) AS int)",
    },
}
# Two numbers that look random, and are the same in every run.
_DICE = "(i * i % 99999989 * 48271 + i) % 2147483647", "(i * i % 99999971 * 69621 + i) % 2147483647"
# In a quarter of the visits, the viewer is away for the middle third.
_AWAY = """
    CASE WHEN length % 4 = 0 THEN (at + length / 3) || ' ' || (at + length / 3 * 2) ELSE '' END
"""
# Ids follow the time, so the lobby's rows lie between those of the classes.
_EVERYDAY_VISITS = """
    INSERT INTO presence_visits (id, viewer, room_id, joined_at, left_at, away)
    SELECT :rooms + 1 + i,
        CASE WHEN i % 200 = 0 THEN :kiosk WHEN is_guest THEN 'guest:' || {hex} ELSE {hex} END,
        room_id, at, at + length, {away}
    FROM (
        SELECT i, is_guest,
            CASE WHEN is_guest THEN :users + 1 + one % :guests
                WHEN i % 2 = 0 THEN 1 + one % :users
                ELSE 1 + (meeting % (:rooms - 2) * {size} + i / 2 % {size}) % :users END AS who,
            CASE WHEN i % 2 = 0 THEN 1 ELSE 3 + meeting % (:rooms - 2) END AS room_id,
            CASE WHEN i % 2 = 0 THEN :start + i * :span / :count
                ELSE :start + meeting * 2 * {size} * :span / :count + other % 300000 END AS at,
            CASE WHEN i % 200 = 0 THEN 1000
                WHEN i % 2 = 0 OR other % 10 = 0 THEN 1000 + one % 1200000
                ELSE 2700000 + one % 300000 END AS length
        FROM (
            SELECT i, i / 2 / {size} AS meeting, {one} AS one, {other} AS other,
                {other} % 10 >= 5 + i % 2 * 3 AS is_guest
            FROM {numbers}
        ) AS dice
        WHERE i % 2 = 0 OR meeting % 11 > 0 OR meeting < :rooms
    ) AS drawn
"""
# The dearest audience: every visit is another user's. Half were in the show before too.
_WEBINAR_VISITS = """
    INSERT INTO presence_visits (id, viewer, room_id, joined_at, left_at, away)
    SELECT :first_id + i, {hex}, 2, at, at + length, {away}
    FROM (
        SELECT i, 1 + :first_user + i AS who, :start + i * 1800000 / :count AS at,
            1000 + {one} % 1800000 AS length
        FROM {numbers}
    ) AS drawn
"""
_PROFILES = """
    INSERT INTO presence_profiles (viewer, profile, folded, issued_at, at)
    SELECT viewer, '{{"name":"Learner ' || who || '","email":"' || who || '@example.com"}}',
        viewer || :line || 'learner ' || who || :line || who || '@example.com', :at, :at
    FROM (SELECT who, {hex} AS viewer FROM (SELECT 1 + i AS who FROM {numbers}) AS users) AS named
    ORDER BY viewer
"""
# Each minute's change of the count, and the watch time that this adds up to the minute's end.
_STEPS = (
    """
    CREATE TEMPORARY TABLE steps AS
    SELECT room_id, at / 60000 * 60000 AS at, sum(step) AS step, sum((step + 1) / 2) AS joins,
        sum(step * (60000 - at % 60000)) AS added
    FROM (
        SELECT room_id, joined_at AS at, 1 AS step FROM presence_visits
        UNION ALL SELECT room_id, left_at, -1 FROM presence_visits
    ) AS changes GROUP BY 1, 2
    """,
    "INSERT INTO steps SELECT 0, at, sum(step), sum(joins), sum(added) FROM steps GROUP BY at",
)
_MINUTES = """
    INSERT INTO presence_minutes (room_id, at, viewer_ms, peak, closing)
    SELECT room_id, at, (closing - step) * 60000 + added,
        CASE WHEN step > 0 THEN closing WHEN closing = step THEN 1 ELSE closing - step END, closing
    FROM (SELECT *, sum(step) OVER (PARTITION BY room_id ORDER BY at) AS closing FROM steps) AS sums
"""
_DAYS = """
    INSERT INTO presence_days
        (room_id, day, pv, uv, ips, peak, watch_ms, counters, parts, uv_sketch, ips_sketch)
    SELECT room_id, {date}, joins, joins, joins,
        (SELECT max(peak) FROM presence_minutes AS m WHERE m.room_id = days.room_id
            AND m.at >= day * 86400000 AND m.at < (day + 1) * 86400000),
        (sum(step) OVER (PARTITION BY room_id ORDER BY day) - step) * 86400000 + added,
        '{{}}', '{{}}', sketch, sketch
    FROM (
        SELECT room_id, at / 86400000 AS day, sum(step) AS step, sum(joins) AS joins,
            sum(added + step * (86400000 - 60000 - at % 86400000)) AS added
        FROM steps GROUP BY 1, 2
    ) AS days
    JOIN sketches ON sketches.number = day % {days} + CASE WHEN room_id > 2 THEN {days} ELSE 0 END
"""
_USER_DAYS = """
    INSERT INTO presence_user_days (month, viewer, days)
    SELECT month, viewer, sum(DISTINCT bit)
    FROM presence_visits JOIN (
        SELECT day, {month} AS month, 1 << ({day_of_month} - 1) AS bit
        FROM (SELECT DISTINCT at / 86400000 AS day FROM steps WHERE room_id = 0) AS used
    ) AS calendar ON day = joined_at / 86400000
    WHERE viewer < 'guest:' OR viewer >= 'guest;' GROUP BY 1, 2
"""
_FIRSTS = """
    INSERT INTO presence_firsts (room_id, show_id, place, viewer, at)
    SELECT room_id, id, place, viewer, at FROM (
        SELECT *, row_number() OVER (PARTITION BY room_id, id ORDER BY at) AS place FROM (
            SELECT s.room_id, s.id, viewer, min(joined_at) AS at
            FROM presence_shows AS s CROSS JOIN presence_visits AS v
            WHERE v.room_id = s.room_id AND joined_at BETWEEN s.id AND s.id + 3600000
                AND NOT off_air AND (viewer < 'guest:' OR viewer >= 'guest;')
            GROUP BY 1, 2, 3
        ) AS arrivals
    ) AS ranked WHERE place <= 1000
"""
# Only a room's first show is settled, as after an upgrade from 0.1.
_SHOWS = """
    INSERT INTO presence_shows
        (room_id, id, total, peak, counters, rough, members, sketch, off_air, settled)
    SELECT {room}, {at}, {total}, {total}, '{{}}', {total} > 1000, :none, :none, {off_air}, {first}
"""
_ROOMS = """
    UPDATE presence_rooms SET (since, active_at, longest_visit) = (
        SELECT coalesce(max(left_at), 0), coalesce(max(left_at), 0),
            coalesce(max(left_at - joined_at), 0)
        FROM presence_visits WHERE room_id = presence_rooms.id
    ), show_id = coalesce(
        (SELECT max(id) FROM presence_shows WHERE room_id = presence_rooms.id), 0
    )
"""
_ARCHIVE = """
    INSERT INTO presence_archive (id, identity, prefix, timezone, last_id, retention_days, wipes)
    VALUES (1, 'past', 'presence', 'UTC', :last_id, 400, 0)
"""


class PastSize(NamedTuple):
    visits: int
    rooms: int


def write_past(engine: Engine, size: PastSize, now: int) -> None:
    """Into an empty database."""
    with engine.begin() as connection:
        upgrade(connection, REVISION)
        _PastWriter(connection, size, now).write()


class _PastWriter:
    def __init__(self, connection: Connection, size: PastSize, now: int) -> None:
        self._connection = connection
        self._size = size
        self._end = now - now % MINUTE
        self._start = self._end - DAYS * DAY
        metadata = MetaData()
        metadata.reflect(connection)
        self._tables = {name.removeprefix("presence_"): t for name, t in metadata.tables.items()}

    def write(self) -> None:
        late = ("minutes", "firsts", "days")
        for name in ("visits", *late):
            for index in self._tables[name].indexes:
                index.drop(self._connection)
        self._write_rooms()
        last_id = self._write_visits()
        self._index("visits")
        self._write_class_shows()
        for statement in (*_STEPS, _MINUTES, _USER_DAYS, _FIRSTS, _ROOMS):
            self._run(statement)
        self._write_days()
        self._index(*late)
        self._run(
            "UPDATE presence_rooms SET since = :at, active_at = :at, longest_visit = :longest"
            " WHERE id = 0",
            at=self._end,
            longest=60 * DAY,
        )
        self._run(_ARCHIVE, last_id=last_id)

    def _run(self, statement: str, **values: object) -> None:
        words = _WORDS[self._connection.dialect.name]
        parts = {"one": _DICE[0], "other": _DICE[1], "away": _AWAY}
        sql = statement.format(**words, **parts, size=CLASS_SIZE, days=DAYS)
        self._connection.execute(text(sql), values)

    def _index(self, *names: str) -> None:
        for name in names:
            for index in self._tables[name].indexes:
                index.create(self._connection)
            if self._connection.dialect.name == "postgresql":
                self._run(f"ANALYZE presence_{name}")

    def _insert(self, name: str, rows: list[dict[str, object]]) -> None:
        """Columns that a row does not name are 0."""
        table = self._tables[name]
        self._connection.execute(
            table.insert(), [dict.fromkeys(table.c.keys(), 0) | r for r in rows]
        )

    def _write_rooms(self) -> None:
        self._insert("shards", [{"id": n, "epoch": "", "cursors": []} for n in range(SHARDS)])
        names = ["", LOBBY, WEBINAR, *(f"class-{n}" for n in range(3, self._size.rooms + 1))]
        self._insert(
            "rooms",
            [
                {"id": n, "name": name, "shard": shard_of(name) if n else -1, "kept": True}
                for n, name in enumerate(names)
            ],
        )

    def _write_visits(self) -> int:
        """Returns the last id."""
        visits, rooms = self._size
        users = visits // VISITS_PER_USER // 2 + 1
        self._run(
            _EVERYDAY_VISITS,
            count=visits,
            rooms=rooms,
            users=users,
            guests=visits // VISITS_PER_GUEST // 2 + 1,
            kiosk=KIOSK,
            start=self._start,
            span=DAYS * DAY - HOUR,
        )
        self._run(_PROFILES, count=users, at=self._end, line="\n")
        self._write_show(1, self._start, users, first=True)
        # Somebody left a screen on for two months.
        last_id = rooms + visits + 1
        stay = {"joined_at": self._start + DAY, "left_at": self._start + 61 * DAY, "away": ""}
        self._insert("visits", [{"id": last_id, "viewer": "screen", "room_id": 1, **stay}])

        written = self._connection.scalar(text("SELECT count(*) FROM presence_visits")) or 0
        audience = max(1, -((written - visits) // WEBINARS))
        for number in range(WEBINARS):
            start = self._end - 3 * HOUR - (WEBINARS - 1 - number) * 20 * DAY
            numbers = {"first_id": last_id + 1, "first_user": number * audience // 2}
            self._run(_WEBINAR_VISITS, count=audience, start=start, **numbers)
            self._write_show(2, start, audience, first=not number)
            if number < WEBINARS - 1:
                self._write_show(2, start + 2 * HOUR, 0, off_air=True)
            last_id += audience
        return last_id

    def _write_show(
        self, room: int, at: int, total: int, *, first: bool = False, off_air: bool = False
    ) -> None:
        sql = _SHOWS.format(room=room, at=at, total=total, off_air=off_air, first=first)
        self._connection.execute(text(sql), {"none": b""})

    def _write_class_shows(self) -> None:
        """The automatic one, and one that began with the first meeting of the later half."""
        for first, since in ((True, self._start), (False, self._start + DAYS * DAY // 2)):
            at = f"min(joined_at) + {int(not first)}"
            sql = _SHOWS.format(room="room_id", at=at, total=CLASS_SIZE, off_air=False, first=first)
            rest = "FROM presence_visits WHERE room_id > 2 AND joined_at >= :since GROUP BY room_id"
            self._connection.execute(text(f"{sql} {rest}"), {"since": since, "none": b""})

    def _write_days(self) -> None:
        """Sketches are made up: full for the site and the large rooms, small for classes."""
        full = [_full_sketch(random.Random(day)) for day in range(DAYS)]
        small = [Sketch().add_items(map(str, range(n, n + CLASS_SIZE))) for n in range(DAYS)]
        self._run("CREATE TEMPORARY TABLE sketches (number int PRIMARY KEY, sketch bytea)")
        for number, sketch in enumerate([*full, *small]):
            self._run("INSERT INTO sketches VALUES (:n, :s)", n=number, s=sketch.to_stored())
        self._run(_DAYS)


def _full_sketch(dice: random.Random) -> Sketch:
    """Registers up to 15, about as varied as those of 100,000 viewers."""
    groups = (dice.getrandbits(24) & 0x3CF3CF for _ in range(REGISTERS // 4))
    registers = b"".join(group.to_bytes(3, "little") for group in groups)
    return Sketch().add_redis(b"HYLL" + bytes(12) + registers)
