"""How much one address may do without a token, and one user with theirs, on one node.

Nothing here reads a clock: `now` is any steady count of seconds. Every table has a bound.
"""

import math
from collections.abc import Callable

from presence_ws.core.errors import Refusal
from presence_ws.gateway.addresses import limit_key

MAX_RATED = 100_000
MAX_TIMED_SLOTS = 250_000
# A user's requests in a minute, for each connection that they may have.
USER_RATE_PER_SLOT = 30
SUBNET_VIEWS_A_DAY = 2000

_TICKS_PER_SECOND = 10
_LEAST_SWEPT = 32

# Told the key that has reached a limit.
OnLimit = Callable[[str], None]


def _ignore(key: str) -> None:
    pass


class Allowance:
    """So many uses in a period, for each key. They may all be used at once, and return evenly."""

    def __init__(self, uses: int, period: float, rule: str, on_limit: OnLimit = _ignore) -> None:
        self._on_limit = on_limit
        self._period = period
        self._cost = period / uses
        self._rule = rule
        # When each key's allowance is whole again, least recently active first.
        self._refilled_at: dict[str, float] = {}
        self._sweep_size, self._sweep_time = _LEAST_SWEPT, 0.0

    def spend(self, key: str, now: float, uses: float = 1) -> None:
        if key in self._refilled_at or uses > 1:
            self.check(key, now, uses)
        self.charge(key, now, uses)

    def check(self, key: str, now: float, uses: float = 1) -> None:
        if wait := self.wait_for(key, now, uses):
            self.charge(key, now, 0)
            self._on_limit(key)
            raise Refusal("rate_limited", self._rule, retry_after=math.ceil(wait))

    def wait_for(self, key: str, now: float, uses: float) -> float:
        """Seconds until the key has so many uses, which are no more than the whole allowance."""
        refilled_at = self._refilled_at.get(key, now)
        owed = (refilled_at - now if refilled_at > now else 0.0) + uses * self._cost
        # Half a use of slack absorbs rounding, so that exactly the allowance passes.
        return owed - self._period if owed > self._period + self._cost / 2 else 0.0

    def charge(self, key: str, now: float, uses: float) -> None:
        """Even beyond the allowance, for what has been used already."""
        table = self._refilled_at
        refilled_at = table.pop(key, now)
        table[key] = (refilled_at if refilled_at > now else now) + uses * self._cost
        if len(table) > self._sweep_size or now > self._sweep_time:
            self._sweep(now)

    def _sweep(self, now: float) -> None:
        """Drop the keys whose allowance is whole. The table may double before the next sweep."""
        owing = [row for row in self._refilled_at.items() if row[1] > now]
        self._refilled_at = dict(owing[-(MAX_RATED * 9 // 10) :])
        self._sweep_size = min(MAX_RATED, max(_LEAST_SWEPT, 2 * len(self._refilled_at)))
        self._sweep_time = now + self._period


class Limits:
    """A rate of requests, and a number of slots, for each owner.

    A socket takes a slot, and so do a viewer's heartbeats in one room. A viewer who leaves is still
    counted for the grace period, so their slot stays taken, and only they can use it meanwhile.
    A `hold` is made by `slot_name`.
    """

    def __init__(
        self, slots: int, rate: int, rule: str, flags: tuple[str, str], on_limit: OnLimit = _ignore
    ) -> None:
        """`rule` words a refusal, with places for the verb, the amount and one of the `flags`."""
        self._max_slots = slots
        self._slot_rule = rule.format("have", f"{slots} connections", flags[0])
        self._on_limit = on_limit
        rate_rule = rule.format("make", f"{rate} requests a minute", flags[1])
        self._requests = Allowance(rate, 60, rate_rule, on_limit)
        self._slots: dict[str, int] = {}
        # The slots that no socket has end by themselves, and are filed under that tick. Each is
        # named by its key and by the hold of its heartbeats, or else by _leaver().
        self._ends: dict[tuple[str, str], int] = {}
        self._ending: dict[int, set[tuple[str, str]]] = {}
        self._tick = 0
        # What an owner is counted under, or None if they are exempt.
        self.key_of: Callable[[str], str | None] = str

    def spend(self, owner: str, now: float) -> None:
        """Count one handshake or request."""
        if key := self.key_of(owner):
            self._requests.spend(key, now)

    def check_rate(self, owner: str, now: float) -> None:
        """Refuse as `spend` would, and count nothing."""
        if key := self.key_of(owner):
            self._requests.check(key, now)

    def is_crowded(self, key: str) -> bool:
        """Whether so many share the key that it may be at its limit on another node."""
        return self._slots.get(key, 0) > max(1, self._max_slots // 2)

    def take(self, owner: str, now: float, hold: str | None = None) -> str | None:
        """Take a socket's slot. Returns the key to give back, or None for an exempt owner."""
        key = self.key_of(owner)
        if key is not None:
            self._expire(now)
            if not (hold and key in self._slots and self._unfile(_leaver(key, hold))):
                # Heartbeats must not keep out the socket that is to replace them.
                self._occupy(key, spare=int((key, hold) in self._ends))
        return key

    def give_back(self, key: str, hold: str | None = None, until: float = 0) -> None:
        """Free a slot: at once, or at `until` if its viewer is counted so long."""
        if hold:
            slot = _leaver(key, hold)
            earlier = self._unfile(slot)
            if len(self._ends) < MAX_TIMED_SLOTS:
                self._file(slot, max(earlier, _tick_after(until)))
                # A viewer counts once, so one such slot is enough.
                if not earlier:
                    return
        self._free(key)

    def take_http(self, owner: str, hold: str, now: float, until: float) -> None:
        """Take an HTTP viewer's slot, or move the end of the one that they have."""
        key = self.key_of(owner)
        if key is None:
            return
        self._expire(now)
        earlier = self._unfile((key, hold)) or self._unfile(_leaver(key, hold))
        if not earlier:
            if len(self._ends) >= MAX_TIMED_SLOTS:
                raise Refusal("node_full", "this node has no room for more viewers", retry_after=5)
            self._occupy(key)
        self._file((key, hold), max(earlier, _tick_after(until)))

    def leave_http(self, owner: str, hold: str, now: float, until: float) -> None:
        """End an HTTP viewer's slot by `until`. One who has none is given none."""
        key = self.key_of(owner)
        if key is not None and (end := self._unfile((key, hold))):
            until = min(until, end / _TICKS_PER_SECOND)
            self.give_back(key, hold if until > now else None, until)

    def _occupy(self, key: str, spare: int = 0) -> None:
        taken = self._slots.get(key, 0)
        if taken >= self._max_slots + spare:
            self._on_limit(key)
            raise Refusal("too_many_connections", self._slot_rule, retry_after=30)
        self._slots[key] = taken + 1

    def _free(self, key: str) -> None:
        if left := self._slots.pop(key) - 1:
            self._slots[key] = left

    def _file(self, slot: tuple[str, str], end: int) -> None:
        self._ends[slot] = end
        self._ending.setdefault(end, set()).add(slot)

    def _unfile(self, slot: tuple[str, str]) -> int:
        """Stop a slot from ending. Returns when it would have, or zero if there is none."""
        if end := self._ends.pop(slot, 0):
            self._ending[end].remove(slot)
        return end

    def _expire(self, now: float) -> None:
        tick = math.floor(now * _TICKS_PER_SECOND)
        if tick == self._tick:
            return
        self._tick = tick
        for end in [end for end in self._ending if end <= tick]:
            for slot in self._ending.pop(end):
                del self._ends[slot]
                self._free(slot[0])


class AddressLimits(Limits):
    """`--max-per-address` and `--address-rate`."""

    def __init__(self, max_per_address: int, rate: int, on_limit: OnLimit = _ignore) -> None:
        rule = "one address may {} {} without a token (see {})"
        flags = ("--max-per-address", "--address-rate")
        super().__init__(max_per_address, rate, rule, flags, on_limit)
        self.key_of = limit_key


class SubnetViews:
    """Which address a page view counts under.

    Each address lets SQL keep more of guests' visits, and one subscriber has a whole IPv6 /64 to
    make them up from. So its addresses are told apart for only so many page views a day.
    """

    def __init__(self) -> None:
        self._views = Allowance(SUBNET_VIEWS_A_DAY, 86_400, rule="")

    def address(self, client: str, now: float) -> str:
        subnet = ":" in client and limit_key(client)
        if not subnet:
            return client
        if self._views.wait_for(subnet, now, 1):
            return subnet
        self._views.charge(subnet, now, 1)
        return client


class UserLimits(Limits):
    """`--max-per-user`, and a rate that grows with it and is never below an address's."""

    def __init__(self, max_per_user: int, address_rate: int) -> None:
        rate = max(address_rate, USER_RATE_PER_SLOT * max_per_user)
        super().__init__(max_per_user, rate, "one user may {} {} (see {})", ("--max-per-user",) * 2)


def slot_name(room: str, viewer: str) -> str:
    """A tab, which no room's name has, stands for no room: a name with nothing there is taken."""
    return (room or "\t") + "\n" + viewer


def _leaver(key: str, hold: str) -> tuple[str, str]:
    """The slot of a viewer in their grace period. It names no room: the next page may have it."""
    return key, "\n" + hold.rpartition("\n")[2]


def _tick_after(moment: float) -> int:
    return math.ceil(moment * _TICKS_PER_SECOND)
