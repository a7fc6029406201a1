"""uvicorn's HTTP protocol, with a deadline and a size limit on every request."""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from presence_ws import metrics
from presence_ws.transport.handshake import RequestHead
from presence_ws.transport.pending import (
    MALFORMED,
    MAX_HEAD,
    REQUEST_DEADLINE,
    TOO_LARGE,
    HandshakeProtocol,
    PendingConnections,
)
from presence_ws.transport.single_write import SingleWrite

# uvicorn reads on after each answer, however many requests are waiting.
MAX_PIPELINED = 64


class HttpProtocol(HttpToolsProtocol):
    def __init__(self, pending: PendingConnections, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self._pending = pending
        self._request_deadline: int | None = None
        self._answering: RequestResponseCycle | None = None
        # Bytes fed since the last request. httptools buffers an unfinished header with no limit.
        self._head_size = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._pending.enter(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._detach()
        super().connection_lost(exc)

    def _detach(self) -> None:
        self._clear_deadline()
        self._unset_keepalive_if_required()
        self._pending.waiting.pop(self.transport, None)
        self.connections.discard(self)
        # uvicorn reports a disconnect only to the newest request. With pipelining an older one
        # may be running, and it would wait for ever.
        if self._answering and not self._answering.response_complete:
            self._answering.disconnected = True
            self._answering.message_event.set()
        self._answering = None
        self.pipeline.clear()
        self.flow.resume_writing()

    def _set_deadline(self) -> None:
        if self._request_deadline is None:
            self._request_deadline = self._pending.wheel.set_deadline(self, REQUEST_DEADLINE)

    def _clear_deadline(self) -> None:
        if self._request_deadline is not None:
            self._pending.wheel.clear_deadline(self, self._request_deadline)
            self._request_deadline = None

    def on_deadline(self) -> None:
        metrics.REFUSALS.labels("request_timeout").inc()
        self.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._set_deadline()
        self._head_size += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as stop:
            self._on_upgrade(rest=data[stop.args[0] :])
        except httptools.HttpParserError:
            too_large = self.headers is not None and self._parsed_head_size() > MAX_HEAD
            self._take_over().fail(*(TOO_LARGE if too_large else MALFORMED))
        else:
            if self._head_size > MAX_HEAD:
                self._take_over().fail(*TOO_LARGE)

    def on_message_begin(self) -> None:
        self._set_deadline()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        too_large = self._head_size > MAX_HEAD and self._parsed_head_size() > MAX_HEAD
        if too_large or len(self.pipeline) >= MAX_PIPELINED:
            raise ValueError("over a limit")  # reaches data_received as a parser's error
        self._head_size = 0
        super().on_headers_complete()

    def _parsed_head_size(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)

    def on_body(self, body: bytes) -> None:
        self._head_size = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_size = 0
        self._clear_deadline()
        # Move to the back of the queue for eviction.
        if self.transport in self._pending.waiting:
            self._pending.waiting[self.transport] = self._pending.waiting.pop(self.transport)
        super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        SingleWrite(cycle)
        super()._start_asgi_task(cycle, app)

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from answering a request at which the parser is about to stop."""
        return True

    def _on_upgrade(self, rest: bytes) -> None:
        method, version = self.scope["method"], self.scope["http_version"]
        if self._get_upgrade() == b"websocket":
            # A proxy may send a handshake down a connection that has carried other requests.
            head = RequestHead(method, version)
            head.on_url(self.url)
            for name, value in self.headers:
                head.on_header(name, value)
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
        # An earlier request's answer must not land in the middle of what follows.
        if self.flow.write_paused or (self.cycle and not self.cycle.response_complete):
            self.transport.abort()
        self._detach()
        protocol = HandshakeProtocol(self._pending)
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        return protocol
