"""Signed tokens: whether one is genuine, and meant for this server.

PyJWT checks signatures, but `jwt.decode` is not used. It inspects the key anew for each token,
which costs more than the signature, and its rules for `sub`, `iat`, `exp` and `aud` are not ours.
"""

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jwt
import orjson
from jwt.algorithms import get_default_algorithms
from jwt.utils import base64url_decode

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import room_name, user_id
from presence_ws.gateway.claims import Claims, invalid_token, read_claims
from presence_ws.gateway.demo_tokens import DemoTokens, is_demo_token
from presence_ws.gateway.key_set import DEMAND_GAP, SECRET_BYTES, Key, KeySet, configured_key
from presence_ws.settings import Settings

MAX_TOKEN_BYTES = 16 * 1024
HEADERS_CACHED = 8

_ALGORITHMS = get_default_algorithms()
# RFC 9864 names EdDSA after its curves.
_ALGORITHMS |= dict.fromkeys(("Ed25519", "Ed448"), _ALGORITHMS["EdDSA"])
_SHAPE = re.compile(r"([\w-]+={0,2})\.([\w-]+={0,2})\.([\w-]+={0,2})", re.ASCII)
# The last two stand for `aud` where there is none, as in Cognito's and Clerk's tokens.
_AUDIENCES = ("aud", "client_id", "azp")
_NOTICE_TYPES = ("logout+jwt", "secevent+jwt")


class KeysNeeded(Exception):
    """The token's key may be new. Await `refresh()`, then verify again with `final=True`."""


def mint(secret: str, user: str, rooms: Sequence[str] | None, ttl: float, **extra: object) -> str:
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
        self._demo = DemoTokens(settings.api_key) if settings.demo else None

    def verify(self, token: str, final: bool = False) -> Claims:
        if self._demo and is_demo_token(token):
            return replace(read_claims(self._demo.confined_claims(token)), is_demo=True)
        if not self._keys and self._key_set is None:
            raise invalid_token("this server takes no tokens: it has no --jwt-key or --jwks-url")
        if len(token) > MAX_TOKEN_BYTES:
            raise invalid_token(f"the token is over {MAX_TOKEN_BYTES // 1024} KiB")
        parts = _SHAPE.fullmatch(token)
        if not parts:
            raise invalid_token("the token is not a signed JWT")
        try:
            payload, signature = base64url_decode(parts[2]), base64url_decode(parts[3])
            fields = _header(parts[1])
        except ValueError:
            raise invalid_token("the token is not a signed JWT") from None
        signed = token[: parts.end(2)].encode()
        self._check_signature(fields, signed, signature, final)
        claims = _json_object(payload, "payload")
        _check_purpose(fields, claims)
        self._check_parties(claims)
        return read_claims(claims)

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
            raise invalid_token("the token's alg is not supported")
        if "crit" in header:
            raise invalid_token("the token needs extensions (crit) that are not supported")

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
            raise invalid_token("the token's signature does not match the server's keys")
        size = SECRET_BYTES.get(algorithm)
        hint = f": that takes a --jwt-key secret of {size} bytes or more" if size else ""
        raise invalid_token(f"the server has no {algorithm} key for this token{hint}")

    def _check_parties(self, claims: dict[str, Any]) -> None:
        if self._issuer and claims.get("iss") != self._issuer:
            raise invalid_token("the token's iss is not the server's --jwt-issuer")
        named = [claim for claim in _AUDIENCES if claims.get(claim) not in (None, [])]
        if "aud" in named:
            named = ["aud"]
        if self._audience is None:
            if named:
                raise invalid_token(
                    f"the token has {named[0]}, and so is meant for one audience; "
                    "if that is this server, name it in --jwt-audience"
                )
        elif not any(self._audience in _as_list(claims[claim]) for claim in named):
            claim = named[0] if named else "aud"
            raise invalid_token(f"the token's {claim} is not the server's --jwt-audience")


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _check_purpose(header: dict[str, Any], claims: dict[str, Any]) -> None:
    """A provider signs its notices of logouts and other events as it does tokens."""
    kind, events = header.get("typ"), claims.get("events")
    is_notice = isinstance(kind, str) and kind.lower().endswith(_NOTICE_TYPES)
    # Each event is named by a URI. A site's own claim of that name is not.
    if is_notice or (isinstance(events, dict) and any("://" in name for name in events)):
        raise invalid_token("this is a logout token or another notice, which signs nobody in")


@lru_cache(HEADERS_CACHED)
def _header(encoded: str) -> dict[str, Any]:
    """Cached, since all tokens of one key have the same."""
    return _json_object(base64url_decode(encoded), "header")


def _json_object(data: bytes, part: str) -> dict[str, Any]:
    try:
        value = orjson.loads(data)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise invalid_token(f"the token's {part} is not a JSON object in valid UTF-8")
    return value
