"""The keys that may sign a token: `--jwt-key` values and the set at `--jwks-url`.

A key's own type decides which algorithms it checks. A token only chooses among those, so a
public key can never be taken for an HS256 secret.
"""

import asyncio
import logging
import time
from typing import Any, NamedTuple

import jwt
import orjson
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from presence_ws.core.errors import StartupError
from presence_ws.outbound import REQUEST_ERRORS, describe_failure, http_client, request_url
from presence_ws.settings.checks import PEM_START

log = logging.getLogger(__name__)

MIN_RSA_BITS = 2048
MAX_SET_BYTES = 256 * 1024
MAX_SET_KEYS = 100
FETCH_TIMEOUT = 5.0
REFRESH_PERIOD = 300.0
RETRY_PERIOD = 10.0
DEMAND_GAP = 5.0

# RFC 7518 wants a secret to be as long as the hash.
SECRET_BYTES = {"HS256": 32, "HS384": 48, "HS512": 64}

_RSA_ALGORITHMS = frozenset({"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"})
_CURVE_ALGORITHMS = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class Key(NamedTuple):
    material: Any
    algorithms: frozenset[str]
    id: str | None = None


def _algorithms_of(public_key: object) -> frozenset[str]:
    if isinstance(public_key, rsa.RSAPublicKey) and public_key.key_size >= MIN_RSA_BITS:
        return _RSA_ALGORITHMS
    if isinstance(public_key, ed25519.Ed25519PublicKey):
        return frozenset({"EdDSA", "Ed25519"})
    if isinstance(public_key, ed448.Ed448PublicKey):
        return frozenset({"EdDSA", "Ed448"})
    if isinstance(public_key, ec.EllipticCurvePublicKey):
        name = _CURVE_ALGORITHMS.get(public_key.curve.name)
        return frozenset({name} if name else ())
    return frozenset()


def configured_key(text: str) -> Key:
    """Prepare one `--jwt-key`, which the settings have already found well formed."""
    if text.startswith(PEM_START):
        return _pem_key(text)
    try:
        secret = jwt.get_algorithm_by_name("HS256").prepare_key(text)
    except jwt.InvalidKeyError:
        raise StartupError(
            "--jwt-key looks like a key in SSH or JWK form: give it as a PEM public key"
        ) from None
    return Key(secret, frozenset(name for name, n in SECRET_BYTES.items() if len(secret) >= n))


def _pem_key(text: str) -> Key:
    public_key = load_pem_public_key(text.encode())
    if not (algorithms := _algorithms_of(public_key)):
        raise StartupError(
            f"--jwt-key is a kind of key that is not supported: use RSA of {MIN_RSA_BITS} bits "
            "or more, P-256, P-384, P-521, Ed25519 or Ed448"
        )
    return Key(public_key, algorithms)


def _published_key(entry: Any) -> Key | None:
    """One member of a key set, or None if it is no public signing key that we support."""
    try:
        if entry.get("use", "sig") != "sig" or "verify" not in entry.get("key_ops", ["verify"]):
            return None
        # PyJWT knows the Edwards curves only by the name that they share.
        jwk = jwt.PyJWK(entry, "EdDSA" if entry.get("kty") == "OKP" else None)
    except (jwt.PyJWTError, AttributeError, KeyError, TypeError, NotImplementedError):
        return None
    algorithms = _algorithms_of(jwk.key)
    if named := entry.get("alg"):
        if not isinstance(named, str) or named not in algorithms:
            return None
        # An Edwards key has one algorithm, under two names.
        if "EdDSA" not in algorithms:
            algorithms = frozenset({named})
    return Key(jwk.key, algorithms, jwk.key_id) if algorithms else None


class _BadKeySet(Exception):
    """The message is safe to log: it never holds the URL."""


def _read_key_set(body: bytes) -> list[Key]:
    try:
        members = orjson.loads(body)["keys"]
    except (ValueError, KeyError, TypeError):
        members = None
    if members is None and b'"jwks_uri"' in body:
        raise _BadKeySet("it is a discovery document; give the URL in its jwks_uri")
    if not isinstance(members, list):
        raise _BadKeySet('the answer is not JSON with a list of "keys"')
    if len(members) > MAX_SET_KEYS:
        raise _BadKeySet(f"it has over {MAX_SET_KEYS} keys")
    return [key for key in map(_published_key, members) if key]


class KeySet:
    """The last good copy of a published key set. A failed fetch leaves it as it was."""

    def __init__(self, url: str) -> None:
        self.keys: list[Key] = []
        self.failure: str | None = None
        self._url = request_url(url, "--jwks-url")
        self._client = http_client(keep_idle=0)
        self._demanded: asyncio.Task[None] | None = None
        self._next_demand = 0.0
        self._fetched_at = 0.0

    def may_refresh(self) -> bool:
        """Anyone can send an unknown key id, so the fetches that they cause are spaced out."""
        return self._demanded is not None or time.monotonic() >= self._next_demand

    async def refresh(self) -> None:
        # A periodic fetch in flight is not enough: its answer may be older than the token's key.
        if self._demanded is None and self.may_refresh():
            self._next_demand = time.monotonic() + DEMAND_GAP
            self._demanded = asyncio.create_task(self._fetch_on_demand())
        if self._demanded:
            await asyncio.shield(self._demanded)

    async def run(self) -> None:
        while True:
            await self._fetch()
            await asyncio.sleep(RETRY_PERIOD if self.failure else REFRESH_PERIOD)

    async def _fetch_on_demand(self) -> None:
        try:
            await self._fetch()
        finally:
            self._demanded = None

    async def _fetch(self) -> None:
        started, keys, failure = time.monotonic(), None, None
        try:
            async with asyncio.timeout(FETCH_TIMEOUT):
                keys = await asyncio.to_thread(_read_key_set, await self._download())
            if not keys:
                failure = "it has no public signing key of a supported kind"
        except TimeoutError:
            failure = f"no answer within {FETCH_TIMEOUT:g} s"
        except _BadKeySet as error:
            failure = str(error)
        except REQUEST_ERRORS as error:
            failure = describe_failure(error)
        if started < self._fetched_at:
            return  # A later fetch overtook this one.
        if keys is not None:
            self.keys, self._fetched_at = keys, started
        if failure and failure != self.failure:
            log.warning("Cannot use --jwks-url: %s. Keys still known: %d", failure, len(self.keys))
        elif self.failure and not failure:
            log.info("--jwks-url works again")
        self.failure = failure

    async def _download(self) -> bytes:
        async with self._client.stream("GET", self._url) as response:
            if response.status_code != 200:
                hint = " (redirects are not followed)" if response.is_redirect else ""
                raise _BadKeySet(f"status {response.status_code}{hint}")
            body = bytearray()
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MAX_SET_BYTES:
                    raise _BadKeySet(f"it is over {MAX_SET_BYTES // 1024} KiB")
            return bytes(body)
