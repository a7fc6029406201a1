"""The address of a deployment, from whatever spelling was typed."""

import re
from dataclasses import dataclass, field, replace
from ipaddress import IPv6Address
from urllib.parse import quote, unquote, urlsplit

_SCHEMES = {"http": "http", "ws": "http", "https": "https", "wss": "https"}
_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST_NAME = re.compile(r"[\w.-]+")
# What people copy from a page's source or a browser's address bar.
_ROUTE = re.compile(r"/(dashboard|v1/(ws|presence\.js|rooms/[^/]+/(ws|count)))$")
_MALFORMED = "must be an http, https, ws or wss URL, such as https://presence.example.com"


@dataclass(frozen=True)
class BaseUrl:
    """What comes before `/v1`. As text it has no login and no query, so it is safe to print."""

    scheme: str
    host: str
    port: int
    path: str
    # A user and password, for a proxy with Basic authentication.
    login: tuple[str, str] | None = field(repr=False)
    # A port was typed, and no scheme: only the port can tell whether it speaks TLS.
    may_be_plain: bool

    @property
    def is_tls(self) -> bool:
        return self.scheme == "https"

    @property
    def origin(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port == _DEFAULT_PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{host}{port}"

    def without_tls(self) -> "BaseUrl":
        return replace(self, scheme="http", may_be_plain=False)

    def __str__(self) -> str:
        return self.origin + self.path


def base_url(text: str) -> BaseUrl:
    """Raises a ValueError that does not repeat the text, which may hold a secret."""
    typed, has_scheme, rest = text.strip().partition("://")
    if not has_scheme:
        typed, rest = "https", typed.removeprefix("//")
    try:
        scheme, parts = _SCHEMES[typed.lower()], urlsplit(f"//{rest}")
        host, port = _host(parts.hostname or ""), parts.port
        path = _ROUTE.sub("", quote(parts.path, safe="/%:~").rstrip("/"))
    except (KeyError, ValueError):
        raise ValueError(_MALFORMED) from None
    # An @ in the path is the end of a password with a slash in it.
    if port == 0 or "@" in parts.path:
        raise ValueError(_MALFORMED)
    login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    may_be_plain = not has_scheme and port is not None
    return BaseUrl(scheme, host, port or _DEFAULT_PORTS[scheme], path, login, may_be_plain)


def _host(text: str) -> str:
    if ":" in text:
        return str(IPv6Address(text))
    # A number alone is a port, which the resolver would take for some IPv4 address.
    if text.isdigit() or not _HOST_NAME.fullmatch(text):
        raise ValueError
    return text.encode("idna").decode()
