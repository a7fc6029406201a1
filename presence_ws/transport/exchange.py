"""One HTTP request and its answer, as an ASGI application sees them.

Unlike uvicorn's, it makes nothing to wait on unless it has to wait, and sends an answer of known
length in one write.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextvars import ContextVar
from functools import lru_cache
from http import HTTPStatus
from typing import Protocol

from starlette.types import ASGIApp, Message, Scope
from uvicorn.server import ServerState

from presence_ws.transport.descriptor import Descriptor

log = logging.getLogger("uvicorn.error")  # with all else that goes wrong in serving HTTP

Header = tuple[bytes, bytes]

# Bytes of a body that the application has not taken. Beyond them, no more is read.
MOST_UNREAD = 64 * 1024
# Viewers' answers differ only in their length, their origin and the second of their date.
HEADS_CACHED = 32
_STATUS_LINES = {
    status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus
}
_CONTROLS = bytes([*range(9), *range(10, 32), 127])
_CLOSE, _CHUNKED = (b"connection", b"close"), (b"transfer-encoding", b"chunked")
_FAILURE = b"Internal Server Error"
_FAILURE_HEADERS = (
    (b"content-type", b"text/plain; charset=utf-8"),
    (b"content-length", b"%d" % len(_FAILURE)),
    _CLOSE,
)


@lru_cache(HEADS_CACHED)
def _head_of(
    status: int, given: tuple[Header, ...], keeps_alive: bool, wants_body: bool
) -> tuple[bytes, int | None, bool]:
    """An answer's head, the length of its body if known, and whether the connection stays open."""
    headers, by_name, length = list(given), dict(given), None
    if by_name.get(b"connection") == b"close":
        keeps_alive = False
    elif not keeps_alive:
        headers.append(_CLOSE)
    if not wants_body or status in (204, 304):
        length = 0
    elif b"content-length" in by_name:
        length = int(by_name[b"content-length"])
    else:
        headers.append(_CHUNKED)

    lines = [_STATUS_LINES[status], *map(b": ".join, headers), b"", b""]
    head = b"\r\n".join(lines)
    if len(head) - len(head.translate(None, _CONTROLS)) != 2 * (len(lines) - 1):
        raise RuntimeError("a header of the answer has a control character")
    return head, length, keeps_alive


class Carrier(Protocol):
    """The connection that a request came on."""

    descriptor: Descriptor
    server_state: ServerState
    is_blocked: bool  # the client has yet to take what was written

    def on_answered(self) -> None: ...


current_exchange = ContextVar["HttpExchange"]("current_exchange")


class HttpExchange:
    __slots__ = (
        "_body",
        "_carrier",
        "_changed",
        "_expects_continue",
        "_has_news",
        "_has_started",
        "_head",
        "_is_lost",
        "_is_whole",
        "_owed",
        "_task",
        "_wants_body",
        "has_hung_up",
        "is_answered",
        "keeps_alive",
    )

    def __init__(
        self,
        carrier: Carrier,
        app: ASGIApp,
        scope: Scope,
        keeps_alive: bool,
        expects_continue: bool,
    ) -> None:
        """The application starts in the next turn of the loop."""
        self._carrier = carrier
        self.keeps_alive = keeps_alive
        self._changed: asyncio.Event | None = None
        self._is_lost = False
        self.has_hung_up = False  # the client will send no more, and may have left

        self._body = bytearray()  # what the application has not taken
        self._expects_continue = expects_continue
        self._has_news = self._is_whole = False

        self._has_started = self.is_answered = False
        self._wants_body = scope["method"] != "HEAD"
        self._head = b""  # kept to go with the body
        self._owed: int | None = None  # bytes of the body; None if it goes in chunks

        self._task = asyncio.create_task(self._run(app, scope))
        carrier.server_state.tasks.add(self._task)

    async def _run(self, app: ASGIApp, scope: Scope) -> None:
        current_exchange.set(self)
        try:
            await app(scope, self._receive, self._send)
        except Exception:
            log.exception("a request failed")
        finally:
            self._carrier.server_state.tasks.discard(self._task)
            if not (self.is_answered or self._is_lost):
                self._give_up()

    def _give_up(self) -> None:
        if self._has_started:
            self._carrier.descriptor.close()
        else:
            self._start(500, _FAILURE_HEADERS)
            self._write(_FAILURE, is_last=True)

    # From the connection.

    def add_body(self, piece: bytes) -> None:
        self._body += piece
        self._has_news = True
        if len(self._body) > MOST_UNREAD:
            self._carrier.descriptor.pause_reading()
        self.wake()

    def end_body(self) -> None:
        self._has_news = self._is_whole = True
        self.wake()

    def on_lost(self) -> None:
        self._is_lost = self.has_hung_up = True
        self.wake()

    def wake(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None

    async def _next_change(self) -> None:
        self._changed = self._changed or asyncio.Event()
        await self._changed.wait()

    # From the application.

    async def _receive(self) -> Message:
        if self._expects_continue:
            self._expects_continue = False
            self._carrier.descriptor.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while not (self._is_lost or self.is_answered):
            if self._has_news:
                body, self._has_news = bytes(self._body), False
                self._body.clear()
                return {"type": "http.request", "body": body, "more_body": not self._is_whole}
            self._carrier.descriptor.resume_reading()
            await self._next_change()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        while self._carrier.is_blocked and not self._is_lost:
            await self._next_change()
        if self._is_lost:
            return
        due = "http.response.body" if self._has_started else "http.response.start"
        if message["type"] != due or self.is_answered:
            raise RuntimeError(f"{message['type']} is out of turn")
        if self._has_started:
            self._write(message.get("body", b""), is_last=not message.get("more_body"))
        else:
            self._start(message["status"], message.get("headers", ()))

    def _start(self, status: int, given: Sequence[Header]) -> None:
        headers = (*self._carrier.server_state.default_headers, *given)
        head, self._owed, self.keeps_alive = _head_of(
            status, headers, self.keeps_alive, self._wants_body
        )
        self._has_started, self._expects_continue = True, False
        if self._owed is None:
            self._carrier.descriptor.write(head)
        else:
            self._head = head

    def _write(self, body: bytes, *, is_last: bool) -> None:
        descriptor = self._carrier.descriptor
        if not self._wants_body:
            body = b""
        elif self._owed is None:
            chunk = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            body = chunk + b"0\r\n\r\n" if is_last else chunk
        else:
            self._owed -= len(body)
            if self._owed < 0 or (is_last and self._owed):
                raise RuntimeError("the answer is not as long as its content-length says")
        # Not joined, so that all who are sent one file share its memory.
        descriptor.write_later(self._head)
        descriptor.write(body)
        self._head = b""
        if is_last:
            self.is_answered = True
            self._body.clear()
            self.wake()
            if not self.keeps_alive:
                descriptor.close()
            self._carrier.on_answered()
