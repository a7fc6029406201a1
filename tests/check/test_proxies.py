"""Real nginx, set up rightly, and wrongly in each way."""

import re
from base64 import b64encode
from pathlib import Path

import pytest

from loadtest.rig import free_port
from loadtest.rig.server import API_KEY
from tests.certificates import self_signed
from tests.check.support import ManyNginx, check, location, read

pytestmark = pytest.mark.without_history

KEY = f"--api-key={API_KEY}"
SITE = "https://www.example.com"
SOCKETS = r"~ /ws$"
# The server trusts 127.0.0.2 alone. So this machine, at 127.0.0.1, is a stranger to it.
TRUSTED, UNTRUSTED = "proxy_bind 127.0.0.2;", "proxy_bind 127.0.0.3;"
PASSWORD = "p@ss/word"
LOGIN = "Basic " + b64encode(f"ann:{PASSWORD}".encode()).decode()
MANUAL = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
ADDS = "$proxy_add_x_forwarded_for"

RIGHT = {
    "plain": location(),
    "adds_to_the_header": location(X_Forwarded_For=ADDS),
    "behind_a_trusted_one": location(to="@adds_to_the_header", more=TRUSTED),
}
# Each with the checks that must fail, and words of the first one's line or remedy.
WRONG = {
    "no_upgrade": (location(Upgrade=None, Connection=None), "upgrade", "$http_upgrade"),
    "no_connection": (location(Connection=None), "upgrade", "Connection"),
    "no_subprotocol": (location(Sec_WebSocket_Protocol='""'), "upgrade", "Sec-WebSocket-Protocol"),
    "upgrades_only_rooms": (
        location(Upgrade=None) + location("/v1/rooms/"),
        "upgrade",
        "/v1/ws reaches",
    ),
    "slash": (location(to="http://presence/"), "room names", "%2F is decoded"),
    "slash_for_sockets": (
        location() + location(SOCKETS, "http://presence$uri$is_args$args"),
        "room names",
        "%2F is decoded",
    ),
    "refuses_slashes": (
        location(more="if ($request_uri ~ %2F) { return 404; }"),
        "room names",
        "as it came",
    ),
    "no_query": (location(to="http://presence$bare_path"), "query", "$is_args"),
    "no_query_for_sockets": (
        location() + location(SOCKETS, "http://presence$bare_path"),
        "query",
        "$is_args",
    ),
    "no_address": (location(X_Forwarded_For=None), "address", "sets no X-Forwarded-For"),
    "no_address_for_sockets": (
        location() + location(SOCKETS, X_Forwarded_For=None),
        "address",
        "sets no X-Forwarded-For",
    ),
    "no_address_for_http": (
        location(X_Forwarded_For=None) + location(SOCKETS),
        "address",
        "sets no X-Forwarded-For",
    ),
    "untrusted": (location(more=UNTRUSTED), "address", "add 127.0.0.3, or its range"),
    "behind_an_untrusted_one": (
        location(to="@adds_to_the_header", more=UNTRUSTED),
        "address",
        "add 127.0.0.3, or its range",
    ),
    "believes_anybody": (
        "set_real_ip_from 0.0.0.0/0; real_ip_header X-Forwarded-For;" + location(),
        "forgery",
        "set_real_ip_from",
    ),
    "no_host": (location(Host=None), "host", "$http_host"),
    "cors_twice": (
        location(more="add_header Access-Control-Allow-Origin * always;"),
        "script origin host",
        "neither add nor remove",
    ),
    "scripts_from_disk": (
        location() + r"location ~ \.js$ { return 404; }",
        "script",
        "pass this route",
    ),
    "no_authorization": (location(Authorization='""'), "key", "pass Authorization on"),
    "redirect": (
        "return 301 https://presence.invalid$request_uri?secret=hush;",
        "server",
        "redirected to https://presence.invalid/v1/",
    ),
    "redirects_sockets": (
        location() + f"location {SOCKETS} {{ return 307 @plain$request_uri; }}",
        "upgrade",
        "redirected",
    ),
    "another_site": ("return 200 '<h1>Welcome</h1>';", "server", "not presence-ws's answer"),
}


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(trusted_proxy="127.0.0.2", origin=SITE)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    return {
        "tls": self_signed(folder / "right.pem"),
        "tls_expired": self_signed(folder / "old.pem", days=-0.5),
        "tls_for_another_name": self_signed(folder / "other.pem", "other.example.com"),
    }


