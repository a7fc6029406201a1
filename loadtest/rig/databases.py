"""Real PostgreSQL and MariaDB servers on loopback."""

import glob
import os
import pwd
import secrets
import shutil
import subprocess
from collections.abc import Sequence

from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import OperationalError

from loadtest.errors import LoadError
from loadtest.rig.process import HOST, Process


class MissingProgram(LoadError):
    pass


def _program(name: str, folders: str = "/usr/lib/postgresql/*/bin") -> str:
    path = os.pathsep.join([os.environ["PATH"], *sorted(glob.glob(folders), reverse=True)])
    if found := shutil.which(name, path=path):
        return found
    raise MissingProgram(f"needs {name} on PATH")


class SqlServer(Process):
    scheme = driver = user = admin_database = ""

    def url(self, database: str, driver: str = "") -> str:
        return f"{self.scheme}{driver}://{self.user}@{HOST}:{self.port}/{database}"

    def execute(self, statement: str) -> None:
        url = self.url(self.admin_database, f"+{self.driver}")
        engine = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT")
        with engine.connect() as connection:
            connection.exec_driver_sql(statement)

    def is_ready(self) -> bool:
        try:
            self.execute("SELECT 1")
        except OperationalError:
            return False
        return True

    def new_database(self) -> str:
        name = "t" + secrets.token_hex(6)
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Postgres(SqlServer):
    scheme, driver, user, admin_database = "postgresql", "psycopg", "presence", "postgres"

    def __init__(self, standby_of: "Postgres | None" = None) -> None:
        maker = _program("pg_basebackup" if standby_of else "initdb")
        postgres = _program("postgres")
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
        if standby_of:
            source = ["-h", HOST, "-p", str(standby_of.port), "-U", self.user]
            options = [*source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        make = [*as_user, maker, *options, "-D", data]
        subprocess.run(make, check=True, capture_output=True, cwd=self.folder)
        place = ["-h", HOST, "-p", str(self.port), "-k", ""]
        self._command = [*as_user, postgres, "-D", data, *place, "-F"]

    def command(self) -> Sequence[str]:
        return self._command


class MariaDB(SqlServer):
    """Its own defaults are the awkward ones: latin1, compared without case or trailing spaces."""

    scheme, driver, user = "mysql", "pymysql", "root"

    def __init__(self) -> None:
        self._program = _program("mariadbd", "/usr/sbin")
        super().__init__()
        (self.folder / "data").mkdir()

    def command(self) -> Sequence[str]:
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
