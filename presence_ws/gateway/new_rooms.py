"""`--address-new-rooms`: a room's figures outlast its viewers, so guests may make only so many."""

from collections import OrderedDict
from time import monotonic

from presence_ws.gateway.limits import Allowance, OnLimit
from presence_ws.gateway.lookups import Lookups

MAX_KNOWN_ROOMS = 10_000
_DAY = 86_400


class NewRooms:
    """A `key` is what the limits count an address under."""

    def __init__(self, per_day: int, lookups: Lookups, on_limit: OnLimit) -> None:
        self._lookups = lookups
        rule = f"one address may open {per_day} new rooms a day without a token"
        rule += " (see --address-new-rooms)"
        self._allowance = Allowance(per_day, _DAY, rule, on_limit)
        # Rooms that exist or are paid for, least recently entered first. They need no lookup.
        self._known: OrderedDict[str, None] = OrderedDict()

    def is_known(self, room: str) -> bool:
        if room in self._known:
            self._known.move_to_end(room)
            return True
        return False

    async def look_up(self, key: str, room: str) -> None:
        """Make the room known, at the address's cost if Redis does not have it. May refuse."""
        if await self._lookups.is_new_room(room):
            self.create(key, room)
        else:
            self._note(room)

    def create(self, key: str, room: str) -> None:
        """Of a crowd that enters a new room together, only the first pays. May refuse."""
        if not self.is_known(room):
            self._allowance.spend(key, monotonic())
            self._note(room)

    def _note(self, room: str) -> None:
        self._known[room] = None
        if len(self._known) > MAX_KNOWN_ROOMS:
            self._known.popitem(last=False)