@pytest.fixture(scope="module")
def nginx(server, certificates):
    path_map = re.search(r"map \$request_uri .*}", MANUAL)[0]
    prefixed = re.search(r"proxy_pass (http://presence\$\w+);", MANUAL)[1]
    sites = {
        **RIGHT,
        **{name: site for name, (site, _, _) in WRONG.items()},
        **{
            name: f"ssl_certificate {file}; ssl_certificate_key {file}; {location()}"
            for name, file in certificates.items()
        },
        "prefix_as_in_the_manual": location("/presence/", prefixed),
        "no_server": location(to=f"http://127.0.0.1:{free_port()}"),
        "prefix_left_on": location("/presence/"),
        "prefix_with_slash": location("/presence/", "http://presence/"),
        "overwrites_the_header": location(to="@plain", more=UNTRUSTED),
        "viewers_only": location(r"~ /(ws|count|presence\.js)$") + "location / { return 403; }",
        "login": f'if ($http_authorization != "{LOGIN}") {{ return 401; }}'
        + f"add_header WWW-Authenticate Basic always; {location()}",
    }
    http = f"{TRUSTED} {path_map} map $request_uri $bare_path {{ ~^([^?]*) $1; }}"
    with ManyNginx(server.port, sites, http) as nginx:
        yield nginx


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_proxy_passes(nginx, name):
    found = check(nginx.url(name), KEY, "--origin", SITE)
    assert not found.faults
    assert list(found.not_checked) == ["certificate", "database", "webhooks"]
    assert "as 127.0.0.1, from X-Forwarded-For" in found.ok["address"]


@pytest.mark.parametrize("name", WRONG)
def test_each_mistake_is_named_with_its_remedy_and_counts_nobody(nginx, server, name):
    _, failing, words = WRONG[name]
    found = check(nginx.url(name), KEY, "--origin", SITE)
    assert " ".join(found.faults) == failing
    assert words in next(iter(found.faults.values()))
    assert "hush" not in found.text
    assert read(server, "/v1/site")["recent"] == 0


def test_what_needs_a_socket_is_not_called_ok_without_one(nginx):
    found = check(nginx.url("no_upgrade"), KEY, "--origin", SITE)
    assert list(found.ok) == ["connection", "server", "script", "operator", "key", "redis", "keys"]


def test_a_proxy_with_no_server_behind_it(nginx):
    assert "start the server" in check(nginx.url("no_server")).faults["server"]


def test_a_refused_origin(nginx):
    found = check(nginx.url("plain"), "--origin", f"{SITE}/, HTTPS://Shop.example.com")
    assert list(found.faults) == ["origin"]
    assert "add https://shop.example.com to the server's --origin" in found.faults["origin"]
    assert "--origin" in check(nginx.url("plain")).not_checked["origin"]


def test_a_certificate_is_trusted_only_from_a_named_authority(nginx, certificates):
    found = check(nginx.url("tls"), KEY)
    assert list(found.faults) == ["certificate"] and list(found.ok) == ["connection"]
    assert "--ca-file" in found.faults["certificate"]
    for scheme in ("https://", "wss://", ""):
        url = nginx.url("tls").replace("https://", scheme)
        found = check(url, KEY, "--ca-file", certificates["tls"])
        assert not found.faults and {"certificate", "viewer", "address"} <= set(found.ok)


@pytest.mark.parametrize(
    ("name", "remedy"), [("tls_for_another_name", "use a name that"), ("tls_expired", "renew")]
)
def test_a_certificate_that_no_authority_can_save(nginx, certificates, name, remedy):
    found = check(nginx.url(name), "--ca-file", certificates[name])
    assert remedy in found.faults["certificate"]


def test_the_wrong_scheme(nginx, server):
    assert "write https://" in check(nginx.url("tls").replace("https", "http")).faults["server"]
    for url in (nginx.url("plain"), server.url):
        assert "write http://" in check(url.replace("http", "https")).faults["certificate"]


def test_a_path_prefix(nginx):
    found = check(nginx.url("prefix_as_in_the_manual") + "/presence/", KEY)
    assert not found.faults and {"room names", "viewer", "address"} <= set(found.ok)
    assert "take off its path" in check(nginx.url("prefix_left_on") + "/presence").faults["server"]
    assert list(check(nginx.url("prefix_with_slash") + "/presence").faults) == ["room names"]
    assert "leave /presence out" in check(nginx.url("plain") + "/presence").faults["server"]


def test_an_address_that_may_be_nat_is_judged_only_when_this_machine_s_is_given(nginx):
    url = nginx.url("overwrites_the_header")
    assert "--my-address" in check(url, KEY).not_checked["address"]
    assert "address" in check(url, KEY, "--my-address=127.0.0.3").ok
    assert "set_real_ip_from" in check(url, KEY, "--my-address=127.0.0.1").faults["address"]


def test_a_proxy_that_keeps_the_operator_s_routes_and_the_probes_private(nginx, server):
    found = check(nginx.url("viewers_only"), KEY)
    assert not found.faults and "--admin-url" in found.not_checked["operator"]
    assert {"key", "address", "redis"} <= set(found.not_checked)
    found = check(nginx.url("viewers_only"), KEY, "--admin-url", server.url)
    assert not found.faults and {"key", "address", "redis"} <= set(found.ok)


def test_an_admin_url_behind_a_login(nginx):
    url = nginx.url("login")
    assert "user:password" in check(nginx.url("plain"), "--admin-url", url).faults["operator"]
    with_login = url.replace("//", "//ann:p%40ss%2Fword@")
    found = check(nginx.url("viewers_only"), KEY, "--admin-url", with_login)
    assert not found.faults and "address" in found.ok
    assert "ann:" not in found.text and PASSWORD not in found.text
