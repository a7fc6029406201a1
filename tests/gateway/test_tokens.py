import hashlib
import hmac
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import given, settings
from hypothesis import strategies as st
from jwt.utils import base64url_encode

from presence_ws.core.errors import Refusal, StartupError
from presence_ws.gateway.claims import Claims
from presence_ws.gateway.tokens import TokenVerifier, mint
from presence_ws.settings import Settings
from tests.certificates import self_signed

SECRET = "a-secret-of-at-least-thirty-two-bytes"
LATER = int(time.time()) + 86400
CLAIMS = {"sub": "42", "exp": LATER}


def verifier(*keys, **options):
    return TokenVerifier(Settings(jwt_key=keys or (SECRET,), **options))


def by_hand(claims, header=None, secret=SECRET):
    """Signs what PyJWT would refuse to."""
    parts = [{"alg": "HS256"} if header is None else header, claims]
    signed = b".".join(base64url_encode(json.dumps(part).encode()) for part in parts)
    signature = hmac.digest(secret.encode(), signed, hashlib.sha256)
    return (signed + b"." + base64url_encode(signature)).decode()


def pem_of(private_key):
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return private_key.public_key().public_bytes(serialization.Encoding.PEM, form).decode()


def refused(checker, token, **options):
    with pytest.raises(Refusal) as caught:
        checker.verify(token, **options)
    return caught.value


def test_a_minted_token_is_a_standard_one():
    token = mint(SECRET, "42", ["直播间"], 60)
    assert verifier().verify(token) == Claims("42", frozenset({"直播间"}), ())
    assert jwt.decode(token, SECRET, algorithms=["HS256"])["sub"] == "42"
    assert verifier().verify(mint(SECRET, "42", [], 60)).rooms is None


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({"sub": 42}, Claims("42", None)),
        ({"sub": 2**63 - 1}, Claims("9223372036854775807", None)),
        ({"sub": "e\u0301"}, Claims("\u00e9", None)),
        ({"iat": LATER, "jti": 7, "nbf": None, "aud": None}, Claims("42", None)),
        ({"exp": LATER + 0.5}, Claims("42", None)),
        ({"rooms": ["cafe\u0301", 7]}, Claims("42", frozenset({"caf\u00e9", "7"}), ())),
        ({"rooms": []}, Claims("42", frozenset(), ())),
        ({"rooms": None}, Claims("42", frozenset(), ())),
        ({"events": {"signed_up": 1}, "is_anonymous": False}, Claims("42", None)),
        ({"firebase": {"sign_in_provider": "password"}}, Claims("42", None)),
    ],
)
def test_ordinary_claims_are_accepted(claims, expected):
    assert verifier().verify(by_hand(CLAIMS | claims)) == expected


def test_an_issuers_clock_may_run_a_little_ahead():
    assert verifier().verify(by_hand(CLAIMS | {"nbf": time.time() + 30})).viewer == "42"


@pytest.mark.parametrize(
    ("claims", "named"),
    [
        ({"sub": "42"}, "exp"),
        ({"exp": LATER}, "sub"),
        (CLAIMS | {"exp": str(LATER)}, "exp"),
        (CLAIMS | {"exp": True}, "exp"),
        (CLAIMS | {"exp": LATER * 1000}, "milliseconds"),
        (CLAIMS | {"exp": float("nan")}, "JSON"),
        (CLAIMS | {"nbf": LATER}, "nbf"),
        (CLAIMS | {"sub": "guest:abc"}, "guest:"),
        (CLAIMS | {"sub": ""}, "sub"),
        (CLAIMS | {"sub": "a\nb"}, "sub"),
        (CLAIMS | {"sub": "x" * 201}, "sub"),
        (CLAIMS | {"sub": "\ud800"}, "UTF-8"),
        (CLAIMS | {"sub": 2**64 + 1}, "sub"),
        (CLAIMS | {"sub": True}, "sub"),
        (CLAIMS | {"rooms": "lobby"}, "rooms"),
        (CLAIMS | {"rooms": [None]}, "rooms"),
        (CLAIMS | {"rooms": [".."]}, "rooms"),
        (CLAIMS | {"padding": "x" * 16384}, "16 KiB"),
        ([CLAIMS], "JSON object"),
        (CLAIMS | {"aud": "password-reset"}, "--jwt-audience"),
        (CLAIMS | {"aud": ""}, "--jwt-audience"),
        (CLAIMS | {"client_id": "another-app"}, "--jwt-audience"),
        (CLAIMS | {"azp": "https://other.example"}, "--jwt-audience"),
        (CLAIMS | {"events": {"http://schemas.openid.net/event/backchannel-logout": {}}}, "logout"),
    ],
)
def test_a_bad_claim_is_refused_by_name(claims, named):
    refusal = refused(verifier(), by_hand(claims))
    assert refusal.code == "token_invalid"
    assert named in refusal.message


def test_only_a_genuine_token_is_called_expired():
    old = CLAIMS | {"exp": time.time() - 1}
    assert refused(verifier(), by_hand(old)).code == "token_expired"
    assert refused(verifier(), by_hand(old, secret="x" * 32)).code == "token_invalid"


