"""Presence without a socket: one heartbeat, in a room or on the site."""

from collections.abc import Collection
from time import monotonic
from typing import NamedTuple

from starlette.types import Receive

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import NO_ROOM, tab_id
from presence_ws.endpoints.hub import Hub
from presence_ws.features.counts.messages import Add, parse_add
from presence_ws.gateway.admission import SLOT_MARGIN
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.limits import Allowance, slot_name
from presence_ws.gateway.messages import BadMessage, parse_object, parse_status
from presence_ws.gateway.request import JoinRequest, ViewerRequest, parse_query
from presence_ws.settings import Settings
from presence_ws.transport.websocket import MAX_MESSAGE, MESSAGE_BURST, MESSAGES_PER_SECOND

_PARAMETERS = frozenset(("tab",))


class BeatBody(NamedTuple):
    status: str
    adds: list[Add]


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
    ) -> str | None:
        """Returns the viewer if their answer must wait for Redis, to include what they did.

        A refusal adds nothing, so the client may send the same again.
        """
        tab = parse_query(raw.query, _PARAMETERS).get("tab")
        tab = "" if tab is None else tab_id(tab)
        status, adds = self._parse(await _read_body(receive), request)
        if status != request.status:
            request = request._replace(status=status)
        if adds:
            await self._admit_adds(identity, request, len(adds))
        is_newcomer = not request.observe and await self._beat(raw, identity, request, tab)
        for add in adds:
            self._hub.registry.add_to_counter(*add)
        return identity.viewer if is_newcomer or adds else None

    def _parse(self, body: bytes, request: JoinRequest) -> BeatBody:
        if not body.strip():
            return BeatBody(request.status, [])
        try:
            fields = parse_object(body)
            status = parse_status(
                fields.get("status", request.status), ("online", "away", "offline")
            )
            adds = _parse_adds(request.room, fields.get("add", {}), self._counters)
            if adds and request.room == NO_ROOM:
                raise BadMessage("add needs a room; send it with that room's heartbeat")
        except BadMessage as error:
            raise Refusal("bad_body", f"body: {error}") from None
        return BeatBody(status, adds)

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
        self, raw: ViewerRequest, identity: Identity, request: JoinRequest, tab: str
    ) -> bool:
        """True if the viewer is new here."""
        room, viewer, leaving = request.room, identity.viewer, request.status == "offline"
        if viewer is None:
            raise Refusal("bad_guest", "a heartbeat needs guest=ID or a token, to say whose it is")
        if not leaving and not self._beats.get(room, viewer):
            self._admission.shed_first_beat(raw)
        while lookup := self._admission.next_lookup(identity, request, tab=tab):
            await lookup()
        join = self._admission.join_of(identity, request)
        now, slot = monotonic(), slot_name(room, viewer)
        limits, owner = self._admission.limits_of(identity)
        if not leaving:
            limits.take_http(owner, slot, now, now + self._timeout + SLOT_MARGIN)
        is_first = self._hub.heartbeat(join, tab)
        # After a goodbye with no other tab, or a beat that its goodbye had overtaken.
        if not self._beats.get(room, viewer):
            limits.leave_http(owner, slot, now, now + self._grace + SLOT_MARGIN)
        if join.replaces and is_first:
            self._admission.limits.leave_http(
                identity.address, slot_name(room, join.replaces), now, now
            )
        return is_first and not leaving


def _parse_adds(room: str, value: object, counters: Collection[str]) -> list[Add]:
    if not isinstance(value, dict):
        raise BadMessage('add must be an object of counters and amounts, such as {"likes":3}')
    return [parse_add(room, counter, by, counters) for counter, by in value.items()]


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
