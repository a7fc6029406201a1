"""`count` and `heartbeat`, for viewers without a socket.

These two are plain ASGI in front of the FastAPI app, whose routing would cost more than they do.
"""

import re
from time import monotonic

from starlette.types import ASGIApp, Receive, Scope, Send

from presence_ws import metrics
from presence_ws.core.errors import Refusal
from presence_ws.core.ids import decode_segment, room_name
from presence_ws.core.problems import MEDIA_TYPE, problem
from presence_ws.gateway.admission import SLOT_MARGIN, Admission
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.counts import CountPublisher
from presence_ws.gateway.messages import BadMessage, parse_object, parse_status
from presence_ws.gateway.request import JoinRequest, ViewerRequest
from presence_ws.gateway.tokens import KeysNeeded
from presence_ws.hub.hub import Hub
from presence_ws.settings import Settings
from presence_ws.transport.handshake import NEEDS_WEBSOCKET, kept_headers
from presence_ws.transport.websocket import MAX_MESSAGE

Header = tuple[bytes, bytes]

_ROUTE = re.compile(rb"/v1/rooms/([^/]*)/(count|heartbeat|ws)")
_METHODS = {b"count": ("GET", "HEAD", "OPTIONS"), b"heartbeat": ("POST", "OPTIONS")}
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
        self,
        app: ASGIApp,
        settings: Settings,
        hub: Hub,
        admission: Admission,
        counts: CountPublisher,
    ) -> None:
        """`app` gets every request for another route, within the address's rate."""
        self._app = app
        self._hub = hub
        self._admission = admission
        self._counts = counts
        self._timeout = settings.timeout
        self._grace = settings.grace

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = kept_headers(scope["headers"])
        route = _ROUTE.fullmatch(scope["raw_path"])
        peer = scope["client"][0] if scope["client"] else ""
        raw = ViewerRequest(route[1] if route else b"", scope["query_string"], received, peer)
        headers = [] if self._admission.origins.any else [(b"vary", b"origin")]
        try:
            if route is None:
                self._admission.spend_keyless(raw)
                await self._app(scope, receive, send)
                return
            self._allow_origin(raw, headers)
            status, body = await self._answer(scope["method"], route[2], raw, receive, headers)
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
        if action == b"ws" or method not in _METHODS[action]:
            # A preflight is not counted: a user's own requests have no limit by address.
            self._admission.spend_keyless(raw)
        if action == b"ws":
            headers += _PROBLEM, (b"upgrade", b"websocket")
            metrics.REFUSALS.labels("upgrade_required").inc()
            return 426, problem(426, "upgrade_required", NEEDS_WEBSOCKET)
        if method == "OPTIONS" or method not in _METHODS[action]:
            allowed = ", ".join(_METHODS[action])
            headers.append((b"allow", allowed.encode()))
            if method == "OPTIONS":
                headers += [*_PREFLIGHT, (b"access-control-allow-methods", allowed.encode())]
                return 204, b""
            headers.append(_PROBLEM)
            return 405, problem(405, "method_not_allowed", f"this route takes {allowed}")
        if action == b"count" and self._admission.is_operator(raw):
            topic = await self._hub.poll(room_name(decode_segment(raw.room or b"")))
            headers += _JSON, _PRIVATE
            return 200, self._counts.message(topic)
        try:
            identity, request = self._admission.admit(raw, keys_are_fresh=False)
        except KeysNeeded:
            await self._admission.tokens.refresh()
            identity, request = self._admission.admit(raw, keys_are_fresh=True)
        newcomer = None
        if action == b"heartbeat":
            status = await _read_status(receive, request.status)
            newcomer = await self._heartbeat(raw, identity, request._replace(status=status))
        topic = await self._hub.poll(request.room, newcomer)
        headers += _JSON, _CACHEABLE if action == b"count" and not identity.is_user else _PRIVATE
        return 200, self._counts.message(topic)

    async def _heartbeat(
        self, raw: ViewerRequest, identity: Identity, request: JoinRequest
    ) -> str | None:
        """Returns the viewer if they are new here, since their answer must include them."""
        if request.observe:
            return None
        room, viewer, address = request.room, identity.viewer, identity.address
        if viewer is None:
            raise Refusal("bad_guest", "a heartbeat needs guest=ID or a token, to say whose it is")
        if request.status != "offline" and not self._hub.is_beating(room, viewer):
            self._admission.shed_first_beat(raw)
        while lookup := self._admission.next_lookup(identity, request, by_beat=True):
            await lookup()
        now = monotonic()
        ends, leaving = now + self._timeout, request.status == "offline"
        limits = self._admission.limits
        own_limits, owner = self._admission.limits_of(identity)
        if leaving:
            own_limits.leave_http(owner, f"{room}\n{viewer}", now, now + self._grace + SLOT_MARGIN)
        else:
            own_limits.take_http(owner, f"{room}\n{viewer}", now, ends + SLOT_MARGIN)
        join = self._admission.join_of(identity, request)
        is_first = self._hub.heartbeat(join, ends)
        if join.replaces and is_first:
            limits.leave_http(address, f"{room}\n{join.replaces}", now, now)
        return viewer if is_first and not leaving else None


async def _read_status(receive: Receive, default: str) -> str:
    body, more = b"", True
    while more:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise Refusal("bad_body", "the body was cut short")
        body, more = body + event["body"], event["more_body"]
        if len(body) > MAX_MESSAGE:
            raise Refusal("body_too_large", f"a heartbeat's body may take {MAX_MESSAGE} bytes")
    if not body.strip():
        return default
    try:
        status = parse_object(body).get("status", default)
        return parse_status(status, ("online", "away", "offline"))
    except BadMessage as error:
        raise Refusal("bad_body", f"body: {error}") from None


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
    return problem(refusal.http_status, refusal.code, refusal.message)
