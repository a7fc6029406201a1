"""Which web pages may connect: `--origin` patterns matched against a browser's Origin header."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from presence_ws.core.errors import StartupError

_DEFAULT_PORTS = {"http": "80", "https": "443"}
_SHAPE = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*)://"
    r"(?P<subdomains>\*\.)?(?P<host>[^\s/:*@?#,\\\[\]]{1,253}|\[[0-9a-f:.]+\])"
    r"(?::(?P<port>[0-9]{1,5}|\*))?/?"
)


class _Pattern(NamedTuple):
    scheme: str
    subdomains: bool
    host: str
    port: str

    def covers(self, origin: "_Pattern") -> bool:
        if self.scheme != origin.scheme or self.port not in ("*", origin.port):
            return False
        if self.subdomains:
            return origin.host.endswith("." + self.host)
        return origin.host == self.host


def _parse(text: str) -> _Pattern | None:
    match = _SHAPE.fullmatch(text.strip().lower())
    if not match:
        return None
    try:
        # Browsers send an international name in its xn-- form.
        host = match["host"] if text.isascii() else match["host"].encode("idna").decode()
    except UnicodeError:
        return None
    port = match["port"] or _DEFAULT_PORTS.get(match["scheme"], "")
    return _Pattern(match["scheme"], bool(match["subdomains"]), host, port)


class Origins:
    """`*.` stands for one or more labels, `:*` for any port, `null` for pages with no origin."""

    def __init__(self, patterns: Sequence[str]) -> None:
        texts = [pattern.strip().lower() for pattern in patterns]
        self.any = not texts or "*" in texts
        self._null = "null" in texts
        self._patterns: list[_Pattern] = []
        for text in texts:
            if pattern := _parse(text):
                self._patterns.append(pattern)
            elif text not in ("*", "null"):
                raise StartupError(
                    f"--origin {text!r} is not an origin: write a scheme and a host with no path, "
                    "like https://example.com, https://*.example.com or http://localhost:*"
                )

    def allows(self, origin: str) -> bool:
        if self.any:
            return True
        if origin == "null":
            return self._null
        parsed = _parse(origin) if origin.isascii() and "*" not in origin else None
        return parsed is not None and any(pattern.covers(parsed) for pattern in self._patterns)
