"""A key set or a receiver that misbehaves costs a warning, never the node."""

import asyncio
import ssl

import pytest

from presence_ws.core.errors import StartupError
from presence_ws.gateway.key_set import KeySet
from presence_ws.webhooks.endpoint import DeliveryFailed, WebhookEndpoint
from tests.cluster.test_tls import pem  # noqa: F401
from tests.support import eventually
from tests.webhooks.receiver import SECRET

pytestmark = pytest.mark.without_history


@pytest.fixture
async def demanding_url(pem):  # noqa: F811
    """Wants a client certificate. In TLS 1.3 a client learns that only when it reads."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    context.load_cert_chain(pem)
    context.verify_mode = ssl.CERT_REQUIRED

    async def refuse(reader, writer):
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = context.wrap_bio(incoming, outgoing, server_side=True)
        while data := await reader.read(65536):
            incoming.write(data)
            try:
                tls.do_handshake()
            except ssl.SSLError:
                writer.write(outgoing.read())
        writer.close()

    server = await asyncio.start_server(refuse, "127.0.0.1", 0)
    yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/hidden"
    server.close()


async def test_a_tls_alert_after_the_handshake(serve, join, room, demanding_url, pem):  # noqa: F811
    hooks = {"webhook_url": demanding_url, "webhook_secret": SECRET, "webhook_event": "*"}
    server = serve(
        jwks_url=demanding_url,
        jwt_audience="site",
        guest_room="*",
        database="none",
        env={"SSL_CERT_FILE": str(pem)},
        **hooks,
    )
    await eventually(lambda: "Cannot use --jwks-url" in server.log or not server.running)
    assert server.running
    await (await join(server, room)).sees(1)
    await eventually(lambda: "is failing and will be retried" in server.log)
    assert "hidden" not in server.log


async def test_a_private_authority_is_named_with_its_remedy(demanding_url, monkeypatch, caplog):
    monkeypatch.setenv("NO_PROXY", "*")
    await KeySet(demanding_url).refresh()
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text and "SSL_CERT_FILE" in caplog.text
    assert "hidden" not in caplog.text

    endpoint = WebhookEndpoint(demanding_url, SECRET)
    with pytest.raises(DeliveryFailed, match="SSL_CERT_FILE"):
        await endpoint.post(b"{}")
    await endpoint.close()


def test_a_host_that_cannot_be_requested_is_named_at_start():
    with pytest.raises(StartupError, match="--jwks-url is not a valid URL"):
        KeySet("http://xn--/")
    with pytest.raises(StartupError, match="--webhook-url is not a valid URL"):
        WebhookEndpoint("http://xn--/", SECRET)
