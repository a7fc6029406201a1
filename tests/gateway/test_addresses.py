"""Proxies in the places where clouds put them."""

import random
from ipaddress import ip_address, ip_network

import pytest

from presence_ws.gateway.addresses import Addresses, limit_key
from presence_ws.settings.checks import PRIVATE

VIEWER, BALANCER = "203.0.113.7", "198.51.100.1"


@pytest.mark.parametrize("proxy", ["100.64.0.1", "100.127.255.254", "169.254.1.1", "fe80::1"])
def test_shared_and_link_local_addresses_are_private(proxy):
    assert Addresses(["private"]).client(proxy, VIEWER) == VIEWER


def test_a_forwarded_address_at_a_limit_is_warned_of_once_and_not_named(caplog):
    addresses = Addresses(["private"])
    addresses.on_limit(addresses.client(VIEWER, None))
    assert not caplog.messages
    for _ in range(3):
        addresses.on_limit(addresses.client("10.0.0.2", f"{VIEWER},{BALANCER}"))
    [warning] = caplog.messages
    assert BALANCER not in warning and "--trusted-proxy" in warning


def test_a_sender_whose_header_is_ignored_is_not_named(caplog):
    addresses = Addresses(["loopback"])
    for peer in (VIEWER, BALANCER, "2001:db8::1", "10.0.0.2"):
        assert addresses.client(peer, "192.0.2.1") == peer
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "Ignoring X-Forwarded-For from a public address",
        "Ignoring X-Forwarded-For from a private address",
    ]


def test_addresses_are_read_as_the_standard_library_reads_them():
    rng, addresses = random.Random(1), Addresses(["loopback"])
    networks = [ip_network(name) for name in PRIVATE]
    edges = [each for net in networks for each in (net[0], net[-1], net[0] - 1, net[-1] + 1)]
    others = [ip_address(rng.randbytes(size)) for size in (4, 16) for _ in range(100)]
    for address in edges + others:
        key = str(address if address.version == 4 else ip_network((address, 64), strict=False))
        is_exempt = any(address in network for network in networks)
        spellings = [address.exploded.upper(), f"[{address}]:80"]
        if address.version == 4:
            spellings += [f"{address}:80", f"::ffff:{address}"]
        for spelling in spellings:
            assert addresses.client("127.0.0.1", spelling) == str(address)
            assert limit_key(spelling) == (None if is_exempt else key)


@pytest.mark.parametrize("entry", ["unknown", "1.2.3", "1.2.3.4.5", "1.2.3.4\0", "é", "[", ":::"])
def test_what_is_no_address_shares_the_limits_of_one(entry):
    assert limit_key(Addresses([]).client("10.0.0.2", entry)) == "unknown"
