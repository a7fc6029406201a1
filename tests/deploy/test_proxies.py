"""The published nginx and Caddy files, with only their names, ports and paths changed."""

import asyncio
import json
import os
import re
import socket
import struct
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from loadtest.rig import free_port
from loadtest.rig.nginx import Nginx, TlsFront
from presence_ws.gateway.tokens import MAX_TOKEN_BYTES, mint
from tests.check.support import check
from tests.support import PATIENCE, Operator, Viewer, eventually, require_program, segment

pytestmark = pytest.mark.without_history

ROOT = Path(__file__).parents[2]
FILES = ROOT / "docs" / "deploy"
JWT_KEY = "a-signing-secret-for-proxy-tests-only"


class Caddy(TlsFront):
    def command(self):
        self.ca_file = self.folder / "data/pki/authorities/local/root.crt"
        options = (
            "admin off",
            "skip_install_trust",
            "local_certs",
            "default_bind 127.0.0.1",
            "auto_https disable_redirects",
            # HTTP/3 would need the UDP port by which the rig reserves the TCP one.
            "servers {\nprotocols h1 h2\n}",
            f"storage file_system {self.folder}/data",
        )
        before, _, after = (FILES / "Caddyfile").read_text().partition("\n{\n")
        text = "\n".join([before, "{", *options, after])
        (self.folder / "Caddyfile").write_text(text)
        return [require_program("caddy"), "run"]

    def environment(self):
        folders = dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(self.folder))
        addresses = {
            "SITE": self.url,
            "SERVERS": " ".join(self.servers),
            "ADMIN_PORT": str(self.admin_port),
            "ADMIN_SERVERS": " ".join(self.admin_servers),
        }
        return {**os.environ, **folders, **addresses}


def proxy(kind, servers):
    require_program(kind.__name__.lower())
    return kind(servers)


async def enter(front, room, query="", **options):
    url = f"wss://127.0.0.1:{front.port}/v1/rooms/{segment(room)}/ws?{query}"
    return await Viewer.open(url, ssl=front.tls(), **options)


@pytest.fixture(scope="module")
def servers(serve_for_module):
    flags = {"max_per_address": 1, "jwt_key": JWT_KEY, "guest_room": "*", "members_room": "*"}
    return [serve_for_module(admin_port=free_port(), **flags) for _ in range(2)]


@pytest.fixture(scope="module", params=[Nginx, Caddy])
def front(request, servers):
    with proxy(request.param, servers) as front:
        yield front


def test_a_swarm_over_tls_reaches_both_servers_and_counts_exactly(front, servers):
    before = [server.metric("presence_joins_total") for server in servers]
    swarm = [sys.executable, "-m", "loadtest", "swarm", front.url.replace("https", "wss")]
    plan = "--viewers 150 --rooms 3 --churn 20 --duration 1 --room 直播/a{b} --json"
    result = subprocess.run(
        [*swarm, *plan.split(), "--ca-file", front.ca_file], cwd=ROOT, capture_output=True
    )
    assert result.returncode == 0, result
    assert json.loads(result.stdout)["exact"]
    for server, joins in zip(servers, before, strict=True):
        assert server.metric("presence_joins_total") > joins


async def test_odd_names_and_large_cookies_pass_and_forged_addresses_do_not(front, room):
    name = f"{room}/a b%2F?"
    headers = {"Cookie": "c=" + "x" * 16_000, "X-Forwarded-For": "203.0.113.9"}
    # Were the forged address believed, --max-per-address would refuse one of the three.
    viewers = [await enter(front, name, additional_headers=headers) for _ in range(3)]
    for viewer in viewers:
        await viewer.sees(3, room=name)
    async with httpx.AsyncClient(verify=front.tls(), trust_env=False) as client:
        answer = await client.get(f"{front.url}/v1/rooms/{segment(name)}/count")
    assert answer.json()["room"] == name
    for viewer in viewers:
        await viewer.close()


async def test_the_longest_token_passes_in_every_way(front, room):
    token = mint(JWT_KEY, "42", [room], 600, padding="x" * 12_100)
    assert MAX_TOKEN_BYTES - 100 < len(token) <= MAX_TOKEN_BYTES
    viewers = [
        await enter(front, room, f"token={token}"),
        await enter(front, room, subprotocols=["presence.v1", f"bearer.{token}"]),
    ]
    for viewer in viewers:
        await viewer.sees(1)
    async with httpx.AsyncClient(verify=front.tls(), trust_env=False) as client:
        headers = {"Authorization": f"Bearer {token}"}
        answer = await client.post(f"{front.url}/v1/rooms/{room}/heartbeat", headers=headers)
    assert answer.json()["count"] == 1
    # A message too can be many times a socket's buffer. The pong shows that it was taken whole.
    await viewers[0].socket.send(json.dumps({"type": "token", "token": token}))
    await (await viewers[0].socket.ping())
    for viewer in viewers:
        assert not [message for message in viewer.messages if message["type"] == "error"]
        await viewer.close()


