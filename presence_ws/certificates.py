"""What every TLS client of ours accepts, and why a handshake failed."""

import ssl
from typing import Literal, NamedTuple

# From Python 3.13 on this is the default, and refuses private authorities that browsers, curl and
# Redis accept, such as one from plain `openssl req -x509`. Clients clear it.
STRICT_CHECKS = ssl.VERIFY_X509_STRICT

# "unfit" is all else, such as a key that is too weak, or a certificate that is not for servers.
FaultKind = Literal["dates", "name", "authority", "unfit"]

# By OpenSSL's X509_V_ERR numbers. Its words for them differ between versions.
_KINDS: dict[FaultKind, tuple[int, ...]] = {
    "dates": (9, 10),
    "name": (62, 64),
    "authority": (2, 7, 18, 19, 20, 21),
}


class CertificateFault(NamedTuple):
    kind: FaultKind
    text: str  # OpenSSL's words, for people only


def tls_error(error: BaseException | None) -> ssl.SSLError | None:
    """The one that led to `error`. Libraries raise errors of their own in its place."""
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return error


def certificate_fault(error: BaseException) -> CertificateFault | None:
    """None unless it was the server's certificate that we refused."""
    cause = tls_error(error)
    if not isinstance(cause, ssl.SSLCertVerificationError):
        return None
    for kind, codes in _KINDS.items():
        if cause.verify_code in codes:
            return CertificateFault(kind, cause.verify_message)
    return CertificateFault("unfit", cause.verify_message)
