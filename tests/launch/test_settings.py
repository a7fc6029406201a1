import base64
import dataclasses
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from presence_ws.core.errors import StartupError
from presence_ws.settings import OPTIONS, Settings
from presence_ws.settings.checks import PRIVATE
from presence_ws.settings.pasted import leftovers
from presence_ws.settings.sources import load, misspelt

SECRET = "hush" * 8
WEBHOOK_SECRET = "whsec_" + base64.b64encode(SECRET.encode()).decode()
PRIVATE_KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))  # the same in every test process
PEM = (
    PRIVATE_KEY.public_key()
    .public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    .decode()
)
PRIVATE_PEM = PRIVATE_KEY.private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
).decode()


def from_variable(name, text):
    return getattr(load({}, {OPTIONS[name].variable: text}), name)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("port", " 80 ", 80),
        ("port", "tcp://10.0.0.7:80", 8765),
        ("admin_port", "tcp://10.0.0.8:80", None),
        ("host", "[::1]", "::1"),
        ("grace", "0.5", 0.5),
        ("demo", "Yes", True),
        ("demo", "FALSE", False),
        ("data_dir", "~/presence", Path.home() / "presence"),
        ("redis", "", None),
        ("redis", "Embedded", None),
        ("redis", "redis+cluster://a:1,b:2", "redis+cluster://a:1,b:2"),
        ("database", "None", "none"),
        ("log_format", "JSON", "json"),
        ("timezone", "asia/shanghai", "Asia/Shanghai"),
        ("counter", "likes, saves ,likes,", ("likes", "saves")),
        ("guest_room", "cafe\u0301-*", ("caf\u00e9-*",)),
        ("origin", "HTTPS://*.Example.com:443/", ("https://*.example.com",)),
        ("origin", "http://例え.test:3000", ("http://xn--r8jz45g.test:3000",)),
        ("origin", "https://a.test,*", ()),
        ("trusted_proxy", "", PRIVATE),
        ("trusted_proxy", "loopback", ("127.0.0.0/8", "::1/128")),
        ("trusted_proxy", "203.0.113.9, 2001:DB8::/32", ("203.0.113.9/32", "2001:db8::/32")),
        ("jwt_key", PEM.replace("\n", "\\n") + "," + SECRET, (PEM, SECRET)),
        ("webhook_secret", WEBHOOK_SECRET.rstrip("="), (WEBHOOK_SECRET,)),
        ("origin", "file://", ("file://",)),
        ("jwt_key", PEM.splitlines()[1], (PEM,)),
        ("port", '"80"', 80),
        ("demo", "'true'", True),
        ("data_dir", '"/data"', Path("/data")),
        ("redis", '"redis://:a\'b@host"', "redis://:a'b@host"),
        ("timezone", "“Europe/Berlin”", "Europe/Berlin"),
        ("guest_room", '"a-*,b-*"', ("a-*", "b-*")),
        ("guest_room", '"a-*", "b-*"', ("a-*", "b-*")),
        ("api_key", '""', ()),
        ("jwt_key", '"' + PEM.replace("\n", "\\n") + '"', (PEM,)),
        ("webhook_secret", f"'{WEBHOOK_SECRET}'", (WEBHOOK_SECRET,)),
    ],
    ids=lambda value: "pem" if "BEGIN" in str(value) else None,
)
def test_ordinary_spellings_are_understood(name, text, value):
    assert from_variable(name, text) == value


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("port", "65536"),
        ("port", "80.5"),
        ("host", "localhost:80"),
        ("workers", "0"),
        ("grace", "-1"),
        ("grace", "nan"),
        ("lease", "inf"),
        ("lease", "10s"),
        ("demo", "maybe"),
        ("prefix", "a{b}"),
        ("prefix", "a*"),
        ("database", "hush.db"),
        ("api_key", "hush hush"),
        ("api_key", ","),
        ("api_key", "hush" * 3 + "123"),
        ("read_key", "hush"),
        ("api_key", "${PRESENCE_hush_API_KEY}"),
        ("api_key", '"prod-${API_KEY:-hush-hush}"'),
        ("api_key", "$(PRESENCE_hush_API_KEY)"),
        ("read_key", "$PRESENCE_SECRET_READ_KEY"),
        ("read_key", "{{.Values.hush.readKey}}"),
        ("jwt_key", "${THE_SECRET_THAT_SIGNS_TOKENS_hush}"),
        ("jwt_key", "$(cat /run/secrets/presence-hush-key)"),
        ("webhook_secret", "${hush}"),
        ("jwt_key", "hush"),
        ("jwt_key", "/etc/presence/keys/a-long-hush-name.pem"),
        ("jwt_key", PRIVATE_PEM),
        ("jwks_url", "https://hush:port/keys"),
        ("origin", "example.com"),
        ("origin", "https://example.com/page"),
        ("origin", "https://*example.com"),
        ("origin", "wss://example.com"),
        ("trusted_proxy", "10.0.0.0/33"),
        ("webhook_url", "ftp://example.com/hush"),
        ("webhook_secret", SECRET),
        ("webhook_secret", "whsec_hush"),
        ("webhook_event", "viewer.ofline"),
        ("counter", "Likes"),
        ("public_counter", "total"),
        ("timezone", "Mars/Olympus"),
        ("timezone", "../etc/passwd"),
        ("log_level", "loud\nly"),
    ],
    ids=lambda value: "pem" if "BEGIN" in value else None,
)
def test_a_bad_value_is_refused_by_name_on_one_line_without_the_secret(name, text):
    with pytest.raises(StartupError, match=OPTIONS[name].variable) as refusal:
        from_variable(name, text)
    assert "\n" not in str(refusal.value)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"timeout": 15}, "--timeout .* longer than --ping-interval"),
        ({"push_interval": 20}, "--push-interval .* --ping-interval"),
        ({"webhook_url": ["http://a.test"], "webhook_event": ["*"]}, "needs --webhook-secret"),
        ({"webhook_url": ["http://a.test"], "webhook_secret": WEBHOOK_SECRET}, "--webhook-event"),
        ({"jwks_url": "https://a.test/keys"}, "--jwks-url needs --jwt-audience"),
        ({"counter": ["a"], "public_counter": ["a"]}, "'a' is both"),
        ({"api_key": [SECRET], "read_key": [SECRET]}, "--read-key is also"),
    ],
)
def test_settings_that_contradict_one_another_are_refused(values, complaint):
    with pytest.raises(StartupError, match=complaint):
        Settings(**values)


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("jwt_key", f'"{SECRET}"', "quotes"),
        ("api_key", f"'{SECRET}-1,{SECRET}-2'", "quotes"),
        ("read_key", f'["{SECRET}-1","{SECRET}-2"]', "quotes"),
        ("jwt_audience", '"hush"', "quotes"),
        ("jwt_key", f"{SECRET} # for tokens", "# comment"),
        ("redis", "redis://:$HUSH@cache:6379", "nothing has expanded"),
        ("webhook_url", "https://a.test/hooks/${HUSH}", "nothing has expanded"),
        ("database", "sqlite:///hush.db # history", "# comment"),
    ],
)
def test_a_value_that_others_must_match_is_kept_with_a_warning(name, text, named):
    hooks = {"webhook_secret": WEBHOOK_SECRET, "webhook_event": ["*"]}
    settings = load(hooks, {OPTIONS[name].variable: text})
    value = getattr(settings, name)
    assert (value if isinstance(value, str) else ",".join(value)) == text
    [warning] = leftovers(settings)
    assert named in warning and OPTIONS[name].variable in warning
    assert "hush" not in warning.lower()


