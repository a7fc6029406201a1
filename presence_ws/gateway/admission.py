"""The checks that every socket, poll and heartbeat passes, in their order."""

from collections.abc import Callable, Container
from functools import partial
from time import monotonic, time
from typing import Protocol

from presence_ws.core import ids
from presence_ws.core.errors import Refusal
from presence_ws.gateway.addresses import Addresses
from presence_ws.gateway.auth import Authenticator, Authorizer, Identity
from presence_ws.gateway.claims import check_expiry, invalid_token
from presence_ws.gateway.costs import BEHIND_CONNECTIONS, BEHIND_REDIS, ClientCosts, overloaded
from presence_ws.gateway.echo import Echoes
from presence_ws.gateway.info import info_rule
from presence_ws.gateway.limits import AddressLimits, Limits, SubnetViews, UserLimits
from presence_ws.gateway.lookups import Lookup, Lookups
from presence_ws.gateway.new_rooms import NewRooms
from presence_ws.gateway.origins import MAX_ORIGIN, Origins
from presence_ws.gateway.refusal_notes import RefusalNotes
from presence_ws.gateway.request import (
    Info,
    Join,
    JoinRequest,
    ViewerRequest,
    is_costly,
    parse_request,
    token_in,
)
from presence_ws.gateway.room_set import RoomSet
from presence_ws.gateway.token_expiry import TokenExpiry
from presence_ws.gateway.tokens import KeysNeeded
from presence_ws.history.address_digests import AddressDigests
from presence_ws.keys.credentials import is_among
from presence_ws.keys.keyring import Keyring
from presence_ws.presence.scheduler import SHED_NEWCOMERS, SHED_RECONNECTS
from presence_ws.presence.sync import Sync
from presence_ws.presence.waiters import Turn
from presence_ws.settings import Settings

# Seconds that a slot outlasts its viewer by. Redis hears of a leave a little late, and whoever gets
# the slot next must not be counted beside them.
SLOT_MARGIN = 1.0
# Seconds that a connection may have queued, of the 8 that a page waits. A queue harms nobody who is
# inside, and a refusal costs half a join and comes back. A short limit would end in refusing all.
NEWCOMERS_WAIT, RECONNECTS_WAIT = 4.0, 7.0
# A queue this long may be dropping connections. A beat is counted for a whole --timeout if its
# goodbye is dropped, where a socket's end is always seen.
FIRST_BEATS_WAIT = 0.25


class Kicks(Protocol):
    """What admission asks of features/moderation."""

    def check_ban(self, room: str, viewer: str) -> None: ...

    def banned_rooms(self, viewer: str) -> frozenset[str]: ...

    def is_kicked(self, room: str, viewer: str) -> bool:
        """If so, the viewer may enter only after `readmit`."""

    async def readmit(self, room: str, viewer: str, *, resume: bool, by_beat: bool) -> None: ...


class Seating(Protocol):
    """What admission asks of features/policies."""

    rooms: Container[str]  # those that have a policy

    def lookup_for(
        self, identity: Identity, request: JoinRequest, tab: str | None
    ) -> Lookup | None:
        """With None the viewer may enter or wait, and `use_grant` should follow at once."""

    def use_grant(
        self, identity: Identity, request: JoinRequest, tab: str | None
    ) -> tuple[Turn | None, bool]:
        """Their turn if they are to wait, and whether they are entering after a wait."""


