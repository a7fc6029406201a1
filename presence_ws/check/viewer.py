"""What a viewer needs of a deployment, tried without ever being counted.

Most sockets here only knock. A knock has a guest id and a token that are both invalid, so the
server refuses it even if a proxy drops one of them, and the refusal shows what arrived.
"""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

from presence_ws.check.requests import Exchange, Requester
from presence_ws.check.results import Finding, fault, not_checked, ok
from presence_ws.check.surprises import is_redirect, surprise
from presence_ws.core.ids import CHECK_PREFIX

BAD_GUEST, _BAD_TOKEN = f"guest={CHECK_PREFIX}", "not-valid"
_STRANGER = "https://presence-check.invalid"
_SHARED_SOCKET = "/v1/ws"
_PASS_UPGRADES = (
    "pass upgrades on; in nginx: proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; "
    'proxy_set_header Connection "upgrade";'
)
_KEEP_PATH = (
    "pass the path as it came; in nginx, write proxy_pass with no path or slash after the "
    'server, and no rewrite; see also "Under a path prefix" in docs/deployment.md'
)
_REFUSED_VIEWER = {
    "token_required": "open the room to guests with the server's --guest-room, or give --token",
    "token_invalid": (
        "sign the token with a key that the server has, and give the server the token's audience "
        "and issuer as --jwt-audience and --jwt-issuer"
    ),
    "token_expired": "give a fresh token",
    "room_forbidden": (
        "name a room that the token opens, with --room; one with neither rooms nor room_globs "
        "opens those in the server's --user-room"
    ),
    "banned": "give the token of a user who is not banned",
}


def _room_path(room: str, action: str) -> str:
    return f"/v1/rooms/{quote(room, safe='')}/{action}"


def _reached_count(exchange: Exchange) -> bool:
    """A server that refuses guests has routed the request all the same."""
    return exchange.is_count or exchange.code == "token_required"


def _reached_socket(knock: Exchange) -> bool:
    return knock.status == 101 and knock.code in ("bad_guest", "token_invalid")


def _first_stopped(polled: Exchange, knocks: Sequence[Exchange]) -> Exchange | None:
    if not _reached_count(polled):
        return polled
    return next((knock for knock in knocks if not _reached_socket(knock)), None)


