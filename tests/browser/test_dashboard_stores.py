"""The dashboard while a store or the server fails, on a Cluster, and behind a password."""

import asyncio
import socket

import pytest
from playwright.async_api import expect

from loadtest.rig import Process
from loadtest.rig.databases import Postgres
from tests.browser.dashboard import archived, button, card, confirm, figure, hurry, sign_in
from tests.browser.support import JWT_KEY, token
from tests.support import Operator, Viewer, require_program, sql_server

pytestmark = pytest.mark.asyncio(loop_scope="module")


def health_of(page, part):
    return page.locator(f'.rows li:has(strong:text-is("{part}")) .badge')


async def watch(server, room, **query):
    viewer = await Viewer.open(server.socket_url(room, **query))
    await viewer.sees()
    return viewer


@pytest.mark.without_history
async def test_an_outage_of_redis_is_said_in_the_reader_s_language(serve, own_redis, new_profile):
    server = await asyncio.to_thread(serve, redis=own_redis.url)
    viewer = await watch(server, "lobby")
    profile = await new_profile(locale="zh-CN")
    profile.expects_failed_requests = True
    page = await sign_in(profile, server)
    await hurry(page)
    await expect(figure(page, "当前在线")).to_have_text("1")

    await asyncio.to_thread(own_redis.kill)
    notice = page.locator("main > .notice", has_text="Redis 或数据库暂不可用")
    await expect(notice).to_be_visible()
    await expect(health_of(page, "Redis")).to_have_text("不可用")
    await expect(figure(page, "当前在线")).to_have_text("1")
    await expect(page.locator(".tiles.current")).to_have_count(0)
    await expect(page.locator("[lang=en]:visible")).to_have_count(0)
    await notice.get_by_text("技术详情").click()
    await expect(notice.locator("[lang=en]")).to_be_visible()

    await asyncio.to_thread(own_redis.start)
    await expect(page.locator(".tiles.current dd").first).to_have_text("1")
    await expect(page.locator(".notice:visible")).to_have_count(0)
    await viewer.abort()


@pytest.mark.without_history
async def test_a_redis_that_is_being_refilled_shows_no_zero(serve, own_redis, profile):
    """The viewer's node never refills it, and a long lease keeps the other waiting for that."""
    flags = {"redis": own_redis.url, "lease": 120}
    server, other = await asyncio.gather(*(asyncio.to_thread(serve, **flags) for _ in range(2)))
    viewer = await watch(other, "lobby")
    page = await sign_in(profile, server)
    await hurry(page)
    await expect(page.locator(".tiles.current dd").first).to_have_text("1")

    await asyncio.to_thread(other.kill)
    own_redis.call("FLUSHALL")
    await expect(card(page, "Busiest rooms")).to_contain_text("The server is catching up.")
    await expect(card(page, "Busiest rooms").get_by_role("link")).to_have_text(["lobby"])
    await expect(page.locator(".tiles.doubtful dd").first).to_have_text("1")
    await page.reload()
    await expect(card(page, "Busiest rooms")).to_contain_text("Not known yet")
    await expect(figure(page, "Online now")).to_have_text("–")
    await viewer.abort()


async def test_an_outage_of_postgresql_leaves_the_live_figures_running(serve, profile):
    with sql_server(Postgres) as postgres:
        server = await asyncio.to_thread(serve, database=postgres.new_database())
        viewers = [await watch(server, "lobby")]
        page = await sign_in(profile, server)
        await hurry(page)
        audience = card(page, "Audience")
        await expect(figure(audience, "Page views")).to_have_text("1")

        profile.expects_failed_requests = True
        await asyncio.to_thread(postgres.kill)
        viewers.append(await watch(server, "lobby"))
        await expect(audience.get_by_text("the database is unavailable")).to_be_visible()
        await expect(health_of(page, "SQL")).to_have_text("Down")
        await expect(figure(audience, "Page views")).to_have_text("1")
        await expect(page.locator(".tiles.current dd").first).to_have_text("2")

        await asyncio.to_thread(postgres.start)
        await expect(figure(audience, "Page views")).to_have_text("2")
        await expect(health_of(page, "SQL")).to_have_text("Healthy")
        await asyncio.gather(*(viewer.abort() for viewer in viewers))


