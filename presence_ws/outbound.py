"""The HTTP client for the server's own requests: webhooks and key sets."""

import httpx

from presence_ws import __version__
from presence_ws.certificates import STRICT_CHECKS, FaultKind, certificate_fault
from presence_ws.core.errors import StartupError

# httpx lets a TLS alert through as it is, if it comes after the handshake.
REQUEST_ERRORS = (httpx.HTTPError, OSError)
_CERTIFICATE_REMEDIES: dict[FaultKind, str] = {
    "dates": "renew its certificate, or set this machine's clock",
    "name": "use a name that its certificate has",
    "authority": "for a private authority, set SSL_CERT_FILE to a file that holds its certificate",
    "unfit": "issue its certificate, or its authority's, again without that fault",
}


def request_url(text: str, flag: str) -> httpx.URL:
    """Some hosts fail only as a request is built, so build one at start."""
    try:
        return httpx.Request("GET", text).url
    except (httpx.InvalidURL, ValueError):
        raise StartupError(f"{flag} is not a valid URL; check its host") from None


def describe_failure(error: Exception) -> str:
    """One of REQUEST_ERRORS, in words that are safe to log."""
    # Other errors may quote the server's answer, and that may quote the URL.
    if not isinstance(error, httpx.ConnectError):
        return f"the connection broke ({type(error).__name__})"
    if fault := certificate_fault(error):
        return f"cannot connect ({error}); {_CERTIFICATE_REMEDIES[fault.kind]}"
    return f"cannot connect ({error})"


async def _forget_location(response: httpx.Response) -> None:
    """httpx works out a redirect that it will not follow, and a bad host makes it raise."""
    response.headers.pop("location", None)


def http_client(keep_idle: float) -> httpx.AsyncClient:
    """Callers set one deadline for a whole exchange, since each byte resets httpx's own."""
    try:
        tls = httpx.create_ssl_context()
        tls.verify_flags &= ~STRICT_CHECKS
        return httpx.AsyncClient(
            verify=tls,
            timeout=None,
            follow_redirects=False,
            event_hooks={"response": [_forget_location]},
            limits=httpx.Limits(
                keepalive_expiry=keep_idle, max_keepalive_connections=None if keep_idle else 0
            ),
            headers={"user-agent": f"presence-ws/{__version__}", "accept-encoding": "identity"},
        )
    except (ImportError, ValueError, httpx.InvalidURL):
        raise StartupError(
            "the proxy in ALL_PROXY, HTTP_PROXY or HTTPS_PROXY cannot be used for --webhook-url "
            "or --jwks-url; name an http:// proxy, or set NO_PROXY='*'"
        ) from None
    except OSError as error:
        raise StartupError(
            f"cannot read the trusted certificates ({error}); check SSL_CERT_FILE"
        ) from None