async def test_answers_larger_than_the_buffers_come_whole(front, servers, room):
    info = {"name": "x" * 490}
    tokens = [mint(JWT_KEY, f"user-{n}", [room], 600, info=info) for n in range(20)]
    async with httpx.AsyncClient(verify=front.tls(), trust_env=False) as client:
        for token in tokens:
            await client.post(f"{front.url}/v1/rooms/{room}/heartbeat", params={"token": token})
        for proxied, direct in (
            (f"{front.url}/v1/presence.js", f"{servers[0].url}/v1/presence.js"),
            (f"{front.admin_url}/openapi.json", f"{servers[0].admin_url}/openapi.json"),
        ):
            expected = (await client.get(direct)).raise_for_status().content
            assert (await client.get(proxied)).content == expected
    viewer = await enter(front, room, "members=20")
    window = await eventually(lambda: [each for each in viewer.messages if "items" in each])
    assert [member["info"] for member in window[0]["items"]] == [info] * 20
    await viewer.close()


async def test_a_large_request_and_a_large_answer_pass_the_private_address(front, servers, room):
    ids = {f"{number:0200}" for number in range(1000)}
    async with Operator(front, servers[0].api_key) as private:
        answer = await private.post(f"/v1/rooms/{room}/heartbeats", json={"viewers": list(ids)})
        assert answer.json()["accepted"] == len(ids)
        await private.sees(f"/v1/rooms/{room}", count=len(ids))
        page = await private.read(f"/v1/rooms/{room}/viewers", limit=len(ids))
    assert {item["viewer"] for item in page["items"]} == ids


async def test_the_operators_routes_are_on_the_private_address_alone(front, servers, room):
    paths = ["/dashboard", "/openapi.json", "/metrics", "/v1/health", f"/v1/rooms/{room}%2Fcount"]
    async with (
        Operator(front, servers[0].api_key) as private,
        httpx.AsyncClient(verify=front.tls(), headers=private.headers, trust_env=False) as outside,
    ):
        for path in paths:
            assert (await private.get(path)).status_code == 200, path
            assert (await outside.get(front.url + path)).status_code == 404, path


def test_the_check_command_finds_no_fault(front, servers):
    addresses = (front.url, "--admin-url", front.admin_url, "--ca-file", front.ca_file)
    found = check(*addresses, "--api-key", servers[0].api_key)
    assert not found.faults and list(found.not_checked) == ["database", "webhooks"]


async def test_a_stopped_server_is_passed_over(front, servers, room):
    servers[0].stop()
    try:
        viewers = [await enter(front, room) for _ in range(4)]
        await viewers[0].sees(4)
        async with Operator(front, servers[0].api_key) as private:
            for _ in range(4):
                await private.sees(f"/v1/rooms/{room}", count=4)
        for viewer in viewers:
            await viewer.close()
    finally:
        servers[0].start()


# Loopback too, but an address that only the visitor has.
VISITOR = "127.0.0.77"
SECRETS = {
    "X-API-Key": "hush-key",
    "Authorization": "Bearer hush-bearer",
    "Sec-WebSocket-Protocol": "presence, bearer.hush-token",
    "Cookie": "session=hush-cookie",
    "Referer": "https://example.com/?hush-page",
    "X-Forwarded-For": "203.0.113.9",
}
UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


def send_secrets(front, port, line, headers):
    """One request with a secret in every place that can hold one."""
    with socket.create_connection(("127.0.0.1", port), PATIENCE, (VISITOR, 0)) as plain:
        is_tls = port == front.port
        link = front.tls().wrap_socket(plain, server_hostname="127.0.0.1") if is_tls else plain
        fields = {"Host": f"127.0.0.1:{port}", **SECRETS, **headers}
        lines = [f"{line}?token=hush-query&guest=hush-guest HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in fields.items()]
        with link:
            link.sendall("\r\n".join([*lines, "", ""]).encode())
            answer = link.recv(4096)
            # It leaves with a reset, as a phone does that loses its network.
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return int(answer.split()[1])


VISITS = [
    ("GET /v1/rooms/hall/ws", UPGRADE),
    ("GET /v1/rooms/hall/count", {}),
    ("GET /v1/presence.js", {}),
    ("GET /%zz", {}),
]
NO_BODY_FOLLOWS = ("POST /v1/rooms/hall/views", {"Content-Length": "9", "Expect": "100-continue"})


async def statuses_of(front, requests):
    visits = [
        asyncio.to_thread(send_secrets, front, port, line, headers)
        for port in (front.port, front.admin_port)
        for line, headers in requests
    ]
    return set(await asyncio.gather(*visits))


@pytest.mark.parametrize("kind", [Nginx, Caddy])
async def test_no_log_has_a_secret_or_an_address(kind, serve):
    server = serve(admin_port=free_port(), log_level="debug")
    with proxy(kind, [server, server]) as front:
        assert {101, 200, 400} <= await statuses_of(front, [*VISITS, NO_BODY_FOLLOWS])
        server.stop()
        [failure, *_] = {502, 503} & await statuses_of(front, VISITS[:2])
        front.stop()
        logs = "".join(path.read_text(errors="replace") for path in front.folder.glob("*.log"))
    assert re.search(rf'(" |"status":){failure}\b', logs), "failures are still logged"
    assert not re.findall(rf".*(?:hush|{VISITOR}|203.0.113.9).*", logs + server.log)
