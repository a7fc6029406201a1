"""Damage to SQLite's file costs only what is damaged."""

import asyncio
import os
import random
import shutil
import signal
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine

from presence_ws.core.days import DAY
from presence_ws.history import schema
from presence_ws.history.failures import DatabaseDown
from presence_ws.history.gaps import Data
from presence_ws.history.migrating import upgrade
from tests.check.support import check
from tests.history.sqlite_sample import (
    FIRST_DAY,
    PAGE,
    START,
    VISITS,
    Copy,
    database_at,
    rows_in,
    write_sample,
)
from tests.support import eventually

BLANK = bytes(PAGE)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "history.db"
    write_sample(path)
    return path


@pytest.fixture
def copy(sample, tmp_path):
    return Copy(sample, tmp_path)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def original_of(copy):
    [original] = copy.path.parent.glob("history.db.damaged-*[0-9]")
    return original


@pytest.mark.parametrize(
    ("name", "which", "offset", "data"),
    [
        pytest.param("presence_visits_viewer", 0, 0, b"\xff" * 8, id="an index's root"),
        pytest.param("presence_visits_viewer", 2, PAGE - 20, b"X" * 8, id="an index's entry"),
        pytest.param("presence_rooms_name", 0, 0, BLANK, id="a unique index"),
        pytest.param("presence_days", 1, 0, b"\xff" * 8, id="a page's header"),
        pytest.param("presence_shows", 0, 8, b"\xff" * 8, id="a page's pointers"),
        pytest.param("presence_days", 0, 0, BLANK, id="a table's root"),
        pytest.param("presence_visits", 3, 0, BLANK, id="visits, which an index holds too"),
        pytest.param("presence_firsts", 0, 0, BLANK, id="a root with rows of its own"),
    ],
)
def test_what_can_be_rebuilt_loses_nothing(copy, caplog, name, which, offset, data):
    copy.overwrite(copy.pages_of(name)[which], offset, data)
    damaged = copy.path.read_bytes()
    assert copy.repair() == {}
    assert copy.after == copy.before
    assert "No row was lost" in copy.database.repair_note
    assert caplog.messages[-1] == copy.database.repair_note
    assert original_of(copy).read_bytes() == damaged


@pytest.mark.parametrize(
    ("offset", "length"), [(0, 8), (16, 8), (40, 8), (62, 8), (100, 8), (PAGE - 8, 8), (0, PAGE)]
)
def test_a_garbled_first_page_loses_nothing(copy, offset, length):
    copy.overwrite(1, offset, b"\xff" * length)
    assert copy.repair() == {}
    assert copy.gaps() == []
    assert "was damaged" in copy.database.repair_note


def test_a_lost_page_of_days_is_a_gap_of_those_days(copy):
    page = copy.pages_of("presence_days")[1]
    rows_on_page = int.from_bytes(copy.path.read_bytes()[(page - 1) * PAGE + 3 :][:2])
    copy.overwrite(page, data=BLANK)
    [(table, rows)] = copy.repair().items()
    assert (table, len(rows)) == ("days", rows_on_page)
    days = len({row[1] for row in rows})
    assert copy.gaps() == [("database_lost", Data.FIGURES, START, START + days * DAY)]
    assert f"presence_days ({len(rows)})" in copy.database.repair_note


def test_shows_that_are_lost_with_their_key_come_back_blank(copy):
    for name in ("presence_shows", "sqlite_autoindex_presence_shows_1"):
        copy.overwrite(copy.pages_of(name)[0], data=BLANK)
    assert list(copy.repair()) == ["shows"]
    assert {row[:2] for row in copy.after["presence_shows"]} == {(n, START) for n in (1, 2, 3)}
    assert [gap[:3] for gap in copy.gaps()] == [("database_lost", Data.FIGURES, START)]


def test_our_tables_are_checked_beside_somebody_elses(copy):
    with closing(sqlite3.connect(copy.path)) as connection:
        connection.execute("CREATE TABLE theirs (name)")
    copy.overwrite(copy.pages_of("presence_visits_viewer")[2], PAGE - 20, b"X" * 8)
    assert copy.repair() == {}
    assert "No row was lost" in copy.database.repair_note


