"""Whose address a request has, and what the limits count it as."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from ipaddress import ip_network
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton
from typing import NamedTuple

from presence_ws.settings import checks

log = logging.getLogger(__name__)

MAX_PROXY_HOPS = 16

_CACHED_ADDRESSES = 4096
_LONGEST_ENTRY = 80
# All whom a proxy reports by no address. They share one address's limits.
_UNKNOWN = "unknown"
# Either sender may be a viewer, so the log gives only the kind of address.
_REMEDY = "name it in --trusted-proxy. `presence-ws check` shows its address"
_IGNORED = f"Ignoring X-Forwarded-For from %s: if that is your proxy, {_REMEDY}"
_LIMITED = f"Guests from %s have reached a limit: if that is your balancer or CDN, {_REMEDY}"
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


def _parse(entry: str) -> bytes | None:
    """Read `1.2.3.4`, `1.2.3.4:5`, `::1` or `[::1]:5`, as 4 or 16 bytes.

    Nearly each join has a new address, and `ipaddress` would be a tenth of its cost.
    """
    if entry.startswith("["):
        entry = entry[1:].partition("]")[0]
    elif entry.count(":") == 1:
        entry = entry.partition(":")[0]
    try:
        address = inet_pton(AF_INET6 if ":" in entry else AF_INET, entry.partition("%")[0])
    except (OSError, ValueError):
        return None
    return address.removeprefix(_IPV4_IN_IPV6)


def _text(address: bytes) -> str:
    return inet_ntop(AF_INET if len(address) == 4 else AF_INET6, address)


class _Networks:
    def __init__(self, names: Iterable[str]) -> None:
        # The first and last address of each, by the length of its addresses.
        self._ranges: dict[int, list[tuple[bytes, bytes]]] = {4: [], 16: []}
        for network in map(ip_network, names):
            first, last = network[0].packed, network[-1].packed
            self._ranges[len(first)].append((first, last))

    def __contains__(self, address: bytes) -> bool:
        return any(first <= address <= last for first, last in self._ranges[len(address)])


_EXEMPT = _Networks(checks.PRIVATE)


@lru_cache(_CACHED_ADDRESSES)
def limit_key(client: str) -> str | None:
    """What the limits count by, or None for an exempt address."""
    address = _parse(client)
    if address is None:
        return client
    if address in _EXEMPT:
        return None
    # One subscriber has a whole /64 and may use any address in it.
    return _text(address) if len(address) == 4 else f"{_text(address[:8] + bytes(8))}/64"


class _Hop(NamedTuple):
    address: str
    trusted: bool


class Addresses:
    """Finds the client behind the proxies that `--trusted-proxy` names."""

    def __init__(self, trusted_proxies: Sequence[str]) -> None:
        self._trusted = _Networks(
            network for name in trusted_proxies or ["private"] for network in checks.networks(name)
        )
        self._hop = lru_cache(_CACHED_ADDRESSES)(self._read_hop)
        self._behind_proxy = False
        self._warned: set[tuple[str, str]] = set()

    def client(self, peer: str, forwarded_for: str | None) -> str:
        """`forwarded_for` is every X-Forwarded-For line of the request, joined by commas."""
        hop = self._hop(peer) or _Hop(peer, trusted=False)
        if not forwarded_for:
            return hop.address
        if not hop.trusted:
            self._warn_once(_IGNORED, hop.address)
            return hop.address
        self._behind_proxy = True
        return _first_untrusted(hop, self._earlier_hops(forwarded_for)).address

    def explain(self, peer: str, forwarded_for: str | None) -> dict[str, object]:
        """What `client` answers, and why. This warns of nothing."""
        hop = self._hop(peer) or _Hop(peer, trusted=False)
        earlier = list(self._earlier_hops(forwarded_for or ""))
        return {
            "address": _first_untrusted(hop, earlier).address,
            "peer": hop.address,
            "forwarded_for": [each.address for each in reversed(earlier)],
            "trusted": sorted({each.address for each in (hop, *earlier) if each.trusted}),
        }

    def _earlier_hops(self, forwarded_for: str) -> Iterator[_Hop]:
        """The nearest first."""
        entries = forwarded_for.rsplit(",", MAX_PROXY_HOPS)[-MAX_PROXY_HOPS:]
        for entry in filter(str.strip, reversed(entries)):
            hop = self._hop(entry.strip()[:_LONGEST_ENTRY])
            yield hop or _Hop(_UNKNOWN, trusted=False)

    def on_limit(self, address: str) -> None:
        """A proxy that stands before the trusted ones looks like one very busy client."""
        if self._behind_proxy:
            self._warn_once(_LIMITED, address)

    def _warn_once(self, message: str, address: str) -> None:
        if (warning := (message, _kind_of(address))) not in self._warned:
            self._warned.add(warning)
            log.warning(*warning)

    def _read_hop(self, entry: str) -> _Hop | None:
        address = _parse(entry)
        if address is None:
            return None
        return _Hop(_text(address), address in self._trusted)


def _first_untrusted(hop: _Hop, earlier_hops: Iterable[_Hop]) -> _Hop:
    """Or the furthest, if all are trusted."""
    for earlier in earlier_hops:
        if not hop.trusted:
            break
        hop = earlier
    return hop


def _kind_of(address: str) -> str:
    if address in ("127.0.0.1", "::1", _UNKNOWN):
        return address
    return "a public address" if limit_key(address) else "a private address"
