"""Checks of single settings.

Each takes a value as typed or as a program gives it, and returns its one normal form. A bad value
is a ValueError whose text follows the flag's name. That text never repeats a secret.
"""

import base64
import fnmatch
import ipaddress
import os
import re
import unicodedata
import zoneinfo
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from presence_ws.core.ids import is_counter_name
from presence_ws.core.options import SWITCHES, whole_number

LOOPBACK = ("127.0.0.0/8", "::1/128")
PRIVATE = (
    *LOOPBACK,
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"),
    # Shared and link-local addresses, where clouds and VPNs put their proxies.
    *("100.64.0.0/10", "169.254.0.0/16", "fe80::/10"),
)
MIN_KEY_LENGTH = 16
MIN_HS256_BYTES = 32
MIN_WEBHOOK_SECRET_BYTES = 24
PEM_START = "-----BEGIN "
EVENT_TYPES = (
    "viewer.online",
    "viewer.away",
    "viewer.offline",
    "viewer.queued",
    "viewer.joined",
    "viewer.left",
    "room.occupied",
    "room.vacated",
    "show.started",
    "show.ended",
    "presence.reset",
)

_ORIGIN = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*)://(?P<host>(\*\.)?[\w-]+(\.[\w-]+)*|\[[0-9a-f:.]+\])"
    r"(?P<port>:[0-9]{1,5})?/?"
)
_URL_SECRETS = re.compile(r"(?<=://).*(?=@)|^(?!.*://.*@).*(?=@)|(?<=[?#]).+", re.DOTALL)
_BARE_PUBLIC_KEY = re.compile(r"M[A-Za-z0-9+/]{58,}={0,2}")
_LINE_BREAK = re.compile(r"(\\+r)?\\+n")
# Not every leading slash: a secret in base64 may have one.
_KEY_PATH = re.compile(r"^/(run|etc|var|opt|srv|mnt|home|secrets)/|\.(pem|pub|crt)$")
# A random secret may hold a $ or brackets, so only ${NAME} counts as a part of a longer value.
_PLACEHOLDER = re.compile(
    r".*\$\{[A-Za-z_][\w.]*([:?-].*)?\}.*|\$\(.+\)|\$[A-Z_][A-Z0-9_]*|%\w+%|\$?\{\{.+\}\}"
)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def _shown(value: object) -> str:
    """A wrong value for its error, without the password or the query that a URL may have."""
    return repr(_URL_SECRETS.sub("***", value) if isinstance(value, str) else value)


def integer(low: int, high: int) -> Callable[[int | str], int]:
    def check(value: int | str) -> int:
        if (number := whole_number(str(value).strip(), low, high)) is not None:
            return number
        raise ValueError(f"must be a whole number from {low} to {high}, not {_shown(value)}")

    return check


def seconds(low: float, high: float) -> Callable[[float | str], float]:
    def check(value: float | str) -> float:
        try:
            if low <= float(value) <= high:
                return float(value)
        except ValueError:
            pass
        raise ValueError(f"must be a number of seconds from {low} to {high}, not {_shown(value)}")

    return check


def choice(*choices: str) -> Callable[[str], str]:
    def check(value: str) -> str:
        if (word := value.strip().lower()) in choices:
            return word
        raise ValueError(f"must be one of {', '.join(choices)}, not {_shown(value)}")

    return check


def switch(value: bool | str) -> bool:
    return SWITCHES[choice(*SWITCHES)(str(value))]


def text(value: str) -> str:
    if not value.strip() or not value.isprintable():
        raise ValueError("must be printable text and not empty")
    return value


def host(value: str) -> str:
    name = text(value).strip().removeprefix("[").removesuffix("]")
    if "/" in name or name.count(":") == 1:
        raise ValueError(f"must be an address such as 0.0.0.0, with no port, not {_shown(value)}")
    return name


def directory(value: Path | str) -> Path:
    return Path(os.path.expanduser(text(str(value))))


def redis_url(value: str) -> str | None:
    """The store checks the URL as it connects."""
    return None if value.strip().lower() == "embedded" else text(value).strip()


def database_url(value: str) -> str:
    if value.strip().lower() == "none":
        return "none"
    if "://" not in value:
        raise ValueError("must be 'none' or a URL such as postgresql://user:password@host/name")
    return value.strip()


def prefix(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.:-]{1,64}", value):
        raise ValueError(
            f"must be 1 to 64 of A-Z, a-z, 0-9, '_', '.', ':' and '-', not {_shown(value)}"
        )
    return value


def _refuse_placeholder(secret: str) -> None:
    """Whoever has seen the deployment's files knows it, and others can guess it."""
    if _PLACEHOLDER.fullmatch(secret.strip("\"'")):
        raise ValueError("holds a variable that nothing has expanded; give the value itself")


def bearer_key(value: str) -> str:
    _refuse_placeholder(value)
    if not re.fullmatch(rf"[!-~]{{{MIN_KEY_LENGTH},512}}", value) or "," in value:
        raise ValueError(
            f"must be {MIN_KEY_LENGTH} to 512 ASCII characters with no space or comma; "
            "make one with `openssl rand -hex 24`"
        )
    return value


