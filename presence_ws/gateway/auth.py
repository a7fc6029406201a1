"""Two separate questions: who a connection is, and what that identity may see."""

import marshal
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import lru_cache
from itertools import filterfalse
from operator import attrgetter

from presence_ws.core.errors import Refusal
from presence_ws.core.globs import matcher
from presence_ws.core.ids import digest_viewer
from presence_ws.gateway.claims import Claims
from presence_ws.gateway.room_set import RoomSet
from presence_ws.gateway.tokens import TokenVerifier
from presence_ws.settings import Settings
from presence_ws.settings.demo import DEMO_ROOMS

IDENTITIES_CACHED = 32
_CLAIMS_BUT_VIEWER = attrgetter(*[field.name for field in fields(Claims)[1:]])


@dataclass(slots=True, init=False)
class Identity:
    address: str
    guest: str | None  # the viewer id made from `guest=`
    claims: Claims | None  # of the token, if there was one
    viewer: str | None  # None for a guest who gave no id
    is_user: bool
    is_vouched_for: bool  # The operator's backend signed them in. Others are limited by address.

    def __init__(self, address: str, guest: str | None, claims: Claims | None) -> None:
        self.address, self.guest, self.claims = address, guest, claims
        self.viewer = claims.viewer if claims else guest
        self.is_user = claims is not None
        self.is_vouched_for = claims is not None and not claims.is_demo


def pack_identity(identity: Identity) -> bytes | str:
    """All but the viewer, for an open socket to keep. As objects, it takes several times more.

    Of a guest, that is the address. A user's bytes never leave the process.
    """
    address, guest, claims = identity.address, identity.guest, identity.claims
    return marshal.dumps((address, guest, *_CLAIMS_BUT_VIEWER(claims))) if claims else address


@lru_cache(IDENTITIES_CACHED)
def unpack_identity(viewer: str, packed: bytes | str) -> Identity:
    """Cached, since a page sends many messages at once."""
    if isinstance(packed, str):
        return Identity(packed, viewer, None)
    address, guest, *claims = marshal.loads(packed)
    return Identity(address, guest, Claims(viewer, *claims))


def anonymous_guest(claims: Claims) -> str:
    """The space keeps the name apart from any that `guest=` gives."""
    return digest_viewer(f"sub {claims.viewer}")


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        self.tokens = TokenVerifier(settings)

    def authenticate(
        self, address: str, guest: str | None, token: str | None, *, keys_are_fresh: bool
    ) -> Identity:
        """Raises Refusal, or KeysNeeded if the token may be signed with a key not fetched yet."""
        claims = None if token is None else self.tokens.verify(token, final=keys_are_fresh)
        if claims and claims.is_anonymous:
            return Identity(address, guest or anonymous_guest(claims), None)
        return Identity(address, guest, claims)


class Authorizer:
    """What the flags and a token's claims allow. Each `authorize_` method refuses the rest."""

    def __init__(self, settings: Settings) -> None:
        self.shows_members = matcher(settings.members_room)
        self.is_guest_room = matcher(settings.guests_rooms)
        self._guests_rooms = RoomSet(globs=settings.guests_rooms)
        self._users_rooms = RoomSet(globs=settings.users_rooms)
        self._takes_guests = not settings.no_guests
        self._rankings = settings.top_rooms

    def rooms_of(self, identity: Identity) -> RoomSet:
        if identity.claims is None:
            return self._guests_rooms
        return identity.claims.named_rooms or self._users_rooms

    def authorize_room(self, identity: Identity, room: str) -> None:
        if self.rooms_of(identity).has(room):
            return
        if identity.claims is None:
            why = "it is not in the server's --guest-room"
            if not self._takes_guests:
                why = "the server has --no-guests"
            raise Refusal("token_required", f"this room is not open to guests: {why}")
        if identity.claims.named_rooms is None:
            raise Refusal(
                "room_forbidden",
                "the token has neither rooms nor room_globs, "
                "and this room is not in the server's --user-room",
            )
        raise Refusal("room_forbidden", "the token is not for this room")

    def authorize_online(self, identity: Identity) -> None:
        if identity.claims is None and not self._takes_guests:
            raise Refusal("token_required", "this site is not open to guests (--no-guests)")
        if identity.viewer is None:
            raise Refusal("bad_guest", "online=1 needs guest=ID or a token, to say who is online")

    def authorize_members(self, room: str) -> None:
        """For somebody who may enter the room."""
        if not self.shows_members(room):
            raise Refusal("members_forbidden", "this room is not in the server's --members-room")

    def authorize_top(self, identity: Identity, glob: str) -> None:
        if glob not in self._rankings:
            reason = "this glob is not one of the server's --top-rooms"
        elif identity.claims and identity.claims.is_demo and glob != DEMO_ROOMS:
            reason = "a demo token can only rank the demo's rooms"
        else:
            return
        raise Refusal("watch_forbidden", reason, subject={"glob": glob})

    def authorize_viewers(self, identity: Identity, viewers: Iterable[str]) -> None:
        if identity.claims is None:
            refused, reason = list(viewers), "watching a user needs a token"
        else:
            refused = list(filterfalse(identity.claims.watch_test(), viewers))
            reason = "the token's watch and watch_globs do not name these users"
        if refused:
            raise Refusal("watch_forbidden", reason, subject={"viewers": refused})
