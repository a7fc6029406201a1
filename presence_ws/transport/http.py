"""Reads HTTP requests, under deadlines and size limits, and one at a time.

Requests that a client sends ahead are not parsed until it has read the answer before. So one that
never reads costs a single answer, until its deadline.
"""

import asyncio
from time import monotonic
from typing import Any, cast
from urllib.parse import unquote

import httptools
from starlette.types import ASGIApp
from uvicorn.server import ServerState

from presence_ws.transport.buffers import UNCOUNTED
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.exchange import Header, HttpExchange
from presence_ws.transport.handshake import HandshakeFailed, RequestHead, check_target, kept_headers
from presence_ws.transport.pending import (
    MALFORMED,
    MAX_HEAD,
    MAX_HEADERS,
    REQUEST_DEADLINE,
    TOO_LARGE,
    TOO_SLOW,
    HandshakeProtocol,
    PendingConnections,
)

# Longer than proxies keep an idle connection, so that they never reuse one as it closes.
# Google's balancer keeps one for 600 s, and that cannot be changed.
KEEP_ALIVE = 620
MAX_PIPELINED = 64
# Seconds in which a client must take some of an answer that is waiting for it.
READING_DEADLINE = 10.0
# Bytes that it takes to keep a parsed header, beside its own.
HEADER_OVERHEAD = 100
# Each chunk of a body, and each blank line, costs a call. One read may have this many line breaks
# before it matters whether anybody wants the body.
CHEAP_BODY_LINES = 100
# And a body that is wanted may come in this many pieces.
MAX_BODY_PIECES = 4096
_END_OF_HEAD = b"\r\n\r\n"
_ASGI = {"version": "3.0", "spec_version": "2.3"}


class _ReadingDeadline:
    """Drops a client that takes nothing of its answer for READING_DEADLINE."""

    def __init__(self, pending: PendingConnections, descriptor: Descriptor) -> None:
        self._wheel, self._descriptor = pending.wheel, descriptor
        self._on_refusal = pending.on_refusal
        self._set()

    def _set(self) -> None:
        self._unsent = self._descriptor.get_write_buffer_size()
        self._tick = self._wheel.set_deadline(self, READING_DEADLINE)

    def on_deadline(self) -> None:
        if self._descriptor.get_write_buffer_size() < self._unsent:
            self._set()
        else:
            self._on_refusal("request_timeout", "the client did not read its answer")
            self._descriptor.abort()

    def cancel(self) -> None:
        self._wheel.clear_deadline(self, self._tick)


