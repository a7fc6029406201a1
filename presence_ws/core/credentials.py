"""Reading a request's credentials, and checking the operator's keys."""

import hashlib
import hmac
from collections.abc import Iterable, Mapping


def bearer(authorization: str | None) -> str | None:
    """The Bearer token. Other schemes are ignored: they may be a proxy's, as with Basic."""
    scheme, _, token = (authorization or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def operator_key(headers: Mapping[str, str]) -> str | None:
    """X-API-Key comes first: it is for those whose proxy uses Authorization itself."""
    return headers.get("x-api-key", "").strip() or bearer(headers.get("authorization"))


def is_among(offered: str, keys: Iterable[str]) -> bool:
    """In constant time: digests hide a key's length, and the sum hides which key matched."""
    digest = hashlib.sha256(offered.encode()).digest()
    return sum(hmac.compare_digest(digest, hashlib.sha256(k.encode()).digest()) for k in keys) > 0
