"""Proxies in the places where clouds put them."""

import pytest

from presence_ws.gateway.addresses import Addresses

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
