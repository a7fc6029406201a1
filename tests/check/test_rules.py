"""What loopback cannot show: public addresses and default ports. Nothing here connects."""

import httpx
import pytest

from loadtest.rig import free_port
from presence_ws.check.client_address import FORGED, EchoMessage, judge_address, judge_forgery
from presence_ws.check.connection import tls_context
from presence_ws.check.operator import OperatorChecks
from presence_ws.check.requests import Exchange, Requester
from presence_ws.check.results import FAULT, NOT_CHECKED, OK
from presence_ws.check.urls import base_url
from presence_ws.cli import main
from presence_ws.gateway.addresses import Addresses

HOME, ME, CDN, SITE, PROXY = (
    "192.168.1.5",
    "203.0.113.7",
    "198.51.100.1",
    "198.51.100.9",
    "10.0.0.2",
)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("presence.example.com", "https://presence.example.com"),
        ("//presence.example.com/", "https://presence.example.com"),
        ("WSS://Presence.Example.com:443/v1/ws?room=a#b", "https://presence.example.com"),
        ("ws://[::1]:8765//", "http://[::1]:8765"),
        ("http://ann:hush@example.com:80/a b/v1/presence.js", "http://example.com/a%20b"),
        ("bücher.example/api/v1", "https://xn--bcher-kva.example/api/v1"),
    ],
)
def test_spellings(typed, meant):
    assert str(base_url(typed)) == meant


def test_only_a_port_with_no_scheme_may_turn_out_to_be_plain():
    typed = ("example.com:8765", "example.com", "https://example.com:8765")
    assert [base_url(each).may_be_plain for each in typed] == [True, False, False]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        *(([url], "URL") for url in ("", "ftp://hush", "http://", "hush:0", "hush:99999", "[hush")),
        *(([url], "URL") for url in ("a..hush", "hush hush", "http://ann:12/hush@127.0.0.1")),
        (["--admin-url", "9765"], "URL"),
        (["--token", "hush hush"], "JWT"),
        (["--api-key", "hush hush"], "--api-key"),
        (["--origin", "example.com"], "no path, such as https://www.example.com;"),
        (["--origin", "https://*.example.com"], "pattern"),
        (["--my-address", "home"], "IPv4"),
        (["--timeout", "0"], "seconds"),
        (["--room", ".."], "room"),
        (["--ca-file", "no-such-file"], "cannot be read"),
        (["--ca-file", __file__], "no PEM"),
    ],
)
def test_bad_input_gets_one_line_with_no_secret(arguments, complaint, capsys):
    url = [f"127.0.0.1:{free_port()}"] if len(arguments) > 1 else []
    with pytest.raises(SystemExit) as stop:
        main(["check", *url, *arguments])
    printed = capsys.readouterr()
    said = printed.err or stop.value.code
    assert complaint in said and "hush" not in said
    assert len(said.splitlines()) == 1 and not printed.out


def echo(peer, forwarded_for, trusted="private"):
    return EchoMessage(type="echo", **Addresses([trusted]).explain(peer, forwarded_for))


@pytest.mark.parametrize(
    ("local", "peer", "forwarded_for", "my_address", "state"),
    [
        (ME, PROXY, ME, None, OK),
        (ME, ME, None, None, OK),  # a balancer that keeps the source address
        (HOME, PROXY, ME, ME, OK),
        (HOME, PROXY, ME, None, NOT_CHECKED),
        (HOME, PROXY, CDN, None, NOT_CHECKED),
        (HOME, PROXY, CDN, ME, FAULT),
        (ME, PROXY, CDN, None, FAULT),
        (HOME, PROXY, f"{ME}, {CDN}", None, FAULT),
        (HOME, PROXY, "10.0.0.1", None, FAULT),  # a TCP balancer before the proxy
        (HOME, PROXY, None, None, FAULT),
        (HOME, PROXY, "unknown", None, FAULT),
        (HOME, CDN, ME, None, FAULT),
    ],
)
def test_addresses_across_the_internet(local, peer, forwarded_for, my_address, state):
    exchange = Exchange(101, httpx.Headers(), local=local, remote=SITE)
    assert judge_address(echo(peer, forwarded_for), exchange, True, my_address).state == state


def test_to_trust_every_address_is_a_fault():
    for trusted, state in (("private", OK), ("0.0.0.0/0", FAULT)):
        honest, forged = echo(PROXY, ME, trusted), echo(PROXY, f"{FORGED}, {ME}", trusted)
        assert judge_forgery(honest, forged).state == state


async def test_no_key_goes_to_a_public_address_without_tls():
    requester = Requester(base_url(f"http://127.0.0.1:{free_port()}"), tls_context(None), 1)
    assert "TLS" in (await OperatorChecks(requester, remote=SITE).key("hush")).text
