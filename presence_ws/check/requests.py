"""Single requests and sockets. Each has a deadline and a size limit, and follows no redirect."""

import asyncio
import json
import logging
import ssl
from base64 import b64encode
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.http11 import Response
from websockets.typing import Subprotocol

from presence_ws import __version__
from presence_ws.check.urls import BaseUrl

MAX_BODY = 1024 * 1024
_AGENT = f"presence-ws/{__version__} (check)"
# The library would log a broken handshake, which may hold a token.
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)


@dataclass
class Exchange:
    """An HTTP answer, or a handshake's with the socket's first message."""

    status: int = 0
    headers: httpx.Headers = field(default_factory=httpx.Headers)
    # Empty unless the body or message is a JSON object.
    fields: dict[str, Any] = field(default_factory=dict)
    # The addresses of the connection's two ends.
    local: str = ""
    remote: str = ""
    # Why the exchange did not finish.
    failure: str = ""

    @property
    def code(self) -> str:
        """The code of one of presence-ws's own errors."""
        is_ours = self.fields.get("type") in ("error", "about:blank")
        return str(self.fields.get("code", "")) if is_ours else ""

    @property
    def is_count(self) -> bool:
        return self.fields.get("type") == "count" and "room" in self.fields


class _ConnectOnce(connect):
    # Read early: a socket that the server closes at once has none by the end of its handshake.
    ends: tuple[str, str]

    async def open_tcp_connection(self) -> ClientConnection:
        connection = await super().open_tcp_connection()
        self.ends = _host_of(connection.local_address), _host_of(connection.remote_address)
        return connection

    def process_redirect(self, exc: Exception) -> Exception:
        return exc


def _host_of(address: tuple[str, int] | None) -> str:
    return address[0] if address else ""


def _fields_of(body: bytes | bytearray | str) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _note_handshake(exchange: Exchange, response: Response) -> None:
    exchange.status = response.status_code
    exchange.headers = httpx.Headers(
        [
            (name.encode(), value.encode(errors="replace"))
            for name, value in response.headers.raw_items()
        ]
    )
    exchange.fields = _fields_of(response.body)


class Requester:
    """Connects directly, whatever HTTPS_PROXY says: a proxy here would hide the deployment's."""

    def __init__(self, base: BaseUrl, tls: ssl.SSLContext, timeout: float) -> None:
        self.base, self.tls, self.timeout = base, tls, timeout
        self._headers = {"user-agent": _AGENT}
        if base.login:
            login = b64encode(":".join(base.login).encode()).decode()
            self._headers["authorization"] = f"Basic {login}"

    async def get(self, target: str, headers: Mapping[str, str] = {}) -> Exchange:
        exchange = Exchange()
        return await self._finish(exchange, self._get(exchange, target, headers))

    async def open_socket(
        self, target: str, headers: Mapping[str, str] = {}, token: str | None = None
    ) -> Exchange:
        """The token goes as a subprotocol, which keeps it out of a proxy's logs."""
        exchange = Exchange()
        return await self._finish(exchange, self._open_socket(exchange, target, headers, token))

    async def _finish(self, exchange: Exchange, work: Awaitable[None]) -> Exchange:
        try:
            async with asyncio.timeout(self.timeout):
                await work
        except TimeoutError:
            exchange.failure = f"no answer within {self.timeout:g} s"
        except (OSError, httpx.HTTPError, httpx.InvalidURL, WebSocketException) as error:
            # The error's own text may quote the request.
            exchange.failure = f"the connection broke ({type(error).__name__})"
        return exchange

    async def _get(self, exchange: Exchange, target: str, headers: Mapping[str, str]) -> None:
        sent = {**self._headers, "accept-encoding": "identity", **headers}
        request = httpx.Request("GET", f"{self.base}{target}", headers=sent)
        async with httpx.AsyncHTTPTransport(verify=self.tls) as transport:
            response = await transport.handle_async_request(request)
            stream = response.extensions["network_stream"]
            exchange.status, exchange.headers = response.status_code, response.headers
            exchange.local = _host_of(stream.get_extra_info("client_addr"))
            exchange.remote = _host_of(stream.get_extra_info("server_addr"))
            body = bytearray()
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MAX_BODY:
                    return
            exchange.fields = _fields_of(body)

    async def _open_socket(
        self, exchange: Exchange, target: str, headers: Mapping[str, str], token: str | None
    ) -> None:
        offered = [Subprotocol("presence.v1"), Subprotocol(f"bearer.{token}")] if token else None
        connecting = _ConnectOnce(
            f"{self.base}{target}".replace("http", "ws", 1),
            ssl=self.tls if self.base.is_tls else None,
            additional_headers={**self._headers, **headers},
            user_agent_header=None,
            subprotocols=offered,
            proxy=None,
            open_timeout=None,
            close_timeout=min(1, self.timeout / 4),
            max_size=MAX_BODY,
            logger=_SILENT,
        )
        try:
            socket = await connecting
        except InvalidStatus as refused:
            _note_handshake(exchange, refused.response)
            return
        async with socket:
            assert socket.response
            _note_handshake(exchange, socket.response)
            exchange.local, exchange.remote = connecting.ends
            exchange.fields = _fields_of(await socket.recv())
            if exchange.fields.get("type") == "hello":
                exchange.fields = _fields_of(await socket.recv())
