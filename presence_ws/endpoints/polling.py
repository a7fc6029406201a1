"""The routes of viewers without a socket.

They are plain ASGI in front of the FastAPI app, whose routing would cost more than they do.
"""

import re
from functools import partial

from starlette.types import ASGIApp, Receive, Scope, Send

from presence_ws import metrics
from presence_ws.core.errors import Refusal
from presence_ws.core.ids import NO_ROOM, decode_segment, room_name
from presence_ws.endpoints.heartbeats import Heartbeats
from presence_ws.endpoints.hub import Hub
from presence_ws.features.counts.pushes import CountPublisher
from presence_ws.features.members.routes import members_page
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.echo import ticket_in
from presence_ws.gateway.messages import hello_message
from presence_ws.gateway.request import JoinRequest, ViewerRequest
from presence_ws.gateway.tokens import KeysNeeded
from presence_ws.gateway.watch_routes import WatchRoutes
from presence_ws.keys.credentials import offered_keys
from presence_ws.settings import Settings
from presence_ws.transport.handshake import NEEDS_WEBSOCKET, kept_headers
from presence_ws.transport.problem_document import MEDIA_TYPE, problem

Header = tuple[bytes, bytes]

_ROUTE = re.compile(
    rb"/v1/(?:rooms/([^/]*)/(count|heartbeat|members|ws)|(counts|heartbeat|statuses|top|ws))"
)
_READING, _BEATING = ("GET", "HEAD", "OPTIONS"), ("POST", "OPTIONS")
_JSON = (b"content-type", b"application/json")
_PROBLEM = (b"content-type", MEDIA_TYPE.encode())
_CACHEABLE = (b"cache-control", b"public, max-age=1")
_PRIVATE = (b"cache-control", b"no-store")
_PREFLIGHT = [
    (b"access-control-allow-headers", b"authorization, content-type"),
    (b"access-control-max-age", b"86400"),
]


