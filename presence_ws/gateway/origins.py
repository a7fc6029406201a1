"""Which web pages may connect: `--origin` patterns matched against a browser's Origin header."""

import re
from collections.abc import Sequence

# A host has up to 253 characters. The rest is for a scheme and a port.
MAX_ORIGIN = 320

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_LABELS = r"(?:[a-z0-9_-]+\.)+"


def _normal(origin: str) -> str:
    spelled = origin.strip().lower().removesuffix("/")
    return spelled.removesuffix(_DEFAULT_PORTS.get(spelled.partition("://")[0], ""))


class Origins:
    """In a pattern, a leading `*.` stands for one or more labels of the host."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.any = not patterns or "*" in patterns
        if "file://" in patterns:
            # That is what browsers call a page from a file, on most kinds of request.
            patterns = [*patterns, "null"]
        shapes = (
            re.escape(_normal(each)).replace(r"://\*\.", "://" + _LABELS) for each in patterns
        )
        self._allowed = re.compile("|".join(shapes))

    def allows(self, origin: str, host: str | None = None) -> bool:
        """`host` is the request's Host header: the server's own pages may always connect."""
        if self.any:
            return True
        if len(origin) > MAX_ORIGIN:
            return False
        if self._allowed.fullmatch(origin := _normal(origin)):
            return True
        # Behind a proxy the server cannot know which scheme its pages have.
        return bool(host) and origin in (_normal(f"http://{host}"), _normal(f"https://{host}"))
