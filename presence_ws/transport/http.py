"""uvicorn's HTTP protocol, with deadlines and size limits, and one request at a time.

Requests that a client sends ahead are not parsed until it has read the answer before. So one that
never reads costs a single answer, until its deadline.
"""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from presence_ws import metrics
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.handshake import HandshakeFailed, RequestHead, check_target, kept_headers
from presence_ws.transport.pending import (
    MALFORMED,
    MAX_HEAD,
    MAX_HEADERS,
    REQUEST_DEADLINE,
    TOO_LARGE,
    HandshakeProtocol,
    PendingConnections,
)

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


class _UvicornTransport:
    """What uvicorn writes to. It writes head and body apart, and this sends them in one packet."""

    __slots__ = ("_descriptor", "_peer", "close", "is_closing", "pause_reading", "resume_reading")

    def __init__(self, descriptor: Descriptor, peer: str) -> None:
        self._descriptor, self._peer = descriptor, peer
        self.close, self.is_closing = descriptor.close, descriptor.is_closing
        self.pause_reading = descriptor.pause_reading
        self.resume_reading = descriptor.resume_reading

    def get_extra_info(self, name: str) -> tuple[str, int] | None:
        return (self._peer, 0) if name == "peername" else None

    def write(self, data: bytes) -> None:
        if self._descriptor.get_write_buffer_size():
            self._descriptor.write(data)
        else:
            self._descriptor.write_later(data)
            asyncio.get_running_loop().call_soon(self._descriptor.flush)


class _ReadingDeadline:
    """Drops a client that takes nothing of its answer for READING_DEADLINE."""

    def __init__(self, pending: PendingConnections, descriptor: Descriptor) -> None:
        self._wheel, self._descriptor = pending.wheel, descriptor
        self._set()

    def _set(self) -> None:
        self._unsent = self._descriptor.get_write_buffer_size()
        self._tick = self._wheel.set_deadline(self, READING_DEADLINE)

    def on_deadline(self) -> None:
        if self._descriptor.get_write_buffer_size() < self._unsent:
            self._set()
        else:
            metrics.REFUSALS.labels("request_timeout").inc()
            self._descriptor.abort()

    def cancel(self) -> None:
        self._wheel.clear_deadline(self, self._tick)


