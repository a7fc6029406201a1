"""What a viewer's request asks for. Sockets, polls and heartbeats take the same query."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_plus

from presence_ws.core import ids
from presence_ws.core.errors import Refusal
from presence_ws.core.options import SWITCHES, whole_number
from presence_ws.gateway.messages import BadMessage, parse_status
from presence_ws.keys.credentials import bearer
from presence_ws.presence.waiters import Turn

MAX_QUERY_FIELDS = 32
MAX_WINDOW = 100  # members
ROOMS_CACHED = 256
# Bytes of a room's name and a query together, apart from a token.
CHEAP_TARGET = 512
_OF_A_ROOM = ("observe", "resume", "every", "coarse", "members")
_OF_A_VIEWER = ("guest", "token", "token_age", "status", "movable", "beside_user")
_PARAMETERS = frozenset((*_OF_A_ROOM, *_OF_A_VIEWER))
_ROOMLESS_PARAMETERS = _PARAMETERS | {"room", "online"}
_DECIMAL = re.compile(r"[0-9]++\.?+[0-9]*+|\.[0-9]++")


class ViewerRequest(NamedTuple):
    """A request as it arrived, with nothing checked."""

    room: bytes | None  # percent-encoded; None if the path names none
    query: bytes
    headers: dict[str, str]
    peer: str
    token: str | None = None  # from a WebSocket subprotocol
    keys: tuple[str, ...] = ()  # what may be an operator's key, on a port that takes those


class JoinRequest(NamedTuple):
    """A well-formed request, not yet authenticated."""

    room: str  # NO_ROOM if the path names none
    guest: str | None
    token: str | None
    observe: bool
    resume: bool
    status: str
    every: float  # zero if not asked for
    coarse: str | None
    members: int = 0  # zero if not asked for
    # Only where the path names no room.
    online: bool = False
    first_room: str | None = None  # as given: a bad name does not refuse the whole request
    movable: bool = False  # the client says, or has shown, that it reconnects
    token_age: float = 0  # seconds for which the page has had its token
    beside_user: bool = False  # another tab of this guest's browser is signed in


class Info(NamedTuple):
    """What a room's other members are shown of a user."""

    text: str  # JSON
    age: float = 0  # seconds for which their page has had it


class Join(NamedTuple):
    """A viewer entering a room, already authenticated and authorised."""

    room: str
    viewer: str
    status: str | None  # None for an observer, who is not counted
    replaces: str | None  # the guest that this user was before signing in
    page_view_address: str | None  # as a digest; None for a reconnect, which is no page view
    info: Info | None = None  # only of a user, in a room that shows its members
    is_host: bool = False  # enters even if the room is full
    turn: Turn | None = None  # set if they do not enter yet, but wait in the room's line


# The body for a viewer without a socket, and whether everybody gets the same.
Answer = tuple[bytes, bool]


@lru_cache(ROOMS_CACHED)
def _room_in(segment: bytes) -> str:
    """Cached, since a crowd names one room. Its sockets then also share one string."""
    return ids.room_name(ids.decode_segment(segment))


def is_costly(request: ViewerRequest) -> bool:
    """Whether decoding its path and query could take longer than the rest of a request does."""
    size = len(request.query) + len(request.room or b"")
    return size > CHEAP_TARGET and size - len(_plain_token(request.query)) > CHEAP_TARGET


def token_in(request: ViewerRequest) -> str | None:
    """The token, found without decoding the query."""
    return _plain_token(request.query).decode() or _header_token(request)


def _plain_token(query: bytes) -> bytes:
    token = (b"&" + query).partition(b"&token=")[2].partition(b"&")[0]
    return token if token.isascii() and b"%" not in token else b""


def _header_token(request: ViewerRequest) -> str | None:
    if request.token or "authorization" not in request.headers:
        return request.token
    return bearer(request.headers["authorization"])


def parse_request(request: ViewerRequest) -> JoinRequest:
    if request.room is None:
        room, query = ids.NO_ROOM, parse_query(request.query, _ROOMLESS_PARAMETERS)
    else:
        room, query = _room_in(request.room), parse_query(request.query, _PARAMETERS)
    guest = ids.guest_viewer(query["guest"]) if "guest" in query else None
    observe = "observe" in query and _switch(query, "observe")
    resume = "resume" in query and _switch(query, "resume")
    try:
        status = parse_status(query["status"]) if "status" in query else "online"
    except BadMessage as error:
        raise Refusal("bad_query", str(error)) from None
    token = query["token"] if "token" in query else _header_token(request)
    every = _seconds(query, "every") if "every" in query else 0.0
    coarse = query["coarse"].lower() if "coarse" in query else None
    members = parse_size("members", query["members"], MAX_WINDOW) if "members" in query else 0
    online = "online" in query and _switch(query, "online")
    first_room = query.get("room")
    movable = _switch(query, "movable") if "movable" in query else resume
    options = (observe, resume, status, every, coarse, members, online, first_room, movable)
    token_age = _seconds(query, "token_age") if "token_age" in query else 0.0
    beside_user = "beside_user" in query and _switch(query, "beside_user")
    return JoinRequest(room, guest, token, *options, token_age, beside_user)


def parse_size(name: str, text: str, largest: int) -> int:
    if size := whole_number(text, 1, largest):
        return size
    raise Refusal("bad_query", f"{name} must be an integer from 1 to {largest}")


def _seconds(query: dict[str, str], name: str) -> float:
    if not _DECIMAL.fullmatch(query[name]):
        raise Refusal("bad_query", f"{name} must be a number of seconds, such as 5")
    return float(query[name])


def parse_query(query: bytes, parameters: frozenset[str]) -> dict[str, str]:
    # Bytes that are not UTF-8 are kept as they are, and fail the checks of names.
    fields = query.decode(errors="surrogateescape").split("&", MAX_QUERY_FIELDS)
    if len(fields) > MAX_QUERY_FIELDS:
        raise Refusal("bad_query", f"a query may have {MAX_QUERY_FIELDS} fields")
    found: dict[str, str] = {}
    for field in fields:
        name, _, encoded = field.partition("=")
        if name in parameters:
            is_plain = "%" not in encoded and "+" not in encoded
            value = encoded if is_plain else unquote_plus(encoded, errors="surrogateescape")
            if found.setdefault(name, value) != value:
                raise Refusal("bad_query", f"{name} is given twice")
        elif name.lower() in parameters:
            raise Refusal("bad_query", f"write {name.lower()} in lower case")
    return found


def quotable(value: str) -> str:
    """A query's value as JSON can hold it, for an error to repeat."""
    return value.encode(errors="surrogateescape").decode(errors="replace")


def _switch(query: dict[str, str], name: str) -> bool:
    value = SWITCHES.get(query[name].lower())
    if value is None:
        raise Refusal("bad_query", f"{name} must be 1 or 0")
    return value
