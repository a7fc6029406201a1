"""Tells Redis which devices users have in rooms that limit them, and closes those replaced."""

import asyncio
import itertools
from collections.abc import Iterator

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import is_guest, shard_of
from presence_ws.core.policies import NO_POLICY
from presence_ws.features.counts.subscriptions import RoomSubscription, SubscriptionIndex
from presence_ws.features.policies.held_devices import ANONYMOUS, Device, HeldDevices
from presence_ws.presence.sync import Sync

# Viewers looked at in one turn of the loop, when an occupied room gets a limit.
VIEWERS_PER_TURN = 500


def replaced() -> Refusal:
    return Refusal("replaced", "you have entered this room on another device")


def device_of(guest: str | None, tab: str) -> str:
    """Beats have no connection, so with no guest id it is the tab that tells them apart."""
    return guest or f"tab:{tab}"


class Devices:
    def __init__(self, subscriptions: SubscriptionIndex, sync: Sync) -> None:
        self._subscriptions = subscriptions
        self._sync = sync
        # A subscription stays here until it ends, even if its room's limit ends first.
        self.by_subscription: dict[RoomSubscription, Device] = {}
        self._numbers = itertools.count()

    def _is_limited(self, room: str, viewer: str) -> bool:
        return bool(self._sync.policies.get(room, NO_POLICY).devices) and not is_guest(viewer)

    def _held(self, room: str) -> HeldDevices:
        """The caller is about to change them."""
        shard = self._sync.shards[shard_of(room)]
        shard.wake()
        return shard.policies.devices

    def connect(self, subscription: RoomSubscription, *, is_new: bool) -> None:
        self._connect(subscription, self._sync.store.now(), is_new=is_new)

    def _connect(self, subscription: RoomSubscription, now: int, *, is_new: bool) -> None:
        room, viewer = subscription.room, subscription.viewer
        if self._is_limited(room, viewer) and subscription not in self.by_subscription:
            name = subscription.guest or f"{ANONYMOUS}{self._sync.store.node}{next(self._numbers)}"
            device = self.by_subscription[subscription] = Device(room, viewer, name)
            self._held(room).connect(device, now, is_new=is_new)

    def disconnect(self, subscription: RoomSubscription) -> None:
        self._held(subscription.room).disconnect(self.by_subscription.pop(subscription))

    def beat(self, device: Device, seconds: float, *, is_new: bool) -> None:
        if self._is_limited(device.room, device.viewer):
            now = self._sync.store.now()
            self._held(device.room).beat(device, now, round(seconds * 1000), is_new=is_new)

    def on_limit(self, room: str) -> None:
        """The room has a new limit, which holds for those who are there already too."""
        self._held(room).resend(room)
        self._connect_present(room, self._sync.registry.sockets_in(room))

    def _connect_present(self, room: str, viewers: Iterator[str]) -> None:
        some = list(itertools.islice(viewers, VIEWERS_PER_TURN))
        for viewer in some:
            for each in self._subscriptions.of(viewer):
                if isinstance(each, RoomSubscription) and each.status and each.room == room:
                    self._connect(each, 0, is_new=False)  # older than any still to come
        if some:
            asyncio.get_running_loop().call_soon(self._connect_present, room, viewers)

    def remove(self, device: Device) -> None:
        for each in self._subscriptions.of(device.viewer).copy():
            if isinstance(each, RoomSubscription) and self.by_subscription.get(each) == device:
                each.subscriber.on_removed(device.room, replaced())
