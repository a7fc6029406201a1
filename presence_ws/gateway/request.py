"""What a viewer's request asks for. Sockets, polls and heartbeats take the same query."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_plus

from presence_ws.core import ids
from presence_ws.core.credentials import bearer
from presence_ws.core.errors import Refusal
from presence_ws.gateway.messages import BadMessage, parse_status

MAX_QUERY_FIELDS = 32
ROOMS_CACHED = 256
_PARAMETERS = frozenset(("guest", "token", "observe", "resume", "status", "every", "coarse"))
_DECIMAL = re.compile(r"[0-9]+\.?[0-9]*|\.[0-9]+")
_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


class ViewerRequest(NamedTuple):
    """A request as it arrived, with nothing checked."""

    room: bytes  # percent-encoded
    query: bytes
    headers: dict[str, str]
    peer: str
    token: str | None = None  # from a WebSocket subprotocol


class JoinRequest(NamedTuple):
    """A well-formed request, not yet authenticated."""

    room: str
    guest: str | None
    token: str | None
    observe: bool
    resume: bool
    status: str
    every: float  # zero if not asked for
    coarse: str | None


@lru_cache(ROOMS_CACHED)
def _room_in(segment: bytes) -> str:
    """Cached, since a crowd names one room. Its sockets then also share one string."""
    return ids.room_name(ids.decode_segment(segment))


def parse_request(request: ViewerRequest) -> JoinRequest:
    room = _room_in(request.room)
    query = _parse_query(request.query)
    guest = ids.guest_viewer(query["guest"]) if "guest" in query else None
    observe = "observe" in query and _switch(query, "observe")
    resume = "resume" in query and _switch(query, "resume")
    try:
        status = parse_status(query["status"]) if "status" in query else "online"
    except BadMessage as error:
        raise Refusal("bad_query", str(error)) from None
    token = query.get("token", request.token)
    if "token" not in query and not token and "authorization" in request.headers:
        token = bearer(request.headers["authorization"])
    every = _seconds(query["every"]) if "every" in query else 0.0
    coarse = query["coarse"].lower() if "coarse" in query else None
    return JoinRequest(room, guest, token, observe, resume, status, every, coarse)


def _seconds(text: str) -> float:
    if not _DECIMAL.fullmatch(text):
        raise Refusal("bad_query", "every must be a number of seconds, such as 5")
    return float(text)


def _parse_query(query: bytes) -> dict[str, str]:
    fields = query.decode("latin-1").split("&", MAX_QUERY_FIELDS)
    if len(fields) > MAX_QUERY_FIELDS:
        raise Refusal("bad_query", f"a query may have {MAX_QUERY_FIELDS} fields")
    found: dict[str, str] = {}
    for field in fields:
        name, _, encoded = field.partition("=")
        if name in _PARAMETERS:
            value = unquote_plus(encoded) if "%" in encoded or "+" in encoded else encoded
            if found.setdefault(name, value) != value:
                raise Refusal("bad_query", f"{name} is given twice")
        elif name.lower() in _PARAMETERS:
            raise Refusal("bad_query", f"write {name.lower()} in lower case")
    return found


def _switch(query: dict[str, str], name: str) -> bool:
    value = _SWITCHES.get(query[name].lower())
    if value is None:
        raise Refusal("bad_query", f"{name} must be 1 or 0")
    return value
