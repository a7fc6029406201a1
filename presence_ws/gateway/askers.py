"""Whose a refused request was, and for which room, as far as that can be told. It may be broken."""

import time
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

import orjson
from jwt.utils import base64url_decode

from presence_ws.core import ids
from presence_ws.core.errors import Refusal
from presence_ws.gateway.auth import anonymous_guest
from presence_ws.gateway.request import ViewerRequest, token_in
from presence_ws.gateway.tokens import MAX_TOKEN_BYTES, TokenVerifier

# Bytes that a name takes at most, when all of it is percent-encoded.
_LONGEST_FIELD = 4 * ids.MAX_NAME_BYTES


class Asker(NamedTuple):
    room: str  # or NO_ROOM
    viewer: str  # empty if unknown
    verified: bool = True  # False with a token that did not verify, whatever it claims
    expiry: str | None = None  # of such a token, in words


def valid_room(name: object) -> str:
    try:
        return ids.room_name(name) if isinstance(name, str) else ids.NO_ROOM
    except Refusal:
        return ids.NO_ROOM


def asker_of(raw: ViewerRequest, tokens: TokenVerifier, viewer: str | None) -> Asker:
    """`viewer` is given if the request has been authenticated already."""
    name = ids.decode_segment(raw.room[:_LONGEST_FIELD]) if raw.room else _field(raw.query, b"room")
    room = valid_room(name)
    if viewer:
        return Asker(room, viewer)
    guest = None
    with suppress(Refusal):
        guest = ids.guest_viewer(_field(raw.query, b"guest"))
    if not (token := token_in(raw)):
        return Asker(room, guest or "")
    try:
        claims = tokens.verify(token, final=True)
    except Refusal:
        return _claimed(room, _unchecked_payload(token))
    return Asker(room, guest or anonymous_guest(claims) if claims.is_anonymous else claims.viewer)


def _field(query: bytes, name: bytes) -> str:
    """Found without decoding the rest, which may be long or malformed."""
    value = (b"&" + query).partition(b"&%b=" % name)[2][:_LONGEST_FIELD].partition(b"&")[0]
    return unquote_plus(value.decode(errors="surrogateescape"), errors="surrogateescape")


def _unchecked_payload(token: str) -> dict[str, Any]:
    try:
        payload = orjson.loads(base64url_decode(token[:MAX_TOKEN_BYTES].split(".", 2)[1]))
    except (IndexError, ValueError):
        return {}
    return payload if isinstance(payload, dict) else {}


def _claimed(room: str, payload: dict[str, Any]) -> Asker:
    viewer, expiry, expires = "", None, payload.get("exp")
    with suppress(Refusal):
        viewer = ids.viewer_id(payload.get("sub"))
    if isinstance(expires, int | float) and 0 <= expires <= time.time():
        expiry = f"the token expired {round(time.time() - expires)} seconds ago"
    return Asker(room, viewer, False, expiry)
