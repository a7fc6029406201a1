"""Reading an Authorization header, and checking the operator's keys."""

import hashlib
import hmac
from collections.abc import Iterable


def bearer(authorization: str | None) -> str | None:
    """The Bearer token. Other schemes are ignored: they may be a proxy's, as with Basic."""
    scheme, _, token = (authorization or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def is_among(offered: str, keys: Iterable[str]) -> bool:
    """In constant time: digests hide a key's length, and the sum hides which key matched."""
    digest = hashlib.sha256(offered.encode()).digest()
    return sum(hmac.compare_digest(digest, hashlib.sha256(k.encode()).digest()) for k in keys) > 0
