"""Connections that are not WebSockets yet, or never will be.

Every connection starts with HandshakeProtocol, which reads the first request under a deadline and
a size limit. A WebSocket handshake goes to the application. Anything else goes on to http.py.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

from presence_ws.transport.buffers import OnRefusal, RequestBuffers, ignore_refusal
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.handshake import HandshakeFailed, RequestHead
from presence_ws.transport.poller import Poller
from presence_ws.transport.timer_wheel import TimerWheel
from presence_ws.transport.websocket import (
    LINGER,
    WebSocketConnection,
    WebSocketContext,
    WebSocketHandler,
)

REQUEST_DEADLINE = 10.0
MAX_HEAD = 64 * 1024
MAX_HEADERS = 1000

TOO_LARGE = (431, "headers_too_large", "a request's headers may take 64 KiB, in 1,000 lines")
TOO_SLOW = (408, "request_timeout", "a request must arrive within 10 seconds")
MALFORMED = (400, "bad_request", "this is not valid HTTP")


class WebSocketApp(Protocol):
    def is_socket_request(self, request: bytes) -> bool:
        """Whether a request, as received, is for one of the application's WebSocket routes."""

    def on_handshake(self, connection: "HandshakeProtocol", head: RequestHead) -> None:
        """Must call the connection's `accept`, `refuse` or `defer`."""


class PendingConnections:
    """All connections but the open WebSockets. It keeps the total within the descriptor limit."""

    def __init__(
        self,
        app: WebSocketApp,
        websockets: WebSocketContext,
        descriptors: int,
        on_refusal: OnRefusal = ignore_refusal,
    ) -> None:
        """`on_refusal` is told of each connection that is turned away without asking `app`."""
        self.on_refusal = on_refusal
        self.app = app
        self.websockets = websockets
        self.wheel: TimerWheel = websockets.wheel
        self.poller = Poller()
        self.waiting: dict[Descriptor, None] = {}  # the longest idle first
        self.refused: dict[Descriptor, None] = {}  # those of them that have had their answer
        self.deferred: set[asyncio.Task[None]] = set()  # the loop holds tasks only weakly
        self.buffers = RequestBuffers(on_refusal)
        self._descriptors = descriptors

    def enter(self, transport: Descriptor, *, is_refused: bool = False) -> None:
        self.waiting[transport] = None
        if is_refused:
            self.refused[transport] = None
        self.make_room()

    def leave(self, transport: Descriptor) -> None:
        self.waiting.pop(transport, None)
        self.refused.pop(transport, None)

    def make_room(self) -> None:
        lingering = self.websockets.lingering
        if len(self.waiting) + len(lingering) + self.websockets.open_count <= self._descriptors:
            return
        # Free a descriptor, if possible of a client that has nothing more to hear.
        if lingering:
            closed = next(iter(lingering))
            del lingering[closed]
            closed.abort()
        elif self.waiting:
            oldest = next(iter(self.refused or self.waiting))
            self.leave(oldest)
            oldest.abort()


