"""Connections that are not sockets yet, or never will be.

Every connection starts at the doorway, which gives it a deadline and a size limit for its request.
A socket's handshake ends here. Anything else goes on to uvicorn, under the same limits.
"""

import asyncio
import re
from collections.abc import Callable
from typing import cast

from presence_ws import metrics
from presence_ws.core.errors import Refusal
from presence_ws.gateway.admission import Admission, Knock
from presence_ws.gateway.handshake import HandshakeFailed, Handshaker, Head, error_response
from presence_ws.gateway.sockets import Sockets, refusal_frames
from presence_ws.gateway.tokens import KeysNeeded
from presence_ws.gateway.wire import LINGER

REQUEST_DEADLINE = 10.0
MAX_HEAD = 64 * 1024

_SOCKET_TARGET = re.compile(rb"/v1/rooms/([^/? ]*)/ws(?:\?([^ ]*))?")
_SOCKET_REQUEST = re.compile(rb"GET " + _SOCKET_TARGET.pattern + rb" ")
TOO_LARGE = error_response(431, "headers_too_large", "a request's headers may take 64 KiB")
TOO_SLOW = error_response(408, "request_timeout", "a request must arrive within 10 seconds")
MALFORMED = error_response(400, "bad_request", "this is not valid HTTP")


class Lobby:
    """What all doorways share. It keeps the number of connections within the descriptors."""

    def __init__(self, sockets: Sockets, admission: Admission, descriptors: int) -> None:
        self.sockets = sockets
        self.admission = admission
        self.wheel = sockets.wheel
        self.handshaker = Handshaker()
        self.waiting: dict[asyncio.Transport, None] = {}
        self.key_fetches: set[asyncio.Task[None]] = set()
        self._descriptors = descriptors

    def enter(self, transport: asyncio.Transport) -> None:
        self.waiting[transport] = None
        lingering = self.sockets.lingering
        if len(self.waiting) + len(lingering) + self.sockets.count <= self._descriptors:
            return
        # Make room at the expense of whoever has been of no use for longest.
        if lingering:
            wire = next(iter(lingering))
            del lingering[wire]
            wire.abort()
        else:
            oldest = next(iter(self.waiting))
            del self.waiting[oldest]
            oldest.abort()


class Doorway(asyncio.Protocol):
    __slots__ = ("_data", "_deadline", "_lobby", "_make_http", "_refused", "_transport")

    def __init__(
        self, lobby: Lobby, make_http: Callable[[], asyncio.Protocol] | None = None
    ) -> None:
        self._lobby = lobby
        self._make_http = make_http
        self._data = bytearray()
        self._refused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._deadline = self._lobby.wheel.set_deadline(self, REQUEST_DEADLINE)
        self._lobby.enter(self._transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._step_aside()

    def _step_aside(self) -> None:
        self._lobby.wheel.clear_deadline(self, self._deadline)
        self._lobby.waiting.pop(self._transport, None)

    def on_deadline(self) -> None:
        if self._refused or not self._data:
            self._transport.abort()
        else:
            self.refuse(TOO_SLOW)

    def refuse(self, response: bytes) -> None:
        """Answer, then read and drop the rest for a moment, or a reset could lose the answer."""
        self._refused, self._data = True, bytearray()
        self._lobby.wheel.clear_deadline(self, self._deadline)
        if not self._transport.is_closing():
            self._deadline = self._lobby.wheel.set_deadline(self, LINGER)
            self._transport.write(response)
            self._transport.write_eof()
            self._transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if self._refused or self._make_http is None:
            return
        searched = max(0, len(self._data) - 3)
        self._data += data
        end = self._data.find(b"\r\n\r\n", searched) + 4
        if end > MAX_HEAD or (end < 4 and len(self._data) > MAX_HEAD):
            self.refuse(TOO_LARGE)
        elif not self._data[:1].isalpha() and not self._data[:1].isspace():
            # Most likely TLS, which would otherwise hang until the deadline.
            self.refuse(MALFORMED)
        elif end < 4:
            return
        elif _SOCKET_REQUEST.match(self._data):
            try:
                head = Head.parse(bytes(self._data[:end]))
            except HandshakeFailed as failure:
                self.refuse(failure.response)
            else:
                self.upgrade(head, bytes(self._data[end:]))
        else:
            self._step_aside()
            http = self._make_http()
            self._transport.set_protocol(http)
            http.connection_made(self._transport)
            http.data_received(bytes(self._data))

    def upgrade(self, head: Head, early: bytes) -> None:
        """Answer a handshake. `early` is what the client sent after it without waiting."""
        if self._transport.is_closing():
            return
        try:
            target = _SOCKET_TARGET.fullmatch(head.target)
            if not target:
                raise HandshakeFailed(404, "not_found", "sockets open at /v1/rooms/{room}/ws")
            response, token = self._lobby.handshaker.answer(head)
            self._lobby.admission.check_origin(head.headers.get(b"origin"))
        except HandshakeFailed as failure:
            self.refuse(failure.response)
        except Refusal as refusal:
            metrics.REFUSALS.labels(refusal.code).inc()
            self.refuse(error_response(refusal.http_status, refusal.code, refusal.message))
        else:
            peer = self._transport.get_extra_info("peername")
            knock = Knock(target[1], target[2] or b"", head.headers, peer[0] if peer else "", token)
            self._admit(knock, response, early, keys_are_fresh=False)

    def _admit(self, knock: Knock, response: bytes, early: bytes, *, keys_are_fresh: bool) -> None:
        lobby = self._lobby
        try:
            lobby.sockets.check_room_for_one_more()
            ticket = lobby.admission.admit(knock, keys_are_fresh=keys_are_fresh)
            socket = lobby.sockets.open(self._transport, response, ticket)
        except KeysNeeded:
            self._transport.pause_reading()
            task = asyncio.create_task(self._admit_with_new_keys(knock, response, early))
            lobby.key_fetches.add(task)
            task.add_done_callback(lobby.key_fetches.discard)
        except Refusal as refusal:
            self.refuse(response + refusal_frames(refusal))
        else:
            self._step_aside()
            if early:
                socket.data_received(early)

    async def _admit_with_new_keys(self, knock: Knock, response: bytes, early: bytes) -> None:
        await self._lobby.admission.tokens.refresh()
        if not self._refused and not self._transport.is_closing():
            self._transport.resume_reading()
            self._admit(knock, response, early, keys_are_fresh=True)
