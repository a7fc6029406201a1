"""SQLite's files are private, and keep nothing of a viewer who was erased."""

import asyncio
import random
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from presence_ws.history import schema, sqlite_wipe
from presence_ws.history.failures import DatabaseDown
from tests.history.sqlite_sample import START, database_at, rows_in

USERS = [f"user-{random.Random(n).getrandbits(40):010x}" for n in range(1000)]


@pytest.fixture
def database(tmp_path):
    database = database_at(tmp_path / "history.db")
    database.open()
    yield database
    database.engine.dispose()


def bytes_in(folder):
    return b"".join(path.read_bytes() for path in folder.glob("history.db*"))


def add_visits(connection):
    """So many that the index of viewers splits its pages again and again."""
    chance = random.Random(1)
    rows = [(n, chance.choice(USERS), 1, START + n, START + n) for n in range(1, 6000)]
    connection.executemany("INSERT INTO presence_visits VALUES (?, ?, ?, ?, ?, '')", rows)


def erase(database, users):
    with database.writing() as connection:
        connection.execute(schema.visits.delete().where(schema.visits.c.viewer.in_(users)))


async def test_an_erased_viewer_is_in_none_of_the_files(serve, join, operator, room, tmp_path):
    server = serve()
    api, viewer = operator(server), await join(server, room, guest="to-be-erased")
    await api.sees(f"/v1/rooms/{room}/visits", distinct=1)
    await viewer.close()
    [visit] = (await api.get(f"/v1/rooms/{room}/visits")).json()["items"]
    assert visit["viewer"].encode() in bytes_in(tmp_path)
    assert (await api.delete(f"/v1/viewers/{visit['viewer']}")).status_code == 204
    assert visit["viewer"].encode() not in bytes_in(tmp_path)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("history.db*")}
    assert {"history.db", "history.db-wal", "history.db-shm"} < modes.keys()
    assert set(modes.values()) == {0o600}


@pytest.mark.parametrize("secure_delete", ["ON", "OFF"])
def test_copies_that_moving_rows_left_behind_are_wiped(database, tmp_path, secure_delete):
    """OFF is how 0.2 wrote the file on most builds of SQLite."""
    path, erased = tmp_path / "history.db", USERS[:500]
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA secure_delete = {secure_delete}")
        with connection:
            add_visits(connection)
            connection.execute("DELETE FROM presence_visits WHERE id > 4000")
    erase(database, erased)
    database.engine.dispose()
    before, content = rows_in(path), bytes_in(tmp_path)
    assert any(user.encode() in content for user in erased)

    database.wipe()
    content = bytes_in(tmp_path)
    assert [user for user in erased if user.encode() in content] == []
    after = rows_in(path)
    # Its last column counts the wipes.
    [was], [now] = before.pop(schema.archive.name), after.pop(schema.archive.name)
    assert (now[:-1], after) == (was[:-1], before)


def test_a_wipe_leaves_gaps_in_which_others_can_write(database, tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "history.db", timeout=0)) as writer:
        with writer:
            add_visits(writer)
        database.wipe()
        writer.execute("PRAGMA secure_delete = OFF")
        with writer:
            writer.execute("DELETE FROM presence_visits WHERE id % 100 = 0")
        gaps = []

        def write(seconds):
            with writer:
                writer.execute("UPDATE presence_archive SET last_id = last_id + 1")
            gaps.append(seconds)

        monkeypatch.setattr(sqlite_wipe, "PAGES_PER_STEP", 10)
        monkeypatch.setattr(sqlite_wipe.time, "sleep", write)
        database.wipe()
    # SQLite's waiting writers look every 0.1 s.
    assert len(gaps) > 1 and min(gaps) > 0.1


def test_a_query_that_holds_the_log_makes_the_erasure_say_so(database, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_wipe, "WAIT_SECONDS", 0.05)
    with closing(sqlite3.connect(tmp_path / "history.db")) as reader:
        with reader:
            add_visits(reader)
        database.wipe()
        rows = reader.execute("SELECT * FROM presence_visits")
        erase(database, USERS[:1])
        with pytest.raises(DatabaseDown, match="a long query"):
            database.wipe()
        rows.close()
        database.wipe()
    assert USERS[0].encode() not in bytes_in(tmp_path)


def test_a_wipe_waits_for_another_workers_checkpoint(database, tmp_path):
    def connect():
        return closing(sqlite3.connect(tmp_path / "history.db", check_same_thread=False))

    checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)"
    with connect() as reader, connect() as worker, connect() as probe, ThreadPoolExecutor() as pool:
        with reader:
            add_visits(reader)
        database.wipe()
        rows = reader.execute("SELECT * FROM presence_visits")
        erase(database, USERS[:1])
        held_up = pool.submit(worker.execute, checkpoint)
        while not probe.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()[0]:
            if held_up.done():
                held_up = pool.submit(worker.execute, checkpoint)
        wiped = pool.submit(database.wipe)
        assert not wait([wiped], timeout=0.2).done
        rows.close()
        wiped.result()
    assert USERS[0].encode() not in bytes_in(tmp_path)


async def test_erasures_that_come_together_are_each_complete(serve, operator, room, tmp_path):
    api, users = operator(serve(workers=2)), USERS[:12]
    for user in users:
        (await api.post(f"/v1/rooms/{room}/views", json={"viewer": user})).raise_for_status()
    await api.sees(f"/v1/rooms/{room}/stats", pv=len(users))
    assert all(user.encode() in bytes_in(tmp_path) for user in users)

    async def is_erased(user):
        (await api.delete(f"/v1/viewers/{user}")).raise_for_status()
        return user.encode() not in bytes_in(tmp_path)

    assert all(await asyncio.gather(*map(is_erased, users)))


def test_a_file_that_is_shared_with_an_application_stays_as_it_was(database, tmp_path):
    with closing(sqlite3.connect(tmp_path / "history.db")) as application:
        application.create_collation("backwards", lambda a, b: (a < b) - (a > b))
        application.executescript("""
            PRAGMA user_version = 7;
            CREATE TABLE people (name TEXT COLLATE backwards UNIQUE);
            INSERT INTO people VALUES ('ann'), ('bob');
        """)
        database.look_after()
        assert application.execute("PRAGMA user_version").fetchone() == (7,)


def test_the_mode_of_an_existing_file_is_the_operators(database, tmp_path):
    (tmp_path / "history.db").chmod(0o640)
    database.open()
    for name in ("history.db", "history.db-wal", "history.db-shm"):
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o640