def test_quotes_are_dropped_from_flags_and_files_too(tmp_path):
    (tmp_path / "zone").write_text('"Asia/Tokyo"\r\n')
    variables = {
        "PRESENCE_TIMEZONE_FILE": f'"{tmp_path}/zone"',
        "PRESENCE_API_KEY": "a'b$c#d$e(f)%g%{h}",
    }
    settings = load({"lease": "'4'", "counter": ['"likes"']}, variables)
    assert (settings.timezone, settings.lease, settings.counter) == ("Asia/Tokyo", 4, ("likes",))
    assert not list(leftovers(settings))


def test_a_data_dir_that_was_made_with_its_quotes_stays_in_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path('"data"').mkdir()
    assert from_variable("data_dir", '"data"') == Path('"data"')


def test_a_flag_replaces_its_variable_even_a_bad_one():
    variables = {"PRESENCE_PORT": "bad", "PRESENCE_COUNTER": "a,b", "PRESENCE_LEASE": "4"}
    settings = load({"port": "1", "counter": ["c"], "lease": None}, variables)
    assert (settings.port, settings.counter, settings.lease) == (1, ("c",), 4)


def test_a_file_holds_one_value_to_a_line_and_whole_pem_blocks(tmp_path):
    (tmp_path / "keys").write_text(f"{SECRET},with,commas\r\n\n{PEM}")
    (tmp_path / "redis").write_text("redis://:hush@host\n")
    settings = load(
        {},
        {"PRESENCE_JWT_KEY_FILE": f"{tmp_path}/keys", "PRESENCE_REDIS_FILE": f"{tmp_path}/redis"},
    )
    assert settings.jwt_key == (f"{SECRET},with,commas", PEM)
    assert settings.redis == "redis://:hush@host"


