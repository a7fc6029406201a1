"""A lobby of cards in Chromium, with the real client, far from its server."""

import shutil
import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.async_api import Browser, async_playwright
from playwright.async_api import TimeoutError as PageTimeout

from loadtest.crowd import Crowd, CrowdOptions
from loadtest.deployment import Deployment
from loadtest.errors import LoadError
from loadtest.pages.result import SETTLE_SECONDS, Measured, PagesResult, PagesSetup
from loadtest.rig import Proxy
from loadtest.rig.process import HOST
from loadtest.swarm import room_names

CARDS = 60
ROUND_TRIP = 0.2

# The time is the page's own, from the start of its navigation until every card has its figure.
_PAGE = """<!doctype html><link rel="icon" href="data:,"><title>Lobby</title>
<script type="module" src="http://{server}/v1/presence.js"></script>
{cards}
<script>
  const cards = [...document.querySelectorAll("presence-count")];
  new MutationObserver(() => {{
    if (cards.every((card) => card.textContent)) window.filledAt ??= performance.now();
  }}).observe(document.body, {{ subtree: true, childList: true, characterData: true }});
</script>"""


async def cards(setup: PagesSetup) -> PagesResult:
    chromium = shutil.which("chromium")
    if not chromium:
        raise LoadError("the cards need chromium on PATH; install it, or leave them out")
    result = PagesResult(f"{CARDS} cards through a proxy that adds {ROUND_TRIP * 1000:g} ms")
    truth = {room: 1 + index % 3 for index, room in enumerate(room_names(CARDS))}
    markup = "".join(f'<presence-count room="{room}" observe></presence-count>' for room in truth)
    with Deployment(setup.flags) as deployment:
        node = deployment.node()
        with (
            Proxy(node.port, ROUND_TRIP) as proxy,
            _site(_PAGE.format(server=proxy.address, cards=markup)) as url,
        ):
            async with Crowd(CrowdOptions([node.url])) as crowd, async_playwright() as playwright:
                await crowd.join([room for room, count in truth.items() for _ in range(count)])
                browser = await playwright.chromium.launch(
                    executable_path=chromium, args=["--disable-gpu", "--no-proxy-server"]
                )
                right = [str(count) for count in truth.values()]
                loads = [await _load(browser, url, right, result) for _ in range(setup.rounds)]
                await browser.close()
    seconds, sockets = zip(*loads, strict=True)
    result.measured += [
        Measured("sockets", max(sockets), 1, ""),
        Measured("all filled, from the start of navigation", statistics.median(seconds), 1.5, "s"),
    ]
    result.notes.append(
        f"each load, with an empty cache: {', '.join(f'{s:.2f} s' for s in seconds)}"
    )
    return result


async def _load(
    browser: Browser, url: str, right: list[str], result: PagesResult
) -> tuple[float, int]:
    """Returns the seconds that it took, and how many sockets it opened."""
    async with await browser.new_context(locale="en-US") as context:
        page = await context.new_page()
        sockets: list[object] = []
        page.on("websocket", lambda socket: sockets.append(socket))
        await page.goto(url, wait_until="commit")
        try:
            filled = await page.wait_for_function("window.filledAt", timeout=SETTLE_SECONDS * 1000)
            seconds = await filled.json_value() / 1000
        except PageTimeout:
            seconds = SETTLE_SECONDS
        if (shown := await page.locator("presence-count").all_text_contents()) != right:
            result.wrong.append(f"the cards show {shown}")
        return seconds, len(sockets)


@contextmanager
def _site(page: str) -> Iterator[str]:
    """The customer's own site, which is near."""

    class OnePage(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(page.encode())

        def log_message(self, *_: object) -> None:
            """It would write to the terminal."""

    with ThreadingHTTPServer((HOST, 0), OnePage) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{site.server_port}/"
        finally:
            site.shutdown()
