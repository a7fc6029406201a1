"""What surrounds the server in a browser test: a customer's site, a firewall, a browser profile."""

import asyncio
import secrets
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from presence_ws.gateway.tokens import mint
from tests.support import PATIENCE

JWT_KEY = "a-signing-secret-for-browser-tests-only"
MARKUP_NAME = "<img src=x onerror=alert(1)>"

_POLICY = (
    "default-src 'none'; img-src 'self'; script-src {host}; connect-src http://{host} ws://{host}; "
    "require-trusted-types-for 'script'"
)
_PAGE = """<!doctype html><html lang="{lang}"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
{body}"""

# Joins from script, and keeps the handle and all that it hears on `window`.
_JOIN = """async ([room, options]) => {
  const { join } = await import(document.querySelector("script").src);
  if (window.fetchToken) options.token = () => fetchToken();
  window.room = join(room, options);
  window.heard = { count: [], state: [], error: [] };
  for (const type in heard) window.room.on(type, (detail) => heard[type].push(detail));
}"""


def token(user, ttl=600):
    return mint(JWT_KEY, user, None, ttl)


def count_element(room, attributes=""):
    return f'<presence-count room="{room}" {attributes}></presence-count>'


async def join_in_script(page, room, **options):
    await page.evaluate(_JOIN, [room, options])


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def customer_site(folder):
    """Gives `publish(server, body)`, the address of a page on another origin with a strict CSP."""
    (folder / "favicon.ico").touch()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=folder)) as site:

        def publish(server, body="", lang="en"):
            host, name = f"127.0.0.1:{server.port}", f"{secrets.token_hex(6)}.html"
            if "<script" not in body:
                body = f'<script type="module" src="http://{host}/v1/presence.js"></script>{body}'
            page = _PAGE.format(lang=lang, policy=_POLICY.format(host=host), host=host, body=body)
            (folder / name).write_text(page, encoding="utf-8")
            return f"http://127.0.0.1:{site.server_port}/{name}"

        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        yield publish
        site.shutdown()


class Firewall:
    """Lets HTTP through to a server, and WebSockets only once `blocking` is cleared."""

    def __init__(self, server):
        self.blocking = True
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
            if self.blocking and b"upgrade: websocket" in head.lower():
                writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            else:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
                far_writer.write(head)
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
        writer.close()


async def _copy(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    finally:
        writer.close()


class Profile:
    """One person's browser. It records its sockets, and its errors of both kinds."""

    def __init__(self, context):
        self.context = context
        self.sockets = []
        self.crashes = []
        self.console_errors = []
        self.expects_failed_requests = False
        context.set_default_timeout(PATIENCE * 1000)
        context.on("weberror", lambda crash: self.crashes.append(crash.error.stack))
        context.on("console", self._log)

    async def open(self, url):
        page = await self.context.new_page()
        page.on("websocket", lambda socket: self.sockets.append(socket))
        page.on("dialog", lambda dialog: self.crashes.append(f"a script ran: {dialog.message}"))
        await page.goto(url)
        return page

    def _log(self, message):
        is_network = message.text.startswith(("Failed to load resource", "WebSocket connection"))
        if message.type == "error" and not (is_network and self.expects_failed_requests):
            self.console_errors.append(f"{message.text} at {message.location['url']}")
