"""The text of a scoped key: `psk_`, its scope and expiry as JSON, a dot, and a signature.

It has one dot, so it is never a JWT. It is signed with a secret that is derived from an API key,
so it needs no storage and ends with that key.
"""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Iterable
from typing import NamedTuple

import orjson

from presence_ws.core import globs
from presence_ws.keys.scopes import Scope

PREFIX = "psk_"
# Proxies commonly refuse a header line of over 8 KiB.
MAX_LENGTH = 7000
LONGEST_TTL = 3660 * 86400


class ScopeTooLarge(ValueError):
    """The key would not fit in a header, or its globs would take too long to match."""


class ScopedKey(NamedTuple):
    scope: Scope
    expires: int  # milliseconds since 1970


def derive_secret(api_key: str) -> bytes:
    """Slow on purpose. With a signature or a fingerprint, anybody can test guesses at the API key.

    The salt is fixed, or each made-up key that a node is sent would cost it a derivation.
    """
    salt = b"presence-ws scoped keys"
    return hashlib.scrypt(api_key.encode(), salt=salt, n=2**15, r=8, p=1, maxmem=2**26, dklen=32)


def fingerprint(secret: bytes, scoped_key: str = "") -> str:
    """Names an API key in the log, or a scoped key that it made."""
    return hmac.digest(secret, f"fingerprint {scoped_key}".encode(), "sha256")[:4].hex()


def sign(secret: bytes, key: ScopedKey) -> str:
    if excess := globs.excess(key.scope.room_globs):
        raise ScopeTooLarge(excess)
    # The nonce gives two holders of one scope different fingerprints.
    fields = {**key.scope.fields(), "expires": key.expires, "nonce": secrets.token_urlsafe(6)}
    body = PREFIX + _encode(orjson.dumps(fields))
    text = f"{body}.{_signature(secret, body)}"
    if len(text) > MAX_LENGTH:
        raise ScopeTooLarge(
            f"the key would have {len(text):,} characters, and may have {MAX_LENGTH:,}; "
            "name fewer rooms, or use a glob"
        )
    return text


def verify(text: str, known_secrets: Iterable[bytes]) -> tuple[ScopedKey, bytes] | None:
    """The key, expired or not, and the secret that signed it. Nothing unsigned is parsed."""
    body, _, signature = text.rpartition(".")
    for secret in known_secrets:
        if hmac.compare_digest(signature.encode(), _signature(secret, body).encode()):
            fields = orjson.loads(base64.urlsafe_b64decode(body.removeprefix(PREFIX) + "=="))
            scope = Scope.of(fields["rooms"], fields["room_globs"], fields["can"])
            return ScopedKey(scope, fields["expires"]), secret
    return None


def _signature(secret: bytes, body: str) -> str:
    return _encode(hmac.digest(secret, f"signature {body}".encode(), "sha256"))


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
