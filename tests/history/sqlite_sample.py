"""A SQLite history with trees of several levels, and the means to damage it."""

import random
import shutil
import sqlite3
import zlib
from contextlib import closing
from datetime import date, timedelta

from presence_ws.core.days import DAY, MINUTE, Calendar
from presence_ws.core.ids import shard_of
from presence_ws.history import schema
from presence_ws.history.database import Database
from presence_ws.history.failures import DatabaseDown
from presence_ws.history.rows import DayRow, RoomRow, ShowRow
from presence_ws.history.sqlite_pages import PageFile
from presence_ws.settings import Settings

PAGE = 4096
FIRST_DAY = date(2026, 3, 1)
START = Calendar("UTC").start_of(FIRST_DAY)
DAYS, ROOMS, VISITS = 20, 3, 1500


def database_at(path):
    return Database(Settings(database=f"sqlite:///{path}"))


def write_sample(path):
    chance, ids = random.Random(1), range(1, ROOMS + 1)
    rooms = [RoomRow(n, f"room{n}", shard_of(f"room{n}"), show_id=START, kept=True) for n in ids]
    # The longer sketches do not fit in one page.
    days = [
        DayRow(n, FIRST_DAY + timedelta(day), pv=day + 1, counters={"likes": n})
        for day in range(DAYS)
        for n in ids
    ]
    for day in days:
        day.uv_sketch = zlib.compress(chance.randbytes(chance.choice((100, 9000))))
    visits = [
        (ROOMS + 1 + n, f"观众-{chance.randrange(500):04}", chance.choice(ids), at, at + MINUTE)
        for n, at in enumerate(range(START, START + DAYS * DAY, DAYS * DAY // VISITS))
    ]
    contents = {
        schema.rooms: map(vars, rooms),
        schema.days: map(vars, days),
        schema.shows: (vars(ShowRow(n, START, total=7, title="Launch")) for n in ids),
        schema.visits: ((*visit, None) for visit in visits),
        schema.minutes: ((room, at, MINUTE, 1, 0) for _, _, room, at, _ in visits),
        schema.firsts: ((1, START, n, f"user{n}", START + n) for n in range(1, 400)),
        schema.user_days: ((FIRST_DAY, f"user{n}", n) for n in range(400)),
    }
    database = database_at(path)
    database.open()
    with database.writing() as connection:
        for table, rows in contents.items():
            names = table.c.keys()
            named = [r if isinstance(r, dict) else dict(zip(names, r, strict=True)) for r in rows]
            connection.execute(table.insert(), named)
        connection.execute(schema.archive.update().values(last_id=ROOMS + len(visits)))
    database.engine.dispose()


def rows_in(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        tables = schema.metadata.tables
        return {name: set(connection.execute(f"SELECT * FROM {name}")) for name in tables}


class Copy:
    """Of the sample, in a folder of its own."""

    def __init__(self, sample, folder):
        self.path = folder / "history.db"
        shutil.copy(sample, self.path)
        self.before = rows_in(self.path)
        self.database = database_at(self.path)

    def pages_of(self, name):
        """The root, and then the others in the order of their rows."""
        with closing(sqlite3.connect(self.path)) as connection:
            query = "SELECT rootpage, type, sql FROM sqlite_master WHERE name = ?"
            root, kind, sql = connection.execute(query, (name,)).fetchone()
        with self.path.open("rb") as file:
            has_rowids = kind == "table" and "WITHOUT ROWID" not in sql
            return [page.number for page in PageFile(file.fileno()).tree(root, has_rowids)]

    def overwrite(self, page, offset=0, data=b"\xff" * 8):
        with self.path.open("r+b") as file:
            file.seek((page - 1) * PAGE + offset)
            file.write(data)

    def repair(self):
        """As a node does. Returns the rows that are gone, by table."""
        self.database.open()
        try:
            self.database.check()
        except DatabaseDown:
            self.database.open()
        self.database.engine.dispose()
        self.after = rows_in(self.path)
        gone = {name: rows - self.after[name] for name, rows in self.before.items()}
        return {name.removeprefix("presence_"): rows for name, rows in gone.items() if rows}

    def gaps(self):
        return sorted(row[1:] for row in self.after["presence_gaps"])
