"""What a key may do, and in which rooms."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from presence_ws.core.globs import matcher

Ability = Literal["read", "moderate", "shows", "counters", "policy", "heartbeats"]
ABILITIES: tuple[Ability, ...] = get_args(Ability)


class Scope(NamedTuple):
    """The limits of a scoped key. API keys and read keys have none."""

    rooms: frozenset[str]
    room_globs: tuple[str, ...]
    can: tuple[Ability, ...]

    @classmethod
    def of(cls, rooms: Iterable[str], globs: Iterable[str], can: Iterable[Ability]) -> "Scope":
        """With no repeats, and in one order."""
        abilities = sorted(set(can), key=ABILITIES.index)
        return cls(frozenset(rooms), tuple(sorted(set(globs))), tuple(abilities))

    def has_room(self, room: str) -> bool:
        return room in self.rooms or matcher(self.room_globs)(room)

    def fields(self) -> dict[str, list[str]]:
        return {
            "rooms": sorted(self.rooms),
            "room_globs": list(self.room_globs),
            "can": list(self.can),
        }
