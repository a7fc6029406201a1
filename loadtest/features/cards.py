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
from loadtest.features.setup import FeatureResult, FeatureSetup
from loadtest.rig import Proxy
from loadtest.rig.process import HOST
from loadtest.swarm import room_names

CARDS = 60
ROUND_TRIP = 0.2
LOADS = 3
PATIENCE = 30
SLOWEST_FILL = 1.5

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


async def cards(setup: FeatureSetup) -> FeatureResult:
    chromium = shutil.which("chromium")
    if not chromium:
        raise LoadError("the cards need chromium on PATH; install it, or leave them out")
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
                loads = [await _load(browser, url) for _ in range(setup.scaled(LOADS))]
                await browser.close()
    seconds, sockets, shown = zip(*loads, strict=True)
    right = [str(count) for count in truth.values()]
    return FeatureResult(
        f"{CARDS} cards through a proxy that adds {ROUND_TRIP * 1000:g} ms",
        {"all filled, with an empty cache": ", ".join(f"{each:.2f} s" for each in seconds)},
        {
            "every card is right": all(each == right for each in shown),
            "they share one socket": max(sockets) == 1,
            f"the median is within {SLOWEST_FILL} s": statistics.median(seconds) <= SLOWEST_FILL,
        },
    )


async def _load(browser: Browser, url: str) -> tuple[float, int, list[str]]:
    """Returns the seconds that it took, how many sockets it opened, and what the cards show."""
    async with await browser.new_context(locale="en-US") as context:
        page = await context.new_page()
        sockets: list[object] = []
        page.on("websocket", lambda socket: sockets.append(socket))
        await page.goto(url, wait_until="commit")
        try:
            filled = await page.wait_for_function("window.filledAt", timeout=PATIENCE * 1000)
            seconds = await filled.json_value() / 1000
        except PageTimeout:
            seconds = PATIENCE
        return seconds, len(sockets), await page.locator("presence-count").all_text_contents()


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
