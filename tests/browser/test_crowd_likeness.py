"""The benchmark's viewers must go on asking what the real client asks."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.async_api import expect
from websockets.asyncio.server import serve as serve_sockets

from loadtest.crowd.page import PageCrowd
from tests.browser.support import count_element

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]


def without_id(url):
    parts = urlsplit(url)
    query = [(name, v[:4] if name == "guest" else v) for name, v in parse_qsl(parts.query)]
    return parts.path, query


async def test_the_crowd_enters_as_a_first_and_a_second_visit_do(
    serve_for_module, publish, profile, room
):
    address = publish(serve_for_module(), count_element(room))
    for _ in range(2):
        page = await profile.open(address)
        await expect(page.locator("presence-count")).to_have_text("1")
    urls, sent = [], []

    async def record(socket):
        urls.append(socket.request.path)
        if "room=" not in socket.request.path:
            sent.append(json.loads(await socket.recv()))
        await socket.send(json.dumps({"type": "count", "count": 1}))
        await socket.wait_closed()

    async with serve_sockets(record, "127.0.0.1", 0, compression=None) as recorder:
        port = recorder.sockets[0].getsockname()[1]
        async with PageCrowd(f"ws://127.0.0.1:{port}") as crowd:
            for _ in range(2):
                await crowd.join([room])
    assert list(map(without_id, urls)) == [without_id(each.url) for each in profile.sockets]
    assert sent == profile.sent
