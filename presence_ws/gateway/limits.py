"""Whose address a request has, and how much one address may do without a token.

Nothing here reads a clock: `now` is any steady count of seconds. Every table has a bound.
"""

import logging
import math
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from presence_ws.core.errors import Refusal
from presence_ws.settings import checks

log = logging.getLogger(__name__)

MAX_RATED_ADDRESSES = 100_000
MAX_HTTP_SLOTS = 250_000
MAX_PROXY_HOPS = 16
MAX_WARNED_PEERS = 10

_EXEMPT = tuple(map(ip_network, checks.PRIVATE))
_CACHED_ADDRESSES = 4096
_LONGEST_ENTRY = 80
_TICKS_PER_SECOND = 10


def _parse(entry: str) -> IPv4Address | IPv6Address | None:
    """Read `1.2.3.4`, `1.2.3.4:5`, `::1` or `[::1]:5`."""
    if entry.startswith("["):
        entry = entry[1:].partition("]")[0]
    elif entry.count(":") == 1:
        entry = entry.partition(":")[0]
    try:
        address = ip_address(entry.partition("%")[0])
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


@lru_cache(_CACHED_ADDRESSES)
def _limit_key(client: str) -> str | None:
    """What the limits count by, or None for an exempt address."""
    address = _parse(client)
    if address is None:
        return client
    if any(address in network for network in _EXEMPT):
        return None
    # One subscriber has a whole /64 and may use any address in it.
    return str(address if address.version == 4 else IPv6Network((address, 64), strict=False))


class _Hop(NamedTuple):
    address: str
    trusted: bool


class Addresses:
    """Finds the client behind the proxies that `--trusted-proxy` names."""

    def __init__(self, trusted_proxies: Sequence[str]) -> None:
        self._trusted = [
            ip_network(network)
            for name in trusted_proxies or ["loopback"]
            for network in checks.networks(name)
        ]
        self._hop = lru_cache(_CACHED_ADDRESSES)(self._read_hop)
        self._warned: set[str] = set()

    def client(self, peer: str, forwarded_for: str | None) -> str:
        """`forwarded_for` is every X-Forwarded-For line of the request, joined by commas."""
        hop = self._hop(peer) or _Hop(peer, trusted=False)
        if not forwarded_for:
            return hop.address
        if not hop.trusted:
            self._warn(hop.address)
            return hop.address
        for entry in reversed(forwarded_for.rsplit(",", MAX_PROXY_HOPS)[-MAX_PROXY_HOPS:]):
            earlier = self._hop(entry.strip()[:_LONGEST_ENTRY])
            # Whatever stands left of an unreadable entry was not written by a proxy we trust.
            if earlier is None:
                break
            hop = earlier
            if not hop.trusted:
                break
        return hop.address

    def _read_hop(self, entry: str) -> _Hop | None:
        address = _parse(entry)
        if address is None:
            return None
        return _Hop(str(address), any(address in network for network in self._trusted))

    def _warn(self, peer: str) -> None:
        if peer in self._warned or len(self._warned) >= MAX_WARNED_PEERS:
            return
        self._warned.add(peer)
        last = len(self._warned) == MAX_WARNED_PEERS
        log.warning(
            "Ignoring X-Forwarded-For from %s: if that is your proxy, name it in --trusted-proxy%s",
            peer,
            " (further senders are not logged)" if last else "",
        )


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
        key = _limit_key(address)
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
        key = _limit_key(address)
        if key is not None:
            self._expire(now)
            self._occupy(key)
        return key

    def give_back(self, key: str) -> None:
        if left := self._slots.pop(key) - 1:
            self._slots[key] = left

    def take_http(self, address: str, hold: str, now: float, until: float) -> None:
        """Take an HTTP viewer's slot, or move the end of the one that they have."""
        key = _limit_key(address)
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
        key = _limit_key(address)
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
