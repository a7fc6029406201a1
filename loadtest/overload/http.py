"""The least HTTP client that works."""

import asyncio
from collections.abc import Callable
from typing import cast

import httptools
import orjson

from loadtest.crowd.options import SocketTarget


def http_request(
    target: SocketTarget, method: str, path: str, *headers: str, body: str = ""
) -> bytes:
    lines = [f"{method} {path} HTTP/1.1", f"Host: {target.authority}", *headers]
    if body:
        lines.append(f"Content-Length: {len(body)}")
    return "\r\n".join([*lines, "", body]).encode()


def problem_code(body: bytes) -> str:
    try:
        return str(orjson.loads(body)["code"])
    except (ValueError, KeyError, TypeError):
        return ""


class HttpConnection(asyncio.Protocol):
    """Sends a request, and sends it again for as long as `on_answer(status, body)` says so."""

    def __init__(self, request: bytes, on_answer: Callable[[int, bytes], bool]) -> None:
        self.closed = asyncio.Event()
        self._request = request
        self._on_answer = on_answer
        self._parser = httptools.HttpResponseParser(self)
        self._body: list[bytes] = []
        self._transport: asyncio.Transport | None = None

    def close(self) -> None:
        if self._transport is not None:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(self._request)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self.close()

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        body, self._body = b"".join(self._body), []
        again = self._on_answer(self._parser.get_status_code(), body)
        if again and self._transport is not None and self._parser.should_keep_alive():
            self._transport.write(self._request)
        else:
            self.close()
