"""Runs docs/recipes.md: its command line, its claims and its pages, as they are written there."""

import json
import re
import shlex
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jwt
import pytest
from playwright.async_api import expect

from tests.browser.support import JWT_KEY, MARKUP_NAME

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]

MANUAL = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text("utf-8")
PICTURE = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1 1"/>'


def block(heading, language):
    section = MANUAL.partition(f"# {heading}\n")[2].partition("\n## ")[0]
    [code] = re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    return code


def token_for(recipe, **changes):
    claims = json.loads(block(recipe, "json")) | {"exp": time.time() + 600} | changes
    return jwt.encode(claims, JWT_KEY)


@pytest.fixture(scope="module")
def server(serve_for_module):
    words = shlex.split(block("Recipes", "sh").replace("\\\n", "").replace("$SECRET", JWT_KEY))
    assert words[:2] == ["presence-ws", "serve"]
    flags = {}
    for flag, value in zip(words[2::2], words[3::2], strict=True):
        flags.setdefault(flag.removeprefix("--"), []).append(value)
    return serve_for_module(**flags)


class RecipeSite(BaseHTTPRequestHandler):
    """The reader's own site. A user's cookie is the token that its backend would sign."""

    def do_GET(self):
        if self.path == "/presence-token":
            body = self.headers.get("Cookie", "").removeprefix("session=")
        else:
            body = self.server.pages.get(self.path, "")
        self.send_response(200 if body else 204)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), RecipeSite) as site:
        site.pages = {}
        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture
def visit(server, site, new_profile):
    """`await visit(recipe, token)` opens the recipe in a new browser: `(page, its sockets)`."""

    async def visit(recipe, token=None):
        path = f"/{len(site.pages)}"
        html = block(recipe, "html").replace("https://presence.example.com", server.url)
        site.pages[path] = f"<!doctype html>{html}"
        origin = f"http://127.0.0.1:{site.server_port}"
        profile = await new_profile()
        await profile.context.route(
            "https://example.com/*",
            lambda route: route.fulfill(body=PICTURE, content_type="image/svg+xml"),
        )
        if token:
            await profile.context.add_cookies([{"name": "session", "value": token, "url": origin}])
        return await profile.open(origin + path), profile.sockets

    return visit


async def test_a_lobby(visit, enter, api):
    await enter("live-a")
    crowd = [await enter("live-b") for _ in range(3)]
    await enter("live-a name that a stranger chose")
    page, sockets = await visit("A lobby")
    rows = page.get_by_role("link")
    await expect(rows).to_have_text(["Cup final: 3 watching", "Morning show: 1 watching"])

    await enter("live-a")
    await crowd.pop().close()
    await crowd.pop().close()
    await expect(rows).to_have_text(["Morning show: 2 watching", "Cup final: 1 watching"])
    await crowd.pop().close()
    await expect(rows).to_have_text(["Morning show: 2 watching"])
    await expect(rows).to_have_attribute("href", "/watch?room=live-a")
    await api.sees("/v1/site", count=3)
    assert len(sockets) == 1


async def test_an_avatar_strip(visit, enter):
    recipe = "An avatar strip"
    for n in range(6):
        await enter("live-7", token=token_for(recipe, sub=f"u{n}", info={"name": f"User {n}"}))
    page, sockets = await visit(recipe, token_for(recipe))
    strip = page.get_by_role("group", name="Viewers")
    await expect(strip.locator("[part~=member]")).to_have_text(["", "U5", "U4", "U3", "U2"])
    picture = strip.get_by_role("img", name="User 42").locator("img")
    await expect(picture).to_have_attribute("src", "https://example.com/42.png")
    assert len(sockets) == 1

    guests_page, _ = await visit(recipe)
    for each in page, guests_page:
        await expect(each.locator("presence-count")).to_have_text("8")
        await expect(each.locator("[part=more]")).to_have_text("+2")


async def test_a_like_button(visit):
    page, sockets = await visit("A like button")
    other, _ = await visit("A like button", token_for("An avatar strip", sub="fan"))
    for each in page, page, other:
        await each.get_by_role("button").click()
    for each in page, other:
        await expect(each.get_by_role("button")).to_have_text("♥ 3")
    assert len(sockets) == 1


async def test_a_friends_list(visit, api):
    recipe = "A friends list"
    page, sockets = await visit(recipe, token_for(recipe))
    first, second = (
        page.locator("presence-status", has_text=name) for name in ("User 7", "User 8")
    )
    await expect(page.locator("#summary")).to_have_text("0 online")
    await api.sees("/v1/viewers/42", status="online", rooms=[])

    firsts_page, _ = await visit(recipe, token_for(recipe, sub="7"))
    await expect(first).to_have_attribute("status", "online")
    await expect(second).to_have_attribute("status", "offline")
    await expect(page.locator("#summary")).to_have_text("1 online")
    await firsts_page.close()
    await expect(first).to_have_attribute("status", "offline")
    await expect(page.locator("#summary")).to_have_text("0 online")
    assert len(sockets) == 1


async def test_who_is_viewing_this_document(visit):
    recipe = "Who is viewing this document"
    page, sockets = await visit(recipe, token_for(recipe))
    viewers, news = page.locator("#viewers"), page.get_by_role("status")
    await expect(viewers).to_have_text("Viewing: User 42")

    other, _ = await visit(recipe, token_for(recipe, sub="7", info={"name": MARKUP_NAME}))
    await expect(news).to_have_text(f"{MARKUP_NAME} opened the document")
    await other.get_by_role("textbox").focus()
    await expect(viewers).to_have_text(f"Viewing: {MARKUP_NAME} (editing), User 42")
    await other.get_by_role("textbox").blur()
    await expect(viewers).to_have_text(f"Viewing: {MARKUP_NAME}, User 42")
    await other.close()
    await expect(news).to_have_text(f"{MARKUP_NAME} closed the document")
    await expect(viewers).to_have_text("Viewing: User 42")
    assert len(sockets) == 1


async def test_a_waiting_line(visit, enter, api):
    recipe = "A waiting line"
    path, body = re.search(r"8765(\S+).*'(.*)'", block(recipe, "sh"), re.DOTALL).groups()
    (await api.put(path, json=json.loads(body) | {"capacity": 1})).raise_for_status()
    seated = await enter("live-drop")
    first, sockets = await visit(recipe, token_for(recipe))
    await expect(first.locator("#line")).to_have_text("You are number 1 of 1.")
    second, _ = await visit(recipe, token_for(recipe, sub="7"))
    await expect(second.locator("#line")).to_have_text("You are number 2 of 2.")
    await expect(first.get_by_role("button")).to_be_hidden()

    await seated.close()
    await expect(first.get_by_role("button")).to_be_visible()
    await expect(first.locator("#line")).to_be_hidden()
    await expect(second.locator("#line")).to_have_text("You are number 1 of 1.")
    assert len((await api.read("/v1/rooms/live-drop/viewers", viewer=42))["items"]) == 1
    assert len(sockets) == 1

    await api.patch(path, json={"queue": False})
    await expect(second.get_by_role("status")).to_have_text("It is full. We will keep trying.")
