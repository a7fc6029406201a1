"""How much one address may do without a token.

Nothing here reads a clock: `now` is any steady count of seconds. Every table has a bound.
"""

import math
from collections import OrderedDict

from presence_ws.core.errors import Refusal
from presence_ws.gateway.addresses import limit_key

MAX_RATED_ADDRESSES = 100_000
MAX_HTTP_SLOTS = 250_000

_TICKS_PER_SECOND = 10


class AddressLimits:
    """`--address-rate` and `--max-per-address`, for one node."""

    def __init__(self, max_per_address: int, rate_per_minute: int) -> None:
        self._max_slots = max_per_address
        self._rate = rate_per_minute
        # When each address's allowance is whole again, least recently active first.
        self._refilled_at: OrderedDict[str, float] = OrderedDict()
        self._slots: dict[str, int] = {}
        # A slot is one viewer's share of --max-per-address. An HTTP viewer's slot, (limit key,
        # hold), is filed under the tick at which it ends.
        self._ends: dict[tuple[str, str], int] = {}
        self._ending: dict[int, set[tuple[str, str]]] = {}
        self._tick = 0

    def spend(self, address: str, now: float) -> None:
        """Count one handshake or request. A minute's allowance may be used at once."""
        key = limit_key(address)
        if key is None:
            return
        table = self._refilled_at
        owed = max(table.get(key, now) - now, 0.0) + 60 / self._rate
        # Half a request of slack absorbs rounding, so that exactly the allowance passes.
        if owed > 60 + 30 / self._rate:
            table.move_to_end(key)
            raise Refusal(
                "rate_limited",
                f"one address may make {self._rate} requests a minute without a token",
                retry_after=math.ceil(owed - 60),
            )
        table[key] = now + owed
        table.move_to_end(key)
        # Each call evicts up to two old entries, so the table shrinks with no long sweep.
        for _ in range(2):
            if len(table) > MAX_RATED_ADDRESSES or next(iter(table.values())) <= now:
                table.popitem(last=False)

    def take(self, address: str, now: float) -> str | None:
        """Take a socket's slot. Returns what to give back, or None for an exempt address."""
        key = limit_key(address)
        if key is not None:
            self._expire(now)
            self._occupy(key)
        return key

    def give_back(self, key: str) -> None:
        if left := self._slots.pop(key) - 1:
            self._slots[key] = left

    def take_http(self, address: str, hold: str, now: float, until: float) -> None:
        """Take an HTTP viewer's slot, or move the end of the one that they have."""
        key = limit_key(address)
        if key is None:
            return
        self._expire(now)
        slot = (key, hold)
        if slot in self._ends:
            self._ending[self._ends[slot]].remove(slot)
        elif len(self._ends) >= MAX_HTTP_SLOTS:
            raise Refusal("node_full", "this node has no room for more guests", retry_after=5)
        else:
            self._occupy(key)
        end = self._ends[slot] = math.ceil(until * _TICKS_PER_SECOND)
        self._ending.setdefault(end, set()).add(slot)

    def leave_http(self, address: str, hold: str, now: float, until: float) -> None:
        """End an HTTP viewer's slot by `until`. One who has none is given none."""
        key = limit_key(address)
        if key is not None and self._ends.get((key, hold), 0) > until * _TICKS_PER_SECOND:
            self.take_http(address, hold, now, until)

    def _occupy(self, key: str) -> None:
        taken = self._slots.get(key, 0)
        if taken >= self._max_slots:
            raise Refusal(
                "too_many_connections",
                f"one address may have {self._max_slots} connections without a token",
                retry_after=30,
            )
        self._slots[key] = taken + 1

    def _expire(self, now: float) -> None:
        tick = math.floor(now * _TICKS_PER_SECOND)
        if tick == self._tick:
            return
        self._tick = tick
        for end in [end for end in self._ending if end <= tick]:
            for slot in self._ending.pop(end):
                del self._ends[slot]
                self.give_back(slot[0])
