"""Which rooms a list shows."""

import unicodedata
from typing import NamedTuple

from presence_ws.keys.scopes import Scope


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


class RoomFilter(NamedTuple):
    part: str = ""  # of the name, folded
    scope: Scope | None = None

    @classmethod
    def of(cls, part: str, scope: Scope | None) -> "RoomFilter":
        return cls(_folded(part), scope)

    @property
    def keeps_all(self) -> bool:
        return not self.part and self.scope is None

    @property
    def exact_names(self) -> list[str] | None:
        """All that it keeps, if its scope has no globs. Then no other room need be read."""
        if self.scope is None or self.scope.room_globs:
            return None
        return sorted(filter(self.keeps, self.scope.rooms))

    def keeps(self, room: str) -> bool:
        if self.scope and not self.scope.has_room(room):
            return False
        return not self.part or self.part in _folded(room)
