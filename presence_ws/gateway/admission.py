"""Who is at the door, and may they come in? Sockets, polls and heartbeats all ask here."""

import fnmatch
import math
import re
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple
from urllib.parse import unquote_plus

from presence_ws.core import ids
from presence_ws.core.bans import Bans
from presence_ws.core.credentials import bearer, is_among
from presence_ws.core.errors import Refusal
from presence_ws.core.messages import BadMessage, parse_status
from presence_ws.core.origins import Origins
from presence_ws.gateway.limits import Addresses, AddressLimits
from presence_ws.gateway.tokens import TokenVerifier
from presence_ws.settings import Settings

MAX_QUERY_FIELDS = 32
_PARAMETERS = frozenset(("guest", "token", "observe", "resume", "status"))
_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


class Knock(NamedTuple):
    room: bytes  # as it stands in the path
    query: bytes
    headers: dict[bytes, str]
    peer: str
    token: str | None = None  # from a subprotocol


class Ticket(NamedTuple):
    room: str
    viewer: str | None
    is_user: bool
    replaces: str | None  # the guest that this user was until now
    observe: bool
    resume: bool
    status: str
    address: str


class Admission:
    def __init__(self, settings: Settings, now: Callable[[], int]) -> None:
        """`now` gives milliseconds on the clock that bans end by."""
        self.tokens = TokenVerifier(settings)
        self.origins = Origins(settings.origin)
        self.limits = AddressLimits(settings.max_per_address, settings.address_rate)
        self.bans = Bans()
        self.now = now
        self._addresses = Addresses(settings.trusted_proxy)
        globs = () if settings.no_guests else settings.guest_room
        self._guest_rooms = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
        self._operator_keys = (*settings.api_key, *settings.read_key)
        self._prefix = settings.prefix

    def check_origin(self, origin: str | None) -> None:
        """Only browsers send an origin, and only they can be made to act for somebody else."""
        if origin is not None and not self.origins.allows(origin):
            raise Refusal("origin_forbidden", "this page's origin is not in the server's --origin")

    def admit(self, knock: Knock, *, keys_are_fresh: bool) -> Ticket:
        """Raises Refusal, or KeysNeeded if the token cannot be judged before a key refresh."""
        address = self._addresses.client(knock.peer, knock.headers.get(b"x-forwarded-for"))
        try:
            ticket = self._identify(knock, address, keys_are_fresh)
        except Refusal:
            # A bad token must not be a way around the rate.
            self.limits.spend(address, monotonic())
            raise
        if not ticket.is_user:
            self.limits.spend(address, monotonic())
        ban_end = self.bans.end(ticket.viewer, ticket.room) if ticket.viewer else 0
        if ban_end and (left := ban_end - self.now()) > 0:
            raise Refusal("banned", f"you are banned for {math.ceil(left / 1000)} more seconds")
        return ticket

    def _identify(self, knock: Knock, address: str, keys_are_fresh: bool) -> Ticket:
        room = ids.room_name(ids.decode_segment(knock.room))
        query = _parse_query(knock.query)
        guest = ids.guest_viewer(query["guest"]) if "guest" in query else None
        observe, resume = _switch(query, "observe"), _switch(query, "resume")
        try:
            status = parse_status(query["status"]) if "status" in query else "online"
        except BadMessage as error:
            raise Refusal("bad_query", str(error)) from None

        token = query.get("token", knock.token or bearer(knock.headers.get(b"authorization")))
        if token is None:
            if not self._guest_rooms.match(room):
                raise Refusal("token_required", "this room is not open to guests")
            return Ticket(room, guest, False, None, observe, resume, status, address)
        claims = self.tokens.verify(token, final=keys_are_fresh)
        if claims.rooms is not None and room not in claims.rooms:
            raise Refusal("room_forbidden", "the token is not for this room")
        return Ticket(room, claims.viewer, True, guest, observe, resume, status, address)

    def is_operator(self, knock: Knock) -> bool:
        offered = bearer(knock.headers.get(b"authorization"))
        return offered is not None and is_among(offered, self._operator_keys)

    def digest(self, address: str) -> str:
        return ids.address_digest(address, self._prefix)


def _parse_query(query: bytes) -> dict[str, str]:
    fields = query.decode("latin-1").split("&", MAX_QUERY_FIELDS)
    if len(fields) > MAX_QUERY_FIELDS:
        raise Refusal("bad_query", f"a query may have {MAX_QUERY_FIELDS} fields")
    found: dict[str, str] = {}
    for field in fields:
        name, _, encoded = field.partition("=")
        if name in _PARAMETERS:
            value = unquote_plus(encoded)
            if found.setdefault(name, value) != value:
                raise Refusal("bad_query", f"{name} is given twice")
        elif name.lower() in _PARAMETERS:
            raise Refusal("bad_query", f"write {name.lower()} in lower case")
    return found


def _switch(query: dict[str, str], name: str) -> bool:
    value = _SWITCHES.get(query.get(name, "0").lower())
    if value is None:
        raise Refusal("bad_query", f"{name} must be 1 or 0")
    return value
