"""`--admin-port`: what each port serves, and both ports through starts, crashes and drains."""

import asyncio
import json
import re
import socket
from types import SimpleNamespace

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from loadtest.rig import free_port
from presence_ws.endpoints.apps import create_app, create_public_app
from presence_ws.settings import Settings
from tests.launch.processes import command, only_line, workers
from tests.support import Operator, Viewer, eventually

pytestmark = pytest.mark.without_history

# All that the public port's FastAPI app may have. The gateway answers the viewers' own routes.
PUBLIC = {
    "/",
    "/healthz",
    "/readyz",
    "/v1/presence.js",
    "/v1/presence.d.ts",
    "/assets-DIGEST/{name:path}",
    "/demo/token",
}
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(admin_port=free_port(), demo=True, members_room="*", address_rate=20)


@pytest.fixture
async def admin(server):
    async with Operator(server) as admin:
        yield admin


@pytest.fixture
async def public(server):
    """With no key."""
    async with Operator(server, "", server.url) as public:
        yield public


def routes_of(create):
    app = create(SimpleNamespace(settings=Settings(demo=True, api_key="a-key-for-loopback")))
    routes = iter_route_contexts(app.routes)
    return [(re.sub(r"assets-\w+", "assets-DIGEST", each.path), each.methods) for each in routes]


def listening_on(process):
    connections = process.net_connections()
    return {tuple(each.laddr) for each in connections if each.status == "LISTEN"}


def test_the_public_port_has_only_the_routes_that_are_named_for_it():
    assert {path for path, _ in routes_of(create_public_app)} == PUBLIC


async def test_every_other_route_is_on_the_admin_port_alone(server, admin, public):
    private = [route for route in routes_of(create_app) if route[0] not in PUBLIC]
    assert {"/v1/rooms", "/metrics", "/dashboard", "/openapi.json"} <= {path for path, _ in private}
    keys = {"Authorization": f"Bearer {server.api_key}", "X-API-Key": server.api_key}
    unknown = (await public.get("/no/such/route")).json()
    assert "--admin-port" in unknown["detail"]
    for template, methods in private:
        path = re.sub(r"\{.*?\}", "1", template).replace("/assets/1", "/assets/base.css")
        for method in METHODS:
            answer = await public.request(method, path, headers=keys)
            assert answer.status_code == 404, (method, path)
            assert method == "HEAD" or answer.json() == unknown
        for method in methods:
            answer = await admin.request(method, path, headers={"Authorization": ""})
            is_page = path.startswith(("/dashboard", "/openapi", "/assets"))
            assert answer.status_code in ((200, 308) if is_page else (401,)), (method, path)


async def test_the_dashboards_files_are_on_the_admin_port_alone(admin, public):
    assert (await admin.get("/assets/dashboard/main.js")).status_code == 200
    [folder] = set(re.findall(r"assets-\w+", (await public.get("/")).text))
    assert "immutable" in (await public.get(f"/{folder}/base.css")).headers["cache-control"]
    for name in ("dashboard/main.js", "landing/..%2Fdashboard%2Fmain.js", "dashboard%2Fmain.js"):
        for each in ("assets", folder):
            assert (await public.get(f"/{each}/{name}")).status_code == 404


async def test_probes_and_viewers_are_served_on_both(server, admin, public, join, room):
    outside = await join(server, room)
    inside = await Viewer.open(f"ws://127.0.0.1:{server.admin_port}/v1/rooms/{room}/ws")
    await outside.sees(2)
    await admin.sees(f"/v1/rooms/{room}", count=2)
    for port in (admin, public):
        assert await port.read("/healthz") == {"status": "ok"}
        assert (await port.read("/readyz"))["ready"]
        assert (await port.get("/v1/presence.js")).status_code == 200
        await port.sees(f"/v1/rooms/{room}/count", count=2)
    await inside.close()


@pytest.mark.parametrize("route", ["count", "members"])
async def test_a_key_is_only_text_on_the_public_port(server, admin, public, room, route):
    (await admin.put(f"/v1/rooms/{room}/policy", json={"hide_count": True})).raise_for_status()
    made = await admin.post("/v1/keys", json={"rooms": [room], "can": ["read"]})
    path = f"/v1/rooms/{room}/{route}"
    await public.sees(path, hidden=True)
    for key in (server.api_key, made.json()["key"]):
        assert "hidden" not in (await admin.get(path, headers={"X-API-Key": key})).json()
    for key in (server.api_key, made.json()["key"], "wrong"):
        assert (await public.get(path, headers={"X-API-Key": key})).json()["hidden"]
        as_token = await public.get(path, headers={"Authorization": f"Bearer {key}"})
        assert (as_token.status_code, as_token.json()["code"]) == (401, "token_invalid")


