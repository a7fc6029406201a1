"""Whose address a request has, and what the limits count it as."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from presence_ws.settings import checks

log = logging.getLogger(__name__)

MAX_PROXY_HOPS = 16

_EXEMPT = tuple(map(ip_network, checks.PRIVATE))
_CACHED_ADDRESSES = 4096
_LONGEST_ENTRY = 80
# All whom a proxy reports by no address. They share one address's limits.
_UNKNOWN = "unknown"
# Either sender may be a viewer, so the log gives only the kind of address.
_REMEDY = "name it in --trusted-proxy. `presence-ws check` shows its address"
_IGNORED = f"Ignoring X-Forwarded-For from %s: if that is your proxy, {_REMEDY}"
_LIMITED = f"Guests from %s have reached a limit: if that is your balancer or CDN, {_REMEDY}"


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
def limit_key(client: str) -> str | None:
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
            for name in trusted_proxies or ["private"]
            for network in checks.networks(name)
        ]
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
        return _Hop(str(address), any(address in network for network in self._trusted))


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