def test_audience_and_issuer_are_checked_when_set():
    checker = verifier(jwt_audience="live", jwt_issuer="https://id.example")
    good = CLAIMS | {"aud": "live", "iss": "https://id.example"}
    assert checker.verify(by_hand(good)) == checker.verify(by_hand(good | {"aud": ["a", "live"]}))
    for name, value in [("aud", "alive"), ("aud", {"live": 1}), ("aud", None), ("iss", "https")]:
        assert name in refused(checker, by_hand(good | {name: value})).message


@pytest.mark.parametrize(
    ("claims", "is_ours"),
    [
        ({"client_id": "live"}, True),
        ({"azp": "live", "aud": []}, True),
        ({"azp": "live", "client_id": "other"}, True),
        ({"aud": "live", "azp": "other"}, True),
        ({"aud": "other", "azp": "live", "client_id": "live"}, False),
        ({"client_id": "other"}, False),
        ({}, False),
    ],
)
def test_client_id_or_azp_stands_for_a_missing_audience(claims, is_ours):
    checker, token = verifier(jwt_audience="live"), by_hand(CLAIMS | claims)
    if is_ours:
        assert checker.verify(token).viewer == "42"
    else:
        assert "--jwt-audience" in refused(checker, token).message


@pytest.mark.parametrize("kind", ["logout+jwt", "application/Logout+JWT", "secevent+jwt"])
def test_a_providers_notice_is_no_token(kind):
    token = by_hand(CLAIMS | {"aud": "live"}, {"alg": "HS256", "typ": kind})
    assert "logout" in refused(verifier(jwt_audience="live"), token).message


def test_any_configured_secret_may_sign():
    checker = verifier("n" * 32, SECRET)
    assert checker.verify(by_hand(CLAIMS)) == checker.verify(by_hand(CLAIMS, secret="n" * 32))


@pytest.mark.parametrize(
    ("algorithm", "generate"),
    [
        ("RS256", lambda: rsa.generate_private_key(65537, 2048)),
        ("PS512", lambda: rsa.generate_private_key(65537, 2048)),
        ("ES256", lambda: ec.generate_private_key(ec.SECP256R1())),
        ("ES512", lambda: ec.generate_private_key(ec.SECP521R1())),
        ("EdDSA", ed25519.Ed25519PrivateKey.generate),
    ],
)
def test_a_public_key_checks_its_own_signatures_and_is_never_a_secret(algorithm, generate):
    key = generate()
    checker = verifier(SECRET, pem_of(key))
    token = jwt.encode(CLAIMS, key, algorithm)
    assert checker.verify(token).viewer == "42"
    for forged in [
        jwt.encode(CLAIMS, generate(), algorithm),
        by_hand(CLAIMS, secret=pem_of(key)),
        by_hand(CLAIMS, {"alg": algorithm}),
    ]:
        assert "signature" in refused(checker, forged).message


@pytest.mark.parametrize(
    "header",
    [{"alg": "none"}, {"alg": ["HS256"]}, {}, [], {"alg": "HS256", "crit": ["b64"]}],
    ids=str,
)
def test_an_unusable_header_is_refused(header):
    token = by_hand(CLAIMS, header)
    assert refused(verifier(), token).code == "token_invalid"
    assert refused(verifier(), token.rpartition(".")[0] + ".").code == "token_invalid"


@pytest.mark.parametrize(("algorithm", "size"), [("HS384", 48), ("HS512", 64)])
@pytest.mark.filterwarnings("ignore:The HMAC key")
def test_a_longer_hash_takes_a_secret_as_long(algorithm, size):
    secret, short = "s" * size, "s" * (size - 1)
    assert verifier(secret).verify(jwt.encode(CLAIMS, secret, algorithm)).viewer == "42"
    assert f"{size} bytes" in refused(verifier(short), jwt.encode(CLAIMS, short, algorithm)).message


def test_a_certificate_stands_for_its_public_key(tmp_path):
    certificate, start, rest = self_signed(tmp_path / "a.pem").read_text().partition("-----BEGIN P")
    token = jwt.encode(CLAIMS, start + rest, "ES256")
    assert verifier(certificate).verify(token).viewer == "42"


def test_a_public_key_without_its_pem_lines_is_no_secret():
    key = rsa.generate_private_key(65537, 2048)
    bare = "".join(pem_of(key).splitlines()[1:-1])
    assert verifier(bare).verify(jwt.encode(CLAIMS, key, "RS256")).viewer == "42"
    assert refused(verifier(bare), by_hand(CLAIMS, secret=bare)).code == "token_invalid"


def test_a_weak_or_misformed_key_stops_the_start():
    with pytest.raises(StartupError, match="2048"):
        verifier(pem_of(rsa.generate_private_key(65537, 1024)))
    with pytest.raises(StartupError, match="PEM"):
        verifier("ssh-ed25519 " + "A" * 68)


def test_a_server_without_keys_says_so():
    assert "--jwt-key" in refused(TokenVerifier(Settings()), by_hand(CLAIMS)).message


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 80), st.integers(0, 30), st.text(st.characters(), max_size=8))
def test_a_damaged_token_is_refused_and_never_crashes(start, length, patch):
    token = by_hand(CLAIMS)
    damaged = token[:start] + patch + token[start + length :]
    if damaged != token:
        assert refused(verifier(), damaged).code == "token_invalid"
