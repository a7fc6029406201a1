"""The routes of viewers without a socket.

They are plain ASGI in front of the FastAPI app, whose routing would cost more than they do.
"""

import re
from functools import partial

import orjson
from starlette.types import ASGIApp, Receive, Scope, Send

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import NO_ROOM
from presence_ws.endpoints.heartbeats import Heartbeats
from presence_ws.endpoints.hub import Hub
from presence_ws.gateway.echo import ticket_in
from presence_ws.gateway.messages import hello_message
from presence_ws.gateway.request import ViewerRequest
from presence_ws.keys.credentials import offered_keys
from presence_ws.settings import Settings
from presence_ws.transport.handshake import NEEDS_WEBSOCKET, kept_headers
from presence_ws.transport.problem_document import MEDIA_TYPE, problem

Header = tuple[bytes, bytes]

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
    def __init__(self, settings: Settings, hub: Hub) -> None:
        self._hub, self._admission = hub, hub.admission
        self._heartbeats = Heartbeats(settings, hub)
        self._interval = settings.ping_interval
        in_room = b"|".join((*hub.room_routes, b"heartbeat", b"ws"))
        on_site = b"|".join((*hub.site_routes, b"heartbeat", b"ws"))
        self._route = re.compile(rb"/v1/(?:rooms/([^/]*)/(%b)|(%b))" % (in_room, on_site))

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
        route = self._route.fullmatch(scope["raw_path"])
        peer = scope["client"][0] if scope["client"] else ""
        room = route[1] if route else None
        keys = tuple(offered_keys(received).values()) if takes_keys else ()
        raw = ViewerRequest(room, scope["query_string"], received, peer, None, keys)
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
            self._admission.refusals.note_refusal(refusal, raw)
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
            self._admission.refusals.note_request("upgrade_required", NEEDS_WEBSOCKET, raw)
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
        ticket, status = ticket_in(raw.query), 200
        if ticket and (echo := await self._admission.echoes.answer(raw, ticket)):
            body, is_public = echo, False
        elif action == b"heartbeat":
            (status, body), is_public = await self._beat(raw, receive), False
        else:
            routes = self._hub.site_routes if raw.room is None else self._hub.room_routes
            body, is_public = await routes[action](raw)
        headers += _JSON, _CACHEABLE if is_public else _PRIVATE
        return status, body

    async def _beat(self, raw: ViewerRequest, receive: Receive) -> tuple[int, bytes]:
        identity, request = await self._admission.admit_http(raw)
        try:
            if request.room == NO_ROOM:
                self._admission.authorizer.authorize_online(identity)
                await self._heartbeats.take(raw, identity, request._replace(observe=False), receive)
                return 200, hello_message(identity.viewer or "", self._interval)
            newcomer, extra, turn = await self._heartbeats.take(raw, identity, request, receive)
            if turn:
                return 202, orjson.dumps(self._hub.lines.message_for(request.room, turn) | extra)
            count = self._hub.counts.message(await self._hub.topics.poll(request.room, newcomer))
            return 200, orjson.dumps(orjson.loads(count) | extra) if extra else count
        except Refusal as refusal:
            refusal.viewer = identity.viewer
            raise


def _refuse(refusal: Refusal, headers: list[Header]) -> bytes:
    headers += _PROBLEM, _PRIVATE
    if refusal.retry_after:
        headers.append((b"retry-after", b"%d" % refusal.retry_after))
        headers.append((b"access-control-expose-headers", b"retry-after"))
    if refusal.http_status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    if refusal.http_status == 413:
        headers.append((b"connection", b"close"))
    return problem(refusal.http_status, refusal.code, refusal.message, **refusal.subject)
