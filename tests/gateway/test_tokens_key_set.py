import asyncio
import json

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519
from jwt.algorithms import ECAlgorithm, HMACAlgorithm, OKPAlgorithm
from jwt.utils import base64url_encode

from presence_ws.gateway import key_set as keys
from presence_ws.gateway.tokens import KeysNeeded, TokenVerifier
from presence_ws.settings import Settings
from tests.gateway.test_tokens import CLAIMS, SECRET, refused
from tests.support import eventually
from tests.webhooks.receiver import Responder

AUDIENCE = {"aud": "site"}


class Issuer(Responder):
    def __init__(self):
        super().__init__()
        self._keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("old", "new")}
        self.publish(self.jwk("old"))

    def jwk(self, name):
        return ECAlgorithm.to_jwk(self._keys[name].public_key(), as_dict=True) | {"kid": name}

    def publish(self, *members):
        self.body = json.dumps({"keys": members}).encode()

    def token(self, name, named=True):
        return jwt.encode(
            CLAIMS | AUDIENCE, self._keys[name], "ES256", {"kid": name} if named else {}
        )


@pytest.fixture
async def issuer():
    async with Issuer() as issuer:
        yield issuer


@pytest.fixture
def checker(issuer):
    return TokenVerifier(Settings(jwks_url=f"{issuer.url}/keys?hidden-word", jwt_audience="site"))


@pytest.fixture
def no_gap(monkeypatch):
    monkeypatch.setattr(keys, "DEMAND_GAP", 0)


async def admit(checker, token):
    try:
        return checker.verify(token).viewer
    except KeysNeeded:
        await checker.refresh()
        return checker.verify(token, final=True).viewer


async def test_a_crowd_causes_one_fetch_and_unknown_keys_cause_no_more(issuer, checker):
    viewers = await asyncio.gather(*(admit(checker, issuer.token("old")) for _ in range(50)))
    assert viewers == ["42"] * 50
    assert refused(checker, issuer.token("new")).code == "token_invalid"
    await checker.refresh()
    assert len(issuer.requests) == 1


@pytest.mark.parametrize("named", [True, False])
async def test_rotation_admits_the_new_key_and_retires_the_old(issuer, checker, no_gap, named):
    await checker.refresh()
    issuer.publish(issuer.jwk("new"))
    assert await admit(checker, issuer.token("new", named)) == "42"
    assert refused(checker, issuer.token("old", named), final=True).code == "token_invalid"


@pytest.mark.parametrize(
    ("mode", "body"),
    [
        (500, b""),
        (302, b""),
        ("hang", b""),
        ("drop", b""),
        ("endless", b""),
        (200, b"<html>"),
        (200, b"[]"),
        (200, b'{"keys":7}'),
        (200, b'{"keys":"none"}'),
    ],
)
async def test_a_failed_fetch_keeps_the_known_keys(
    issuer, checker, no_gap, monkeypatch, caplog, mode, body
):
    await checker.refresh()
    if mode == "hang":
        monkeypatch.setattr(keys, "FETCH_TIMEOUT", 0.1)
    issuer.mode, issuer.body, issuer.headers = mode, body, {"location": "/elsewhere"}
    await checker.refresh()
    await checker.refresh()
    assert checker.verify(issuer.token("old")).viewer == "42"
    assert refused(checker, issuer.token("new"), final=True).code == "keys_unavailable"
    assert len(caplog.messages) == 1
    assert "hidden-word" not in caplog.text
    assert all(request.target.startswith("/keys") for request in issuer.requests)


async def test_only_public_signing_keys_are_used(issuer, checker):
    new = issuer.jwk("new")
    issuer.publish(
        HMACAlgorithm.to_jwk(SECRET, as_dict=True),
        new | {"use": "enc"},
        new | {"key_ops": ["deriveKey"]},
        new | {"alg": "ES384"},
        new | {"alg": "none"},
        new | {"x": "!"},
        {"kty": "RSA"},
        None,
        issuer.jwk("old"),
    )
    assert await admit(checker, issuer.token("old")) == "42"
    assert refused(checker, issuer.token("new")).code == "token_invalid"
    assert refused(checker, jwt.encode(CLAIMS, SECRET, "HS256")).code == "token_invalid"


@pytest.mark.parametrize("published", [None, "EdDSA", "its curve"])
@pytest.mark.parametrize(
    ("curve", "kind"), [("Ed25519", ed25519.Ed25519PrivateKey), ("Ed448", ed448.Ed448PrivateKey)]
)
async def test_an_edwards_key_goes_by_either_name(issuer, checker, curve, kind, published):
    key = kind.generate()
    named = {"alg": published.replace("its curve", curve)} if published else {}
    issuer.publish(OKPAlgorithm.to_jwk(key.public_key(), as_dict=True) | named)
    for name in ("EdDSA", curve):
        parts = ({"alg": name}, CLAIMS | AUDIENCE)
        signed = b".".join(base64url_encode(json.dumps(part).encode()) for part in parts)
        token = signed + b"." + base64url_encode(key.sign(signed))
        assert await admit(checker, token.decode()) == "42"


async def test_a_discovery_document_is_told_from_a_key_set(issuer, checker, caplog):
    issuer.body = json.dumps({"jwks_uri": f"{issuer.url}/keys"}).encode()
    await checker.refresh()
    assert "the URL in its jwks_uri" in caplog.text


async def test_a_viewer_who_gives_up_does_not_cancel_the_fetch(issuer, checker):
    impatient = asyncio.create_task(checker.refresh())
    patient = asyncio.create_task(admit(checker, issuer.token("old")))
    await asyncio.sleep(0)
    impatient.cancel()
    assert await patient == "42"


async def test_the_set_is_fetched_again_unasked(issuer, checker, monkeypatch):
    monkeypatch.setattr(keys, "REFRESH_PERIOD", 0.01)
    await checker.refresh()
    issuer.publish(issuer.jwk("new"))
    running = asyncio.create_task(checker.run())
    async with asyncio.timeout(20):
        while len(issuer.requests) < 4:
            await asyncio.sleep(0.01)
    running.cancel()
    assert checker.verify(issuer.token("new")).viewer == "42"
    assert refused(checker, issuer.token("old"), final=True).code == "token_invalid"


async def test_a_new_key_does_not_wait_for_a_periodic_fetch(issuer, checker):
    issuer.mode = "hang"
    running = asyncio.create_task(checker.run())
    await eventually(lambda: issuer.hanging_ports)
    issuer.mode = 200
    issuer.publish(issuer.jwk("new"))
    assert await admit(checker, issuer.token("new")) == "42"
    running.cancel()