class HttpProtocol(HttpToolsProtocol):
    def attach(self, pending: PendingConnections, descriptor: Descriptor, peer: str) -> None:
        self._pending, self._descriptor, self._peer = pending, descriptor, peer
        self._request_deadline: int | None = None
        self._reading_deadline: _ReadingDeadline | None = None
        self._is_receiving = False  # the head of the current request has come, but not its end
        self._body_has_waited = False
        # Bytes fed since the last request. httptools buffers an unfinished header with no limit.
        self._head_size = 0
        # Bytes that are kept of the latest request, which uvicorn does until the next one.
        self._kept_head = self._kept_body = 0
        self._body_pieces = 0
        self.connection_made(cast(Any, _UvicornTransport(descriptor, peer)))
        pending.enter(descriptor)

    def connection_lost(self, exc: Exception | None) -> None:
        self._detach()
        super().connection_lost(exc)

    def _detach(self) -> None:
        self._clear_deadline()
        if self._reading_deadline:
            self._reading_deadline.cancel()
        self._unset_keepalive_if_required()
        self._pending.waiting.pop(self._descriptor, None)
        self._pending.buffers.release(self._descriptor, self._peer)
        self.connections.discard(self)

    def _count_buffers(self, held_back: int = 0) -> None:
        if self._descriptor.protocol is self:
            size = self._head_size + self._kept_head + HEADER_OVERHEAD * len(self.headers or ())
            size += self._kept_body + held_back + self._descriptor.get_write_buffer_size()
            self._pending.buffers.hold(self._descriptor, self._peer, size)

    def _set_deadline(self) -> None:
        if self._request_deadline is None:
            self._request_deadline = self._pending.wheel.set_deadline(self, REQUEST_DEADLINE)

    def _clear_deadline(self) -> None:
        if self._request_deadline is not None:
            self._pending.wheel.clear_deadline(self, self._request_deadline)
            self._request_deadline = None

    def on_deadline(self) -> None:
        metrics.REFUSALS.labels("request_timeout").inc()
        self._descriptor.abort()

    def _is_answering(self) -> bool:
        if self._is_receiving:
            return False
        return self.flow.write_paused or bool(self.cycle and not self.cycle.response_complete)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        start = 0
        while start < len(data):
            if self._is_answering():
                self._hold_back(data[start:])
                return
            if self._is_receiving and self._sets_body_aside(data, start):
                return
            # The end of a head is fed apart, so that the parser can be stopped just before it.
            found = data.find(_END_OF_HEAD, start)
            end = len(data) if found < 0 else found if found > start else start + len(_END_OF_HEAD)
            if not self._feed(data, start, end):
                return
            start = end
        self._count_buffers()
        if self._request_deadline is None and self.cycle.response_complete:
            # The answer went before the end of its request, and uvicorn would now wait for ever.
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def _sets_body_aside(self, data: bytes, start: int) -> bool:
        """A body in many pieces is not parsed for a request that is refused without it."""
        if data.count(b"\n", start) <= CHEAP_BODY_LINES:
            return False
        if self.cycle.response_complete:
            self._take_over().refuse(b"")
            return True
        if self._body_has_waited:
            return False
        # For one turn of the loop, in which a refusal comes.
        self._body_has_waited = True
        self.flow.pause_reading()
        self.loop.call_soon(self.flow.resume_reading)
        self._descriptor.put_back(data[start:])
        self._count_buffers(len(data) - start)
        return True

    def eof_received(self) -> bool:  # type: ignore[override]
        """A whole request is still carried out and answered. The end is read again after that."""
        if is_answering := self._is_answering():
            self.flow.pause_reading()
        return is_answering

    def _feed(self, data: bytes, start: int, end: int) -> bool:
        """False if the rest of the data has been dealt with too."""
        self._set_deadline()
        self._head_size += end - start
        try:
            self.parser.feed_data(data[start:end])
        except httptools.HttpParserUpgrade as stop:
            self._on_upgrade(rest=data[start + stop.args[0] :])
        except httptools.HttpParserError as error:
            # What a callback raises arrives as the context of the parser's own error.
            if isinstance(failure := error.__context__, HandshakeFailed):
                self._take_over().refuse(failure.response)
            else:
                self._take_over().fail(*MALFORMED)
        else:
            if self._head_size <= MAX_HEAD and not self._has_too_many_headers():
                return True
            self._take_over().fail(*TOO_LARGE)
        return False

    def _hold_back(self, data: bytes) -> None:
        if data.count(_END_OF_HEAD) > MAX_PIPELINED:
            self._descriptor.abort()
            return
        self._clear_deadline()
        self.flow.pause_reading()
        self._descriptor.put_back(data)
        self._count_buffers(len(data))

    def pause_writing(self) -> None:
        self._reading_deadline = _ReadingDeadline(self._pending, self._descriptor)
        super().pause_writing()
        self._count_buffers()

    def resume_writing(self) -> None:
        if self._reading_deadline:
            self._reading_deadline.cancel()
            self._reading_deadline = None
        super().resume_writing()
        self.flow.resume_reading()
        self._count_buffers()

    def on_response_complete(self) -> None:
        self._descriptor.flush()
        self._kept_body = len(self.cycle.body)
        self._count_buffers()
        super().on_response_complete()

    def on_message_begin(self) -> None:
        self._set_deadline()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        is_too_long = self._head_size > MAX_HEAD and self._parsed_head_size() > MAX_HEAD
        if is_too_long or self._has_too_many_headers():
            raise HandshakeFailed(*TOO_LARGE)
        check_target(self.url)
        self._kept_head, self._kept_body, self._body_pieces = self._head_size, 0, 0
        self._head_size, self._is_receiving, self._body_has_waited = 0, True, False
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def _has_too_many_headers(self) -> bool:
        return len(self.headers or ()) > MAX_HEADERS

    def _parsed_head_size(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)

    def on_body(self, body: bytes) -> None:
        self._head_size = 0
        if not self.cycle.response_complete:
            self._kept_body += len(body)
            self._body_pieces += 1
            if self._body_pieces > MAX_BODY_PIECES:
                raise HandshakeFailed(*MALFORMED)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_size, self._is_receiving = 0, False
        self._clear_deadline()
        # Move to the back of the queue for eviction.
        if self._descriptor in self._pending.waiting:
            self._pending.waiting[self._descriptor] = self._pending.waiting.pop(self._descriptor)
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _on_upgrade(self, rest: bytes) -> None:
        method, version = self.parser.get_method().decode(), self.parser.get_http_version()
        if self._get_upgrade() == b"websocket":
            # A proxy may send a handshake down a connection that has carried other requests.
            head = RequestHead(method, self.url, version, kept_headers(self.headers))
            self._take_over().upgrade(head, rest)
        elif method == "CONNECT":
            self._take_over().fail(*MALFORMED)
        else:
            # Java and curl offer HTTP/2 in this way. httptools skips the body of such a request,
            # so read it again without the offer.
            lines = [b"%b %b HTTP/%b" % (method.encode(), self.url, version.encode())]
            lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            self.data_received(b"\r\n".join([*lines, b"", rest]))

    def _take_over(self) -> HandshakeProtocol:
        """Take the connection away from uvicorn, to upgrade or refuse it."""
        protocol = HandshakeProtocol(self._pending, self._peer)
        # An answer that is under way must not land in the middle of what follows.
        if self.flow.write_paused or (self.cycle and not self.cycle.response_complete):
            self._descriptor.abort()
        else:
            self._detach()
            self._descriptor.hand_to(protocol, self._pending.poller)
        protocol.transport = self._descriptor
        return protocol
