"""Lets viewers into rooms that have a capacity, or a limit on devices."""

import asyncio
from collections.abc import Callable, Container
from functools import partial
from time import monotonic

from presence_ws.core.errors import Refusal
from presence_ws.features.policies.devices import Devices, device_of, replaced
from presence_ws.features.policies.follower import Policies
from presence_ws.features.policies.seat_queue import (
    Answer,
    OnVerdict,
    SeatQueue,
    SeatRequest,
    Verdict,
)
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.lookups import Lookup
from presence_ws.gateway.request import JoinRequest
from presence_ws.presence.connection import Entries
from presence_ws.presence.notices import Notices
from presence_ws.presence.subscriptions import SubscriptionIndex
from presence_ws.presence.sync import Sync
from presence_ws.presence.waiters import Turn

REMOVED = "x"  # as in policies.lua
# Seconds in which a grant is used, unless its viewer has hung up or another limit refuses them.
GRANT_KEPT = 1.0
HOST: Entries = {"p": "p"}  # as in seats.lua


def room_full(message: str = "the room is full") -> Refusal:
    return Refusal("room_full", message, retry_after=5)


def _seat_request(identity: Identity, request: JoinRequest, tab: str | None) -> SeatRequest:
    viewer, guest = identity.viewer, identity.guest
    assert viewer is not None, "a guest with no id has been given one"
    device = guest if tab is None else device_of(guest, tab)
    return SeatRequest(
        request.room,
        viewer,
        guest,
        device if identity.is_user else None,
        request.resume,
        by_beat=tab is not None,
        may_wait=True,
        is_host=bool(identity.claims and identity.claims.is_host),
    )


