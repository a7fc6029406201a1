"""The hub: all that a viewer's protocol may ask of the node.

It records what viewers do in the registry, from where the store sends it to Redis, and keeps the
topics that they receive.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, NamedTuple

from presence_ws.core.errors import Refusal, StoreUnavailable
from presence_ws.core.ids import NO_ROOM, shard_of
from presence_ws.core.policies import Policy
from presence_ws.features.counts.topics import (
    RoomSubscription,
    RoomTopic,
    RoomTopics,
    TopicListener,
)
from presence_ws.features.members.holding import Memberships
from presence_ws.features.members.topics import MemberTopics
from presence_ws.features.moderation.enforcer import Moderation
from presence_ws.features.policies.devices import Devices, device_of
from presence_ws.features.policies.follower import Policies
from presence_ws.features.policies.seat_queue import SeatRequest
from presence_ws.features.policies.seats import Seats
from presence_ws.gateway.watches import Watches
from presence_ws.presence.beats import Beat
from presence_ws.presence.figures import has_record
from presence_ws.presence.live import arrival_stamp
from presence_ws.presence.query import LiveQuery
from presence_ws.presence.subscriptions import Subscription, SubscriptionIndex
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
        self._registry = sync.registry
        self._subscriptions = SubscriptionIndex()
        self._sync = sync
        self._redis_wait = settings.redis_wait
        self._found_present: set[tuple[str, str | None]] = set()
        self._found_at = 0.0
        self._lookups = asyncio.Semaphore(LOOKUPS_AT_ONCE)
        self._policies = Policies(sync)
        self.policies = self._policies.by_room
        self._topics = RoomTopics(sync, self.policies)
        self.members = MemberTopics(sync, self.policies)
        self._memberships = Memberships(sync)
        self.watches = Watches(sync, self._topics, self._policies)
        self._moderation = Moderation(self._subscriptions, sync)
        self._devices = Devices(self._subscriptions, self._policies, sync)
        self._seats = Seats(self._subscriptions, self._policies, self._devices, sync)
        self._moderation.kick_listeners.append(self.members.on_kick)
        self._policies.listeners.append(self._on_policy)

    async def open(self) -> None:
        """Take this node's leases and learn bans and policies, before any viewer is let in."""
        await self._sync.open(self._redis_wait)

    def adopt_rules(
        self, bans: dict[str, dict[str, int]], policies: list[tuple[str, dict[str, Any]]]
    ) -> None:
        """Obey these until Redis says otherwise: bans' ends by viewer and room, and policies."""
        for viewer, ends_by_room in bans.items():
            self._moderation.on_bans(viewer, ends_by_room)
        for room, record in policies:
            self._policies.on_rows(shard_of(room), [(room, record)])

    def add_listener(self, listener: TopicListener) -> None:
        self._topics.listeners.append(listener)

    def delay(self) -> float:
        """Seconds by which this node is behind with what its viewers have done."""
        return self._sync.backlog_delay()

    def is_beating(self, room: str, viewer: str) -> bool:
        return self._registry.beats.get(room, viewer) is not None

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
        async with self._lookups:
            if self._sync.group_of(room).trust.is_whole:
                with contextlib.suppress(StoreUnavailable):
                    return not await has_record(self._sync.store, room)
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

    def _on_policy(self, room: str, before: Policy) -> None:
        hidden = self._policies.of(room).hide_count
        if hidden != before.hide_count:
            self._topics.set_hidden(room, hidden)
            self.members.set_hidden(room, hidden)

    def subscribe(self, subscription: RoomSubscription, join: Join) -> None:
        """Its `on_ready` is called once, perhaps before this returns."""
        room, viewer, status, browser, page_view_address, info = join
        subscription.topic = self._topics.acquire(room)
        self._subscriptions.add(subscription)
        if status:
            entries = self._memberships.entries_for(room, viewer, info)
            if room in self.policies:
                is_new = page_view_address is not None
                entries |= self._devices.entries_for(room, viewer, browser, is_new=is_new)
            subscription.connection = self._registry.connect(
                subscription.topic.name, viewer, status, browser, entries or None
            )
            if page_view_address is not None:
                self._registry.view(room, page_view_address)
        self._topics.when_counted(subscription.topic, status and viewer, subscription.on_ready)

    def unsubscribe(self, subscription: RoomSubscription) -> None:
        self.leave_site(subscription)
        self._topics.release(subscription.topic)

    def enter_site(self, subscription: Subscription, browser: str | None = None) -> None:
        """With a status, the viewer is online in no room. Without, they only hear of kicks."""
        self._subscriptions.add(subscription)
        if status := subscription.status:
            subscription.connection = self._registry.connect(
                NO_ROOM, subscription.viewer, status, browser
            )

    def leave_site(self, subscription: Subscription) -> None:
        self._subscriptions.remove(subscription)
        if connection := subscription.connection:
            if connection.entries:
                self._devices.disconnect(connection)
            self._registry.disconnect(connection)

    def set_status(self, subscription: Subscription, status: str) -> None:
        if subscription.connection and subscription.status != status:
            subscription.status = status
            self._registry.set_status(subscription.connection, status)

    def set_info(self, subscription: RoomSubscription, info: str | None) -> None:
        if subscription.connection:
            self._memberships.set_info(subscription.connection, info)

    def set_state(self, subscription: RoomSubscription, state: str) -> bool:
        """False, with nothing done, unless this subscription makes the viewer a member."""
        connection = subscription.connection
        return connection is not None and self._memberships.set_state(connection, state)

    def add_to_counter(self, room: str, counter: str, amount: int) -> None:
        self._registry.add_to_counter(room, counter, amount)

    def heartbeat(self, join: Join, tab: str) -> bool:
        """Keep a viewer with no socket present for --timeout. True for their first beat here."""
        room, viewer, status, browser, address, info = join
        assert status is not None, "observers send no heartbeats"
        entries = self._memberships.entries_for_beat(room, viewer, tab, info)
        if room in self.policies:
            device = device_of(browser, tab)
            entries |= self._devices.entries_for(room, viewer, device, is_new=address is not None)
        beat = Beat(room, viewer, tab, status, address, browser, entries or None)
        return not self._registry.beats.add(beat)

    async def poll(self, room: str, newcomer: str | None = None) -> RoomTopic:
        """The room's topic, with a recent state that includes `newcomer`, or a stale one."""
        if newcomer:
            # Unlike a socket, a request holds one of a proxy's few connections while it waits.
            self._sync.group_of(room).hurry()
        return await self._topics.poll(room, newcomer)

    def begin_shutdown(self) -> None:
        """From now on, viewers who unsubscribe stay counted until this node's lease ends.

        That gives them time to reconnect to another node with no dip in the count.
        """
        self.is_shutting_down = True
        self._registry.stop_releasing()
