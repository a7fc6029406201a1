"""Loads the Lua files. A line `--#include name` brings in another file, once.

A name with a slash is a path in the package. Any other is the engine's: a script in `lua/`, or an
include in `lua/lib/`.
"""

import re
from functools import cache
from importlib.resources import files

from presence_ws.redis.link import Script

_INCLUDE = re.compile(r"^--#include ([\w/]+)$", re.MULTILINE)
# Leaving frees memory, so a full Redis must not refuse the call that removes viewers.
_SHEBANG = "#!lua flags=allow-oom\n"


def _expand(name: str, folder: str, included: set[str]) -> str:
    path = name if "/" in name else f"{folder}/{name}"
    if path in included:
        return ""
    included.add(path)
    source = files("presence_ws").joinpath(f"{path}.lua").read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: _expand(match[1], "presence/lua/lib", included), source)


@cache
def script(name: str) -> Script:
    return Script(_SHEBANG + _expand(name, "presence/lua", set()))
