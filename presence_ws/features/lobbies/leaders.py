"""The busiest rooms of one shard, kept right by single changes and in bounded memory."""

from collections.abc import Iterable, Mapping

from presence_ws.presence.listings import RoomRank

LONGEST_RANKING = 100
# With this many to spare, rooms can drop out for a long time before others must be looked for.
LEADERS_KEPT = 2 * LONGEST_RANKING


class Leaders:
    """Invariant: it has every occupied room that ranks at or above the cut, and no other."""

    def __init__(self, first: Iterable[RoomRank] = ()) -> None:
        """`first` is all rooms, or more than LEADERS_KEPT from the top with none left out."""
        self.ranks: list[RoomRank] = []  # in order
        self.cut: RoomRank | None = None  # None while no room was ever left out
        self._keep({rank.room: rank for rank in first})

    @property
    def is_short(self) -> bool:
        """Whether a room that was left out may now belong in a ranking."""
        return self.cut is not None and len(self.ranks) < LONGEST_RANKING

    def update(self, counts: Mapping[str, int]) -> None:
        by_room = {rank.room: rank for rank in self.ranks if rank.room not in counts}
        for room, count in counts.items():
            rank = RoomRank(-count, room)
            if count and (self.cut is None or rank <= self.cut):
                by_room[room] = rank
        self._keep(by_room)

    def _keep(self, by_room: dict[str, RoomRank]) -> None:
        self.ranks = sorted(by_room.values())
        if len(self.ranks) > LEADERS_KEPT:
            del self.ranks[LEADERS_KEPT:]
            self.cut = self.ranks[-1]
