"""Every TLS client takes an ordinary private authority, which Python 3.13's defaults do not."""

import asyncio
import ssl
from contextlib import asynccontextmanager

import httpx
import pytest

from presence_ws.check.connection import reach, tls_context
from presence_ws.check.urls import base_url
from presence_ws.outbound import describe_failure, http_client
from tests.certificates import from_plain_openssl, self_signed
from tests.cluster.test_link import refusal
from tests.cluster.test_tls import TlsRedis, works
from tests.support import PATIENCE


@asynccontextmanager
async def https_server(pem, authority, monkeypatch):
    async def answer(reader, writer):
        if await reader.read(65536):
            writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(pem)
    server = await asyncio.start_server(answer, "127.0.0.1", 0, ssl=context)
    try:
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()


def redis_url(redis, authority):
    return f"rediss://{redis.tls_address}?ssl_ca_certs={authority}"


async def as_checked(url, authority):
    return await reach(base_url(url), tls_context(str(authority)), PATIENCE)


async def test_an_authority_from_plain_openssl_is_trusted(tmp_path, monkeypatch):
    authority, pem = from_plain_openssl(tmp_path)
    with TlsRedis(pem, "--tls-auth-clients", "no") as redis:
        await works(redis_url(redis, authority))
    async with https_server(pem, authority, monkeypatch) as url, http_client(0) as client:
        assert (await client.get(url)).status_code == 204
        assert (await as_checked(url, authority)).fault is None


def expired(folder):
    return (self_signed(folder / "old.pem", days=-0.5),) * 2


def for_another_name(folder):
    return (self_signed(folder / "other.pem", "other.example"),) * 2


def from_another_authority(folder):
    return self_signed(folder / "stranger.pem"), from_plain_openssl(folder)[1]


def only_for_clients(folder):
    return from_plain_openssl(folder, "clientAuth")


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        (expired, "renew"),
        (for_another_name, "name"),
        (from_another_authority, "authority"),
        (only_for_clients, "again without that fault"),
    ],
)
async def test_each_fault_of_a_certificate_has_its_remedy(tmp_path, monkeypatch, files, remedy):
    authority, pem = files(tmp_path)
    with TlsRedis(pem, "--tls-auth-clients", "no") as redis:
        assert remedy in (await refusal(redis_url(redis, authority))).partition("; ")[2]
    async with https_server(pem, authority, monkeypatch) as url, http_client(0) as client:
        with pytest.raises(httpx.ConnectError) as failure:
            await client.get(url)
        assert remedy in describe_failure(failure.value).partition("; ")[2]
        assert remedy in (await as_checked(url, authority)).fault.remedy
