"""Real servers with no proxy: keys, guests, stores, and things that are not presence-ws."""

import asyncio
import json
import socket

import pytest

from loadtest.rig import free_port, wait_until
from loadtest.rig.databases import Postgres
from presence_ws.gateway.tokens import mint
from tests.api.support import JWT_KEY
from tests.check.support import check, read
from tests.launch.processes import command
from tests.support import eventually, sql_server
from tests.webhooks.receiver import SECRET, Responder

READ_KEY = "a-read-key-for-loopback-only"


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(read_key=READ_KEY, jwt_key=JWT_KEY, guest_room="open/*")


def test_a_sound_server_passes_with_a_key_from_a_file(server, tmp_path):
    (tmp_path / "key").write_text(server.api_key + "\n")
    result = command("check", server.url, "--room=open/1", PRESENCE_API_KEY_FILE=tmp_path / "key")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith("0 faults, 15 ok, 3 not checked\n"), result.stdout
    assert server.api_key not in result.stdout


@pytest.mark.parametrize(
    "spelling", ["{}", "WS://{}/", "ws://{}/v1/rooms/a/ws?token=hush", " http://{}/dashboard/"]
)
def test_ordinary_spellings(server, spelling):
    found = check(spelling.format(f"127.0.0.1:{server.port}"))
    assert found.ok["server"].strip().endswith(server.url) and not found.faults
    assert "hush" not in found.text


def test_without_a_key_the_stores_are_checked_and_the_address_is_not(server):
    found = check(server.url)
    assert {"redis", "database", "upgrade", "room names"} <= set(found.ok)
    assert "PRESENCE_API_KEY" in found.not_checked["key"]
    assert "key" in found.not_checked["address"]


def test_a_read_key_is_enough_and_a_forgery_from_a_trusted_address_proves_nothing(server):
    found = check(server.url, "--read-key", READ_KEY)
    assert "no sign of a proxy" in found.ok["address"]
    assert "another machine" in found.not_checked["forgery"]


def test_a_wrong_key_is_a_fault_and_a_scoped_one_is_not_enough(server):
    found = check(server.url, "--api-key", "not-the-key")
    assert list(found.faults) == ["key"] and "not-the-key" not in found.text
    scoped = command("key", "--room=a", "--can=read", PRESENCE_API_KEY=server.api_key).stdout
    assert "scoped" in check(server.url, "--api-key", scoped).not_checked["key"]


def test_where_guests_are_refused_a_token_or_an_open_room_gets_in(server, monkeypatch):
    found = check(server.url)
    assert not found.faults and "--token" in found.not_checked["viewer"]
    assert "guest" in check(server.url, "--room", "open/直播 1").ok["viewer"]
    monkeypatch.setenv("PRESENCE_CHECK_TOKEN", mint(JWT_KEY, "ann", ["hers"], 600))
    assert "user" in check(server.url, "--room", "hers").ok["viewer"]
    assert "--room" in check(server.url).not_checked["viewer"]
    assert "room_forbidden" in check(server.url, "--room", "his").faults["viewer"]


def test_a_room_that_the_defaults_close_is_a_fault_that_names_the_flag(server):
    def remedy(*flags):
        return check(server.url, "--room", "lobby", *flags).faults["viewer"].rpartition(")")[2]

    assert "--guest-room" in remedy()
    assert "--user-room" in remedy("--token", mint(JWT_KEY, "ann", None, 600))
    assert "--jwt-audience" in remedy("--token", mint(JWT_KEY, "ann", ["lobby"], 600, aud="shop"))


@pytest.mark.parametrize(
    ("secret", "ttl", "remedy"), [("x" * 32, 600, "sign the token"), (JWT_KEY, -600, "fresh")]
)
def test_a_bad_token(server, secret, ttl, remedy):
    token = mint(secret, "ann", None, ttl)
    found = check(server.url, "--token", token)
    assert remedy in found.faults["viewer"] and token not in found.text


