"""Two separate questions: who a connection is, and whether that identity may enter a room."""

import fnmatch
import re
from typing import NamedTuple

from presence_ws.core.errors import Refusal
from presence_ws.gateway.tokens import Claims, TokenVerifier
from presence_ws.settings import Settings


class Identity(NamedTuple):
    address: str
    guest: str | None  # the viewer id made from `guest=`
    claims: Claims | None  # of the token, if there was one

    @property
    def is_user(self) -> bool:
        return self.claims is not None

    @property
    def viewer(self) -> str | None:
        """None for a guest who gave no id."""
        return self.claims.viewer if self.claims else self.guest


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        self.tokens = TokenVerifier(settings)

    def authenticate(
        self, address: str, guest: str | None, token: str | None, *, keys_are_fresh: bool
    ) -> Identity:
        """Raises Refusal, or KeysNeeded if the token may be signed with a key not fetched yet."""
        claims = None if token is None else self.tokens.verify(token, final=keys_are_fresh)
        return Identity(address, guest, claims)


class RoomAuthorizer:
    def __init__(self, settings: Settings) -> None:
        globs = () if settings.no_guests else settings.guest_room
        self._guest_rooms = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")

    def authorize(self, identity: Identity, room: str) -> None:
        claims = identity.claims
        if claims is None:
            if not self._guest_rooms.match(room):
                raise Refusal("token_required", "this room is not open to guests")
        elif claims.rooms is not None and room not in claims.rooms:
            raise Refusal("room_forbidden", "the token is not for this room")
