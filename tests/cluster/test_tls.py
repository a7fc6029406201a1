"""TLS and passwords, on each kind of Redis."""

import ipaddress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from loadtest.rig import RedisServer, free_port, wait_until
from loadtest.rig.redis_server import redis_binary
from tests.cluster.test_link import ADD, linked, listening, refusal
from tests.support import eventually

PASSWORD = "p@ss/w:rd?#"


@pytest.fixture
def pem(tmp_path):
    """A self-signed certificate for 127.0.0.1, with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(address, critical=False)
        .sign(key, hashes.SHA256())
    )
    encoding, path = serialization.Encoding.PEM, tmp_path / "redis.pem"
    path.write_bytes(
        certificate.public_bytes(encoding)
        + key.private_bytes(
            encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    )
    return path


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


async def test_sentinel_over_tls(pem):
    with TlsRedis(pem) as redis:
        sentinel = TlsSentinel(pem, "--tls-replication", "yes")
        (sentinel.folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {sentinel.port}\n"
            f"sentinel monitor main 127.0.0.1 {redis.tls_port} 1\n"
        )
        with sentinel:
            await works(f"rediss+sentinel://{sentinel.tls_address}/main{sentinel.query}")
