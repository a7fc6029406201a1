"""Real PostgreSQL and MariaDB servers on loopback, each with a new database for every test."""

import glob
import os
import pwd
import secrets
import shutil
import subprocess

import pytest
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import OperationalError

from loadtest.rig.process import HOST, Process


def _program(name, folders):
    path = os.pathsep.join([os.environ["PATH"], *sorted(glob.glob(folders), reverse=True)])
    return shutil.which(name, path=path) or pytest.skip(f"needs {name} on PATH")


class SqlServer(Process):
    scheme = driver = user = admin_database = ""

    def url(self, database, driver=""):
        return f"{self.scheme}{driver}://{self.user}@{HOST}:{self.port}/{database}"

    def execute(self, statement):
        url = self.url(self.admin_database, f"+{self.driver}")
        engine = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT")
        with engine.connect() as connection:
            connection.exec_driver_sql(statement)

    def is_ready(self):
        try:
            self.execute("SELECT 1")
        except OperationalError:
            return False
        return True

    def new_database(self):
        name = "t" + secrets.token_hex(6)
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Postgres(SqlServer):
    scheme, driver, user, admin_database = "postgresql", "psycopg", "presence", "postgres"

    def __init__(self):
        initdb, postgres = (
            _program(n, "/usr/lib/postgresql/*/bin") for n in ("initdb", "postgres")
        )
        super().__init__()
        as_user = []
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            ids = [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}"]
            as_user = ["setpriv", *ids, "--clear-groups"]
        data = str(self.folder / "data")
        options = ["-U", self.user, "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [*as_user, initdb, *options, data], check=True, capture_output=True, cwd=self.folder
        )
        place = ["-h", HOST, "-p", str(self.port), "-k", ""]
        self._command = [*as_user, postgres, "-D", data, *place, "-F"]

    def command(self):
        return self._command


class MariaDB(SqlServer):
    """Its own defaults are the awkward ones: latin1, compared without case or trailing spaces."""

    scheme, driver, user = "mysql", "pymysql", "root"

    def __init__(self):
        self._program = _program("mariadbd", "/usr/sbin")
        super().__init__()
        (self.folder / "data").mkdir()

    def command(self):
        return [
            self._program,
            "--no-defaults",
            f"--user={pwd.getpwuid(os.geteuid()).pw_name}",
            f"--datadir={self.folder}/data",
            f"--socket={self.folder}/socket",
            f"--bind-address={HOST}",
            f"--port={self.port}",
            "--skip-grant-tables",
            "--innodb-log-file-size=16M",
            "--innodb-flush-log-at-trx-commit=2",
            "--debug-no-sync",
        ]
