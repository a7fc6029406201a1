import pytest

from presence_ws.core.errors import Refusal
from presence_ws.gateway import limits
from presence_ws.gateway.addresses import MAX_WARNED_PEERS, Addresses
from presence_ws.gateway.limits import AddressLimits

HOME = "203.0.113.7"


def refusal(call, *args):
    with pytest.raises(Refusal) as caught:
        call(*args)
    return caught.value


@pytest.mark.parametrize(
    ("trusted", "peer", "header", "client"),
    [
        ([], HOME, None, HOME),
        ([], HOME, "10.0.0.1", HOME),
        ([], "10.0.0.2", HOME, "10.0.0.2"),
        ([], "127.0.0.1", HOME, HOME),
        ([], "::ffff:127.0.0.1", f"::ffff:{HOME}", HOME),
        ([], "::1", f"127.0.0.1, 198.51.100.1,{HOME}:4711", HOME),
        ([], "::1", "[2001:DB8:0::1]:443", "2001:db8::1"),
        ([], "fe80::1%eth0", None, "fe80::1"),
        ([], "127.0.0.1", "198.51.100.1, unknown", "127.0.0.1"),
        ([], "127.0.0.1", "198.51.100.1," * 4000 + HOME, HOME),
        (["private"], "10.0.0.2", f"198.51.100.1, {HOME}, 192.168.0.1", HOME),
        (["private"], "10.0.0.2", "10.0.0.9, 10.0.0.3", "10.0.0.9"),
        (["198.51.100.0/24"], "198.51.100.9", HOME, HOME),
        (["198.51.100.0/24"], "127.0.0.1", HOME, "127.0.0.1"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_client_is_the_rightmost_untrusted_address(trusted, peer, header, client):
    assert Addresses(trusted).client(peer, header) == client


def test_ignored_headers_are_reported_without_flooding(caplog):
    addresses = Addresses([])
    for n in range(1000):
        addresses.client(f"203.0.113.{n // 4}", "10.0.0.1")
    assert len(set(caplog.messages)) == len(caplog.messages) == MAX_WARNED_PEERS
    assert "--trusted-proxy" in caplog.messages[0]


@pytest.mark.parametrize("rate", [1, 7, 3000])
def test_a_minutes_allowance_passes_and_retry_after_is_enough(rate):
    guard, now = AddressLimits(10, rate), 1_000_000.1
    for _ in range(rate):
        guard.spend(HOME, now)
    refused = refusal(guard.spend, HOME, now)
    assert refused.code == "rate_limited"
    guard.spend("203.0.113.8", now)
    guard.spend(HOME, now + refused.retry_after)


def test_refused_requests_do_not_lengthen_the_wait():
    guard, passed = AddressLimits(10, 60), 0
    for tenth in range(6000):
        try:
            guard.spend(HOME, tenth / 10)
        except Refusal:
            continue
        passed += 1
    assert 659 <= passed <= 661


def test_an_ipv6_subscriber_is_one_address():
    guard = AddressLimits(1, 1)
    guard.take("2001:db8:0:1::1", 0)
    assert refusal(guard.take, "2001:db8:0:1:ffff::2", 0).code == "too_many_connections"
    assert guard.take("2001:db8:0:2::1", 0)


@pytest.mark.parametrize("address", ["127.0.0.9", "::1", "10.1.1.1", "172.31.0.1", "fd00::1"])
def test_private_addresses_are_exempt(address):
    guard = AddressLimits(1, 1)
    for n in range(3):
        guard.spend(address, 0)
        guard.take_http(address, str(n), 0, 30)
        assert guard.take(address, 0) is None


def test_sockets_and_http_viewers_share_the_slots():
    guard = AddressLimits(2, 100)
    socket = guard.take(HOME, 0)
    guard.take_http(HOME, "a", 0, 30)
    guard.take_http(HOME, "a", 15, 45)
    assert refusal(guard.take_http, HOME, "b", 16, 46).code == "too_many_connections"
    assert refusal(guard.take, HOME, 44).code == "too_many_connections"
    guard.take(HOME, 45)
    guard.give_back(socket)
    guard.take_http(HOME, "b", 45, 75)


def test_going_offline_frees_a_place_early():
    guard = AddressLimits(1, 100)
    guard.take_http(HOME, "a", 0, 30)
    guard.leave_http(HOME, "a", 1, 4)
    guard.leave_http(HOME, "a", 3, 6)
    guard.leave_http(HOME, "stranger", 3, 6)
    refusal(guard.take, HOME, 3)
    guard.take(HOME, 4)
    refusal(guard.take, HOME, 31)


def test_tables_are_bounded_and_empty_out(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RATED_ADDRESSES", 50)
    monkeypatch.setattr(limits, "MAX_HTTP_SLOTS", 50)
    guard = AddressLimits(5, 5)
    for n in range(200):
        guard.spend(f"203.0.113.{n}", 0)
    for n in range(50):
        guard.take_http(f"203.0.113.{n}", "a", 0, 30)
    assert len(guard._refilled_at) == 50
    assert refusal(guard.take_http, HOME, "b", 0, 30).code == "node_full"

    for minute in range(1, 30):
        guard.spend(HOME, minute * 60)
    guard.give_back(guard.take(HOME, 1800))
    assert list(guard._refilled_at) == [HOME]
    assert not (guard._slots or guard._ends or guard._ending)
