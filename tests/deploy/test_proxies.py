"""The published nginx and Caddy files, with only their names, ports and paths changed."""

import asyncio
import json
import os
import re
import socket
import ssl
import struct
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from loadtest.rig import Process, free_port
from tests.check.support import check
from tests.support import PATIENCE, Operator, Viewer, require_program, segment

pytestmark = pytest.mark.without_history

ROOT = Path(__file__).parents[2]
FILES = ROOT / "docs" / "deploy"


class Front(Process):
    def __init__(self, servers):
        super().__init__()
        self.servers = [f"127.0.0.1:{server.port}" for server in servers]
        self.url = f"https://127.0.0.1:{self.port}"
        self.admin_servers = [f"127.0.0.1:{server.admin_port}" for server in servers]
        self.admin_port = free_port()
        self.admin_url = f"http://127.0.0.1:{self.admin_port}"

    @property
    def all_logs(self):
        return "".join(path.read_text(errors="replace") for path in self.folder.glob("*.log"))

    def tls(self):
        return ssl.create_default_context(cafile=self.ca_file)

    def is_ready(self):
        try:
            return httpx.get(f"{self.url}/readyz", verify=self.tls(), trust_env=False).is_success
        except (OSError, httpx.TransportError):
            return False

    async def join(self, room, query="", **options):
        url = f"wss://127.0.0.1:{self.port}/v1/rooms/{segment(room)}/ws?{query}"
        return await Viewer.open(url, ssl=self.tls(), **options)


class Nginx(Front):
    def command(self):
        program = require_program("nginx")
        self.ca_file = self.folder / "fullchain.pem"
        request = (
            "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test "
            "-addext subjectAltName=IP:127.0.0.1 -keyout privkey.pem -out fullchain.pem"
        )
        subprocess.run([require_program("openssl"), *request.split()], cwd=self.folder, check=True)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        text = (FILES / "nginx.conf").read_text()
        for published, local in {
            "127.0.0.1:8765": self.servers[0],
            "127.0.0.1:8766": self.servers[1],
            "127.0.0.1:9765": self.admin_servers[0],
            "127.0.0.1:9766": self.admin_servers[1],
            "127.0.0.1:9760": f"127.0.0.1:{self.admin_port}",
            "listen 443": f"listen 127.0.0.1:{self.port}",
            "/etc/ssl/presence": str(self.folder),
            "/var/log/nginx": str(self.folder),
            "http {": "http { access_log off;" + "".join(f"{k}_temp_path {k};" for k in kinds),
        }.items():
            assert published in text
            text = text.replace(published, local)
        config = self.folder / "nginx.conf"
        config.write_text(text)
        foreground = "daemon off; pid nginx.pid;"
        return [program, "-p", self.folder, "-e", "stderr", "-c", config, "-g", foreground]


class Caddy(Front):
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


@pytest.fixture(scope="module")
def servers(serve_for_module):
    return [serve_for_module(max_per_address=1, admin_port=free_port()) for _ in range(2)]


@pytest.fixture(scope="module", params=[Nginx, Caddy])
def front(request, servers):
    with request.param(servers) as front:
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
    viewers = [await front.join(name, additional_headers=headers) for _ in range(3)]
    for viewer in viewers:
        await viewer.sees(3, room=name)
    async with httpx.AsyncClient(verify=front.tls(), trust_env=False) as client:
        answer = await client.get(f"{front.url}/v1/rooms/{segment(name)}/count")
    assert answer.json()["room"] == name
    for viewer in viewers:
        await viewer.close()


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
        viewers = [await front.join(room) for _ in range(4)]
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
    with kind([server, server]) as front:
        assert {101, 200, 400} <= await statuses_of(front, [*VISITS, NO_BODY_FOLLOWS])
        server.stop()
        [failure, *_] = {502, 503} & await statuses_of(front, VISITS[:2])
        front.stop()
        logs = front.all_logs
    assert re.search(rf'(" |"status":){failure}\b', logs), "failures are still logged"
    assert not re.findall(rf".*(?:hush|{VISITOR}|203.0.113.9).*", logs + server.log)
