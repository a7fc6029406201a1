import random

import pytest

from presence_ws.core.errors import Refusal
from presence_ws.gateway import limits
from presence_ws.gateway.addresses import Addresses
from presence_ws.gateway.limits import AddressLimits, Allowance, UserLimits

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
        ([], "10.0.0.2", HOME, HOME),
        (["loopback"], "10.0.0.2", HOME, "10.0.0.2"),
        ([], "127.0.0.1", HOME, HOME),
        ([], "::ffff:127.0.0.1", f"::ffff:{HOME}", HOME),
        ([], "::1", f"127.0.0.1, 198.51.100.1,{HOME}:4711", HOME),
        ([], "::1", "[2001:DB8:0::1]:443", "2001:db8::1"),
        ([], "fe80::1%eth0", None, "fe80::1"),
        ([], "127.0.0.1", "198.51.100.1, unknown", "unknown"),
        ([], "127.0.0.1", f"unknown, {HOME}, ", HOME),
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
    assert len(caplog.messages) == 1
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


def test_a_leavers_slot_is_theirs_alone_until_the_grace_period_ends():
    guard = AddressLimits(1, 100)
    guard.give_back(guard.take(HOME, 0, "lobby\nann"), "lobby\nann", 3)
    refusal(guard.take, HOME, 1, "lobby\nbob")
    refusal(guard.take_http, HOME, "lobby\nbob", 1, 31)
    refusal(guard.take, HOME, 1)
    guard.give_back(guard.take(HOME, 1, "lobby\nann"), "lobby\nann", 4)
    guard.take_http(HOME, "next-page\nann", 2, 32)
    guard.leave_http(HOME, "next-page\nann", 3, 6)
    guard.give_back(guard.take(HOME, 5, "lobby\nann"), "lobby\nann", 8)
    refusal(guard.take, HOME, 7.9, "lobby\nbob")
    guard.take(HOME, 8, "lobby\nbob")


def test_a_socket_may_replace_its_viewers_heartbeats_at_the_limit():
    guard = UserLimits(1, 100)
    guard.take_http("ann", "lobby\nann", 0, 30)
    refusal(guard.take, "ann", 1, "other\nann")
    guard.take("ann", 1, "lobby\nann")
    refusal(guard.take, "ann", 1, "lobby\nann")


@pytest.mark.parametrize("seed", range(5))
def test_no_mix_of_sockets_and_beats_counts_more_guests_than_there_are_slots(seed):
    guard, dice, most = AddressLimits(4, 100), random.Random(seed), 0
    sockets, beats, leavers = [], {}, {}
    for step in range(3000):
        now, hold = step / 2, f"{dice.choice('ab')}\n{dice.randrange(8)}"
        try:
            match dice.choice(["open", "close", "close", "beat", "goodbye"]):
                case "open":
                    guard.take(HOME, now, hold)
                    sockets.append(hold)
                case "close" if sockets:
                    hold = sockets.pop(dice.randrange(len(sockets)))
                    leavers[hold] = now + 3
                    guard.give_back(HOME, hold, now + 3)
                case "beat":
                    guard.take_http(HOME, hold, now, now + 10)
                    beats[hold] = now + 10
                case "goodbye":
                    guard.leave_http(HOME, hold, now, now + 3)
                    beats[hold] = min(beats.get(hold, 0), now + 3)
        except Refusal:
            continue
        timed = [each for each, end in (*beats.items(), *leavers.items()) if end > now]
        most = max(most, len({each[2:] for each in sockets + timed}))
    assert most == 4
    for _ in sockets:
        guard.give_back(HOME)
    guard.give_back(guard.take(HOME, 2000))
    assert not (guard._slots or guard._ends or guard._ending)


@pytest.mark.parametrize(("slots", "address_rate", "rate"), [(2, 10, 60), (2, 90, 90)])
def test_a_users_rate_follows_their_slots_and_is_no_less_than_a_guests(slots, address_rate, rate):
    guard = UserLimits(slots, address_rate)
    for _ in range(rate):
        guard.spend("127.0.0.1", 0)  # a user may have any name
    assert refusal(guard.spend, "127.0.0.1", 0).code == "rate_limited"
    guard.spend("bob", 0)


def test_a_days_allowance_returns_evenly():
    allowance = Allowance(24, 86_400, "")
    for _ in range(24):
        allowance.spend(HOME, 0)
    assert refusal(allowance.spend, HOME, 600).retry_after == 3000
    allowance.spend(HOME, 3600)
    refusal(allowance.spend, HOME, 3600)


def test_tables_are_bounded_and_empty_out(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RATED", 50)
    monkeypatch.setattr(limits, "MAX_TIMED_SLOTS", 50)
    guard = AddressLimits(5, 5)
    for n in range(200):
        guard.spend(f"203.0.113.{n}", 0)
    for n in range(50):
        guard.take_http(f"203.0.113.{n}", "a", 0, 30)
    assert 45 <= len(guard._requests._refilled_at) <= 50
    assert refusal(guard.take_http, HOME, "b", 0, 30).code == "node_full"
    guard.give_back(guard.take(HOME, 0, "lobby\nann"), "lobby\nann", 3)
    assert len(guard._ends) == 50

    for minute in range(1, 30):
        guard.spend(HOME, minute * 60)
    guard.give_back(guard.take(HOME, 1800))
    assert list(guard._requests._refilled_at) == [HOME]
    assert not (guard._slots or guard._ends or guard._ending)
