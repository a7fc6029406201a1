"""A node's copy of the bans, so that admitting a viewer needs no call to Redis."""

EVERYWHERE = ""


class Bans:
    def __init__(self) -> None:
        self._ends: dict[str, dict[str, int]] = {}
        self._prune_at = 1024

    def replace(self, viewer: str, ends_by_room: dict[str, int], now: int) -> None:
        if ends_by_room:
            self._ends[viewer] = ends_by_room
        else:
            self._ends.pop(viewer, None)
        if len(self._ends) > self._prune_at:
            self._ends = {v: ends for v, ends in self._ends.items() if max(ends.values()) > now}
            self._prune_at = max(1024, 2 * len(self._ends))

    def end(self, viewer: str, room: str) -> int:
        """When the viewer may enter the room again, in milliseconds; zero if never banned."""
        ends = self._ends.get(viewer)
        return max(ends.get(room, 0), ends.get(EVERYWHERE, 0)) if ends else 0

    def rooms_of(self, viewer: str, now: int) -> frozenset[str]:
        """Those that the viewer is banned from by name."""
        ends = self._ends.get(viewer, {})
        return frozenset(room for room, end in ends.items() if end > now and room != EVERYWHERE)