def jwt_key(value: str) -> str:
    _refuse_placeholder(value)
    if PEM_START in value:
        return _public_key(value)
    # Whatever others can know must not be taken for a secret, or anybody could sign.
    bare = value.strip("\"'")
    if public_key := _unwrapped_public_key(bare):
        return public_key
    if bare.lower().startswith(("http://", "https://")):
        raise ValueError("takes the key itself; give the URL of a key set to --jwks-url")
    if _KEY_PATH.search(bare) or os.path.isfile(value):
        raise ValueError("takes the key itself; to read a file, set PRESENCE_JWT_KEY_FILE")
    if len(text(value).encode()) < MIN_HS256_BYTES:
        raise ValueError(
            f"must be a PEM public key or a secret of {MIN_HS256_BYTES} bytes or more; "
            "make one with `openssl rand -hex 32`. A comma in the variable separates two keys, "
            "so give a secret that has one by PRESENCE_JWT_KEY_FILE"
        )
    return value


def _unwrapped_public_key(value: str) -> str | None:
    """Keycloak shows a key without its PEM lines, and a Kubernetes Secret holds a PEM in base64."""
    encoded = "".join(_LINE_BREAK.sub("", value).split())
    try:
        decoded = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        return None
    if decoded.startswith(PEM_START.encode()):
        return _public_key(decoded.decode("latin-1"))
    if not _BARE_PUBLIC_KEY.fullmatch(encoded):
        return None
    for kind in ("PUBLIC KEY", "RSA PUBLIC KEY", "CERTIFICATE"):
        with suppress(ValueError):
            return _public_key(f"{PEM_START}{kind}-----\n{encoded}\n-----END {kind}-----")
    return None


def _public_key(value: str) -> str:
    # Imported late: the supervisor stays small unless a PEM key is in use.
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.x509 import load_pem_x509_certificate

    # Environment files hold a PEM on one line, with its line breaks escaped.
    pem = _LINE_BREAK.sub("\n", value[value.index(PEM_START) :]).strip() + "\n"
    try:
        if pem.startswith(f"{PEM_START}CERTIFICATE"):
            key = load_pem_x509_certificate(pem.encode()).public_key()
            form = serialization.PublicFormat.SubjectPublicKeyInfo
            return key.public_bytes(serialization.Encoding.PEM, form).decode()
        serialization.load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(
            "is not a PEM public key; get one from a private key with `openssl pkey -pubout`"
        ) from None
    return pem


def http_url(value: str) -> str:
    try:
        parts = urlsplit(url := value.strip())
        if (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and url.isprintable()
            and " " not in url
        ):
            return url
    except ValueError:
        pass
    raise ValueError("must be an http:// or https:// URL with a valid host and port")


def room_glob(value: str) -> str:
    return unicodedata.normalize("NFC", text(value))


def origin(value: str) -> str:
    """The origin as a browser spells it: lower case, punycode, no default port."""
    spelled = value.strip().lower()
    if spelled in ("*", "null"):
        return spelled
    if spelled in ("file://", "file:///"):
        return "file://"
    match = _ORIGIN.fullmatch(spelled)
    if not match or match["scheme"] in ("ws", "wss"):
        raise ValueError(
            "must be a page's scheme and host with no path, such as https://example.com or "
            f"https://*.example.com, not {_shown(value)}"
        )
    port = match["port"] or ""
    if port == _DEFAULT_PORTS.get(match["scheme"]):
        port = ""
    return f"{match['scheme']}://{match['host'].encode('idna').decode()}{port}"


def networks(value: str) -> tuple[str, ...]:
    word = value.strip().lower()
    if word in ("private", "loopback"):
        return PRIVATE if word == "private" else LOOPBACK
    try:
        return (str(ipaddress.ip_network(word, strict=False)),)
    except ValueError:
        raise ValueError(
            f"must be a CIDR such as 10.0.0.0/8, 'private' or 'loopback', not {_shown(value)}"
        ) from None


def webhook_secret(value: str) -> str:
    _refuse_placeholder(value)
    encoded = value.removeprefix("whsec_").rstrip("=")
    encoded += "=" * (-len(encoded) % 4)
    try:
        size = len(base64.b64decode(encoded, validate=True))
    except ValueError:
        size = 0
    if not value.startswith("whsec_") or size < MIN_WEBHOOK_SECRET_BYTES:
        raise ValueError(
            f"must be 'whsec_' and the base64 of {MIN_WEBHOOK_SECRET_BYTES} bytes or more; "
            "make one with `echo whsec_$(openssl rand -base64 32)`"
        )
    return f"whsec_{encoded}"


def event_glob(value: str) -> str:
    glob = value.strip().lower()
    if not fnmatch.filter(EVENT_TYPES, glob):
        raise ValueError(f"{_shown(value)} matches no event; there are {', '.join(EVENT_TYPES)}")
    return glob


def counter(value: str) -> str:
    if not is_counter_name(value):
        raise ValueError(
            f"must match [a-z][a-z0-9_]{{0,31}} and not be count, recent or total, "
            f"not {_shown(value)}"
        )
    return value


def timezone(value: str) -> str:
    if (wanted := value.strip().lower()) == "utc":
        return "UTC"
    for name in zoneinfo.available_timezones() - {"localtime"}:
        if name.lower() == wanted:
            return name
    raise ValueError(f"must be an IANA time zone such as Asia/Shanghai or UTC, not {_shown(value)}")
