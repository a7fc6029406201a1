"""The rooms that a flag or a token opens."""

from collections.abc import Callable
from typing import NamedTuple

from presence_ws.core.globs import matcher


class RoomSet(NamedTuple):
    """Equal sets are equal keys, so viewers with the same rights share what is sent to them."""

    names: frozenset[str] = frozenset()
    globs: tuple[str, ...] = ()
    barred: frozenset[str] = frozenset()  # left out, though a name or a glob has them

    def has(self, room: str) -> bool:
        return room not in self.barred and (room in self.names or matcher(self.globs)(room))

    def tester(self) -> Callable[[str], bool]:
        """`has`, for many rooms: finding the matcher takes as long as the globs are many."""
        names, matches, barred = self.names, matcher(self.globs), self.barred
        return lambda room: room not in barred and (room in names or matches(room))

    def within(self, glob: str) -> "RoomSet":
        """The same among the rooms that match the glob, in a form that more viewers share."""
        matches = matcher((glob,))
        barred = frozenset(filter(matches, self.barred))
        if glob in self.globs or "*" in self.globs:
            return RoomSet(globs=("*",), barred=barred)
        return RoomSet(frozenset(filter(matches, self.names)), self.globs, barred)
