"""Signed tokens: who a viewer is, and which rooms they may enter.

PyJWT checks signatures, but `jwt.decode` is not used. It inspects the key anew for each token,
which costs more than the signature, and its rules for `sub`, `iat`, `exp` and `aud` are not ours.
"""

import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jwt
import orjson
from jwt.algorithms import get_default_algorithms
from jwt.utils import base64url_decode

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import room_name, user_id
from presence_ws.gateway.keys import DEMAND_GAP, SECRET_BYTES, Key, KeySet, configured_key
from presence_ws.settings import Settings

MAX_TOKEN_BYTES = 16 * 1024
CLOCK_SKEW = 60

# Later than the year 5000 in seconds, and earlier than 1974 in milliseconds.
_MILLISECONDS = 10**11
_ALGORITHMS = get_default_algorithms()
# RFC 9864 names EdDSA after its curves.
_ALGORITHMS |= dict.fromkeys(("Ed25519", "Ed448"), _ALGORITHMS["EdDSA"])
_SHAPE = re.compile(r"([\w-]+={0,2})\.([\w-]+={0,2})\.([\w-]+={0,2})", re.ASCII)


class Claims(NamedTuple):
    viewer: str
    rooms: frozenset[str] | None


class KeysNeeded(Exception):
    """The token's key may be new. Await `refresh()`, then verify again with `final=True`."""


def mint(secret: str, user: str, rooms: Sequence[str] | None, ttl: float, **extra: str) -> str:
    claims: dict[str, object] = {**extra, "sub": user_id(user), "exp": round(time.time() + ttl)}
    if rooms:
        claims["rooms"] = [room_name(room) for room in rooms]
    return jwt.encode(claims, secret, algorithm="HS256")


class TokenVerifier:
    def __init__(self, settings: Settings) -> None:
        self._keys = [configured_key(text) for text in settings.jwt_key]
        self._key_set = KeySet(settings.jwks_url) if settings.jwks_url else None
        self._audience = settings.jwt_audience
        self._issuer = settings.jwt_issuer

    def verify(self, token: str, final: bool = False) -> Claims:
        if not self._keys and self._key_set is None:
            raise _invalid("this server takes no tokens: it has no --jwt-key or --jwks-url")
        if len(token) > MAX_TOKEN_BYTES:
            raise _invalid(f"the token is over {MAX_TOKEN_BYTES // 1024} KiB")
        parts = _SHAPE.fullmatch(token)
        if not parts:
            raise _invalid("the token is not a signed JWT")
        try:
            header, payload, signature = map(base64url_decode, parts.groups())
        except ValueError:
            raise _invalid("the token is not a signed JWT") from None
        signed = token[: parts.end(2)].encode()
        self._check_signature(_json_object(header, "header"), signed, signature, final)
        claims = _json_object(payload, "payload")
        self._check_parties(claims)
        _check_times(claims, time.time())
        return Claims(_viewer(claims), _rooms(claims))

    async def refresh(self) -> None:
        if self._key_set:
            await self._key_set.refresh()

    async def run(self) -> None:
        """Keep the key set fresh until cancelled. Returns at once if there is none."""
        if self._key_set:
            await self._key_set.run()

    def _check_signature(
        self, header: dict[str, Any], signed: bytes, signature: bytes, final: bool
    ) -> None:
        algorithm, key_id = header.get("alg"), header.get("kid")
        if not isinstance(algorithm, str) or algorithm not in _ALGORITHMS:
            raise _invalid("the token's alg is not supported")
        if "crit" in header:
            raise _invalid("the token needs extensions (crit) that are not supported")

        def signed_by(key: Key) -> bool:
            return algorithm in key.algorithms and _ALGORITHMS[algorithm].verify(
                signed, key.material, signature
            )

        if any(map(signed_by, self._keys)):
            return
        candidates = self._keys
        if self._key_set and not algorithm.startswith("HS"):
            published = [key for key in self._key_set.keys if key_id in (None, key.id)]
            if any(map(signed_by, published)):
                return
            # Not only for an unknown id: some issuers give no ids, or keep one across keys.
            if not final and self._key_set.may_refresh():
                raise KeysNeeded
            if not published and self._key_set.failure:
                reason = "the server cannot get the key set that would check this token"
                raise Refusal("keys_unavailable", reason, retry_after=round(DEMAND_GAP))
            candidates = candidates + published
        if any(algorithm in key.algorithms for key in candidates):
            raise _invalid("the token's signature does not match the server's keys")
        size = SECRET_BYTES.get(algorithm)
        hint = f": that takes a --jwt-key secret of {size} bytes or more" if size else ""
        raise _invalid(f"the server has no {algorithm} key for this token{hint}")

    def _check_parties(self, claims: dict[str, Any]) -> None:
        if self._issuer and claims.get("iss") != self._issuer:
            raise _invalid("the token's iss is not the server's --jwt-issuer")
        if self._audience:
            audience = claims.get("aud")
            if self._audience not in (audience if isinstance(audience, list) else [audience]):
                raise _invalid("the token's aud is not the server's --jwt-audience")


def _invalid(message: str) -> Refusal:
    return Refusal("token_invalid", message)


def _json_object(data: bytes, part: str) -> dict[str, Any]:
    try:
        value = orjson.loads(data)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise _invalid(f"the token's {part} is not a JSON object in valid UTF-8")
    return value


def _check_times(claims: dict[str, Any], now: float) -> None:
    expires: Any = claims.get("exp")
    starts = claims.get("nbf", 0)
    if type(expires) not in (int, float):
        raise _invalid("the token needs exp, a number of seconds since 1970")
    if expires >= _MILLISECONDS:
        raise _invalid("the token's exp is in milliseconds; it must be in seconds since 1970")
    if expires <= now:
        raise Refusal("token_expired", "the token has expired")
    if type(starts) not in (int, float) or starts > now + CLOCK_SKEW:
        raise _invalid("the token's nbf is not a time in the past, in seconds since 1970")


def _viewer(claims: dict[str, Any]) -> str:
    if "sub" not in claims:
        raise _invalid("the token needs sub, the user's id")
    # An integer beyond 64 bits is loaded as a float, so it is refused rather than rounded.
    try:
        return user_id(claims["sub"])
    except Refusal as refusal:
        raise _invalid(f"the token's sub is wrong: {refusal.message}") from None


def _rooms(claims: dict[str, Any]) -> frozenset[str] | None:
    rooms = claims.get("rooms")
    if rooms is None:
        return None
    if not isinstance(rooms, list) or any(type(room) not in (str, int) for room in rooms):
        raise _invalid("the token's rooms must be a list of names")
    try:
        return frozenset(room_name(str(room)) for room in rooms)
    except Refusal as refusal:
        raise _invalid(f"the token's rooms are wrong: {refusal.message}") from None
