"""Proxies in the places where clouds put them."""

import pytest

from presence_ws.gateway.addresses import Addresses

VIEWER, BALANCER = "203.0.113.7", "198.51.100.1"


@pytest.mark.parametrize("proxy", ["100.64.0.1", "100.127.255.254", "169.254.1.1", "fe80::1"])
def test_shared_and_link_local_addresses_are_private(proxy):
    assert Addresses(["private"]).client(proxy, VIEWER) == VIEWER


def test_a_forwarded_address_at_a_limit_is_named_once(caplog):
    addresses = Addresses(["private"])
    addresses.on_limit(addresses.client(VIEWER, None))
    assert not caplog.messages
    for _ in range(3):
        addresses.on_limit(addresses.client("10.0.0.2", f"{VIEWER},{BALANCER}"))
    [warning] = caplog.messages
    assert BALANCER in warning and "--trusted-proxy" in warning