class HttpProtocol(asyncio.Protocol):
    def __init__(
        self,
        app: ASGIApp,
        server_state: ServerState,
        pending: PendingConnections,
        descriptor: Descriptor,
        peer: str,
    ) -> None:
        self._app, self.server_state = app, server_state
        self._pending, self.descriptor, self._peer = pending, descriptor, peer
        self._start_parser()
        self._unanswered: HttpExchange | None = None
        self.is_blocked = False

        self._request_deadline: int | None = None
        self._reading_deadline: _ReadingDeadline | None = None
        self.timeout_keep_alive: float = KEEP_ALIVE
        self._idle_since: float | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

        self._url = b""
        self._headers: list[Header] = []
        self._expects_continue = False
        self._is_unfinished = False  # some of a request has come, but not its end
        self._is_receiving = False  # and that includes its whole head
        self._body_has_waited = False
        # Bytes fed since the last request. httptools buffers an unfinished header with no limit.
        self._head_size = 0
        # Bytes that are kept of the latest request, until the next one.
        self._kept_head = self._kept_body = 0
        self._body_pieces = 0
        self._is_counted = False  # among the node's buffers
        # uvicorn calls `shutdown` on these, and waits until they have gone.
        server_state.connections.add(cast(Any, self))
        pending.enter(descriptor)

    def _start_parser(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        # A request that closes the connection is answered, whatever follows it.
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def connection_lost(self, exc: Exception | None) -> None:
        self._detach()
        if self._unanswered:
            self._unanswered.on_lost()
        # Both refer to this, which would otherwise wait for the collector.
        self._unanswered = None
        del self._parser

    def shutdown(self) -> None:
        if exchange := self._unanswered:
            exchange.keeps_alive = False
        else:
            self.descriptor.close()

    def _detach(self) -> None:
        self._clear_deadline()
        if self._reading_deadline:
            self._reading_deadline.cancel()
        if self._idle_timer:
            self._idle_timer.cancel()
        self._pending.waiting.pop(self.descriptor, None)
        self._pending.buffers.release(self.descriptor, self._peer)
        self.server_state.connections.discard(cast(Any, self))

    def _count_buffers(self, held_back: int = 0) -> None:
        if self.descriptor.protocol is self:
            size = self._head_size + self._kept_head + HEADER_OVERHEAD * len(self._headers)
            size += self._kept_body + held_back
            if self.is_blocked:
                size += self.descriptor.get_write_buffer_size()
            if size > UNCOUNTED or self._is_counted:
                self._is_counted = size > UNCOUNTED
                self._pending.buffers.hold(self.descriptor, self._peer, size)

    # Deadlines.

    def _set_deadline(self) -> None:
        if self._request_deadline is None:
            self._request_deadline = self._pending.wheel.set_deadline(self, REQUEST_DEADLINE)

    def _clear_deadline(self) -> None:
        if self._request_deadline is not None:
            self._pending.wheel.clear_deadline(self, self._request_deadline)
            self._request_deadline = None

    def on_deadline(self) -> None:
        self._pending.on_refusal(*TOO_SLOW[1:])
        self.descriptor.abort()

    def _go_idle(self) -> None:
        """The timer is not moved for each request. It looks again when it fires."""
        self._idle_since = monotonic()
        if not self._idle_timer:
            self._close_if_idle()

    def _close_if_idle(self) -> None:
        self._idle_timer = None
        if self._idle_since is None or self.descriptor.is_closing():
            return
        left = self._idle_since + self.timeout_keep_alive - monotonic()
        if left > 0:
            self._idle_timer = asyncio.get_running_loop().call_later(left, self._close_if_idle)
        else:
            self.descriptor.close()

    # Reading.

    def _is_answering(self) -> bool:
        return not self._is_receiving and (self.is_blocked or self._unanswered is not None)

    def data_received(self, data: bytes) -> None:
        self._idle_since = None
        start, size = 0, len(data)
        while start < size:
            if self._is_answering():
                self._hold_back(data[start:])
                return
            if self._is_receiving and self._sets_body_aside(data, start):
                return
            end = data.find(_END_OF_HEAD, start)
            # If an earlier request may end on the way, the parser stops just before this head does.
            if end < 0:
                end = size
            elif end == start or not self._is_unfinished:
                end += len(_END_OF_HEAD)
            if not self._feed(data, start, end):
                return
            start = end
        self._count_buffers()
        if self._is_unfinished:
            self._set_deadline()
        elif not self._unanswered:
            self._go_idle()  # The answer went before the end of its request.

    def _sets_body_aside(self, data: bytes, start: int) -> bool:
        """A body in many pieces is not parsed for a request that is refused without it."""
        if data.count(b"\n", start) <= CHEAP_BODY_LINES:
            return False
        if not self._unanswered:
            self._take_over().refuse(b"")
            return True
        if self._body_has_waited:
            return False
        # For one turn of the loop, in which a refusal comes.
        self._body_has_waited = True
        self._set_deadline()
        self.descriptor.pause_reading()
        asyncio.get_running_loop().call_soon(self.descriptor.resume_reading)
        self.descriptor.put_back(data[start:])
        self._count_buffers(len(data) - start)
        return True

    def eof_received(self) -> bool:
        """A whole request is still carried out and answered. The end is read again after that."""
        if is_answering := self._is_answering():
            self.descriptor.pause_reading()
        if self._unanswered:
            self._unanswered.has_hung_up = True
        return is_answering

    def _feed(self, data: bytes, start: int, end: int) -> bool:
        """False if the rest of the data has been dealt with too."""
        self._is_unfinished = True
        self._head_size += end - start
        try:
            self._parser.feed_data(data[start:end])
        except httptools.HttpParserUpgrade as stop:
            self._on_upgrade(rest=data[start + stop.args[0] :])
        except httptools.HttpParserError as error:
            # What a callback raises arrives as the context of the parser's own error.
            if isinstance(failure := error.__context__, HandshakeFailed):
                self._take_over().reject(failure)
            else:
                self._take_over().fail(*MALFORMED)
        else:
            if self._head_size <= MAX_HEAD and len(self._headers) <= MAX_HEADERS:
                return True
            self._take_over().fail(*TOO_LARGE)
        return False

    def _hold_back(self, data: bytes) -> None:
        if data.count(_END_OF_HEAD) > MAX_PIPELINED:
            self.descriptor.abort()
            return
        self._clear_deadline()
        self.descriptor.pause_reading()
        self.descriptor.put_back(data)
        self._count_buffers(len(data))

    # Writing.

    def pause_writing(self) -> None:
        self._reading_deadline = _ReadingDeadline(self._pending, self.descriptor)
        self.is_blocked = True
        self._count_buffers()

    def resume_writing(self) -> None:
        if self._reading_deadline:
            self._reading_deadline.cancel()
            self._reading_deadline = None
        self.is_blocked = False
        if self._unanswered:
            self._unanswered.wake()
        self.descriptor.resume_reading()
        self._count_buffers()

    def on_answered(self) -> None:
        self._unanswered, self._kept_body = None, 0
        self._count_buffers()
        self.descriptor.resume_reading()
        if not self._is_unfinished:
            self._go_idle()

    # From the parser.

    def on_message_begin(self) -> None:
        self._is_unfinished = True
        self._url, self._headers, self._expects_continue = b"", [], False

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        name, value = name.lower(), value.rstrip(b" \t")
        if name == b"expect" and value.lower() == b"100-continue":
            self._expects_continue = True
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        is_too_long = self._head_size > MAX_HEAD and self._parsed_head_size() > MAX_HEAD
        if is_too_long or len(self._headers) > MAX_HEADERS:
            raise HandshakeFailed(*TOO_LARGE)
        if self._unanswered:
            raise HandshakeFailed(*MALFORMED)  # Only a head that ends wrongly gets this far.
        check_target(self._url)
        self._kept_head, self._kept_body, self._body_pieces = self._head_size, 0, 0
        self._head_size, self._is_receiving, self._body_has_waited = 0, True, False
        if not self._parser.should_upgrade():
            self._begin_exchange()

    def _parsed_head_size(self) -> int:
        return len(self._url) + sum(len(name) + len(value) + 4 for name, value in self._headers)

    def _begin_exchange(self) -> None:
        parser, url = self._parser, httptools.parse_url(self._url)
        version = parser.get_http_version()
        scope = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": version,
            "server": None,
            "client": (self._peer, 0),
            "scheme": "http",
            "method": parser.get_method().decode(),
            "root_path": "",
            "path": unquote(url.path.decode("ascii")),
            "raw_path": url.path,
            "query_string": url.query or b"",
            "headers": self._headers,
            "state": {},
        }
        keeps_alive = version != "1.0" and parser.should_keep_alive()
        self._unanswered = HttpExchange(self, self._app, scope, keeps_alive, self._expects_continue)

    def on_body(self, body: bytes) -> None:
        self._head_size = 0
        if exchange := self._unanswered:
            self._kept_body += len(body)
            self._body_pieces += 1
            if self._body_pieces > MAX_BODY_PIECES:
                raise HandshakeFailed(*MALFORMED)
            exchange.add_body(body)

    def on_message_complete(self) -> None:
        self._head_size, self._is_receiving, self._is_unfinished = 0, False, False
        self._clear_deadline()
        # Move to the back of the queue for eviction.
        waiting = self._pending.waiting
        if self.descriptor in waiting:
            waiting[self.descriptor] = waiting.pop(self.descriptor)
        if exchange := self._unanswered:
            exchange.end_body()

    # Leaving HTTP.

    def _wants_websocket(self) -> bool:
        headers = {name: value.lower() for name, value in self._headers}
        options = map(bytes.strip, headers.get(b"connection", b"").split(b","))
        return headers.get(b"upgrade") == b"websocket" and b"upgrade" in options

    def _on_upgrade(self, rest: bytes) -> None:
        method, version = self._parser.get_method().decode(), self._parser.get_http_version()
        if self._wants_websocket():
            # A proxy may send a handshake down a connection that has carried other requests.
            head = RequestHead(method, self._url, version, kept_headers(self._headers))
            self._take_over().upgrade(head, rest)
        elif method == "CONNECT":
            self._take_over().fail(*MALFORMED)
        else:
            # Java and curl offer HTTP/2 in this way. httptools skips the body of such a request,
            # so read it again without the offer.
            lines = [b"%b %b HTTP/%b" % (method.encode(), self._url, version.encode())]
            lines += [b"%b: %b" % header for header in self._headers if header[0] != b"upgrade"]
            self._start_parser()
            self.data_received(b"\r\n".join([*lines, b"", rest]))

    def _take_over(self) -> HandshakeProtocol:
        """Hand the connection on, to upgrade or refuse it."""
        protocol = HandshakeProtocol(self._pending, self._peer)
        # An answer that is under way must not land in the middle of what follows.
        if self.is_blocked or self._unanswered:
            self.descriptor.abort()
        else:
            self._detach()
            self.descriptor.hand_to(protocol, self._pending.poller)
        protocol.transport = self.descriptor
        return protocol
