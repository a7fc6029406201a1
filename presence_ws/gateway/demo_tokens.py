"""Tokens for the demo's visitors.

Anybody may ask for one, so a good signature proves little. What such a token allows is therefore
fixed where it is read, whatever it says: a visitor's id, the demo's rooms, and nobody to watch.
"""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import jwt
from jwt.utils import base64url_encode

from presence_ws.core.errors import Refusal
from presence_ws.settings.demo import DEMO_PREFIX, DEMO_ROOMS

KEY_ID = "presence-demo"
LIFETIME = 600
MAX_TOKEN_BYTES = 2048

_HEADER = base64url_encode(f'{{"alg":"HS256","kid":"{KEY_ID}","typ":"JWT"}}'.encode()).decode()
_ID_BYTES = 10
_VISITOR = re.compile(f"{DEMO_PREFIX}[0-9a-f]{{{2 * _ID_BYTES}}}")


@cache
def signing_key(api_key: str) -> bytes:
    """From the API key, which all nodes share. Slow, so that a token is no help in guessing it."""
    return hashlib.scrypt(api_key.encode(), salt=KEY_ID.encode(), n=2**14, r=8, p=1, dklen=32)


def visitor_id(secret: str) -> str:
    """`secret` is the browser's own. Others see only this digest, so cannot take its place."""
    return DEMO_PREFIX + hashlib.blake2b(secret.encode(), digest_size=_ID_BYTES).hexdigest()


def is_demo_token(token: str) -> bool:
    """By its header alone, which keeps it apart from the operator's keys, audience and issuer."""
    return token.startswith(_HEADER)


class DemoTokens:
    def __init__(self, api_keys: Sequence[str]) -> None:
        self._keys = [signing_key(key) for key in api_keys]

    def sign(self, visitor: str, name: str, now: float) -> str:
        claims = {"sub": visitor, "exp": round(now + LIFETIME), "info": {"name": name}}
        return jwt.encode(claims, self._keys[0], "HS256", headers={"kid": KEY_ID})

    def confined_claims(self, token: str) -> dict[str, Any]:
        """The claims to go by. The caller checks `exp` and `info`, as for any token."""
        claims = self._signed_claims(token)
        visitor = claims.get("sub")
        if not isinstance(visitor, str) or not _VISITOR.fullmatch(visitor):
            raise Refusal("token_invalid", "a demo token can only name a visitor of the demo")
        return {
            "sub": visitor,
            "exp": claims.get("exp"),
            "info": claims.get("info"),
            "room_globs": [DEMO_ROOMS],
        }

    def _signed_claims(self, token: str) -> dict[str, Any]:
        if len(token) <= MAX_TOKEN_BYTES and token.isascii():
            for key in self._keys:
                with suppress(jwt.InvalidTokenError):
                    return jwt.decode(token, key, ["HS256"], options={"verify_exp": False})
        reason = "this node did not sign the demo token; all nodes need the same --api-key"
        raise Refusal("token_invalid", reason)
