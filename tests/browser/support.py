"""What surrounds the server in a browser test: a customer's site, a firewall, a browser profile."""

import asyncio
import json
import secrets
import threading
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import jwt

from presence_ws.gateway.tokens import mint
from tests.support import PATIENCE, eventually

JWT_KEY = "a-signing-secret-for-browser-tests-only"
MARKUP_NAME = "<img src=x onerror=alert(1)>"

_POLICY = (
    "default-src 'none'; img-src 'self'; script-src {host}; frame-src {frames}; "
    "connect-src 'self' http://{host} ws://{host}; require-trusted-types-for 'script'"
)
_PAGE = """<!doctype html><html lang="{lang}"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
{body}"""

# Joins from script, and keeps the handle and all that it hears on `window`.
_JOIN = """async ([room, options]) => {
  const { join } = await import(document.querySelector("script").src);
  if (window.fetchToken) options.token = () => fetchToken();
  window.room = join(room, options);
  window.heard = { count: [], state: [], error: [], members: [], joined: [], left: [], reset: [] };
  for (const type in heard) window.room.on(type, (detail) => heard[type].push(detail));
}"""
_IMPORT = """async () => {
  Object.assign(window, await import(document.querySelector("script").src));
}"""

# Headless tabs are never hidden.
HIDEABLE = """
window.hide = (value) => {
  Object.defineProperty(document, "hidden", { value, configurable: true });
  document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
};"""
# For a server with users, members, a ranking and frequent heartbeats.
EVERY_FEATURE = {
    "jwt_key": JWT_KEY,
    "guest_room": "*",
    "counter": "likes",
    "members_room": "doc-*",
    "top_rooms": "live-*",
    "ping_interval": 1,
    "timeout": PATIENCE,
}


def token(user, ttl=600, rooms=None, **claims):
    return mint(JWT_KEY, user, rooms, ttl, **claims)


class Session:
    """The site's `/who`, which answers with the token of whoever is signed in."""

    def __init__(self):
        self.token, self.asked = "", 0
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    @classmethod
    async def of(cls, profile):
        session = cls()
        await profile.context.route("**/who", session._answer)
        return session

    @staticmethod
    def sign(**claims):
        return jwt.encode({"exp": time.time() + 600, **claims}, JWT_KEY)

    async def _answer(self, route):
        self.asked += 1
        body = self.token or ""
        await self.may_answer.wait()
        await route.fulfill(body=body)


def changed_timer(milliseconds, instead):
    """A script for `add_init_script` that changes one of the client's waits."""
    return f"""{{
      const real = setTimeout;
      window.setTimeout = (action, ms, ...rest) =>
        real(action, ms === {milliseconds} ? {instead} : ms, ...rest);
    }}"""


def count_element(room, attributes=""):
    return f'<presence-count room="{room}" {attributes}></presence-count>'


async def join_in_script(page, room, **options):
    await page.evaluate(_JOIN, [room, options])


async def import_client(page):
    """Puts `join` and `connect` on `window`."""
    await page.evaluate(_IMPORT)


async def becomes(page, expression, expected):
    async def check():
        assert await page.evaluate(expression) == expected
        return True

    await eventually(check)


async def reaches(page, state):
    await becomes(page, "heard.state.at(-1)", state)


async def has_viewers(api, room, expected):
    async def check():
        items = (await api.read(f"/v1/rooms/{room}/viewers"))["items"]
        assert [item["viewer"] for item in items] == expected
        return True

    await eventually(check)


async def set_attribute(element, name, value):
    """None removes it."""
    script = """(it, [name, value]) =>
      value === null ? it.removeAttribute(name) : it.setAttribute(name, value)"""
    await element.evaluate(script, [name, value])


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def customer_site(folder):
    """Gives `publish(server, body)`, the address of a page on another origin with a strict CSP."""
    (folder / "favicon.ico").touch()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=folder)) as site:

        def publish(server, body="", lang="en", frames="'none'"):
            host, name = f"127.0.0.1:{server.port}", f"{secrets.token_hex(6)}.html"
            if "<script" not in body:
                body = f'<script type="module" src="http://{host}/v1/presence.js"></script>{body}'
            policy = _POLICY.format(host=host, frames=frames)
            page = _PAGE.format(lang=lang, policy=policy, body=body)
            (folder / name).write_text(page, encoding="utf-8")
            return f"http://127.0.0.1:{site.server_port}/{name}"

        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        yield publish
        site.shutdown()


class Firewall:
    """Lets HTTP through to a server, and WebSockets only once `blocking` is cleared."""

    def __init__(self, server, *, blocking=True, hanging=False, round_trip=0):
        self.blocking = blocking
        self.hanging = hanging  # A blocked handshake gets no answer, in place of a 403.
        self.losing_replies = False
        self.round_trip = round_trip
        self.received = b""  # all that browsers have sent
        self._target = server.port

    @asynccontextmanager
    async def running(self):
        listener = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = listener.sockets[0].getsockname()[1]
        yield self
        listener.close()

    async def _relay(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            head = await reader.readuntil(b"\r\n\r\n")
            self.received += head
            if not (self.blocking and b"upgrade: websocket" in head.lower()):
                # TCP's own handshake, and this request's way there.
                await asyncio.sleep(1.5 * self.round_trip)
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
                far_writer.write(head)
                await asyncio.gather(
                    self._copy(reader, far_writer), self._copy(far_reader, writer, is_reply=True)
                )
            elif self.hanging:
                await reader.read()
            else:
                writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def _copy(self, reader, writer, *, is_reply=False):
        def after_the_way(action, *arguments):
            if self.round_trip:
                asyncio.get_running_loop().call_later(self.round_trip / 2, action, *arguments)
            else:
                action(*arguments)

        try:
            while data := await reader.read(65536):
                if not is_reply:
                    self.received += data
                if not (is_reply and self.losing_replies):
                    after_the_way(writer.write, data)
        finally:
            after_the_way(writer.close)


class Profile:
    """One person's browser. It records its sockets, and its errors of both kinds."""

    def __init__(self, context):
        self.context = context
        self.sockets = []
        self.sent = []  # every message of every socket
        self.crashes = []
        self.console_errors = []
        self.expects_failed_requests = False
        context.set_default_timeout(PATIENCE * 1000)
        context.on("weberror", lambda crash: self.crashes.append(crash.error.stack))
        context.on("console", self._log)

    async def open(self, url):
        page = await self.context.new_page()
        page.on("websocket", self._record)
        page.on("dialog", lambda dialog: self.crashes.append(f"a script ran: {dialog.message}"))
        await page.goto(url)
        return page

    def _record(self, socket):
        self.sockets.append(socket)
        socket.on("framesent", lambda text: self.sent.append(json.loads(text)))

    def _log(self, message):
        is_network = message.text.startswith(("Failed to load resource", "WebSocket connection"))
        if message.type == "error" and not (is_network and self.expects_failed_requests):
            self.console_errors.append(f"{message.text} at {message.location['url']}")