class ViewerChecks:
    """Call them in the order written, each only if those that it needs have passed."""

    def __init__(self, requester: Requester) -> None:
        self._requester = requester
        # New each time, so that no cache has it.
        self._room = f"{CHECK_PREFIX}{secrets.token_hex(6)}"
        self.count_path = _room_path(self._room, "count")
        self._socket_path = _room_path(self._room, "ws")
        # The sockets that open, by path.
        self._knocks: dict[str, Exchange] = {}

    @property
    def socket_paths(self) -> list[str]:
        return list(self._knocks)

    async def _knock(self, path: str, origin: str | None = None) -> Exchange:
        headers = {"origin": origin} if origin else {}
        return await self._requester.open_socket(f"{path}?{BAD_GUEST}", headers, _BAD_TOKEN)

    async def server(self) -> Finding:
        requester, base = self._requester, self._requester.base
        exchange = await requester.get(self.count_path)
        if _reached_count(exchange):
            return ok(f"presence-ws answers at {base}")
        if base.path and not (exchange.failure or is_redirect(exchange)):
            root = Requester(replace(base, path=""), requester.tls, requester.timeout)
            if _reached_count(await root.get(self.count_path)):
                text = f"presence-ws answers at {base.origin}, and not under {base.path}"
                return fault(text, f"leave {base.path} out of the URL")
        if exchange.code == "not_found":
            return fault(
                "presence-ws answers, but gets a path that is not one of its own",
                "make the proxy take off its path prefix, and nothing more; "
                'see "Under a path prefix" in docs/deployment.md',
            )
        if exchange.status == 400 and not (base.is_tls or exchange.code):
            return fault("HTTP 400, as from a port that expects TLS", "write https://")
        return surprise("a room's count", exchange)

    async def script(self) -> Finding:
        exchange = await self._requester.get("/v1/presence.js")
        is_script = "javascript" in exchange.headers.get("content-type", "")
        if exchange.failure or exchange.status != 200 or not is_script:
            return surprise("/v1/presence.js", exchange)
        allowed = exchange.headers.get("access-control-allow-origin")
        return ok("pages can load /v1/presence.js") if allowed == "*" else _bad_cors(allowed)

    async def upgrade(self) -> Finding:
        for path in (self._socket_path, _SHARED_SOCKET):
            knock = await self._knock(path)
            what = path.replace(self._room, "{room}")
            if knock.status == 101 and "sec-websocket-protocol" not in knock.headers:
                return fault(
                    f"{what} opens without its subprotocol, so no page can sign in",
                    "make the proxy pass Sec-WebSocket-Protocol on, in both directions",
                )
            if _reached_socket(knock):
                self._knocks[path] = knock
            elif knock.code in ("upgrade_required", "bad_handshake"):
                return fault(f"{what} reaches the server with no valid upgrade", _PASS_UPGRADES)
            else:
                return surprise(what, knock)
        return ok(f"sockets open at /v1/rooms/{{room}}/ws and {_SHARED_SOCKET}")

    async def query(self) -> Finding:
        polled = await self._requester.get(f"{self.count_path}?{BAD_GUEST}")
        if polled.code != "bad_guest" and not _reached_count(polled):
            return surprise("a room's count", polled)
        if any(each.code != "bad_guest" for each in (polled, *self._knocks.values())):
            return fault(
                "the query string is dropped on the way, and with it guest ids and tokens",
                "pass it on; in nginx, a proxy_pass with variables needs $is_args$args",
            )
        return self._passed("query strings arrive")

    async def room_names(self) -> Finding:
        room = f"{self._room}/a"
        polled = await self._requester.get(_room_path(room, "count"))
        knocks = [await self._knock(_room_path(room, "ws"))] if self._knocks else []
        if stopped := _first_stopped(polled, knocks):
            if stopped.code == "not_found":
                return fault("%2F is decoded on the way, which splits a room named a/b", _KEEP_PATH)
            found = surprise("a room named a/b", stopped)
            return found._replace(remedy=_KEEP_PATH) if stopped.status == 404 else found
        if polled.is_count and polled.fields["room"] != room:
            return fault(f"the room {room} arrives as {polled.fields['room']}", _KEEP_PATH)
        return self._passed("%2F in a room's name is not decoded")

    async def origins(self, origins: Sequence[str]) -> Finding:
        if not origins:
            refused = not_checked("the server takes only some origins; name yours with --origin")
            return await self._as_page(_STRANGER, refused) or self._passed("any page may connect")
        for origin in origins:
            remedy = f"add {origin} to the server's --origin"
            if found := await self._as_page(origin, fault(f"{origin} is refused", remedy)):
                return found
        return self._passed(f"pages of {', '.join(origins)} may connect")

    async def host(self) -> Finding:
        """The server knows its own pages by the Host header."""
        origin = self._requester.base.origin
        refused = fault(
            f"the server's own pages, at {origin}, are refused: Host is changed on the way",
            "pass Host as it came; in nginx: proxy_set_header Host $http_host;",
        )
        found = await self._as_page(origin, refused)
        return found or self._passed("the server's own pages may connect")

    async def _as_page(self, origin: str, if_refused: Finding) -> Finding | None:
        """None if a page of that origin gets through."""
        polled = await self._requester.get(self.count_path, {"origin": origin})
        knocks = [await self._knock(path, origin) for path in self._knocks]
        if stopped := _first_stopped(polled, knocks):
            is_refused = stopped.code == "origin_forbidden"
            return if_refused if is_refused else surprise(f"a page of {origin}", stopped)
        allowed = polled.headers.get("access-control-allow-origin")
        return None if allowed in ("*", origin) else _bad_cors(allowed)

    async def count(self, room: str | None, token: str | None) -> Finding:
        """Needs `upgrade` and `query`: without its query, an observer would be counted."""
        is_named, room = room is not None, room or self._room
        for path in self._knocks:
            target = f"{_room_path(room, 'ws')}?observe=1"
            if path == _SHARED_SOCKET:
                target = f"{path}?observe=1&room={quote(room, safe='')}"
            exchange = await self._requester.open_socket(target, token=token)
            if exchange.code == "token_required" and not is_named:
                return not_checked(
                    "guests may enter only some rooms, or none; name one of the server's "
                    "--guest-room with --room, or give --token"
                )
            if exchange.code == "room_forbidden" and not is_named:
                return not_checked(
                    "the token opens only the rooms in its claims, or else those in the server's "
                    "--user-room; name one with --room"
                )
            if not exchange.is_count:
                found = surprise("a viewer", exchange)
                return found._replace(remedy=_REFUSED_VIEWER.get(exchange.code, found.remedy))
            if exchange.fields.get("stale"):
                remedy = "mend Redis, or add nodes if the server is behind"
                return fault("a viewer gets a count that is marked stale", remedy)
        return ok(f"a {'user' if token else 'guest'} gets a current count")

    def _passed(self, text: str) -> Finding:
        """Proxies often have one rule for sockets and another for the rest."""
        return ok(text) if self._knocks else not_checked(f"no socket opens; over HTTP, {text}")


def _bad_cors(allowed: str | None) -> Finding:
    return fault(
        f"browsers refuse the answer, whose Access-Control-Allow-Origin is {allowed or 'missing'}",
        "let the proxy neither add nor remove CORS headers: the server sets them",
    )
