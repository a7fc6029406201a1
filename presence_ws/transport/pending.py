"""Connections that are not WebSockets yet, or never will be.

Every connection starts with HandshakeProtocol, which reads the first request under a deadline and
a size limit. A WebSocket handshake goes to the application. Anything else goes on to uvicorn.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol, cast

from presence_ws.transport.handshake import HandshakeFailed, RequestHead
from presence_ws.transport.timer_wheel import TimerWheel
from presence_ws.transport.websocket import (
    LINGER,
    WebSocketConnection,
    WebSocketContext,
    WebSocketHandler,
)

REQUEST_DEADLINE = 10.0
MAX_HEAD = 64 * 1024

TOO_LARGE = (431, "headers_too_large", "a request's headers may take 64 KiB")
TOO_SLOW = (408, "request_timeout", "a request must arrive within 10 seconds")
MALFORMED = (400, "bad_request", "this is not valid HTTP")


class WebSocketApp(Protocol):
    def is_socket_request(self, request: bytearray) -> bool:
        """Whether a request, as received, is for one of the application's WebSocket routes."""

    def on_handshake(self, connection: "HandshakeProtocol", head: RequestHead) -> None:
        """Must call the connection's `accept`, `refuse` or `defer`."""


class PendingConnections:
    """All connections but the open WebSockets. It keeps the total within the descriptor limit."""

    def __init__(self, app: WebSocketApp, websockets: WebSocketContext, descriptors: int) -> None:
        self.app = app
        self.websockets = websockets
        self.wheel: TimerWheel = websockets.wheel
        self.waiting: dict[asyncio.Transport, None] = {}  # the longest idle first
        self.deferred: set[asyncio.Task[None]] = set()  # the loop holds tasks only weakly
        self._descriptors = descriptors

    def enter(self, transport: asyncio.Transport) -> None:
        self.waiting[transport] = None
        lingering = self.websockets.lingering
        if len(self.waiting) + len(lingering) + self.websockets.open_count <= self._descriptors:
            return
        # Free a descriptor: that of a closed WebSocket if any, else the longest idle connection.
        if lingering:
            closed = next(iter(lingering))
            del lingering[closed]
            closed.abort()
        else:
            oldest = next(iter(self.waiting))
            del self.waiting[oldest]
            oldest.abort()


class HandshakeProtocol(asyncio.Protocol):
    __slots__ = ("_data", "_deadline", "_early", "_make_http", "_pending", "_refused", "_transport")

    def __init__(
        self, pending: PendingConnections, make_http: Callable[[], asyncio.Protocol] | None = None
    ) -> None:
        """Without `make_http` nothing is read: the caller has read the request already."""
        self._pending = pending
        self._make_http = make_http
        self._data = bytearray()
        self._refused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._deadline = self._pending.wheel.set_deadline(self, REQUEST_DEADLINE)
        self._pending.enter(self._transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._detach()

    def _detach(self) -> None:
        self._pending.wheel.clear_deadline(self, self._deadline)
        self._pending.waiting.pop(self._transport, None)

    def on_deadline(self) -> None:
        if self._refused or not self._data:
            self._transport.abort()
        else:
            self.fail(*TOO_SLOW)

    def data_received(self, data: bytes) -> None:
        if self._refused or self._make_http is None:
            return
        searched = max(0, len(self._data) - 3)
        self._data += data
        end = self._data.find(b"\r\n\r\n", searched) + 4
        if end > MAX_HEAD or (end < 4 and len(self._data) > MAX_HEAD):
            self.fail(*TOO_LARGE)
        elif not self._data[:1].isalpha() and not self._data[:1].isspace():
            # Most likely TLS, which would otherwise hang until the deadline.
            self.fail(*MALFORMED)
        elif end < 4:
            return
        elif self._pending.app.is_socket_request(self._data):
            try:
                head = RequestHead.parse(bytes(self._data[:end]))
            except HandshakeFailed as failure:
                self.refuse(failure.response)
            else:
                self.upgrade(head, bytes(self._data[end:]))
        else:
            self._detach()
            http = self._make_http()
            self._transport.set_protocol(http)
            http.connection_made(self._transport)
            http.data_received(bytes(self._data))

    def upgrade(self, head: RequestHead, early: bytes) -> None:
        """Pass a handshake on. `early` is what the client sent after it without waiting."""
        if not self._transport.is_closing():
            self._early = early
            self._pending.app.on_handshake(self, head)

    @property
    def peer(self) -> str:
        address = self._transport.get_extra_info("peername")
        return address[0] if address else ""

    def accept(
        self, response: bytes, make_handler: Callable[[WebSocketConnection], WebSocketHandler]
    ) -> None:
        self._transport.write(response)
        socket = WebSocketConnection(self._pending.websockets, self._transport)
        socket.handler = make_handler(socket)
        self._detach()
        if self._early:
            socket.data_received(self._early)

    def fail(self, status: int, code: str, detail: str) -> None:
        self.refuse(HandshakeFailed(status, code, detail).response)

    def refuse(self, response: bytes) -> None:
        """Answer, then read and drop input for a moment: a TCP reset could lose the answer."""
        self._refused, self._data = True, bytearray()
        self._pending.wheel.clear_deadline(self, self._deadline)
        if not self._transport.is_closing():
            self._deadline = self._pending.wheel.set_deadline(self, LINGER)
            self._transport.write(response)
            self._transport.write_eof()
            self._transport.resume_reading()

    def defer(self, wait: Callable[[], Awaitable[None]], decide: Callable[[], None]) -> None:
        """Call `decide` after `wait`, unless the client has left or run out of time by then."""

        async def later() -> None:
            await wait()
            if not self._refused and not self._transport.is_closing():
                self._transport.resume_reading()
                decide()

        self._transport.pause_reading()
        task = asyncio.create_task(later())
        self._pending.deferred.add(task)
        task.add_done_callback(self._pending.deferred.discard)
