"""The text of an echo ticket: its expiry, a dot, and a signature.

A ticket lets `presence-ws check` ask a viewer's route what address it sees. So strangers learn no
proxy's address, and no operator's key has to go to the public port.
"""

import hmac
import re
from collections.abc import Iterable

# Milliseconds. Enough for a slow check, and for nodes whose clocks differ.
LIFETIME = 10 * 60 * 1000
FORM = re.compile(r"[0-9]{1,15}\.[0-9a-f]{64}")


def sign(secret: bytes, expires: int) -> str:
    return f"{expires}.{hmac.digest(secret, f'echo {expires}'.encode(), 'sha256').hex()}"


def is_valid(ticket: str, known_secrets: Iterable[bytes], now: int) -> bool:
    if not FORM.fullmatch(ticket):
        return False
    expires = int(ticket.partition(".")[0])
    signed = (sign(secret, expires) for secret in known_secrets)
    return now < expires and any(hmac.compare_digest(ticket, each) for each in signed)