class Admission:
    def __init__(self, settings: Settings, sync: Sync, kicks: Kicks, seats: Seating) -> None:
        self._sync, self._kicks, self._seats = sync, kicks, seats
        self._lookups = Lookups(sync)
        self._authenticator = Authenticator(settings)
        self.authorizer = Authorizer(settings)
        self.tokens = self._authenticator.tokens
        self.refusals = RefusalNotes(self.tokens, lambda: sync.store.now())
        self.origins = Origins(settings.origin)
        self._addresses = Addresses(settings.trusted_proxy)
        on_limit = self._addresses.on_limit
        self.limits = AddressLimits(settings.max_per_address, settings.address_rate, on_limit)
        self.user_limits = UserLimits(settings.max_per_user, settings.address_rate)
        self.new_rooms = NewRooms(settings.address_new_rooms, self._lookups, on_limit)
        self.costs = ClientCosts(settings, sync.backlog_delay)
        # Seconds that new connections now wait to be accepted.
        self.queue_delay: Callable[[], float] = float
        self._operator_keys = (*settings.api_key, *settings.read_key)
        self._keyring = Keyring(settings.api_key, settings.read_key)
        self.expiry = TokenExpiry()
        self.echoes = Echoes(self._keyring, self._addresses)
        # Until the node gives it history's, no address is counted.
        self.digests = AddressDigests()
        self._subnet_views = SubnetViews()
        self._info = info_rule()

    def check_origin(self, origin: str | None, host: str | None) -> None:
        """No origin is fine: the check protects browsers, which always send one."""
        if origin is not None and not self.origins.allows(origin, host):
            raise Refusal(
                "origin_forbidden",
                "this page's origin is not in the server's --origin",
                detail=f"the server's --origin lacks {origin[:MAX_ORIGIN]!r}",
            )

    def shed(self, entry: ViewerRequest | JoinRequest, waited: float = 0) -> None:
        """Refuse an entry that the node could not count promptly.

        `waited` is its time in the queue. This comes first, so that a refusal costs little.
        """
        delay = self._sync.backlog_delay()
        if delay <= SHED_NEWCOMERS and waited <= NEWCOMERS_WAIT:
            return
        cause = BEHIND_REDIS if delay > SHED_NEWCOMERS else BEHIND_CONNECTIONS
        if delay > SHED_RECONNECTS or waited > RECONNECTS_WAIT:
            raise overloaded(cause)
        if not (entry if isinstance(entry, JoinRequest) else parse_request(entry)).resume:
            raise overloaded(cause)

    def shed_first_beat(self, raw: ViewerRequest) -> None:
        if self.queue_delay() > FIRST_BEATS_WAIT:
            raise overloaded(BEHIND_CONNECTIONS)
        self.shed(raw)

    def spend_keyless(self, raw: ViewerRequest) -> None:
        """Count a request for a route that has no limit of its own, unless it has a key."""
        if not self.is_operator(raw):
            address = self._addresses.client(raw.peer, raw.headers.get("x-forwarded-for"))
            self.limits.spend(address, monotonic())

    def check_rate(self, raw: ViewerRequest) -> None:
        """Refuse a costly request undecoded, if whoever would pay for it has no requests left."""
        if not is_costly(raw) or self.is_operator(raw):
            return
        address = self._addresses.client(raw.peer, raw.headers.get("x-forwarded-for"))
        try:
            identity = self._authenticator.authenticate(
                address, None, token_in(raw), keys_are_fresh=True
            )
        except Refusal:
            identity = Identity(address, None, None)
        if identity.is_vouched_for:
            # Counted here too, since a request that is refused later counts for the address alone.
            self._spend(identity)
        else:
            self.limits.check_rate(address, monotonic())

    def admit(self, raw: ViewerRequest, *, keys_are_fresh: bool) -> tuple[Identity, JoinRequest]:
        """Raises Refusal, or KeysNeeded if the token cannot be checked before a key refresh."""
        address = self._addresses.client(raw.peer, raw.headers.get("x-forwarded-for"))
        identity = None
        try:
            request = parse_request(raw)
            identity = self._authenticator.authenticate(
                address, request.guest, request.token, keys_are_fresh=keys_are_fresh
            )
            if request.room:
                self.authorizer.authorize_room(identity, request.room)
            elif request.online:
                self.authorizer.authorize_online(identity)
        except Refusal as refusal:
            refusal.viewer = identity.viewer if identity else None
            # A refused request counts too, or a bad token would be a way around the rate limit.
            self.limits.spend(address, monotonic())
            raise
        try:
            self._spend(identity)
            if viewer := identity.viewer:
                self._kicks.check_ban(request.room, viewer)
        except Refusal as refusal:
            refusal.viewer = identity.viewer
            raise
        if identity.claims:
            identity.claims.received -= request.token_age
        return identity, request

    async def admit_http(self, raw: ViewerRequest) -> tuple[Identity, JoinRequest]:
        try:
            return self.admit(raw, keys_are_fresh=False)
        except KeysNeeded:
            await self.tokens.refresh()
            return self.admit(raw, keys_are_fresh=True)

    async def admit_reader(self, raw: ViewerRequest) -> tuple[str, bool, bool]:
        """The path's room, whether a key reads it, and whether everybody gets the same answer."""
        if raw.keys:
            try:
                room = ids.room_name(ids.decode_segment(raw.room or b""))
            except Refusal:
                self.spend_keyless(raw)
                raise
            if await self._reads_as_operator(raw, room):
                return room, True, False
        identity, request = await self.admit_http(raw)
        return request.room, False, not identity.is_user

    def _spend(self, identity: Identity) -> None:
        limits, owner = self.limits_of(identity)
        limits.spend(owner, monotonic())

    def admit_subscription(self, identity: Identity) -> None:
        """Whatever an open socket newly asks for is an entry, as its handshake was."""
        self._spend(identity)
        if identity.claims:
            check_expiry(identity.claims.expires)

    def admit_to_room(self, identity: Identity, request: JoinRequest) -> None:
        """For a join on an open socket, in place of `shed` and `admit`."""
        self.shed(request)
        self.admit_subscription(identity)
        self.check_room(identity, request.room)

    def renew(self, identity: Identity, token: str, *, keys_are_fresh: bool) -> Identity:
        """The same user, with a fresh token. Raises as `admit` does."""
        if not keys_are_fresh:
            self._spend(identity)
        fresh = self._authenticator.authenticate(
            identity.address, identity.guest, token, keys_are_fresh=keys_are_fresh
        )
        if fresh.is_user and not identity.is_user:
            raise invalid_token("this socket is a guest's; open a new one to sign in")
        if (fresh.viewer, fresh.is_vouched_for) != (identity.viewer, identity.is_vouched_for):
            raise invalid_token("the token is for another user; open a new socket for them")
        return fresh

    def check_room(self, identity: Identity, room: str) -> None:
        """Refuse somebody who was admitted with no room, and may not see this one."""
        try:
            self.authorizer.authorize_room(identity, room)
            if viewer := identity.viewer:
                self._kicks.check_ban(room, viewer)
        except Refusal as refusal:
            refusal.subject = refusal.subject | {"room": room}
            raise

    def rooms_open_to(self, identity: Identity) -> RoomSet:
        banned = self._kicks.banned_rooms(identity.viewer) if identity.viewer else frozenset()
        return self.authorizer.rooms_of(identity)._replace(barred=banned)

    def limits_of(self, identity: Identity) -> tuple[Limits, str]:
        """The limits that apply, and their owner: the user, or else the address."""
        if identity.claims and identity.is_vouched_for:
            return self.user_limits, identity.claims.viewer
        return self.limits, identity.address

    def next_lookup(
        self, identity: Identity, request: JoinRequest, *, tab: str | None = None
    ) -> Lookup | None:
        """What Redis must be asked before an admitted viewer is counted. Usually nothing.

        Await it and ask again, until there is none. Both steps may raise Refusal.
        Only a heartbeat has a `tab`, which may be empty.
        """
        room, leaving = request.room, request.status == "offline"
        if viewer := identity.viewer:
            # Again, because the request may have waited since it was admitted.
            self._kicks.check_ban(room, viewer)
        if request.observe:
            return None
        if viewer and self._kicks.is_kicked(room, viewer):
            resume = request.resume or leaving
            return partial(self._readmit, room, viewer, resume, tab is not None)
        if not leaving and self._lookups.may_be_too_many(room, viewer):
            return partial(self._lookups.require_present, room, viewer)
        if leaving or not room:
            return None
        key = None if identity.is_vouched_for else self.limits.key_of(identity.address)
        if key and not self.new_rooms.is_known(room):
            return partial(self.new_rooms.look_up, key, room)
        # Last, since a seat is taken as soon as it is granted.
        if room in self._seats.rooms:
            return self._seats.lookup_for(identity, request, tab)
        return None

    async def _readmit(self, room: str, viewer: str, resume: bool, by_beat: bool) -> None:
        async with self._lookups.turn:
            await self._kicks.readmit(room, viewer, resume=resume, by_beat=by_beat)

    def join_of(
        self,
        identity: Identity,
        request: JoinRequest,
        *,
        tab: str | None = None,
        has_seat: bool = False,
    ) -> Join:
        """An admitted request, as the hub takes it."""
        turn, is_view = None, not request.resume
        if request.room in self._seats.rooms and not has_seat:
            turn, has_waited = self._seats.use_grant(identity, request, tab)
            # The page view is that of getting in, however often they reconnected before.
            is_view = (is_view or has_waited) and not turn
        return Join(
            request.room,
            identity.viewer or ids.anonymous_viewer(),
            None if request.observe else request.status,
            identity.guest if identity.is_user else None,
            self._view_digest(identity) if is_view else None,
            self.info_of(identity, request.room) if identity.claims else None,
            identity.claims.is_host if identity.claims else False,
            turn,
        )

    def _view_digest(self, identity: Identity) -> str:
        if identity.is_vouched_for:
            return self.digests.of(identity.address)
        return self.digests.of(self._subnet_views.address(identity.address, monotonic()))

    def info_of(self, identity: Identity, room: str) -> Info | None:
        claims = identity.claims
        if claims is None or claims.info is None or not self.authorizer.shows_members(room):
            return None
        text = self._info.encode(claims.info)
        return Info(text, monotonic() - claims.received) if text else None

    def is_operator(self, request: ViewerRequest) -> bool:
        return any(is_among(key, self._operator_keys) for key in request.keys)

    async def _reads_as_operator(self, raw: ViewerRequest, room: str) -> bool:
        """Whether the request has a valid key. Refuses one that may not read this room."""
        caller = await self._keyring.identify(raw.keys)
        if caller is None or caller.has_expired(round(time() * 1000)):
            return False
        # A scoped key keeps to its address's rate.
        self.spend_keyless(raw)
        if not caller.may_read(room):
            raise Refusal("key_out_of_scope", "this key may not read this room")
        return True