class HandshakeProtocol(asyncio.Protocol):
    __slots__ = (
        "_data",
        "_deadline",
        "_early",
        "_head",
        "_pending",
        "_refused",
        "_serve_http",
        "_time_in_queue",
        "peer",
        "transport",
    )

    def __init__(
        self,
        pending: PendingConnections,
        peer: str,
        time_in_queue: float = 0,
        serve_http: Callable[[Descriptor, str], None] | None = None,
    ) -> None:
        """Without `serve_http` nothing is read: the caller has read the request already."""
        self.peer = peer
        self._pending = pending
        self._time_in_queue = time_in_queue
        self._serve_http = serve_http
        self._data = b""
        self._deadline: int | None = None
        self._refused = False

    def start(self, transport: Descriptor) -> None:
        self.transport = transport
        transport.start()
        if transport.protocol is not self:
            self._pending.make_room()
        elif self._deadline is None:
            self._wait(REQUEST_DEADLINE)

    def _wait(self, seconds: float) -> None:
        self._detach()
        if not self.transport.is_closing():
            self._deadline = self._pending.wheel.set_deadline(self, seconds)
            self._pending.enter(self.transport, is_refused=self._refused)

    @property
    def waited(self) -> float:
        """Seconds for which the request lay unread, because the node was busy."""
        return self._time_in_queue + self._pending.poller.delay()

    def connection_lost(self, exc: Exception | None) -> None:
        self._detach()
        self._forget_request()

    def _forget_request(self) -> None:
        self._data = b""
        self._pending.buffers.release(self.transport, self.peer)

    def _detach(self) -> None:
        if self._deadline is not None:
            self._pending.wheel.clear_deadline(self, self._deadline)
            self._pending.leave(self.transport)

    def on_deadline(self) -> None:
        if self._refused or not self._data:
            self.transport.abort()
        else:
            self.fail(*TOO_SLOW)

    def data_received(self, data: bytes) -> None:
        if self._refused or self._serve_http is None:
            return
        self._data += data
        end = self._data.find(b"\r\n\r\n", -len(data) - 3) + 4
        if end > MAX_HEAD or (end < 4 and len(self._data) > MAX_HEAD):
            self.fail(*TOO_LARGE)
        elif not self._data[:1].isalpha() and not self._data[:1].isspace():
            # Most likely TLS, which would otherwise hang until the deadline.
            self.fail(*MALFORMED)
        elif end < 4:
            self._pending.buffers.hold(self.transport, self.peer, len(self._data))
        elif self._data.count(b"\n", 0, end) > MAX_HEADERS + 2:
            self.fail(*TOO_LARGE)
        elif self._pending.app.is_socket_request(received := self._data):
            try:
                head = RequestHead.parse(received[:end])
            except HandshakeFailed as failure:
                self.reject(failure)
            else:
                self.upgrade(head, received[end:])
        else:
            self._detach()
            self._forget_request()
            self._serve_http(self.transport, self.peer)
            self.transport.put_back(received)

    def upgrade(self, head: RequestHead, early: bytes) -> None:
        """Pass a handshake on. `early` is what the client sent after it without waiting."""
        if not self.transport.is_closing():
            self._head, self._early = head, early
            self._pending.app.on_handshake(self, head)

    def has_client_left(self) -> bool:
        return not self._early and self.transport.has_peer_left()

    def accept(
        self, response: bytes, make_handler: Callable[[WebSocketConnection], WebSocketHandler]
    ) -> WebSocketConnection:
        # Not held back for the first frame: a browser or a proxy that opens only so many sockets
        # at once would then wait for Redis, and joins would reach it a few at a time.
        self.transport.write(response)
        socket = WebSocketConnection(self._pending.websockets, self.transport)
        socket.handler = make_handler(socket)
        self._detach()
        self._forget_request()
        if self._early:
            self.transport.put_back(self._early)
        return socket

    def fail(self, status: int, code: str, detail: str) -> None:
        self.reject(HandshakeFailed(status, code, detail))

    def reject(self, failure: HandshakeFailed) -> None:
        self._pending.on_refusal(failure.code, failure.detail)
        self.refuse(failure.response)

    def refuse(self, response: bytes) -> None:
        """Answer, then read and drop input for a moment: a TCP reset could lose the answer."""
        self._refused = True
        self._forget_request()
        self.transport.write_last(response)
        self.transport.resume_reading()
        self._wait(LINGER)

    def defer(self, wait: Callable[[], Awaitable[None]], decide: Callable[[], None]) -> None:
        """Call `decide` after `wait`, unless the client has left or run out of time by then."""

        async def later() -> None:
            await wait()
            if not self._refused and not self.transport.is_closing():
                self.transport.resume_reading()
                decide()

        self.transport.pause_reading()
        if self._deadline is None:
            self._wait(REQUEST_DEADLINE)
        kept = (self._data, self._early, self._head.target, *self._head.headers.values())
        self._pending.buffers.hold(self.transport, self.peer, sum(map(len, kept)))
        task = asyncio.create_task(later())
        self._pending.deferred.add(task)
        task.add_done_callback(self._pending.deferred.discard)