class Polling:
    def __init__(
        self, settings: Settings, hub: Hub, admission: Admission, counts: CountPublisher
    ) -> None:
        self._hub = hub
        self._admission = admission
        self._counts = counts
        self._heartbeats = Heartbeats(settings, hub, admission)
        self._watch_routes = WatchRoutes(settings, hub.watches, admission, self._admit)
        self._interval = settings.ping_interval
        self._timezone = settings.timezone

    def before(self, app: ASGIApp, *, takes_keys: bool) -> ASGIApp:
        """These routes, with `app` for every other one, within the address's rate.

        Without `takes_keys`, an operator's key is text like any other, so that it can be neither
        used nor guessed there.
        """
        return partial(self._serve, app, takes_keys)

    async def _serve(
        self, app: ASGIApp, takes_keys: bool, scope: Scope, receive: Receive, send: Send
    ) -> None:
        received = kept_headers(scope["headers"])
        route = _ROUTE.fullmatch(scope["raw_path"])
        peer = scope["client"][0] if scope["client"] else ""
        room = route[1] if route else None
        keys = tuple(offered_keys(received).values()) if takes_keys else ()
        raw = ViewerRequest(room, scope["query_string"], received, peer, keys=keys)
        headers = [] if self._admission.origins.any else [(b"vary", b"origin")]
        try:
            if route is None:
                self._admission.spend_keyless(raw)
                await app(scope, receive, send)
                return
            self._allow_origin(raw, headers)
            action = route[2] or route[3]
            status, body = await self._answer(scope["method"], action, raw, receive, headers)
        except Refusal as refusal:
            status, body = refusal.http_status, _refuse(refusal, headers)
        if body:
            headers.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _allow_origin(self, raw: ViewerRequest, headers: list[Header]) -> None:
        origin = raw.headers.get("origin")
        try:
            self._admission.check_origin(origin, raw.headers.get("host"))
        except Refusal:
            self._admission.spend_keyless(raw)
            raise
        if self._admission.origins.any:
            headers.append((b"access-control-allow-origin", b"*"))
        elif origin:
            headers.append((b"access-control-allow-origin", origin.encode("latin-1")))

    async def _answer(
        self,
        method: str,
        action: bytes,
        raw: ViewerRequest,
        receive: Receive,
        headers: list[Header],
    ) -> tuple[int, bytes]:
        methods = _BEATING if action == b"heartbeat" else _READING
        if action == b"ws" or method not in methods:
            # A preflight is not counted: a user's own requests have no limit by address.
            self._admission.spend_keyless(raw)
        if action == b"ws":
            headers += _PROBLEM, (b"upgrade", b"websocket")
            metrics.REFUSALS.labels("upgrade_required").inc()
            return 426, problem(426, "upgrade_required", NEEDS_WEBSOCKET)
        if method == "OPTIONS" or method not in methods:
            allowed = ", ".join(methods)
            headers.append((b"allow", allowed.encode()))
            if method == "OPTIONS":
                headers += [*_PREFLIGHT, (b"access-control-allow-methods", allowed.encode())]
                return 204, b""
            headers.append(_PROBLEM)
            return 405, problem(405, "method_not_allowed", f"this route takes {allowed}")
        self._admission.check_rate(raw)
        ticket = ticket_in(raw.query)
        if ticket and (echo := await self._admission.echoes.answer(raw, ticket)):
            body, is_public = echo, False
        elif action == b"heartbeat":
            body, is_public = await self._beat(raw, receive), False
        elif raw.room is None:
            body, is_public = await self._watch_routes.answer(action, raw)
        else:
            body, is_public = await self._read_room(action, raw)
        headers += _JSON, _CACHEABLE if is_public else _PRIVATE
        return 200, body

    async def _admit(self, raw: ViewerRequest) -> tuple[Identity, JoinRequest]:
        try:
            return self._admission.admit(raw, keys_are_fresh=False)
        except KeysNeeded:
            await self._admission.tokens.refresh()
            return self._admission.admit(raw, keys_are_fresh=True)

    async def _read_room(self, action: bytes, raw: ViewerRequest) -> tuple[bytes, bool]:
        """The count or the members, and whether everybody gets the same."""
        room, is_public = await self._operators_room(raw), False
        is_operator = room is not None
        if room is None:
            identity, request = await self._admit(raw)
            room, is_public = request.room, not identity.is_user
        if action == b"count":
            return self._counts.message(
                await self._hub.poll(room), is_operator=is_operator
            ), is_public
        self._admission.authorizer.authorize_members(room)
        page = await members_page(
            self._hub.members, room, raw.query, self._timezone, is_operator=is_operator
        )
        return page, is_public

    async def _operators_room(self, raw: ViewerRequest) -> str | None:
        """The room in the path, if the request has a key that may read it."""
        if not raw.keys:
            return None
        try:
            room = room_name(decode_segment(raw.room or b""))
        except Refusal:
            self._admission.spend_keyless(raw)
            raise
        return room if await self._admission.reads_as_operator(raw, room) else None

    async def _beat(self, raw: ViewerRequest, receive: Receive) -> bytes:
        identity, request = await self._admit(raw)
        if request.room != NO_ROOM:
            newcomer = await self._heartbeats.take(raw, identity, request, receive)
            return self._counts.message(await self._hub.poll(request.room, newcomer))
        self._admission.authorizer.authorize_online(identity)
        await self._heartbeats.take(raw, identity, request._replace(observe=False), receive)
        return hello_message(identity.viewer or "", self._interval)


def _refuse(refusal: Refusal, headers: list[Header]) -> bytes:
    metrics.REFUSALS.labels(refusal.code).inc()
    headers += _PROBLEM, _PRIVATE
    if refusal.retry_after:
        headers.append((b"retry-after", b"%d" % refusal.retry_after))
        headers.append((b"access-control-expose-headers", b"retry-after"))
    if refusal.http_status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    if refusal.http_status == 413:
        headers.append((b"connection", b"close"))
    return problem(refusal.http_status, refusal.code, refusal.message, **refusal.subject)