class Seats:
    def __init__(
        self, subscriptions: SubscriptionIndex, policies: Policies, devices: Devices, sync: Sync
    ) -> None:
        self.rooms: Container[str] = policies.by_room
        self.line_length: Callable[[str], int] = lambda room: 0  # as this node last read it
        self._subscriptions = subscriptions
        self._policies = policies
        self._devices = devices
        self._sync = sync
        self._registry = sync.registry
        self._grants: dict[SeatRequest, list[Answer]] = {}
        self._queues = {group: SeatQueue() for group in sync.groups}
        for group, queue in self._queues.items():
            group.riders.append(queue)
            group.lease.outbox.is_limited = self._has_capacity
        sync.registry.keeps_seat = self._keeps_seat
        sync.follow(Notices(REMOVED, self._remove))

    def _has_capacity(self, room: str) -> bool:
        return self._policies.of(room).capacity is not None

    def _keeps_seat(self, room: str) -> bool:
        """Around an outage, whoever has left may have been unable to come back."""
        if not self._has_capacity(room):
            return False
        group, lease = self._sync.group_of(room), self._sync.store.settings.lease
        return not group.trust.is_whole or (0 < group.whole_since > monotonic() - lease)

    def lookup_for(
        self, identity: Identity, request: JoinRequest, tab: str | None
    ) -> Lookup | None:
        return self.next_lookup(_seat_request(identity, request, tab))

    def next_lookup(self, request: SeatRequest) -> Lookup | None:
        """None once there is an answer to use. Else await it, which may refuse, and ask again."""
        has_devices = request.device and self._policies.of(request.room).devices
        needs_seat = self._has_capacity(request.room) and not request.is_host
        if not (has_devices or needs_seat) or request in self._grants:
            return None
        return partial(self._acquire, request)

    def use_grant(
        self, identity: Identity, request: JoinRequest, tab: str | None
    ) -> tuple[Turn | None, bool]:
        if request.observe or request.status == "offline":
            return None, False
        answer = self._take_grant(_seat_request(identity, request, tab))
        return answer if isinstance(answer, Turn) else None, answer is Verdict.CALLED

    def _take_grant(self, request: SeatRequest) -> Answer | None:
        answers = self._grants.pop(request, [])
        if len(answers) > 1:
            self._grants[request] = answers[1:]
        return answers[0] if answers else None

    async def _acquire(self, request: SeatRequest) -> None:
        answer = await self._ask(request)
        if answer is Verdict.REPLACED:
            raise replaced()
        if answer is Verdict.FULL:
            raise room_full()
        room, viewer = request.room, request.viewer
        if isinstance(answer, Turn):
            answer = self._no_worse_than_known(room, viewer, answer)
        elif answer is Verdict.UNKNOWN and not (
            request.is_host or self._is_known_to_fit(room, viewer)
        ):
            turn = self._known_turn(room, viewer) if request.may_wait else None
            if turn is None:
                reason = "the server cannot tell just now whether the room has a free seat"
                raise Refusal("store_unavailable", reason, retry_after=2)
            answer = turn
        self._grants.setdefault(request, []).append(answer)
        # A ticket (line.lua) that is not used ends by itself.
        end = self._take_grant if isinstance(answer, Turn) else self._end_grant
        asyncio.get_running_loop().call_later(GRANT_KEPT, end, request)

    async def _ask(self, request: SeatRequest) -> Answer:
        group = self._sync.group_of(request.room)
        if group.down:
            return Verdict.UNKNOWN
        verdict: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._queues[group].ask(request, verdict.set_result)
        group.wake()
        return await asyncio.shield(verdict)

    def claim(self, room: str, viewer: str, on_answer: OnVerdict) -> None:
        """For somebody who waits on this node. With a grant, they enter before `on_answer` ends."""
        request, group = SeatRequest(room, viewer, may_wait=True), self._sync.group_of(room)

        def on_verdict(answer: Answer) -> None:
            on_answer(answer)
            if answer in (Verdict.GRANTED, Verdict.CALLED):
                asyncio.get_running_loop().call_later(GRANT_KEPT, self._end_grant, request)

        self._queues[group].ask(request, on_verdict)
        group.wake()

    def _is_known_to_fit(self, room: str, viewer: str) -> bool:
        """Without Redis, this node can still vouch for its own viewers' tabs, beats and reloads."""
        return not self._has_capacity(room) or self._is_here(room, viewer)

    def _is_here(self, room: str, viewer: str) -> bool:
        beater = self._registry.beats.get(room, viewer)
        is_beating = not beater.turn if beater else room in self._registry.beats.rooms_of(viewer)
        return is_beating or bool(self._registry.connections(room, viewer))

    def _known_turn(self, room: str, viewer: str) -> Turn | None:
        """The place that this node last gave them."""
        if not self._policies.of(room).queue:
            return None
        if waiter := self._registry.waiters.get(room, viewer):
            return Turn(waiter.stamp, waiter.place, self.line_length(room))
        beater = self._registry.beats.get(room, viewer)
        return beater.turn if beater else None

    def _no_worse_than_known(self, room: str, viewer: str, turn: Turn) -> Turn:
        known = self._known_turn(room, viewer)
        if known is None or known.stamp != turn.stamp:
            return turn
        # During a refill, some who are ahead may be missing.
        if not self._sync.group_of(room).trust.is_whole:
            return known
        return turn._replace(place=min(turn.place, known.place))

    def _end_grant(self, request: SeatRequest) -> None:
        self._take_grant(request)
        room, viewer = request.room, request.viewer
        # Even with the viewer here, the grant may be unused, since a reload sends Redis nothing.
        # Left alone, it would keep the seat for a whole lease after they have gone.
        if self._has_capacity(room) and self._registry.is_sent(room, viewer):
            group = self._sync.group_of(room)
            self._queues[group].give_back((room, viewer))
            group.wake(GRANT_KEPT / 10)

    def _remove(self, room: str, viewer: str, device: str) -> None:
        """With no device, their seat went to another: at a sign-in, or while the node was away."""
        if device:
            self._devices.remove(room, viewer, device)
            return
        if self._is_here(room, viewer):
            self._registry.dismiss(room, viewer)
        for subscription in self._subscriptions.of(viewer).copy():
            if subscription.connection and subscription.room == room:
                subscription.subscriber.on_removed(room, room_full("your seat was given up"))