@pytest.mark.without_history
async def test_a_server_that_hangs_is_said_to_within_five_seconds(serve, profile):
    server = await asyncio.to_thread(serve)
    await profile.context.clock.install(time=0)
    await profile.context.clock.pause_at(3600)
    page = await sign_in(profile, server)
    await expect(page.locator(".tiles.current")).to_be_visible()
    await expect(health_of(page, "Redis")).to_have_text("Healthy")
    await page.wait_for_load_state("networkidle")

    server.freeze()
    await page.clock.run_for(5000)
    await expect(page.get_by_text("The server is not answering.")).to_be_visible()
    await expect(page.locator(".tiles.current")).to_have_count(0)
    await expect(health_of(page, "Redis")).to_have_text("Unknown")

    server.resume()
    await page.clock.resume()
    await expect(page.locator(".tiles.current")).to_be_visible()


async def test_erasing_on_a_cluster(serve, shared_cluster, profile):
    server = await asyncio.to_thread(
        serve, redis=shared_cluster.url, jwt_key=JWT_KEY, guest_room="*"
    )
    viewers = [await watch(server, room, token=token("eve")) for room in ("lobby", "stage")]
    viewers.append(await watch(server, "lobby", token=token("bob")))
    async with Operator(server) as api:
        await archived(api, "/v1/site/visits", lambda visits: len(visits["items"]) == 3)
        await viewers[2].close()
        await api.sees("/v1/viewers/bob", status="offline")
        page = await sign_in(profile, server, "viewers/eve")
        await hurry(page)
        await expect(card(page, "Presence").get_by_role("link")).to_have_text(["lobby", "stage"])
        await button(page, "Erase eve").click()
        await confirm(page, "Erase")
        await expect(page.get_by_text("No viewer is known by this id")).to_be_visible()
        assert [(await viewer.closed())[0] for viewer in viewers[:2]] == [4403, 4403]

        await page.goto(f"{server.url}/dashboard#/rooms/lobby")
        await expect(card(page, "First arrivals").get_by_role("link")).to_have_text(["bob"])
        await button(page, "Erase history of lobby").click()
        await confirm(page, "Erase history")
        await expect(page.get_by_role("link", name="bob")).to_have_count(0)
        assert (await api.read("/v1/site/visits"))["items"] == []


class PasswordProxy(Process):
    """nginx with `auth_basic`, which takes the Authorization header for itself."""

    def __init__(self, server):
        super().__init__()
        self.target, self.api_key = server.url, server.api_key
        self.url = f"http://127.0.0.1:{self.port}"

    def command(self):
        (self.folder / "users").write_text("host:{PLAIN}sesame\n")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(
            f"""daemon off; master_process off; pid pid; events {{}}
            http {{
              access_log off; {"".join(f"{kind}_temp_path {kind};" for kind in kinds)}
              server {{
                listen 127.0.0.1:{self.port};
                auth_basic staff; auth_basic_user_file users;
                location / {{ proxy_pass {self.target}; }}
              }}
            }}"""
        )
        return [
            require_program("nginx"),
            "-p",
            str(self.folder),
            "-e",
            "stderr",
            "-c",
            "nginx.conf",
        ]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.mark.without_history
async def test_signing_in_behind_basic_authentication(serve, profile):
    with PasswordProxy(await asyncio.to_thread(serve)) as proxy:
        proxy.url = proxy.url.replace("//", "//host:sesame@")
        page = await sign_in(profile, proxy, "rooms")
        await page.get_by_label("Room name").fill("lobby")
        await expect(page.get_by_text("No room matches")).to_be_visible()
        # Or it may poll the proxy after that has stopped.
        await page.close()
