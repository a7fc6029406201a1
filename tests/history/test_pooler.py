"""PostgreSQL behind PgBouncer in transaction mode, where sessions are shared with strangers."""

import os
import shutil

import psycopg
import pytest

from loadtest.rig.process import HOST, Process


class PgBouncer(Process):
    def __init__(self, postgresql):
        self._program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if not self._program:
            pytest.skip("needs pgbouncer on PATH")
        super().__init__()
        (self.folder / "users").write_text(f'"{postgresql.user}" ""')
        # It refuses to run as root.
        user = "user = nobody" if os.geteuid() == 0 else ""
        self.folder.chmod(0o755)
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={HOST} port={postgresql.port}\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {self.folder}/users\n{user}\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )

    def command(self):
        return [self._program, str(self.folder / "pgbouncer.ini")]


@pytest.fixture
def database(postgresql):
    with PgBouncer(postgresql) as pooler:
        yield postgresql.new_database().replace(f":{postgresql.port}/", f":{pooler.port}/")


async def test_history_works_and_leaves_nothing_in_the_sessions(open_harness, database):
    # Both of the pooler's sessions are opened, and it then takes them in turn.
    with psycopg.connect(database) as one, psycopg.connect(database) as other:
        one.execute("SELECT 1")
        other.execute("SELECT 1")
    harness = await open_harness()
    for number in range(8):
        await harness.join("show", f"user{number}", f"guest:{number}")
        assert await harness.archive() == {}
        assert harness.stats("show")["pv"] == len(harness.present("show")) == 2 * (number + 1)

    leftovers = """
        SELECT name FROM pg_settings WHERE source = 'session' AND name LIKE '%timeout'
        UNION ALL SELECT name FROM pg_prepared_statements
        UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    """
    with psycopg.connect(database) as one, psycopg.connect(database) as other:
        assert one.execute(leftovers).fetchall() == other.execute(leftovers).fetchall() == []
