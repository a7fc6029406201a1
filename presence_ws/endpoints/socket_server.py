"""Accepts viewers' WebSockets within the node's limits, and closes them all at shutdown."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import cast

from presence_ws import metrics
from presence_ws.core.errors import Refusal
from presence_ws.core.ids import NO_ROOM, anonymous_viewer
from presence_ws.endpoints.hub import Hub
from presence_ws.endpoints.mover import can_return
from presence_ws.endpoints.room_socket import RoomSocket, UserRoomSocket
from presence_ws.endpoints.shared_socket import JOIN, LEAVE, SharedSocket
from presence_ws.endpoints.viewer_socket import (
    RESTARTING,
    STATUS,
    TOKEN,
    ViewerSocket,
    refusal_frames,
)
from presence_ws.gateway.admission import SLOT_MARGIN
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.echo import ticket_in
from presence_ws.gateway.limits import slot_name
from presence_ws.gateway.messages import hello_message
from presence_ws.gateway.request import JoinRequest, ViewerRequest
from presence_ws.gateway.tokens import KeysNeeded
from presence_ws.settings import Settings
from presence_ws.transport.frames import close_frame, text_frame
from presence_ws.transport.handshake import (
    HandshakeFailed,
    Handshaker,
    RequestHead,
    error_response,
    offered_token,
)
from presence_ws.transport.pending import HandshakeProtocol
from presence_ws.transport.websocket import WebSocketConnection, WebSocketContext

DRAIN_STEP = 0.02
DRAIN_LEAST_PER_STEP = 40

_TARGET = re.compile(rb"/v1(?:/rooms/([^/? ]*))?/ws(?:\?([^ ]*))?")
_REQUEST_LINE = re.compile(rb"GET " + _TARGET.pattern + rb" ")

_MakeSocket = Callable[[WebSocketConnection], ViewerSocket]


class SocketServer:
    """The transport's WebSocketApp."""

    def __init__(self, settings: Settings, websockets: WebSocketContext, hub: Hub) -> None:
        self._websockets = websockets
        self._hub, self._admission, self._refusals = hub, hub.admission, hub.admission.refusals
        hub.admission.costs.holdings.open_sockets = lambda: websockets.open_count
        hub.on_socket_closed = self._on_close
        hub.messages.add(JOIN, LEAVE, STATUS, TOKEN)
        self._handshaker = Handshaker()
        self._max_connections = settings.max_connections or math.inf
        self._grace = settings.grace
        self._joins, self._metrics_are_current = 0, True
        self.admitted = 0

    def is_socket_request(self, request: bytes) -> bool:
        return _REQUEST_LINE.match(request) is not None

    def on_handshake(self, connection: HandshakeProtocol, head: RequestHead) -> None:
        target = _TARGET.fullmatch(head.target)
        try:
            if not target:
                paths = "sockets open at /v1/ws and /v1/rooms/{room}/ws"
                raise HandshakeFailed(404, "not_found", paths)
            response, token = self._handshaker.answer(head)
            self._admission.check_origin(head.headers.get("origin"), head.headers.get("host"))
        except HandshakeFailed as failure:
            self._refusals.note_request(
                failure.code, failure.detail, _as_request(connection, head, target)
            )
            connection.refuse(failure.response)
        except Refusal as refusal:
            self._refusals.note_refusal(refusal, _as_request(connection, head, target))
            connection.refuse(error_response(refusal.http_status, refusal.code, refusal.message))
        else:
            raw = ViewerRequest(target[1], target[2] or b"", head.headers, connection.peer, token)
            if ticket := ticket_in(raw.query):
                admit = partial(self._admit, connection, raw, response, keys_are_fresh=False)
                connection.defer(partial(self._echo, connection, raw, response, ticket), admit)
            else:
                self._admit(connection, raw, response, keys_are_fresh=False)

    async def _echo(
        self, connection: HandshakeProtocol, raw: ViewerRequest, response: bytes, ticket: str
    ) -> None:
        if echo := await self._admission.echoes.answer(raw, ticket):
            connection.refuse(response + text_frame(echo) + close_frame(1000, "echo"))

    def _admit(
        self,
        connection: HandshakeProtocol,
        raw: ViewerRequest,
        response: bytes,
        keys_are_fresh: bool,
    ) -> None:
        try:
            self._check_capacity()
            self._admission.check_rate(raw)
            self._admission.shed(raw, connection.waited)
            identity, request = self._admission.admit(raw, keys_are_fresh=keys_are_fresh)
        except KeysNeeded:
            again = partial(self._admit, connection, raw, response, keys_are_fresh=True)
            connection.defer(self._admission.tokens.refresh, again)
        except Refusal as refusal:
            self._refuse(connection, raw, response, refusal)
        else:
            # Under load a request can arrive long after its page has gone, and must not count it.
            if connection.has_client_left():
                connection.transport.abort()
            else:
                self._enter(connection, raw, identity, request, response)

    def _enter(
        self,
        connection: HandshakeProtocol,
        raw: ViewerRequest,
        identity: Identity,
        request: JoinRequest,
        response: bytes,
    ) -> None:
        try:
            self._check_capacity()
            if request.room in self._hub.policies:
                identity, _ = _with_viewer(identity)  # A seat is somebody's.
            # A shared socket's `observe` is about its first room, which it enters once it is open.
            entry = request._replace(observe=False) if request.online else request
            if (request.room or request.online) and (
                lookup := self._admission.next_lookup(identity, entry)
            ):
                again = partial(self._enter, connection, raw, identity, request, response)
                refuse = partial(self._refuse_known, connection, raw, identity, response)
                connection.defer(partial(_look_up, lookup, refuse), again)
                return
            if request.room:
                make_socket = self._room_socket(identity, request)
            else:
                make_socket, hello = self._shared_socket(identity, request)
                response += hello
        except Refusal as refusal:
            self._refuse_known(connection, raw, identity, response, refusal)
        else:
            socket = connection.accept(response, make_socket)
            if request.beside_user and identity.viewer and not identity.is_user:
                self._hub.registry.browsers.seek_user(identity.viewer)
            if request.movable and can_return(identity, request):
                socket.movable_since = socket.last_heard_tick
            self._joins += 1
            self._update_metrics_soon()

    def _refuse(
        self, connection: HandshakeProtocol, raw: ViewerRequest, response: bytes, refusal: Refusal
    ) -> None:
        """A page cannot read an HTTP error, so complete the handshake and refuse in frames."""
        self._refusals.note_refusal(refusal, raw)
        connection.refuse(response + refusal_frames(refusal))

    def _refuse_known(
        self,
        connection: HandshakeProtocol,
        raw: ViewerRequest,
        identity: Identity,
        response: bytes,
        refusal: Refusal,
    ) -> None:
        # A guest's id may have been made up for this one connection.
        refusal.viewer = identity.viewer if identity.is_user else None
        self._refuse(connection, raw, response, refusal)

    def _room_socket(self, identity: Identity, request: JoinRequest) -> _MakeSocket:
        options = self._hub.feeds.options_for(request.every, request.coarse, request.members)
        join = self._admission.join_of(identity, request)
        limits, owner = self._admission.limits_of(identity)
        hold = slot_name(join.room, join.viewer) if join.status else None
        limit_key = limits.take(owner, monotonic(), hold)
        if identity.claims and join.status:
            self._hub.take_profile(identity.claims)
        kind = UserRoomSocket if identity.is_user else RoomSocket
        return partial(kind, self._hub, identity, join, options, limit_key)

    def _shared_socket(self, identity: Identity, request: JoinRequest) -> tuple[_MakeSocket, bytes]:
        """Also returns its `hello`, which shares a packet with the handshake's answer.

        It takes one slot, as a viewer who may be counted, however many rooms it joins.
        """
        identity, viewer = _with_viewer(identity)
        limits, owner = self._admission.limits_of(identity)
        hold = slot_name(request.first_room or NO_ROOM, viewer)
        limit_key = limits.take(owner, monotonic(), hold)
        make_socket = partial(SharedSocket, self._hub, identity, request, limit_key)
        return make_socket, text_frame(hello_message(viewer, self._hub.settings.ping_interval))

    def _update_metrics_soon(self) -> None:
        """Once for all the joins and leaves of a turn of the loop."""
        if self._metrics_are_current:
            self._metrics_are_current = False
            asyncio.get_running_loop().call_soon(self._update_metrics)

    def _update_metrics(self) -> None:
        metrics.SOCKETS.set(self._websockets.open_count)
        metrics.JOINS.inc(self._joins)
        self.admitted += self._joins
        self._joins, self._metrics_are_current = 0, True

    def _check_capacity(self) -> None:
        if self._hub.is_shutting_down:
            raise RESTARTING.about()  # a copy, since it may be given a viewer
        if self._websockets.open_count >= self._max_connections:
            raise Refusal(
                "node_full",
                "this node has all the sockets that it can hold (see --max-connections)",
            )

    def _on_close(self, key: str | None, viewer: str, is_counted: bool) -> None:
        self._update_metrics_soon()
        if key == viewer:
            # A user cannot come back as somebody else, so their slot need not wait.
            self._admission.user_limits.give_back(viewer)
        elif key:
            until = monotonic() + self._grace + SLOT_MARGIN
            hold = slot_name(NO_ROOM, viewer) if is_counted else None
            self._admission.limits.give_back(key, hold, until)

    async def drain(self, seconds: float) -> None:
        """Close every socket, a few at a time, so that they do not all come back together."""
        self._hub.begin_shutdown()
        deadline = monotonic() + seconds
        sockets = [cast(ViewerSocket, each.handler) for each in self._websockets.open_connections()]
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


def _with_viewer(identity: Identity) -> tuple[Identity, str]:
    """A guest who gave no id gets one for this connection."""
    if viewer := identity.viewer:
        return identity, viewer
    viewer = anonymous_viewer()
    return Identity(identity.address, viewer, None), viewer


def _as_request(
    connection: HandshakeProtocol, head: RequestHead, target: re.Match[bytes] | None
) -> ViewerRequest:
    """Of a handshake that has failed, perhaps for its path."""
    query, token = head.target.partition(b"?")[2], offered_token(head.headers)
    return ViewerRequest(target[1] if target else None, query, head.headers, connection.peer, token)


async def _look_up(
    lookup: Callable[[], Awaitable[None]], refuse: Callable[[Refusal], None]
) -> None:
    try:
        await lookup()
    except Refusal as refusal:
        refuse(refusal)
