"""The checks that every socket, poll and heartbeat passes, in their order."""

from time import monotonic

from presence_ws.core import ids
from presence_ws.core.credentials import bearer, is_among
from presence_ws.core.errors import Refusal
from presence_ws.core.origins import Origins
from presence_ws.gateway.addresses import Addresses
from presence_ws.gateway.auth import Authenticator, Identity, RoomAuthorizer
from presence_ws.gateway.limits import AddressLimits
from presence_ws.gateway.request import JoinRequest, ViewerRequest, parse_request
from presence_ws.hub.hub import Hub, Join
from presence_ws.settings import Settings


class Admission:
    def __init__(self, settings: Settings, hub: Hub) -> None:
        self._authenticator = Authenticator(settings)
        self._authorizer = RoomAuthorizer(settings)
        self.tokens = self._authenticator.tokens
        self.origins = Origins(settings.origin)
        self.limits = AddressLimits(settings.max_per_address, settings.address_rate)
        self._hub = hub
        self._addresses = Addresses(settings.trusted_proxy)
        self._operator_keys = (*settings.api_key, *settings.read_key)
        self._prefix = settings.prefix

    def check_origin(self, origin: str | None) -> None:
        """No origin is fine: the check protects browsers, which always send one."""
        if origin is not None and not self.origins.allows(origin):
            raise Refusal("origin_forbidden", "this page's origin is not in the server's --origin")

    def admit(self, raw: ViewerRequest, *, keys_are_fresh: bool) -> tuple[Identity, JoinRequest]:
        """Raises Refusal, or KeysNeeded if the token cannot be checked before a key refresh."""
        address = self._addresses.client(raw.peer, raw.headers.get(b"x-forwarded-for"))
        try:
            request = parse_request(raw)
            identity = self._authenticator.authenticate(
                address, request.guest, request.token, keys_are_fresh=keys_are_fresh
            )
            self._authorizer.authorize(identity, request.room)
        except Refusal:
            # A refused request counts too, or a bad token would be a way around the rate limit.
            self.limits.spend(address, monotonic())
            raise
        if not identity.is_user:
            self.limits.spend(address, monotonic())
        if viewer := identity.viewer:
            self._hub.check_ban(request.room, viewer)
        return identity, request

    def join_of(self, identity: Identity, request: JoinRequest) -> Join:
        """An admitted request, as the hub takes it."""
        return Join(
            request.room,
            identity.viewer or ids.anonymous_viewer(),
            None if request.observe else request.status,
            identity.guest if identity.is_user else None,
            None if request.resume else ids.address_digest(identity.address, self._prefix),
        )

    def is_operator(self, request: ViewerRequest) -> bool:
        offered = bearer(request.headers.get(b"authorization"))
        return offered is not None and is_among(offered, self._operator_keys)