@pytest.mark.without_history
def test_an_admin_port_and_no_guests(serve, server):
    split = serve(admin_port=free_port(), no_guests=True, api_key="another-key-for-loopback")
    key = f"--api-key={split.api_key}"
    found = check(split.url, key)
    assert not found.faults and "--admin-url" in found.not_checked["operator"]
    assert "redis" in found.ok
    found = check(split.url, key, "--admin-url", split.admin_url)
    assert not found.faults and {"operator", "key", "address"} <= set(found.ok)
    assert "--admin-port" in check(split.url, "--admin-url", split.url).faults["operator"]
    found = check(split.url, "--admin-url", f"{split.admin_url}/v1/")
    assert "leave /v1 out of --admin-url" in found.faults["operator"]
    found = check(server.url, key, "--admin-url", split.admin_url)
    assert "also answer at the viewers' address" in found.faults["operator"] and "key" in found.ok
    assert "another --api-key" in found.not_checked["address"]


def test_an_admin_url_that_repeats_the_url_and_a_list_of_origins_with_a_last_comma(server):
    found = check(server.url, "--admin-url", f"{server.url}/", "--origin=http://a, http://b,")
    assert not found.faults and "http://a, http://b may" in found.ok["origin"]


def test_stores_that_are_down(serve, own_redis):
    with sql_server(Postgres) as postgres:
        server = serve(redis=own_redis.url, database=postgres.new_database())
        postgres.kill()
        wait_until(lambda: read(server, "/readyz")["database"] == "down", "SQL to be missed")
        assert list(check(server.url).faults) == ["database"]
        own_redis.kill()
        wait_until(lambda: read(server, "/readyz")["redis"] == "down", "Redis to be missed")
        for key in ([], ["--api-key", server.api_key]):
            found = check(server.url, *key)
            assert list(found.faults) == ["viewer", "redis", "database"]
            assert "start Redis" in found.faults["redis"]
            assert "start the database" in found.faults["database"]


@pytest.mark.without_history
async def test_a_webhook_that_fails(serve, join, room):
    async with Responder() as receiver:
        receiver.mode = 500
        server = serve(webhook_url=receiver.url, webhook_secret=SECRET, webhook_event="*")
        await (await join(server, room)).sees(1)

        await eventually(lambda: read(server, "/v1/health")["webhooks"][0]["state"] == "failing")
        found = await asyncio.to_thread(check, server.url, "--api-key", server.api_key)
        assert list(found.faults) == ["webhooks"]


def test_nothing_listens(server):
    nowhere = f"http://127.0.0.1:{free_port()}"
    found = check(nowhere)
    assert "nothing listens" in found.faults["connection"] and not found.ok
    found = check(nowhere, "--admin-url", server.url, "--api-key", READ_KEY)
    assert list(found.ok) == ["operator", "key", "redis", "database", "keys"]
    assert list(check(server.url, "--admin-url", nowhere).faults) == ["operator"]


@pytest.mark.parametrize(("scheme", "failing"), [("http", "server"), ("https", "certificate")])
def test_a_port_that_says_nothing_is_given_up(scheme, failing):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        found = check(f"{scheme}://127.0.0.1:{silent.getsockname()[1]}", timeout=0.3)
    assert list(found.faults) == [failing]


@pytest.mark.parametrize(
    ("mode", "body"),
    [(200, b"[]"), (200, b'{"status":"ok"}'), (404, b"\xff"), ("drop", b""), ("endless", b"")],
)
async def test_another_program_is_not_taken_for_presence_ws_and_gets_no_key(mode, body):
    async with Responder() as other:
        other.mode, other.body = mode, body
        found = await asyncio.to_thread(
            check, other.url, "--admin-url", other.url, "--api-key", READ_KEY
        )
    assert list(found.faults) == ["server", "operator"] and list(found.ok) == ["connection"]
    assert other.requests and READ_KEY not in str(other.requests)


async def test_what_a_server_says_cannot_show_a_key_or_steer_the_terminal():
    async with Responder() as other:
        said = {"type": "about:blank", "code": "odd", "detail": f"\x1b[2J\nok key {READ_KEY}"}
        other.mode, other.body = 400, json.dumps(said).encode()
        found = await asyncio.to_thread(check, other.url, "--api-key", READ_KEY)
    assert "[2J ok key [hidden]" in found.faults["server"] and "\x1b" not in found.text
