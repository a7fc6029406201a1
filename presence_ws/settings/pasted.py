"""Shell syntax in a value that no shell has read, as when `docker run --env-file` passes it."""

import os
import re
from collections.abc import Iterator

from presence_ws.settings import OPTIONS, Settings
from presence_ws.settings.checks import PEM_START

# A backend must match these exactly, and it may have been given the same quotes.
_SHARED = ("api_key", "read_key", "jwt_key", "jwt_audience", "jwt_issuer")
_URLS = ("redis", "database", "jwks_url", "webhook_url")
# Any text is valid in these, or in a part of them, so no check would notice a mistake.
_FREE_TEXT = (*_SHARED, *_URLS, "data_dir", "guest_room", "user_room", "webhook_room")
_QUOTED = re.compile(r"\"([^\"]*)\"|'([^']*)'|“([^”]*)”")
_LEFTOVERS = {
    "quotes around it": re.compile(r"(^|,)\[?[\"'“].*[\"'”]\]?(,|$)"),
    "a # comment after it": re.compile(r"\s#"),
    "a $ expression that nothing has expanded": re.compile(
        r"\$\{\w+.*\}|\$\(.+\)|(^|[:/@=,])\$[A-Z_]+($|[:/@&,])"
    ),
}


def unquoted(text: str) -> str:
    match = _QUOTED.fullmatch(text.strip())
    return "".join(match.groups("")).strip() if match else text


def as_meant(name: str, text: str) -> str:
    """A setting's value without the quotes around it, unless they may be in use."""
    bare = unquoted(text)
    in_use = name in _SHARED and bare and PEM_START not in bare
    return text if in_use or (name == "data_dir" and os.path.isdir(text)) else bare


def leftovers(settings: Settings) -> Iterator[str]:
    """A warning for each value that still holds shell syntax. None repeats the value."""
    for name in _FREE_TEXT:
        option, value = OPTIONS[name], getattr(settings, name)
        text = ",".join(value) if option.repeats else str(value)
        for what, pattern in _LEFTOVERS.items():
            if pattern.search(text):
                yield (
                    f"{option.flag} ({option.variable}) has {what}, and is used just as it "
                    "stands; if that is not meant, give the bare value"
                )