async def test_a_key_lifts_the_address_rate_on_the_admin_port_alone(server, admin, public):
    headers = {"X-API-Key": server.api_key, "X-Forwarded-For": "203.0.113.9"}

    async def statuses(port):
        return {(await port.get("/healthz", headers=headers)).status_code for _ in range(40)}

    assert await statuses(public) == {200, 429}
    assert await statuses(admin) == {200}


async def test_no_link_or_start_up_line_leads_to_the_wrong_port(server, admin, public):
    page = (await public.get("/")).text
    links = re.findall(r'(?:src|href)="([^"#]+)"', page)
    assert any(link.endswith("/landing/demo.js") for link in links)
    for link in links:
        assert (await public.get(link)).status_code == 200, link
    assert (await admin.get("/", follow_redirects=True)).url == f"{server.admin_url}/dashboard"
    assert f"is ready at {server.url}\n" in server.log
    assert f"Demo room  {server.url}/\n" in server.log
    assert f"Dashboard  {server.admin_url}/dashboard\n" in server.log


async def test_zero_picks_a_port_and_the_admin_host_does_not_follow_the_public_one(serve):
    server = serve(wait=False, host="127.0.0.2", admin_port=0, log_format="json")
    await eventually(lambda: "is ready" in server.log)
    url = httpx.URL(json.loads(server.log.splitlines()[-1])["admin_url"])
    assert listening_on(server.family()[0]) == {("127.0.0.2", server.port), ("127.0.0.1", url.port)}
    async with Operator(server, url=url) as admin:
        await admin.read("/v1/site")


def test_an_admin_host_alone_hides_nothing_and_says_so(serve):
    assert "--admin-host needs --admin-port" in serve(admin_host="127.0.0.2").log


def test_a_port_that_cannot_be_had_is_named_by_its_flag(tmp_path):
    def complaint(*flags):
        return only_line(command("serve", "--data-dir", tmp_path / "data", *flags))

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"are both {port}" in complaint("--port", port, "--admin-port", port)
        assert "another --admin-port" in complaint("--port", 0, "--admin-port", port)
        assert "another --port" in complaint("--port", port, "--admin-port", 0)
    assert not (tmp_path / "data").exists()


async def test_so_is_one_that_is_taken_while_the_server_waits_for_redis(serve, own_redis):
    own_redis.kill()
    server = serve(wait=False, redis=own_redis.url, admin_port=free_port())
    await eventually(lambda: "Redis" in server.log)
    with socket.create_server(("127.0.0.1", server.admin_port)):
        own_redis.start()
        assert await asyncio.to_thread(server.wait) == 1
    assert f"port {server.admin_port} on 127.0.0.1 is in use" in server.log
    assert server.log.endswith("another --admin-port\n")
    assert "Traceback" not in server.log


async def test_workers_share_both_ports_through_a_crash_and_a_drain(serve, join, room, tmp_path):
    server = serve(workers=2, admin_port=free_port(), drain=20)
    await eventually(lambda: "is ready" in server.log)
    both = {("127.0.0.1", server.port), ("127.0.0.1", server.admin_port)}
    flags = ("--port", 0, "--admin-port", server.admin_port, "--workers", 2, "--data-dir", tmp_path)
    assert "another --admin-port" in only_line(command("serve", *flags))

    workers(server)[0].kill()
    await eventually(lambda: "is back" in server.log)
    assert [listening_on(worker) for worker in workers(server)] == [both, both]
    viewers = [await join(server, room) for _ in range(40)]
    await viewers[-1].sees(40)
    await eventually(lambda: server.metric("presence_sockets") == 40)
    assert {server.metric("presence_sockets") for _ in range(10)} == {40}

    # Viewers who do not answer a close keep both workers draining.
    for viewer in viewers:
        viewer.socket.transport.pause_reading()
    async with Operator(server) as admin:
        server.family()[0].terminate()

        async def is_draining():
            return (await admin.get("/readyz")).status_code == 503

        await eventually(is_draining, interval=0.01)
        assert (await admin.get("/metrics")).status_code == 200
    for viewer in viewers:
        viewer.socket.transport.resume_reading()
    assert {await viewer.closed() for viewer in viewers} == {(1012, "restarting")}
    assert await asyncio.to_thread(server.wait) == 0
