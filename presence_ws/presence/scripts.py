"""Loads the Lua files. A line `--#include name` brings in `lua/lib/name.lua`, once."""

import re
from functools import cache
from importlib.resources import files

from presence_ws.redis.link import Script

_INCLUDE = re.compile(r"^--#include (\w+)$", re.MULTILINE)
# Leaving frees memory, so a full Redis must not refuse the call that removes viewers.
_SHEBANG = "#!lua flags=allow-oom\n"


def _expand(path: str, included: set[str]) -> str:
    def include(match: re.Match[str]) -> str:
        name = match[1]
        if name in included:
            return ""
        included.add(name)
        return _expand(f"lib/{name}", included)

    source = files("presence_ws.presence").joinpath(f"lua/{path}.lua").read_text(encoding="utf-8")
    return _INCLUDE.sub(include, source)


@cache
def script(name: str) -> Script:
    return Script(_SHEBANG + _expand(name, set()))
