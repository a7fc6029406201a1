"""What Playwright cannot drive: Debian's Firefox and WebKit, and pages that Chromium prerenders
or freezes.

Each browser is started on a page that runs the test by itself, and reports to the site.
"""

import asyncio
import json
import os
import signal
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Queue

import httpx
import pytest
from websockets.asyncio.client import connect

from tests.browser.support import EVERY_FEATURE, count_element, token
from tests.support import require_program

pytestmark = pytest.mark.without_history

REPORT_WITHIN = 120
# A new profile would call its maker's services.
FIREFOX_PREFERENCES = """
user_pref("network.dns.disabled", true);
user_pref("network.proxy.type", 0);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("datareporting.policy.dataSubmissionEnabled", false);
user_pref("browser.aboutwelcome.enabled", false);
"""


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(**EVERY_FEATURE)


class ReportingSite(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(_FilesAndReports, directory=folder))
        self.folder = folder
        self.reports = Queue()

    def publish(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def next_report(self):
        return self.reports.get(timeout=REPORT_WITHIN)


class _FilesAndReports(SimpleHTTPRequestHandler):
    def do_POST(self):
        self.server.reports.put(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path_factory):
    with ReportingSite(tmp_path_factory.mktemp("site")) as site:
        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        yield site
        site.shutdown()


def firefox(home):
    (home / "user.js").write_text(FIREFOX_PREFERENCES)
    return [require_program("firefox-esr"), "--headless", "--no-remote", "--profile", home]


def webkit(home):
    found = sorted(Path("/usr/lib").glob("*/webkit2gtk-*/MiniBrowser"))
    if not found:
        pytest.skip("needs WebKitGTK's MiniBrowser, which webkit2gtk-driver installs")
    return [require_program("xvfb-run"), "--auto-servernum", found[-1]]


def chromium(home):
    return [
        require_program("chromium"),
        *("--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--remote-debugging-port=0",
        f"--user-data-dir={home}",
    ]


@contextmanager
def showing(engine, home, url):
    variables = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home)}
    # There is no graphics card.
    variables |= {"WEBKIT_DISABLE_COMPOSITING_MODE": "1", "NO_AT_BRIDGE": "1"}
    with subprocess.Popen([*engine(home), url], env=variables, start_new_session=True) as browser:
        try:
            yield
        finally:
            os.killpg(browser.pid, signal.SIGTERM)


@pytest.mark.parametrize("engine", [firefox, webkit])
async def test_the_main_path(server, site, tmp_path, room, engine):
    room = f"doc-{room}"
    ann = token(f"{room}-ann", info={"name": "Ann"}, watch=[f"{room}-bob"])
    bob = token(f"{room}-bob", info={"name": "Bob"})
    setup = {"ann": site.publish("ann", ann), "bob": site.publish("bob", bob)}
    setup |= {"server": server.url, "room": room}
    site.publish("main_path.js", Path(__file__).with_name("main_path.js").read_text())
    page = f"""<!doctype html><script id="setup" type="text/json">{json.dumps(setup)}</script>
        <script type="module" src="main_path.js"></script>"""
    with showing(engine, tmp_path, site.publish("page.html", page)):
        assert site.next_report() == "passed"


async def test_a_prerendered_page_counts_only_once_it_is_opened(
    server, site, tmp_path_factory, operator, room
):
    site.publish(
        "next.html",
        f"""<!doctype html>{count_element(room)}<script type="module">
          import "{server.url}/v1/presence.js";
          const Real = WebSocket;
          window.WebSocket = function (...given) {{
            fetch("/report", {{ method: "POST", body: `socket ${{document.prerendering}}` }});
            return new Real(...given);
          }};
          fetch("/report", {{ method: "POST", body: `loaded ${{document.prerendering}}` }});
        </script>""",
    )
    first = """<!doctype html>
        <script type="speculationrules">{"prerender": [{"urls": ["next.html"]}]}</script>
        <script type="module">
          while (!(await fetch("go", { cache: "no-store" })).ok) {
            await new Promise((resolve) => setTimeout(resolve, 50));
          }
          location = "next.html";
        </script>"""
    api = operator(server)
    with showing(chromium, tmp_path_factory.mktemp("home"), site.publish("first.html", first)):
        assert site.next_report() == "loaded true"
        await asyncio.sleep(1.5)  # A hidden page's timers run once a second.
        assert (await api.read(f"/v1/rooms/{room}"))["total"] == 0
        site.publish("go", "")
        assert site.next_report() == "socket false"
        await api.sees(f"/v1/rooms/{room}", count=1)


async def test_a_frozen_page_is_away(server, site, tmp_path_factory, operator, room):
    element = count_element(room, f'token="{token(room)}"')
    page = f'<script type="module" src="{server.url}/v1/presence.js"></script>{element}'
    api, home = operator(server), tmp_path_factory.mktemp("home")
    with showing(chromium, home, site.publish("page.html", page)):
        await api.sees(f"/v1/viewers/{room}", status="online")
        port = (home / "DevToolsActivePort").read_text().split()[0]
        targets = httpx.get(f"http://127.0.0.1:{port}/json", trust_env=False).json()
        [tab] = [target for target in targets if target["url"].endswith("page.html")]
        async with connect(tab["webSocketDebuggerUrl"], proxy=None) as devtools:
            for state, status in ("frozen", "away"), ("active", "online"):
                command = {"method": "Page.setWebLifecycleState", "params": {"state": state}}
                await devtools.send(json.dumps({"id": 1, **command}))
                await api.sees(f"/v1/viewers/{room}", status=status)
