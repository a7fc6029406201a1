"""TLS and passwords, on each kind of Redis."""

import pytest

from loadtest.rig import RedisServer, free_port, wait_until
from loadtest.rig.redis_server import redis_binary
from tests.certificates import self_signed
from tests.cluster.test_link import ADD, linked, listening, refusal
from tests.support import eventually

PASSWORD = "p@ss/w:rd?#"


@pytest.fixture
def pem(tmp_path):
    return self_signed(tmp_path / "redis.pem")


class TlsRedis(RedisServer):
    """The rig keeps its plain port. The TLS port demands a client certificate."""

    def __init__(self, pem, *options, password=PASSWORD):
        self.tls_port = free_port()
        files = (f"--tls-{kind}-file" for kind in ("cert", "key", "ca-cert"))
        tls = [part for flag in files for part in (flag, str(pem))]
        super().__init__("--tls-port", str(self.tls_port), *tls, *options, password=password)
        self.tls_address = f"{self.userinfo}127.0.0.1:{self.tls_port}"
        self.query = f"?ssl_ca_certs={pem}&ssl_certfile={pem}"


class TlsSentinel(TlsRedis):
    def command(self):
        return [redis_binary(), "sentinel.conf", "--sentinel", *self.options]


async def works(url):
    async with linked(url) as link, listening(link, "news") as messages:
        assert await link.run(ADD, ["n"], ["1"]) == 1
        await link.command("PUBLISH", "news", "hello")
        await eventually(lambda: messages)


async def test_a_server_counts_over_tls_and_never_shows_the_password(pem, serve, join, operator):
    with TlsRedis(pem) as redis:
        node = serve(redis=f"rediss://{redis.tls_address}{redis.query}")
        viewer = await join(node, "hall", guest="a")
        await join(node, "hall", guest="b")
        await viewer.sees(2)
    await viewer.sees(stale=True)
    shown = node.log + (await operator(node).get("/readyz")).text
    assert "Redis" in node.log and "p@ss" not in shown and "p%40ss" not in shown


async def test_an_unknown_authority_or_a_wrong_name_is_refused(pem):
    with TlsRedis(pem) as redis:
        assert "ssl_ca_certs" in await refusal(f"rediss://{redis.tls_address}")
        by_name = f"rediss://{redis.tls_address}{redis.query}".replace("127.0.0.1", "localhost")
        assert "mismatch" in await refusal(by_name)
        assert "ssl_check_hostname=false" in await refusal(by_name)
        stranger = self_signed(pem.with_name("stranger.pem"))
        url = f"rediss://{redis.tls_address}?ssl_ca_certs="
        assert "must hold the authority" in await refusal(f"{url}{stranger}")
        assert "must hold PEM" in await refusal(f"{url}{__file__}")
        await works(by_name + "&ssl_check_hostname=False")
        assert "rediss://" in await refusal(f"redis://{redis.tls_address}")
        assert "/absent.pem" in await refusal(
            f"rediss://{redis.tls_address}?ssl_ca_certs=/absent.pem"
        )


async def test_cluster_over_tls(pem):
    options = ("--cluster-enabled", "yes", "--tls-cluster", "yes")
    with TlsRedis(pem, *options, "--cluster-port", str(free_port())) as redis:
        redis.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: "state:ok" in redis.call("CLUSTER", "INFO"), "the Cluster to form")
        await works(f"rediss+cluster://{redis.tls_address}{redis.query}")


async def test_a_cluster_may_announce_addresses_that_its_certificate_lacks(tmp_path):
    pem = self_signed(tmp_path / "redis.pem", "localhost")
    options = ("--cluster-enabled", "yes", "--tls-cluster", "yes")
    announce = ("--cluster-announce-ip", "127.0.0.1", "--cluster-port", str(free_port()))
    with TlsRedis(pem, *options, *announce) as redis:
        redis.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: "state:ok" in redis.call("CLUSTER", "INFO"), "the Cluster to form")
        by_address = f"rediss+cluster://{redis.tls_address}{redis.query}"
        await works(by_address.replace("127.0.0.1", "localhost"))
        assert "mismatch" in await refusal(by_address)


async def test_sentinel_over_tls(pem):
    with TlsRedis(pem) as redis:
        sentinel = TlsSentinel(pem, "--tls-replication", "yes")
        (sentinel.folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {sentinel.port}\n"
            f"sentinel monitor main 127.0.0.1 {redis.tls_port} 1\n"
        )
        with sentinel:
            await works(f"rediss+sentinel://{sentinel.tls_address}/main{sentinel.query}")
