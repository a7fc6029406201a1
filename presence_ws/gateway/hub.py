"""The hub: all that a viewer's protocol may ask of the node.

It records what viewers do in the registry, from where the store sends it to Redis, and keeps the
topics that they receive.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import NamedTuple

from presence_ws.core.errors import Refusal, StoreUnavailable
from presence_ws.core.ids import NO_ROOM, shard_of
from presence_ws.core.policies import NO_POLICY
from presence_ws.features.counts.subscriptions import (
    RoomSubscription,
    Subscription,
    SubscriptionIndex,
)
from presence_ws.features.counts.topics import RoomTopic, RoomTopics, TopicListener
from presence_ws.features.members.topics import MemberTopics
from presence_ws.features.moderation.enforcer import Moderation
from presence_ws.features.policies.devices import Devices, device_of
from presence_ws.features.policies.follower import PolicyNews
from presence_ws.features.policies.held_devices import Device
from presence_ws.features.policies.seat_queue import SeatRequest
from presence_ws.features.policies.seats import Seats
from presence_ws.gateway.watches import Watches
from presence_ws.presence.live import arrival_stamp
from presence_ws.presence.query import LiveQuery
from presence_ws.presence.records import has_record
from presence_ws.presence.registry import Registry
from presence_ws.presence.sync import Sync
from presence_ws.settings import Settings

# Lookups share a connection with lease renewals, which must not queue behind a storm of them.
LOOKUPS_AT_ONCE = 100
# Seconds for which a viewer who was found present is not looked up again.
PRESENT_KEPT = 2.0


class Join(NamedTuple):
    """A viewer entering a room, already authenticated and authorised."""

    room: str
    viewer: str
    status: str | None  # None for an observer, who is not counted
    replaces: str | None  # the guest that this user was before signing in
    page_view_address: str | None  # as a digest; None for a reconnect, which is no page view
    info: str | None = None  # as JSON; only of a user, in a room that shows its members


class Hub:
    def __init__(self, settings: Settings, sync: Sync) -> None:
        self.is_shutting_down = False
        self._registry: Registry = sync.registry
        self._subscriptions = SubscriptionIndex()
        self._sync = sync
        self._redis_wait = settings.redis_wait
        self._found_present: set[tuple[str, str | None]] = set()
        self._found_at = 0.0
        self._lookups = asyncio.Semaphore(LOOKUPS_AT_ONCE)
        self._topics = RoomTopics(settings, sync.registry, sync)
        self.members = MemberTopics(settings, sync)
        self.watches = Watches(sync, self._topics)
        self._moderation = Moderation(self._subscriptions, self.members, sync)
        self.policies = sync.policies
        self._seats = Seats(self._subscriptions, sync)
        self._devices = Devices(self._subscriptions, sync)
        sync.policy_listeners.append(self._on_policy_news)

    async def open(self) -> None:
        """Take this node's leases and learn bans and policies, before any viewer is let in."""
        await self._sync.open(self._topics, self._moderation, self._redis_wait)

    def add_listener(self, listener: TopicListener) -> None:
        self._topics.listeners.append(listener)

    def delay(self) -> float:
        """Seconds by which this node is behind with what its viewers have done."""
        return self._sync.backlog_delay()

    def is_beating(self, room: str, viewer: str) -> bool:
        return self._registry.is_beating(room, viewer)

    def check_ban(self, room: str, viewer: str) -> None:
        self._moderation.check_ban(room, viewer)

    def banned_rooms(self, viewer: str) -> frozenset[str]:
        return self._moderation.banned_rooms(viewer)

    def is_kicked(self, room: str, viewer: str) -> bool:
        """If so, the viewer may enter only after `readmit`."""
        return self._moderation.is_kicked(room, viewer)

    async def readmit(self, room: str, viewer: str, *, resume: bool, by_beat: bool) -> None:
        async with self._lookups:
            await self._moderation.readmit(room, viewer, resume=resume, by_beat=by_beat)

    async def is_new_room(self, room: str) -> bool:
        """Whether Redis has no figures of the room. False while Redis cannot tell."""
        shard, store = self._sync.shards[shard_of(room)], self._sync.store
        async with self._lookups:
            if not (shard.down or shard.recovering):
                with contextlib.suppress(StoreUnavailable):
                    return not await has_record(store, room)
        return False

    def may_be_too_many(self, room: str, viewer: str | None) -> bool:
        """If so, Redis is full, and the viewer may enter only after `require_present`."""
        if not self._sync.is_full:
            return False
        if monotonic() - self._found_at > PRESENT_KEPT:
            self._found_present, self._found_at = set(), monotonic()
        return (room, viewer) not in self._found_present

    async def require_present(self, room: str, viewer: str | None) -> None:
        """Refuse a newcomer. A reload, a reconnect or another tab adds little to Redis."""
        async with self._lookups:
            with contextlib.suppress(StoreUnavailable):
                if viewer and await arrival_stamp(LiveQuery(self._sync), room, viewer):
                    self._found_present.add((room, viewer))
                    return
        reason = "the server's store is full, and takes no newcomers"
        raise Refusal("store_unavailable", reason, retry_after=5)

    def next_seat_lookup(self, request: SeatRequest) -> Callable[[], Awaitable[None]] | None:
        """For a room in `policies`. With None the viewer may enter, and should do so at once."""
        return self._seats.next_lookup(request)

    def _on_policy_news(self, news: PolicyNews) -> None:
        for room, before in news.changed.items():
            policy = self.policies.get(room, NO_POLICY)
            if policy.hide_count != before.hide_count:
                self._topics.set_hidden(room, policy.hide_count)
                self.members.set_hidden(room, policy.hide_count)
            if policy.devices and policy.devices != before.devices:
                self._devices.on_limit(room)
        for removed in news.removed:
            if removed.device:
                self._devices.remove(removed)
            else:
                self._seats.remove(removed.room, removed.viewer)

    def subscribe(self, subscription: RoomSubscription, join: Join) -> None:
        """The subscriber's `on_ready` is called once, perhaps before this returns."""
        room, viewer, status, replaces, page_view_address, info = join
        subscription.topic, subscription.guest = self._topics.acquire(room), replaces
        self._subscriptions.add(subscription)
        if status:
            self._registry.join(room, viewer, status, info)
            if replaces:
                self._registry.sign_in(room, replaces, viewer)
            if page_view_address:
                self._registry.view(room, page_view_address)
            if room in self.policies:
                self._seats.on_arrival(room, viewer)
                self._devices.connect(subscription, is_new=page_view_address is not None)
        counted = viewer if status else None
        self._topics.when_counted(subscription.topic, counted, subscription.notify_ready)

    def unsubscribe(self, subscription: RoomSubscription) -> None:
        self._subscriptions.remove(subscription)
        room, viewer = subscription.topic.name, subscription.viewer
        if subscription.status:
            self._registry.leave(room, viewer, subscription.status)
            if subscription.guest:
                self._registry.note_browser(room, subscription.guest, viewer)
            if room in self.policies:
                self._seats.on_departure(room, viewer)
            if subscription in self._devices.by_subscription:
                self._devices.disconnect(subscription)
        self._topics.release(subscription.topic)

    def enter_site(self, subscription: Subscription, replaces: str | None = None) -> None:
        """With a status, the viewer is online in no room. Without, they only hear of kicks."""
        self._subscriptions.add(subscription)
        if subscription.status:
            self._registry.join(NO_ROOM, subscription.viewer, subscription.status)
            if replaces:
                self._registry.sign_in(NO_ROOM, replaces, subscription.viewer)

    def leave_site(self, subscription: Subscription) -> None:
        self._subscriptions.remove(subscription)
        if subscription.status:
            self._registry.leave(NO_ROOM, subscription.viewer, subscription.status)

    def set_status(self, subscription: Subscription, status: str) -> None:
        before = subscription.status
        if before and before != status:
            self._registry.change_status(subscription.room, subscription.viewer, before, status)
            subscription.status = status

    def set_info(self, subscription: RoomSubscription, info: str | None) -> None:
        if subscription.status:
            self._registry.set_info(subscription.room, subscription.viewer, info)

    def set_state(self, subscription: RoomSubscription, state: str) -> bool:
        """False, with nothing done, unless this subscription makes the viewer a member."""
        if not subscription.status:
            return False
        return self._registry.set_state(subscription.room, subscription.viewer, state)

    def add_to_counter(self, room: str, counter: str, amount: int) -> None:
        self._registry.add_to_counter(room, counter, amount)

    def heartbeat(self, join: Join, ends: float, tab: str) -> bool:
        """Keep a viewer with no socket present until `ends`. True for their first beat here."""
        room, viewer, status, replaces, address, info = join
        assert status is not None, "observers send no heartbeats"
        is_first = not self._registry.beat(room, viewer, status, ends, address, tab, info)
        if room in self.policies:
            self._note_beat(join, ends, tab, was_beating=not is_first)
        if replaces and status == "offline":
            self._registry.note_browser(room, replaces, viewer)
        elif replaces and is_first:
            self._registry.sign_in(room, replaces, viewer)
        return is_first

    def _note_beat(self, join: Join, ends: float, tab: str, *, was_beating: bool) -> None:
        room, viewer = join.room, join.viewer
        device = Device(room, viewer, device_of(join.replaces, tab))
        if join.status == "offline":
            self._devices.beat(device, 0, is_new=False)
            if was_beating:
                self._seats.on_departure(room, viewer)
        elif self.is_beating(room, viewer):
            self._devices.beat(device, ends - monotonic(), is_new=bool(join.page_view_address))
            self._seats.on_arrival(room, viewer)

    async def poll(self, room: str, newcomer: str | None = None) -> RoomTopic:
        """The room's topic, with a recent state that includes `newcomer`, or a stale one."""
        if newcomer:
            # Unlike a socket, a request holds one of a proxy's few connections while it waits.
            self._sync.shards[shard_of(room)].hurry()
        return await self._topics.poll(room, newcomer)

    def begin_shutdown(self) -> None:
        """From now on, viewers who unsubscribe stay counted until this node's lease ends.

        That gives them time to reconnect to another node with no dip in the count.
        """
        self.is_shutting_down = True
        self._registry.stop_releasing()
