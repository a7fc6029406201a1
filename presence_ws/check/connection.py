"""Whether anything listens at a URL, and whether its certificate is trusted."""

import asyncio
import socket
import ssl
from typing import NamedTuple

from presence_ws.certificates import STRICT_CHECKS, FaultKind, certificate_fault
from presence_ws.check.results import Finding, fault, not_checked, ok
from presence_ws.check.urls import BaseUrl
from presence_ws.core.errors import StartupError

_REMEDIES: dict[FaultKind, str] = {
    "dates": "renew the certificate and reload the proxy, or correct this machine's clock",
    "name": "use a name that the certificate has, or get one for this name",
    "authority": (
        "serve the full chain of a certificate that browsers trust; for a private authority, "
        "give its certificate as --ca-file"
    ),
    "unfit": "issue the certificate, or its authority's, again without that fault",
}
# What OpenSSL makes of a plain HTTP answer, which differs between its versions.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


class Reached(NamedTuple):
    base: BaseUrl  # with the scheme that its port speaks, if none was typed
    connection: Finding
    certificate: Finding = not_checked("there is no connection")
    remote: str = ""

    @property
    def fault(self) -> Finding | None:
        return next((each for each in (self.connection, self.certificate) if each.remedy), None)


def tls_context(ca_file: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.verify_flags &= ~STRICT_CHECKS
    if ca_file is not None:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            cause = (
                "holds no PEM certificate" if isinstance(error, ssl.SSLError) else "cannot be read"
            )
            raise StartupError(f"--ca-file names {ca_file!r}, which {cause}") from None
    return context


async def reach(base: BaseUrl, tls: ssl.SSLContext, timeout: float) -> Reached:
    where = f"{base.host} port {base.port}"
    try:
        async with asyncio.timeout(timeout):
            _, writer = await asyncio.open_connection(base.host, base.port)
    except TimeoutError:
        remedy = "open the port in the firewall, and check where the name points"
        return Reached(base, fault(f"{where} does not answer within {timeout:g} s", remedy))
    except socket.gaierror:
        remedy = "correct the name, or its DNS record"
        return Reached(base, fault(f"the name {base.host} does not resolve", remedy))
    except OSError as error:
        remedy = (
            "start the proxy or the server, or correct the port; without --host 0.0.0.0 a server "
            "listens on loopback only"
        )
        return Reached(base, fault(f"nothing listens at {where} ({error})", remedy))
    try:
        remote = (writer.get_extra_info("peername") or [""])[0]
        base, certificate = await _shake_hands(writer, base, tls, timeout)
    finally:
        writer.transport.abort()
    return Reached(base, ok(f"{where} takes connections"), certificate, remote)


async def _shake_hands(
    writer: asyncio.StreamWriter, base: BaseUrl, tls: ssl.SSLContext, timeout: float
) -> tuple[BaseUrl, Finding]:
    plain = not_checked("this is plain HTTP, which a page on HTTPS cannot use")
    if not base.is_tls:
        return base, plain
    try:
        async with asyncio.timeout(timeout):
            await writer.start_tls(tls, server_hostname=base.host)
    except TimeoutError:
        remedy = "correct the port, or see the proxy's log; on a slow link, raise --timeout"
        return base, fault(f"no TLS handshake within {timeout:g} s", remedy)
    except OSError as error:
        if found := certificate_fault(error):
            return base, fault(f"not trusted: {found.text}", _REMEDIES[found.kind])
        reason = getattr(error, "reason", None) or type(error).__name__
        if reason not in _NOT_TLS:
            remedy = "give the proxy a certificate for this name, and TLS 1.2 or later"
            return base, fault(f"the TLS handshake failed ({reason})", remedy)
        if base.may_be_plain:
            return base.without_tls(), plain
        remedy = "write http://, or put a proxy in front for TLS: the server has none of its own"
        return base, fault("this port does not speak TLS", remedy)
    until = writer.get_extra_info("peercert")["notAfter"]
    return base, ok(f"trusted for {base.host} until {until}")
