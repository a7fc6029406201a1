"""Presence without a socket: one heartbeat, in a room or on the site."""

from collections.abc import Collection
from time import monotonic
from typing import NamedTuple, cast

from starlette.types import Receive

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import NO_ROOM, tab_id
from presence_ws.endpoints.hub import Hub
from presence_ws.features.counts.additions import Add
from presence_ws.features.counts.messages import parse_add
from presence_ws.features.members.messages import SetState, no_member, parse_state
from presence_ws.gateway.admission import SLOT_MARGIN
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.limits import Allowance, slot_name
from presence_ws.gateway.messages import BadMessage, Fields, parse_object, parse_status
from presence_ws.gateway.request import JoinRequest, ViewerRequest, parse_query
from presence_ws.presence.waiters import Turn
from presence_ws.settings import Settings
from presence_ws.transport.websocket import MAX_MESSAGE, MESSAGE_BURST, MESSAGES_PER_SECOND

_PARAMETERS = frozenset(("tab",))


class BeatBody(NamedTuple):
    status: str
    adds: list[Add]
    fields: Fields


class Outcome(NamedTuple):
    newcomer: str | None  # the viewer, if their answer must wait to include what they did
    extra: Fields  # what the answer says beside the room's count
    turn: Turn | None  # set if they wait in the room's line, and are told that instead


class Heartbeats:
    def __init__(self, settings: Settings, hub: Hub) -> None:
        self._hub = hub
        self._admission = hub.admission
        self._beats = hub.registry.beats
        self._counters = settings.counter
        self._timeout = settings.timeout
        self._grace = settings.grace
        # Each counter in a body counts as a message does on a socket.
        rule = (
            f"a viewer may add {MESSAGES_PER_SECOND} times a second, in bursts of {MESSAGE_BURST}"
        )
        self._adds = Allowance(MESSAGE_BURST, MESSAGE_BURST / MESSAGES_PER_SECOND, rule)

    async def take(
        self, raw: ViewerRequest, identity: Identity, request: JoinRequest, receive: Receive
    ) -> Outcome:
        """A refusal adds nothing, so the client may send the same again."""
        tab = parse_query(raw.query, _PARAMETERS).get("tab")
        tab = "" if tab is None else tab_id(tab)
        status, adds, fields = self._parse(await _read_body(receive), request)
        if status != request.status:
            request = request._replace(status=status)
        if adds:
            await self._admit_adds(identity, request, len(adds))
        if identity.claims and type(age := fields.get("token_age")) in (int, float):
            identity.claims.received -= max(0, cast(float, age))
        extra, state = Fields(), None
        try:
            state = self._state_in(fields, identity, request) if "state" in fields else None
        except (BadMessage, Refusal) as error:
            # As on a socket, the viewer is counted all the same.
            code = error.code if isinstance(error, Refusal) else "bad_message"
            if isinstance(error, Refusal):
                self._admission.refusals.note_request(
                    code, f"state: {error.detail}", raw, identity.viewer
                )
            extra["error"] = {"code": code, "message": str(error), "request": "state"}
        is_newcomer, turn = False, None
        if not request.observe:
            is_newcomer, turn = await self._beat(raw, identity, request, tab, state)
        if adds:
            # This goes to Redis, which must hold nothing that leads back to an address.
            adder = identity.viewer or self._admission.digests.of(identity.address)
            if await self._hub.additions.add_all(adds, adder):
                extra["added"] = True
        return Outcome(identity.viewer if is_newcomer or adds else None, extra, turn)

    def _parse(self, body: bytes, request: JoinRequest) -> BeatBody:
        if not body.strip():
            return BeatBody(request.status, [], {})
        try:
            fields = parse_object(body)
            status = parse_status(
                fields.get("status", request.status), ("online", "away", "offline")
            )
            adds = _parse_adds(request.room, fields, self._counters) if "add" in fields else []
            if adds and request.room == NO_ROOM:
                raise BadMessage("add needs a room; send it with that room's heartbeat")
        except BadMessage as error:
            raise Refusal("bad_body", f"body: {error}") from None
        return BeatBody(status, adds, fields)

    def _state_in(self, fields: Fields, identity: Identity, request: JoinRequest) -> SetState:
        state = parse_state(request.room, fields)
        self._admission.authorizer.authorize_members(request.room)
        if request.observe or not identity.is_user:
            raise no_member()
        return state

    async def _admit_adds(self, identity: Identity, request: JoinRequest, number: int) -> None:
        for _ in range(number):
            self._adds.spend(identity.viewer or identity.address, monotonic())
        # An observer or a goodbye creates no room by itself, but does by adding to its counter.
        is_counted = not request.observe and request.status != "offline"
        if is_counted or identity.is_vouched_for:
            return
        new_rooms, key = self._admission.new_rooms, self._admission.limits.key_of(identity.address)
        if key and not new_rooms.is_known(request.room):
            await new_rooms.look_up(key, request.room)

    async def _beat(
        self,
        raw: ViewerRequest,
        identity: Identity,
        request: JoinRequest,
        tab: str,
        state: SetState | None,
    ) -> tuple[bool, Turn | None]:
        """Whether the viewer is new here, and their turn if they wait."""
        room, viewer, leaving = request.room, identity.viewer, request.status == "offline"
        if viewer is None:
            raise Refusal("bad_guest", "a heartbeat needs guest=ID or a token, to say whose it is")
        if not leaving and not self._beats.get(room, viewer):
            self._admission.shed_first_beat(raw)
        while lookup := self._admission.next_lookup(identity, request, tab=tab):
            await lookup()
        join = self._admission.join_of(identity, request, tab=tab)
        now, slot = monotonic(), slot_name(room, viewer)
        limits, owner = self._admission.limits_of(identity)
        if not leaving:
            limits.take_http(owner, slot, now, now + self._timeout + SLOT_MARGIN)
        is_first = self._hub.heartbeat(join, tab, state)
        if identity.claims and not leaving:
            self._hub.take_profile(identity.claims, is_repeat=not is_first)
        if is_first and request.beside_user and not (leaving or identity.is_user):
            self._hub.registry.browsers.seek_user(viewer)
        # After a goodbye with no other tab, or a beat that its goodbye had overtaken.
        if not self._beats.get(room, viewer):
            limits.leave_http(owner, slot, now, now + self._grace + SLOT_MARGIN)
        if join.replaces and is_first:
            self._admission.limits.leave_http(
                identity.address, slot_name(room, join.replaces), now, now
            )
        return is_first and not leaving, join.turn


def _parse_adds(room: str, fields: Fields, counters: Collection[str]) -> list[Add]:
    amounts, sender, sums = fields["add"], fields.get("sender"), fields.get("sums", {})
    if not isinstance(amounts, dict):
        raise BadMessage('add must be an object of counters and amounts, such as {"likes":3}')
    if not isinstance(sums, dict):
        raise BadMessage('sums must be an object of counters and sums, such as {"likes":17}')
    return [
        parse_add(
            room, {"counter": name, "by": by, "sender": sender, "sum": sums.get(name)}, counters
        )
        for name, by in amounts.items()
    ]


async def _read_body(receive: Receive) -> bytes:
    body, more = b"", True
    while more:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise Refusal("bad_body", "the body was cut short")
        body, more = body + event["body"], event["more_body"]
        if len(body) > MAX_MESSAGE:
            raise Refusal("body_too_large", f"a heartbeat's body may take {MAX_MESSAGE} bytes")
    return body