def test_a_garbled_sketch_costs_its_row_no_figure(copy):
    with closing(sqlite3.connect(copy.path)) as connection:
        query = "SELECT uv_sketch FROM presence_days WHERE room_id = 2 AND day = '2026-03-03'"
        [(sketch,)] = connection.execute(query)
    copy.overwrite(1, copy.path.read_bytes().index(sketch[20:40]))
    [before] = copy.repair()["days"]
    [after] = copy.after["presence_days"] - copy.before["presence_days"]
    assert after == tuple(b"" if value == sketch else value for value in before)
    assert copy.gaps() == [("database_lost", Data.FIGURES, START + 2 * DAY, START + 3 * DAY)]


def test_a_loss_of_unknown_extent_marks_all_time(copy):
    copy.overwrite(copy.pages_of("presence_user_days")[1], data=BLANK)
    assert list(copy.repair()) == ["user_days"]
    assert copy.after["presence_user_days"]
    assert [gap[:3] for gap in copy.gaps()] == [("database_lost", Data.USER_DAYS, 0)]


def test_history_outlives_the_rows_that_hold_it_together(copy):
    names = ("presence_archive", "presence_shards", "presence_rooms")
    for [page] in [copy.pages_of(name) for name in names]:
        copy.overwrite(page, data=BLANK)
    assert set(copy.repair()) <= {"archive", "rooms"}
    with copy.database.reading() as connection:
        rooms = connection.execute(schema.rooms.select().order_by("id")).all()
        assert connection.execute(schema.archive.select()).one().last_id > VISITS
    copy.database.engine.dispose()
    assert [(room.name, room.show_id) for room in rooms] == [
        ("", 0),
        *((f"room{n}", START) for n in (1, 2, 3)),
    ]


def test_a_garbled_time_zone_is_damage_and_no_reason_to_refuse(copy):
    [page] = copy.pages_of("presence_archive")
    offset = copy.path.read_bytes().index(b"presenceUTC", (page - 1) * PAGE)
    copy.overwrite(1, offset + 3, b"X" * 8)
    assert set(copy.repair()) <= {"archive"}
    assert "was damaged" in copy.database.repair_note


def test_a_file_that_was_cut_short_keeps_its_beginning(copy):
    os.truncate(copy.path, copy.pages_of("presence_visits")[5] * PAGE + 100)
    gone = copy.repair()
    assert "days" not in gone
    assert 0 < len(gone["visits"]) < VISITS
    assert ("database_lost", Data.VISITS, 0) in [gap[:3] for gap in copy.gaps()]


def test_commits_that_are_only_in_the_log_are_kept(copy, tmp_path):
    index = copy.pages_of("presence_visits_time")[0]
    with closing(sqlite3.connect(copy.path)) as connection:
        with connection:
            connection.execute("UPDATE presence_days SET pv = 1000")
        # A small cache spills this to the log too, with no commit.
        connection.execute("PRAGMA cache_size = 1")
        connection.execute("UPDATE presence_minutes SET peak = 1000")
        for suffix in ("", "-wal"):
            shutil.copy(f"{copy.path}{suffix}", tmp_path / f"crashed{suffix}")
    for suffix in ("", "-wal"):
        shutil.move(tmp_path / f"crashed{suffix}", f"{copy.path}{suffix}")
    copy.overwrite(index)
    copy.database.open()
    with copy.database.reading(), pytest.raises(DatabaseDown, match="being repaired"):
        copy.database.check()
    # A reader elsewhere keeps the log from being folded into the file.
    with closing(sqlite3.connect(copy.path)) as reader:
        reader.execute("SELECT * FROM presence_rooms").fetchall()
        assert list(copy.repair()) == ["days"]
    assert Path(f"{original_of(copy)}-wal").stat().st_size
    assert {row[2] for row in copy.after["presence_days"]} == {1000}


