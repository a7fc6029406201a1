"""Lets viewers into rooms that have a capacity, or a limit on devices."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import shard_of
from presence_ws.core.policies import NO_POLICY
from presence_ws.features.counts.subscriptions import SubscriptionIndex
from presence_ws.features.policies.devices import replaced
from presence_ws.features.policies.seat_queue import SeatQueue, SeatRequest, Verdict
from presence_ws.presence.sync import Sync

# Seconds in which a grant is used, unless its viewer has hung up or another limit refuses them.
GRANT_KEPT = 1.0
# How often, and for how many seconds, a user asks for the seat of the guest that they were.
SIGN_IN_GAP, SIGN_IN_WAIT = 0.03, 3.0


def _full(message: str = "the room is full") -> Refusal:
    return Refusal("room_full", message, retry_after=5)


class Seats:
    def __init__(self, subscriptions: SubscriptionIndex, sync: Sync) -> None:
        self._subscriptions = subscriptions
        self._sync = sync
        self._registry = sync.registry
        self._grants: Counter[SeatRequest] = Counter()

    def _queue(self, room: str) -> SeatQueue:
        return self._sync.shards[shard_of(room)].policies.seats

    def _has_capacity(self, room: str) -> bool:
        return self._sync.policies.get(room, NO_POLICY).capacity is not None

    def next_lookup(self, request: SeatRequest) -> Callable[[], Awaitable[None]] | None:
        """None if the viewer may enter now. Otherwise await it, which may refuse, and ask again."""
        has_devices = request.device and self._sync.policies[request.room].devices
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
        deadline = monotonic() + SIGN_IN_WAIT
        while (verdict := await self._ask(request)) is Verdict.WAIT and monotonic() < deadline:
            await asyncio.sleep(SIGN_IN_GAP)
        if verdict is Verdict.REPLACED:
            raise replaced()
        if verdict in (Verdict.FULL, Verdict.WAIT):
            raise _full()
        if verdict is Verdict.UNKNOWN and not self._is_known_to_fit(request.room, request.viewer):
            reason = "the server cannot tell just now whether the room has a free seat"
            raise Refusal("store_unavailable", reason, retry_after=2)
        self._grants[request] += 1
        asyncio.get_running_loop().call_later(GRANT_KEPT, self._end_grant, request)

    async def _ask(self, request: SeatRequest) -> Verdict:
        shard = self._sync.shards[shard_of(request.room)]
        if shard.down:
            return Verdict.UNKNOWN
        verdict: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()
        shard.policies.seats.ask(request, verdict.set_result)
        shard.wake()
        return await asyncio.shield(verdict)

    def _is_known_to_fit(self, room: str, viewer: str) -> bool:
        """Without Redis, this node can still vouch for its own viewers' tabs, beats and reloads."""
        return (
            not self._has_capacity(room)
            or self._is_here(room, viewer)
            or self._queue(room).is_in_grace((room, viewer), monotonic())
        )

    def _is_here(self, room: str, viewer: str) -> bool:
        has_socket = any(s.status and s.room == room for s in self._subscriptions.of(viewer))
        return has_socket or self._registry.is_beating(room, viewer)

    def _end_grant(self, request: SeatRequest) -> None:
        self._use_grant(request)
        room, viewer = request.room, request.viewer
        # Even with the viewer here, the grant may be unused: a reload's join and leave can cancel
        # out. Left alone, it would keep the seat for a whole lease after they have gone.
        is_joining = self._is_here(room, viewer) and (
            request.by_beat or not self._registry.is_sent(room, viewer)
        )
        if self._has_capacity(room) and not is_joining:
            self._queue(room).give_back((room, viewer))
            self._sync.shards[shard_of(room)].wake(GRANT_KEPT / 10)

    def on_arrival(self, room: str, viewer: str) -> None:
        self._queue(room).forget_leave((room, viewer))

    def on_departure(self, room: str, viewer: str) -> None:
        """One of the viewer's connections has ended."""
        if self._has_capacity(room) and not self._is_here(room, viewer):
            self._queue(room).note_leave((room, viewer), monotonic())

    def remove(self, room: str, viewer: str) -> None:
        """Their seat went to somebody else, at a sign-in or while this node was cut off."""
        if self._is_here(room, viewer):
            self._registry.expire_now(room, viewer)
        for subscription in self._subscriptions.of(viewer).copy():
            if subscription.status and subscription.room == room:
                subscription.subscriber.on_removed(room, _full("your seat was given up"))
        self._queue(room).forget_leave((room, viewer))