@pytest.mark.parametrize(
    ("content", "complaint"), [(None, "cannot be read"), (b"\n", "is empty"), (b"\xff", "UTF-8")]
)
def test_a_bad_file_is_never_taken_for_an_unset_key(tmp_path, content, complaint):
    if content:
        (tmp_path / "key").write_bytes(content)
    with pytest.raises(StartupError, match=f"PRESENCE_API_KEY_FILE .* {complaint}"):
        load({}, {"PRESENCE_API_KEY_FILE": str(tmp_path / "key")})


def test_a_variable_and_its_file_cannot_both_be_set():
    with pytest.raises(StartupError, match="both"):
        load({}, {"PRESENCE_API_KEY": "a", "PRESENCE_API_KEY_FILE": "b"})


def test_shorthands_are_expanded_once():
    settings = Settings(demo=True, no_guests=True, trusted_proxy=["Private"])
    assert (settings.counter, settings.guests_rooms) == (("likes",), ())
    assert {"10.0.0.0/8", "fc00::/7", "127.0.0.0/8"} <= set(settings.trusted_proxy)
    assert dataclasses.replace(settings) == settings


@pytest.mark.parametrize(
    ("flags", "guests", "users"),
    [
        ({}, ("*",), ("*",)),
        ({"demo": True}, ("*",), ("*",)),
        ({"jwt_key": SECRET}, (), ()),
        ({"jwks_url": "https://a.test/keys", "jwt_audience": "site"}, (), ()),
        ({"jwt_key": SECRET, "guest_room": "a*"}, ("a*",), ("a*",)),
        ({"jwt_key": SECRET, "user_room": "*"}, (), ("*",)),
        ({"jwt_key": SECRET, "guest_room": "*", "no_guests": True}, (), ()),
        ({"jwt_key": SECRET, "demo": True, "user_room": "u"}, ("lobby", "presence-demo:*"), ("u",)),
        ({"guest_room": "a", "demo": True, "user_room": "u"}, ("a", "presence-demo:*"), ("u",)),
    ],
)
def test_a_key_for_tokens_closes_the_rooms_that_no_flag_opens(flags, guests, users):
    settings = Settings(**flags)
    assert (settings.guests_rooms, settings.users_rooms) == (guests, users)


def test_secrets_stay_out_of_repr():
    settings = Settings(
        redis="redis://:hush@host",
        database="postgresql://a:hush@host/b",
        api_key=[f"{SECRET}-1"],
        read_key=[f"{SECRET}-2"],
        jwt_key=[SECRET],
        jwks_url="https://a.test/?hush",
        jwt_audience="site",
        webhook_url=["https://a.test/hush"],
        webhook_secret=WEBHOOK_SECRET,
        webhook_event=["*"],
    )
    assert "hush" not in repr(settings)
    assert "whsec" not in repr(settings)


def test_a_misspelt_variable_is_noticed_and_those_of_others_are_not():
    wrong = {
        "PRESENCE_REDIS_URL": "PRESENCE_REDIS",
        "PRESENCE_NO_GUEST": "PRESENCE_NO_GUESTS",
        "PRESENCE_APIKEY_FILE": "PRESENCE_API_KEY",
    }
    ours = [option.variable + end for option in OPTIONS.values() for end in ("", "_FILE")]
    others = ["PRESENCE_REDIS_PORT", "PRESENCE_SERVICE_HOST", "PRESENCE_URL", "REDIS_URL"]
    assert misspelt(dict.fromkeys([*wrong, *ours, *others], "x")) == wrong


@pytest.mark.parametrize("name", ["origin", "host", "trusted_proxy", "port", "prefix"])
@pytest.mark.parametrize(
    "text",
    [
        "https://ann:hush@example.com",
        "ann:hush@example.com",
        "https://ann:a@b/hush@example.com/",
        "https://example.com/?key=hush",
    ],
)
def test_a_wrong_value_is_repeated_without_its_secrets(name, text):
    with pytest.raises(StartupError, match=r"example\.com") as failure:
        from_variable(name, text)
    assert "hush" not in str(failure.value) and "ann" not in str(failure.value)