@pytest.mark.parametrize("seed", range(12))
def test_any_eight_bytes_cost_at_most_two_rows(copy, seed):
    chance = random.Random(seed)
    page = chance.choice(copy.pages_of(chance.choice(["presence_days", "presence_minutes"])))
    copy.overwrite(page, chance.choice([0, 4, 8, PAGE - chance.randrange(8, 99)]), bytes(8))
    assert sum(map(len, copy.repair().values())) <= 2


def test_workers_repair_once_and_miss_no_commit(copy):
    copy.overwrite(copy.pages_of("presence_visits_time")[0])
    writer, *others = (database_at(copy.path) for _ in range(4))
    identity = writer.open()
    with ThreadPoolExecutor(3) as pool:
        with writer.writing() as connection:
            with pytest.raises(DatabaseDown, match="is damaged"):
                others[0].check()
            opened = pool.map(lambda each: each.open(), others)
            connection.execute(schema.days.update().values(pv=1000))
        assert set(opened) == {identity}
    with pytest.raises(DatabaseDown, match="replaced"), writer.writing():
        pass
    writer.open()
    for each in (writer, *others):
        assert str(original_of(copy)) in each.repair_note
        each.engine.dispose()
    assert {row[2] for row in rows_in(copy.path)["presence_days"]} == {1000}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("renames", range(4))
def test_a_repair_that_is_killed_is_finished_by_the_next_start(copy, renames):
    copy.overwrite(1)
    if (child := os.fork()) == 0:
        left, rename = iter(range(renames)), Path.rename

        def rename_or_die(path, target):
            if next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            return rename(path, target)

        try:
            Path.rename = rename_or_die
            copy.database.open()
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert copy.repair() == {}
    assert str(original_of(copy)) in copy.database.repair_note


def test_a_repair_keeps_the_mode_for_readers_and_the_original_is_private(copy):
    copy.path.chmod(0o640)
    copy.overwrite(1)
    copy.repair()
    assert (mode_of(copy.path), mode_of(original_of(copy))) == (0o640, 0o600)


async def test_a_running_server_says_what_it_repaired(copy, serve, join, operator):
    copy.overwrite(copy.pages_of("presence_visits_viewer")[2], PAGE - 20, b"X" * 8)
    copy.overwrite(copy.pages_of("presence_days")[1], data=BLANK)
    with closing(sqlite3.connect(copy.path)) as connection, connection:
        connection.execute("UPDATE presence_archive SET prefix = ?", [copy.path.parent.name])
    server = serve(prefix=copy.path.parent.name, workers=2, retention_days=36500)
    api = operator(server)

    async def detail():
        database = (await api.get("/v1/health")).json()["database"]
        return database["detail"] if database["state"] == "ok" else "down"

    async def is_reported():
        return "Rows lost: presence_days" in (await detail() or "")

    async def is_cleared():
        return await detail() is None

    await eventually(is_reported)
    await join(server, "room1", guest="a")
    await api.sees("/v1/rooms/room1/stats", pv=1)
    await api.sees("/v1/rooms/room1/stats?from=2026-03-20&to=2026-03-20", pv=20, partial=None)
    await api.sees("/v1/rooms/room1/stats?from=2026-03-01&to=2026-03-01", partial=True)
    assert server.log.count("was damaged, and was repaired") == 1
    found = await asyncio.to_thread(check, server.url, "--api-key", server.api_key)
    assert "was repaired" in found.faults["database"]
    original_of(copy).unlink()
    await eventually(is_cleared)


def test_a_damaged_file_of_an_earlier_schema_is_repaired_and_then_migrated(tmp_path):
    old = tmp_path / "history.db"
    engine = create_engine(f"sqlite:///{old}", poolclass=NullPool)
    with engine.begin() as connection:
        upgrade(connection, "0003")
        connection.execute(
            schema.user_days.insert(), {"month": FIRST_DAY, "viewer": "a", "days": 5}
        )
    with old.open("r+b") as file:
        file.write(bytes(8))
    database = database_at(old)
    database.open()
    database.engine.dispose()
    assert "No row was lost" in database.repair_note
    assert rows_in(old)["presence_user_days"] == {(str(FIRST_DAY), "a", 5)}
