"""Nothing that others can know is taken for the secret that signs tokens."""

import base64

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from presence_ws.core.errors import StartupError
from presence_ws.gateway.key_set import configured_key
from presence_ws.launch.banner import warn_of_likely_mistakes
from presence_ws.settings.sources import load

KEY = rsa.generate_private_key(65537, 2048).public_key()
PEM = KEY.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
LINES = PEM.splitlines()[1:-1]
FORMS = {
    "PEM in base64": base64.b64encode(PEM.encode()).decode(),
    "PEM in lines of base64": base64.encodebytes(PEM.encode()).decode(),
    "PEM with escaped CRLF": PEM.replace("\n", r"\r\n"),
    "PEM escaped twice": PEM.replace("\n", r"\\n"),
    "lines": "\n".join(LINES),
    "lines with spaces": " ".join(LINES),
    "lines with escapes": r"\n".join(LINES),
    "bare PKCS 1": base64.b64encode(KEY.public_bytes(Encoding.DER, PublicFormat.PKCS1)).decode(),
}


def read(text):
    [key] = load({}, {"PRESENCE_JWT_KEY": text}).jwt_key
    return configured_key(key).material


@pytest.mark.parametrize("form", FORMS)
def test_a_public_key_is_one_in_any_wrapping(form):
    assert read(FORMS[form]) == KEY


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("https://login.example.com/.well-known/jwks.json", "--jwks-url"),
        ("/run/secrets/a-key-that-is-not-mounted", "PRESENCE_JWT_KEY_FILE"),
        ("a-secret-of-over-32-bytes,with-a-comma", "A comma"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(text, remedy):
    with pytest.raises(StartupError, match=remedy):
        read(text)


@pytest.mark.parametrize("secret", ["/" + "a" * 43, "M" * 64, "0f" * 32, "pass phrase " * 3 + "é"])
def test_a_secret_stays_as_it_is(secret):
    assert read(secret) == secret.encode()


def test_a_list_in_one_guest_room_flag_is_warned_of(caplog):
    warn_of_likely_mistakes(load({"guest_room": ["lobby,live-*"]}, {"PRESENCE_JWT_KEY": PEM}))
    [warning] = caplog.messages
    assert "repeat the flag" in warning
