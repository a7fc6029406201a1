"""Addresses are counted by a keyed digest, so that nothing in Redis leads back to one.

Without a key, anybody who read Redis's files could try all of IPv4 in an hour. The secret is kept
in SQL and never reaches Redis, so all nodes agree on it whatever their API keys are.
"""

import hashlib
import secrets
from collections.abc import Sequence

# With no history, addresses are not counted. The hub takes any text for a page view.
UNCOUNTED = "-"
SECRET_BYTES = 32


def first_secret(api_keys: Sequence[str]) -> bytes:
    """What a new database stores, and what a node uses until its database has answered.

    Slow on purpose: whoever reads the database can test guesses at the API key against it.
    """
    if not api_keys:
        return secrets.token_bytes(SECRET_BYTES)
    salt = b"presence-ws addresses"
    return hashlib.scrypt(api_keys[0].encode(), salt=salt, n=2**14, r=8, p=1, dklen=SECRET_BYTES)


class AddressDigests:
    def __init__(self) -> None:
        self.secret: bytes | None = None

    def of(self, address: str) -> str:
        if self.secret is None:
            return UNCOUNTED
        return hashlib.blake2b(address.encode(), key=self.secret, digest_size=8).hexdigest()
