"""Accepts viewers' WebSockets within the node's limits, and closes them all at shutdown."""

import asyncio
import math
import re
from collections import Counter
from functools import partial
from time import monotonic
from typing import cast

from presence_ws import metrics
from presence_ws.core.errors import Refusal
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.counts import CountPublisher
from presence_ws.gateway.request import JoinRequest, ViewerRequest
from presence_ws.gateway.room_socket import RoomSocket, SocketServices, refusal_frames
from presence_ws.gateway.tokens import KeysNeeded
from presence_ws.hub.hub import Hub
from presence_ws.settings import Settings
from presence_ws.transport.handshake import HandshakeFailed, Handshaker, RequestHead, error_response
from presence_ws.transport.pending import HandshakeProtocol
from presence_ws.transport.websocket import WebSocketContext

DRAIN_STEP = 0.02
DRAIN_LEAST_PER_STEP = 40
RESTARTING = Refusal("restarting", "this node is shutting down; reconnect", retry_after=1)

_TARGET = re.compile(rb"/v1/rooms/([^/? ]*)/ws(?:\?([^ ]*))?")
_REQUEST_LINE = re.compile(rb"GET " + _TARGET.pattern + rb" ")


def _refuse(connection: HandshakeProtocol, response: bytes, refusal: Refusal) -> None:
    # A page cannot read an HTTP error, so complete the handshake and refuse in frames.
    connection.refuse(response + refusal_frames(refusal))


class SocketServer:
    """The transport's WebSocketApp."""

    def __init__(
        self,
        settings: Settings,
        websockets: WebSocketContext,
        hub: Hub,
        admission: Admission,
        counts: CountPublisher,
    ) -> None:
        self._websockets = websockets
        self._admission = admission
        self._services = SocketServices(hub, counts, settings.counter, self._on_close)
        self._handshaker = Handshaker()
        self._max_connections = settings.max_connections or math.inf
        self._max_per_user = settings.max_per_user
        self._sockets_per_user: Counter[str] = Counter()
        self._draining = False

    def is_socket_request(self, request: bytearray) -> bool:
        return _REQUEST_LINE.match(request) is not None

    def on_handshake(self, connection: HandshakeProtocol, head: RequestHead) -> None:
        try:
            target = _TARGET.fullmatch(head.target)
            if not target:
                raise HandshakeFailed(404, "not_found", "sockets open at /v1/rooms/{room}/ws")
            response, token = self._handshaker.answer(head)
            self._admission.check_origin(head.headers.get(b"origin"))
        except HandshakeFailed as failure:
            connection.refuse(failure.response)
        except Refusal as refusal:
            metrics.REFUSALS.labels(refusal.code).inc()
            connection.refuse(error_response(refusal.http_status, refusal.code, refusal.message))
        else:
            raw = ViewerRequest(target[1], target[2] or b"", head.headers, connection.peer, token)
            self._admit(connection, raw, response, keys_are_fresh=False)

    def _admit(
        self,
        connection: HandshakeProtocol,
        raw: ViewerRequest,
        response: bytes,
        keys_are_fresh: bool,
    ) -> None:
        try:
            self._check_capacity()
            identity, request = self._admission.admit(raw, keys_are_fresh=keys_are_fresh)
        except KeysNeeded:
            connection.defer(
                self._admission.tokens.refresh,
                lambda _: self._admit(connection, raw, response, keys_are_fresh=True),
            )
        except Refusal as refusal:
            _refuse(connection, response, refusal)
        else:
            hub, accept = (
                self._services.hub,
                partial(self._accept, connection, response, identity, request),
            )
            if hub.is_store_full and not request.observe:
                connection.defer(
                    partial(hub.refusal_when_full, request.room, identity.viewer), accept
                )
            else:
                accept(None)

    def _accept(
        self,
        connection: HandshakeProtocol,
        response: bytes,
        identity: Identity,
        request: JoinRequest,
        refusal: Refusal | None,
    ) -> None:
        try:
            if refusal:
                raise refusal
            limit_key = self._take_slot(identity)
        except Refusal as refusal:
            _refuse(connection, response, refusal)
        else:
            join = self._admission.join_of(identity, request)
            connection.accept(response, partial(RoomSocket, self._services, join, limit_key))
            metrics.SOCKETS.set(self._websockets.open_count)
            metrics.JOINS.inc()

    def _check_capacity(self) -> None:
        if self._draining:
            raise RESTARTING.with_traceback(None)
        if self._websockets.open_count >= self._max_connections:
            raise Refusal("node_full", "this node has all the sockets that it can hold")

    def _take_slot(self, identity: Identity) -> str | None:
        """Count the socket against its user, or else its address, whose key is then returned."""
        if identity.claims is None:
            return self._admission.limits.take(identity.address, monotonic())
        user = identity.claims.viewer
        if self._sockets_per_user[user] >= self._max_per_user:
            raise Refusal("too_many_connections", f"one user may have {self._max_per_user} sockets")
        self._sockets_per_user[user] += 1
        return None

    def _on_close(self, socket: RoomSocket) -> None:
        metrics.SOCKETS.set(self._websockets.open_count)
        viewer = socket.subscription.viewer
        if socket.limit_key:
            self._admission.limits.give_back(socket.limit_key)
        elif others := self._sockets_per_user.pop(viewer, 1) - 1:
            self._sockets_per_user[viewer] = others

    async def drain(self, seconds: float) -> None:
        """Close every socket, a few at a time, so that they do not all come back together."""
        self._draining = True
        self._services.hub.begin_shutdown()
        deadline = monotonic() + seconds
        sockets = [cast(RoomSocket, each.handler) for each in self._websockets.open_connections()]
        while (sockets or self._websockets.lingering) and (left := deadline - monotonic()) > 0:
            # Aim to finish early, leaving the last ones time to hear why they were closed.
            steps = max(1.0, (left - seconds / 5) / DRAIN_STEP)
            number = max(DRAIN_LEAST_PER_STEP, math.ceil(len(sockets) / steps))
            for socket in sockets[-number:]:
                socket.refuse(RESTARTING)
            del sockets[-number:]
            await asyncio.sleep(DRAIN_STEP)
        for socket in sockets:
            socket.refuse(RESTARTING)
