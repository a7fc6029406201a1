"""Whose address a request has, and what the limits count it as."""

import logging
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from ipaddress import ip_network
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton

from presence_ws.settings import checks

log = logging.getLogger(__name__)

MAX_PROXY_HOPS = 16

# Enough for the proxies, and for the clients of one moment.
_CACHED_ADDRESSES = 512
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
        # By the length of addresses: where each range begins, and just after where it ends.
        self._edges: dict[int, list[bytes]] = {4: [], 16: []}
        ranges = ((network[0].packed, network[-1].packed) for network in map(ip_network, names))
        for first, last in sorted(ranges):
            edges, after = self._edges[len(first)], last + b"\0"
            if edges and first < edges[-1]:
                edges[-1] = max(edges[-1], after)
            else:
                edges += first, after

    def __contains__(self, address: bytes) -> bool:
        return bisect_right(self._edges[len(address)], address) % 2 == 1


_EXEMPT = _Networks(checks.PRIVATE)


@lru_cache(_CACHED_ADDRESSES)
def limit_key(client: str) -> str | None:
    """What the limits count by, or None for an exempt address."""
    address = _parse(client)
    if address is None:
        return client
    if address in _EXEMPT:
        return None
    if len(address) == 4:
        # The very same string, so that a socket does not keep two.
        return client if (text := _text(address)) == client else text
    # One subscriber has a whole /64 and may use any address in it.
    return f"{_text(address[:8] + bytes(8))}/64"


# An address, and whether it is a trusted proxy's.
_Hop = tuple[str, bool]
_NO_HOP = (_UNKNOWN, False)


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
        """The nearest hop that is not trusted, or else the furthest.

        `forwarded_for` is every X-Forwarded-For line of the request, joined by commas.
        """
        address, is_trusted = self._hop(peer) or (peer, False)
        if forwarded_for and not is_trusted:
            self._warn_once(_IGNORED, address)
        elif forwarded_for:
            self._behind_proxy = True
            for entry in _nearest_first(forwarded_for):
                address, is_trusted = self._hop(entry[:_LONGEST_ENTRY]) or _NO_HOP
                if not is_trusted:
                    break
        return address

    def explain(self, peer: str, forwarded_for: str | None) -> dict[str, object]:
        """What `client` answers, and why. This warns of nothing."""
        entries = _nearest_first(forwarded_for or "")
        earlier = [self._hop(entry[:_LONGEST_ENTRY]) or _NO_HOP for entry in entries]
        hops = [self._hop(peer) or (peer, False), *earlier]
        return {
            "address": next((hop for hop in hops if not hop[1]), hops[-1])[0],
            "peer": hops[0][0],
            "forwarded_for": [address for address, _ in reversed(earlier)],
            "trusted": sorted({address for address, is_trusted in hops if is_trusted}),
        }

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
        return (_text(address), address in self._trusted) if address else None


def _nearest_first(forwarded_for: str) -> Iterable[str]:
    entries = forwarded_for.rsplit(",", MAX_PROXY_HOPS)[-MAX_PROXY_HOPS:]
    return filter(None, map(str.strip, reversed(entries)))


def _kind_of(address: str) -> str:
    if address in ("127.0.0.1", "::1", _UNKNOWN):
        return address
    return "a public address" if limit_key(address) else "a private address"
