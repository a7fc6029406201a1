"""Lets viewers into rooms that have a capacity, or a limit on devices."""

import asyncio
from collections import Counter
from collections.abc import Container
from functools import partial
from time import monotonic

from presence_ws.core.errors import Refusal
from presence_ws.features.policies.devices import Devices, device_of, replaced
from presence_ws.features.policies.follower import Policies
from presence_ws.features.policies.seat_queue import SeatQueue, SeatRequest, Verdict
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.lookups import Lookup
from presence_ws.gateway.request import JoinRequest
from presence_ws.presence.notices import Notices
from presence_ws.presence.subscriptions import SubscriptionIndex
from presence_ws.presence.sync import Sync

REMOVED = "x"  # as in policies.lua
# Seconds in which a grant is used, unless its viewer has hung up or another limit refuses them.
GRANT_KEPT = 1.0


def _full(message: str = "the room is full") -> Refusal:
    return Refusal("room_full", message, retry_after=5)


class Seats:
    def __init__(
        self, subscriptions: SubscriptionIndex, policies: Policies, devices: Devices, sync: Sync
    ) -> None:
        self.rooms: Container[str] = policies.by_room
        self._subscriptions = subscriptions
        self._policies = policies
        self._devices = devices
        self._sync = sync
        self._registry = sync.registry
        self._grants: Counter[SeatRequest] = Counter()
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
        viewer, guest, by_beat = identity.viewer, identity.guest, tab is not None
        assert viewer is not None, "a guest with no id has been given one"
        device = guest if tab is None else device_of(guest, tab)
        device = device if identity.is_user else None
        return self.next_lookup(
            SeatRequest(request.room, viewer, guest, device, request.resume, by_beat)
        )

    def next_lookup(self, request: SeatRequest) -> Lookup | None:
        """None if the viewer may enter now. Otherwise await it, which may refuse, and ask again."""
        has_devices = request.device and self._policies.of(request.room).devices
        if not (has_devices or self._has_capacity(request.room)) or self._use_grant(request):
            return None
        return partial(self._acquire, request)

    def _use_grant(self, request: SeatRequest) -> bool:
        if request not in self._grants:
            return False
        self._grants[request] -= 1
        if not self._grants[request]:
            del self._grants[request]
        return True

    async def _acquire(self, request: SeatRequest) -> None:
        verdict = await self._ask(request)
        if verdict is Verdict.REPLACED:
            raise replaced()
        if verdict is Verdict.FULL:
            raise _full()
        if verdict is Verdict.UNKNOWN and not self._is_known_to_fit(request.room, request.viewer):
            reason = "the server cannot tell just now whether the room has a free seat"
            raise Refusal("store_unavailable", reason, retry_after=2)
        self._grants[request] += 1
        asyncio.get_running_loop().call_later(GRANT_KEPT, self._end_grant, request)

    async def _ask(self, request: SeatRequest) -> Verdict:
        group = self._sync.group_of(request.room)
        if group.down:
            return Verdict.UNKNOWN
        verdict: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()
        self._queues[group].ask(request, verdict.set_result)
        group.wake()
        return await asyncio.shield(verdict)

    def _is_known_to_fit(self, room: str, viewer: str) -> bool:
        """Without Redis, this node can still vouch for its own viewers' tabs, beats and reloads."""
        return not self._has_capacity(room) or self._is_here(room, viewer)

    def _is_here(self, room: str, viewer: str) -> bool:
        registry = self._registry
        return bool(registry.connections(room, viewer) or registry.beats.get(room, viewer))

    def _end_grant(self, request: SeatRequest) -> None:
        self._use_grant(request)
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
            if subscription.status and subscription.room == room:
                subscription.subscriber.on_removed(room, _full("your seat was given up"))
