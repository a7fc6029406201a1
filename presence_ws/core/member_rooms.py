"""`--members-room`: the rooms whose users are listed."""

import re
from collections.abc import Sequence

from presence_ws.core.globs import matcher
from presence_ws.core.ids import NO_ROOM, is_guest

_GLOB_TOKEN = re.compile(r"\[!?+\]?+[^\]]*\]|.", re.DOTALL)
_LUA_MAGIC = frozenset("^$()%.[]+-")
_ANY_CHARACTER = "\n"  # as in member_list.lua


class MemberRooms:
    def __init__(self, globs: Sequence[str]) -> None:
        self._matches = matcher(tuple(globs))

    def shows(self, room: str) -> bool:
        return room != NO_ROOM and self._matches(room)

    def lists(self, room: str, viewer: str) -> bool:
        return self.shows(room) and not is_guest(viewer)


def lua_patterns(glob: str) -> list[str]:
    """Patterns that a matching name contains in this order: the parts between the stars.

    A set such as [a-c] becomes any character. Redis then keeps a few lists that nobody is shown.
    """
    parts = ["^"]
    for token in _GLOB_TOKEN.findall(glob):
        if token == "*":
            parts.append("")
        elif token == "?" or len(token) > 1:
            parts[-1] += _ANY_CHARACTER
        else:
            parts[-1] += f"%{token}" if token in _LUA_MAGIC else token
    parts[-1] += "$"
    return parts
