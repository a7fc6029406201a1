"""What a verified token says: who its user is, and what they may enter, show and watch."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from presence_ws.core.errors import Refusal
from presence_ws.core.globs import excess, matcher
from presence_ws.core.ids import is_guest, room_name, user_id, viewer_id
from presence_ws.gateway.info import profile_rule
from presence_ws.gateway.room_set import RoomSet

CLOCK_SKEW = 60

# Later than the year 5000 in seconds, and earlier than 1974 in milliseconds.
_MILLISECONDS = 10**11
_PROFILE_RULE = profile_rule()

# As JSON, and when its token was issued: in milliseconds, or 0 if the token does not say.
Profile = tuple[str, int]


@dataclass(slots=True)
class Claims:
    viewer: str
    # Both are None if the token has neither claim.
    rooms: frozenset[str] | None
    room_globs: tuple[str, ...] | None = None
    # These three are checked only where they are used. A token that is also meant for other
    # services may have claims of the same names, and must still open rooms.
    info: object = None
    watch: object = None
    watch_globs: object = None
    expires: float = field(default=0, compare=False)
    is_demo: bool = False
    is_anonymous: bool = False  # a provider gives these to anybody
    is_host: bool = False  # enters a full room
    received: float = field(default=0, compare=False)  # by its page, on this node's clock
    profile: Profile | None = field(default=None, repr=False)

    @property
    def named_rooms(self) -> RoomSet | None:
        if self.rooms is None or self.room_globs is None:
            return None
        return RoomSet(self.rooms, self.room_globs)

    def watch_test(self) -> Callable[[str], bool]:
        """A test of whether the token may watch a user. May refuse."""
        users = {self.viewer, *_names(self.watch, "watch", viewer_id)}
        matches = matcher(_globs(self.watch_globs, "watch_globs", viewer_id))
        return lambda user: not is_guest(user) and (user in users or matches(user))


def invalid_token(message: str) -> Refusal:
    return Refusal("token_invalid", message)


def expired_token() -> Refusal:
    return Refusal("token_expired", "the token has expired")


def read_claims(payload: dict[str, Any]) -> Claims:
    """From a payload whose signature has been checked."""
    expires = _check_times(payload)
    viewer = _viewer(payload)
    rooms = globs = None
    if "rooms" in payload or "room_globs" in payload:
        rooms = frozenset(_names(payload.get("rooms"), "rooms", room_name))
        globs = _globs(payload.get("room_globs"), "room_globs", room_name)
    bypass = payload.get("bypass_capacity")
    if bypass is not None and type(bypass) is not bool:
        raise invalid_token("the token's bypass_capacity must be true or false")
    return Claims(
        viewer,
        rooms,
        globs,
        payload.get("info"),
        payload.get("watch"),
        payload.get("watch_globs"),
        expires,
        is_anonymous=_is_anonymous(payload),
        is_host=bypass is True,
        received=monotonic(),
        profile=_profile(payload) if "profile" in payload else None,
    )


def _profile(payload: dict[str, Any]) -> Profile | None:
    # In OpenID Connect, this claim is the address of the user's page.
    if payload["profile"] is None or isinstance(payload["profile"], str):
        return None
    text, issued = _PROFILE_RULE.encode(payload["profile"]), payload.get("iat", 0)
    is_dated = type(issued) in (int, float) and 0 < issued < _MILLISECONDS
    return (text, round(issued * 1000) if is_dated else 0) if text else None


def _is_anonymous(payload: dict[str, Any]) -> bool:
    """As Supabase and Firebase mark it."""
    firebase = payload.get("firebase")
    issued = firebase if isinstance(firebase, dict) else payload
    is_marked = payload.get("is_anonymous") in (True, "true")
    return is_marked or issued.get("sign_in_provider") == "anonymous"


def check_expiry(expires: float) -> None:
    if expires <= time.time():
        raise expired_token()


def _check_times(payload: dict[str, Any]) -> float:
    """Returns when the token expires."""
    expires: float = payload.get("exp", "")
    starts = 0 if payload.get("nbf") is None else payload["nbf"]
    if type(expires) not in (int, float):
        raise invalid_token("the token needs exp, a number of seconds since 1970")
    if expires >= _MILLISECONDS:
        raise invalid_token("the token's exp is in milliseconds; it must be in seconds since 1970")
    check_expiry(expires)
    if type(starts) not in (int, float) or starts > time.time() + CLOCK_SKEW:
        raise invalid_token("the token's nbf is not a time in the past, in seconds since 1970")
    return expires


def _viewer(payload: dict[str, Any]) -> str:
    if "sub" not in payload:
        raise invalid_token("the token needs sub, the user's id")
    # An integer beyond 64 bits is loaded as a float, so it is refused rather than rounded.
    try:
        return user_id(payload["sub"])
    except Refusal as refusal:
        raise invalid_token(f"the token's sub is wrong: {refusal.message}") from None


def _globs(value: object, claim: str, check: Callable[[str], str]) -> tuple[str, ...]:
    globs = _names(value, claim, check)
    if reason := excess(globs):
        raise invalid_token(f"the token's {claim} is too long: {reason}")
    return globs


def _names(value: object, claim: str, check: Callable[[str], str]) -> tuple[str, ...]:
    # Go and others write an empty list as null.
    if value is None:
        return ()
    if not isinstance(value, list) or any(type(name) not in (str, int) for name in value):
        raise invalid_token(f"the token's {claim} must be a list of names")
    try:
        return tuple(check(str(name)) for name in value)
    except Refusal as refusal:
        raise invalid_token(f"the token's {claim} has a bad entry: {refusal.message}") from None
