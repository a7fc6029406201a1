"""A `--database` URL as a provider gives it works, or gets one line."""

import pytest
from sqlalchemy.exc import OperationalError

from loadtest.rig.databases import MariaDB
from presence_ws.core.errors import StartupError
from presence_ws.history import engines
from presence_ws.settings import Settings
from tests.certificates import self_signed
from tests.support import sql_server


class TlsMariaDB(MariaDB):
    def command(self):
        self.pem = self_signed(self.folder / "server.pem")
        self.stranger = self_signed(self.folder / "stranger.pem")
        return [*super().command(), f"--ssl-cert={self.pem}", f"--ssl-key={self.pem}"]


@pytest.fixture(scope="module")
def tls_mariadb():
    with sql_server(TlsMariaDB) as server:
        yield server


def first_row(url, statement="SELECT 1"):
    engine = engines.make_engine(engines.database_url(Settings(database=url)))
    try:
        with engine.connect() as connection:
            return tuple(connection.exec_driver_sql(statement).one())
    finally:
        engine.dispose()


def mysql_url(server, host, query):
    query = query.format(ca=server.pem, stranger=server.stranger)
    return f"mysql://root@{host}:{server.port}/?{query}"


@pytest.mark.parametrize(
    ("host", "query", "encrypted"),
    [
        ("localhost", "ssl-mode=REQUIRED", True),
        ("localhost", "ssl=true", True),
        ("localhost", "useSSL=true", True),
        ("localhost", "ssl_disabled=false&ssl_verify_cert=false", True),
        ("localhost", "sslMode=VERIFY_CA&ssl-ca={ca}", True),
        ("localhost", "ssl_ca={ca}&ssl_check_hostname=false", True),
        ("localhost", "ssl_ca={ca}&ssl_verify_cert=true&ssl_verify_identity=false", True),
        ("127.0.0.1", "ssl_ca={ca}", True),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert={ca}", True),
        ("127.0.0.1", "ssl-mode=DISABLED", False),
        ("127.0.0.1", "ssl=true&ssl=false", False),
    ],
)
def test_mysql_uses_tls_as_asked(tls_mariadb, host, query, encrypted):
    _, cipher = first_row(mysql_url(tls_mariadb, host, query), "SHOW STATUS LIKE 'Ssl_cipher'")
    assert bool(cipher) is encrypted


@pytest.mark.parametrize(
    ("host", "query"),
    [
        ("localhost", "ssl_ca={ca}"),
        ("localhost", "ssl-mode=VERIFY_IDENTITY&ssl-ca={ca}"),
        ("127.0.0.1", "ssl-mode=VERIFY_CA&ssl-ca={stranger}"),
        ("127.0.0.1", "ssl-mode=REQUIRED&ssl-ca={stranger}"),
        ("127.0.0.1", "sslaccept=strict"),
        ("127.0.0.1", "tls=true"),
    ],
)
def test_mysql_checks_the_certificate_as_asked(tls_mariadb, host, query):
    with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
        first_row(mysql_url(tls_mariadb, host, query))


def test_options_that_would_spoil_history_are_overruled(tls_mariadb):
    url = mysql_url(tls_mariadb, "127.0.0.1", "charset=utf8&autocommit=false")
    url = url.replace("root@", "root:密码@")
    assert first_row(url, "SELECT @@character_set_client, @@autocommit") == ("utf8mb4", 0)


def test_postgresql_takes_other_clients_words(postgresql):
    url = postgresql.url("postgres")
    assert first_row(f"{url}?ssl=false&prepare_threshold=0&application_name=a") == (1,)
    for query in ("ssl=true", "sslmode=no-verify", "ssl-mode=REQUIRED"):
        with pytest.raises(OperationalError, match="SSL was required"):
            first_row(f"{url}?{query}")


@pytest.mark.parametrize(
    ("scheme", "query", "words"),
    [
        ("mysql", "serverTimezone=UTC&parseTime=true", "take: serverTimezone, parseTime; remove"),
        ("mysql", 'ssl={"rejectUnauthorized":true}', "write sslmode="),
        ("mysql", "ssl-ca=/absent.pem", "/absent.pem, which cannot be read"),
        ("mysql", f"ssl_ca={__file__}", "certificate"),
        ("mysql", "compress=true", "compress"),
        ("mysql", "connect_timeout=0", "connect_timeout"),
        ("postgresql", "pgbouncer=true&schema=public", "take: pgbouncer, schema; remove"),
        ("postgresql", "sslmode=always", "write sslmode="),
        ("postgresql", "connect_timeout=soon", "connect_timeout"),
    ],
)
def test_an_option_that_cannot_work_gets_one_line(tls_mariadb, postgresql, scheme, query, words):
    port = (tls_mariadb if scheme == "mysql" else postgresql).port
    with pytest.raises(StartupError, match=words) as refusal:
        first_row(f"{scheme}://u:secret@127.0.0.1:{port}/db?{query}")
    assert "secret" not in str(refusal.value) and "\n" not in str(refusal.value)


def test_half_a_password_is_not_taken_for_the_host():
    with pytest.raises(StartupError, match="%40"):
        engines.database_url(Settings(database="postgresql://u:p@ss@127.0.0.1/db"))
