import asyncio
import datetime
import json
import ssl
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from loadtest.crowd import Crowd, CrowdOptions
from loadtest.rig import Proxy, free_port
from tests.support import PATIENCE, eventually

pytestmark = pytest.mark.without_history

SECRET = "a-secret-of-thirty-two-bytes-or-more"


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(jwt_key=SECRET, guest_room="*", counter="likes")


async def swarm(*arguments, wrapper=()):
    process = await asyncio.create_subprocess_exec(
        *(*wrapper, sys.executable, "-m", "loadtest", "swarm", *map(str, arguments)),
        cwd=Path(__file__).parents[2],
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    out, err = await process.communicate()
    return process.returncode, out.decode(), err.decode()


async def test_a_churning_swarm_over_two_processes_is_exact(server):
    status, out, err = await swarm(
        *(server.url, "--viewers=200", "--rooms=5", "--zipf", "--processes=2"),
        *("--churn=40", "--likes=50", "--duration=1", f"--jwt-key={SECRET}", "--json"),
    )
    assert status == 0, out + err
    report = json.loads(out)
    assert (report["exact"], report["failures"], report["rooms"]) == (True, {}, 5)
    assert report["likes"] > 0
    assert report["timed_joins"] > 0
    assert 0 < report["push_delay_p50_ms"] <= report["push_delay_p99_ms"]


async def test_a_wrong_count_fails_the_run(server, join, room):
    stranger = await join(server, room)
    await stranger.sees(1)
    status, out, _ = await swarm(
        server.url, f"--room={room}", "--viewers=5", "--duration=0", "--settle=0.3"
    )
    assert status == 1
    assert "WRONG" in out
    assert "FAILED" in out


async def test_a_refusal_fails_the_run_by_name(server):
    status, out, _ = await swarm(server.url, "--viewers=3", f"--jwt-key=not-{SECRET}")
    assert status == 1
    assert "close 4401 token_invalid. Give an HS256 --jwt-key" in out


async def test_an_absent_server_gives_failures():
    async with Crowd(CrowdOptions([f"ws://127.0.0.1:{free_port()}"])) as crowd:
        await crowd.join(["a"] * 3)
        assert (await crowd.totals()).failures == {"ConnectionRefusedError": 3}


async def test_a_dropped_viewer_comes_back_as_the_same_person(server, room):
    counts = []
    with Proxy(server.port) as proxy:
        crowd_options = CrowdOptions([f"ws://{proxy.address}"], reconnect=True, retry_within=0.05)
        async with Crowd(crowd_options, lambda _, count: counts.append(count)) as crowd:
            await crowd.join([room] * 10)
            proxy.cut()

            async def all_are_back():
                return (await crowd.totals()).reconnects == 10

            await eventually(all_are_back)
            assert (await crowd.settle(PATIENCE)).exact
            assert proxy.connections(b"resume=1") == 10
            assert not (await crowd.totals()).failures
    assert max(count.recent for count in counts) == 10


def self_signed(path, host="localhost"):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN={host}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    return str(path)


async def test_tls_is_verified_against_the_ca_file(server, room, tmp_path):
    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(4096):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    pem, port = self_signed(tmp_path / "localhost.pem"), free_port()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pem)
    async with await asyncio.start_server(relay, "127.0.0.1", port, ssl=tls):
        async with Crowd(CrowdOptions([f"wss://localhost:{port}"], ca_file=pem)) as crowd:
            await crowd.join([room] * 3)
            verdict = await crowd.settle(PATIENCE)
            assert (verdict.viewers, verdict.exact) == (3, True)
        async with Crowd(CrowdOptions([f"wss://localhost:{port}"])) as crowd:
            await crowd.join([room])
            assert (await crowd.totals()).failures == {"SSLCertVerificationError": 1}
