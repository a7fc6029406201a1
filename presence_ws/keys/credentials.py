"""Reading a request's credentials, and checking the operator's keys."""

import hashlib
import hmac
from collections.abc import Iterable, Mapping


def bearer(authorization: str | None) -> str | None:
    """The Bearer token. Other schemes are ignored: they may be a proxy's, as with Basic."""
    scheme, _, token = (authorization or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def offered_keys(headers: Mapping[str, str]) -> dict[str, str]:
    """By header, in the order to try them. Either may be a proxy's own, and no key of ours."""
    offered = {
        "X-API-Key": headers.get("x-api-key", "").strip() or None,
        "Authorization": bearer(headers.get("authorization")),
    }
    return {header: key for header, key in offered.items() if key is not None}


def is_among(offered: str, keys: Iterable[str]) -> bool:
    """In constant time: digests hide a key's length, and the sum hides which key matched."""
    digest = hashlib.sha256(offered.encode()).digest()
    return sum(hmac.compare_digest(digest, hashlib.sha256(k.encode()).digest()) for k in keys) > 0
