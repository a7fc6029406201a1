"""Lets nodes find out whether they have the same secrets, without giving one away.

Nodes compare digests, in Redis. People are shown only fingerprints, which cannot test a guess.
"""

import hashlib
import hmac

# By kind of secret.
Digests = dict[str, list[str]]


def digest(secret: str, prefix: str) -> str:
    """Slow and short, in case a copy of Redis gets out. It takes about 10 ms."""
    salt = f"presence-ws digests {prefix}".encode()
    return hashlib.scrypt(secret.encode(), salt=salt, n=2**12, r=8, p=1, dklen=4).hex()


def fingerprints(digests: Digests, mask: str) -> dict[str, list[str]]:
    """`mask` is random, and is never shown."""
    return {
        kind: [hmac.digest(mask.encode(), each.encode(), "sha256")[:4].hex() for each in of_kind]
        for kind, of_kind in digests.items()
    }
