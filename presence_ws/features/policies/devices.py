"""Tells Redis which devices users have in rooms that limit them (devices.lua)."""

import asyncio
import itertools
from collections.abc import Iterator

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import is_guest
from presence_ws.core.policies import Policy
from presence_ws.features.policies.follower import Policies
from presence_ws.presence.connection import Connection, Entries
from presence_ws.presence.subscriptions import SubscriptionIndex
from presence_ws.presence.sync import Sync

DEVICE = "d"
# Connections looked at in one turn of the loop, when an occupied room gets a limit.
CONNECTIONS_PER_TURN = 500


def replaced() -> Refusal:
    return Refusal("replaced", "you have entered this room on another device")


def device_of(guest: str | None, tab: str) -> str:
    """Beats have no connection, so with no guest id it is the tab that tells them apart."""
    return guest or f"tab:{tab}"


def _key_in(connection: Connection) -> str | None:
    return next((key for key in connection.entries or () if key.startswith(DEVICE)), None)


class Devices:
    def __init__(self, subscriptions: SubscriptionIndex, policies: Policies, sync: Sync) -> None:
        self._subscriptions = subscriptions
        self._policies = policies
        self._registry = sync.registry
        self._store = sync.store
        self._numbers = itertools.count()
        policies.listeners.append(self._on_policy)

    def entries_for(
        self, room: str, viewer: str, device: str | None, *, is_new: bool, at: int | None = None
    ) -> Entries:
        """A socket with no guest id is a device of its own."""
        if not self._policies.of(room).devices or is_guest(viewer):
            return {}
        device = device or f"~{self._store.node}{next(self._numbers)}"
        at = self._store.now() if at is None else at
        return {DEVICE + device: f"{DEVICE}{'v' if is_new else 'r'}{at} {device}"}

    def disconnect(self, connection: Connection) -> None:
        """Only devices that are connected count, so this one has no grace period."""
        if key := _key_in(connection):
            self._registry.set_entry(connection, key, None)

    def _on_policy(self, room: str, before: Policy) -> None:
        """A new limit holds for those who are there already too."""
        if self._policies.of(room).devices not in (None, before.devices):
            self._add_present(self._registry.all_in(room))

    def _add_present(self, connections: Iterator[Connection]) -> None:
        some = list(itertools.islice(connections, CONNECTIONS_PER_TURN))
        for each in some:
            if _key_in(each):
                self._registry.restate(each.room, each.viewer)
            elif not each.until:
                # It is older than any that is still to come.
                entries = self.entries_for(each.room, each.viewer, each.browser, is_new=False, at=0)
                for key, entry in entries.items():
                    self._registry.set_entry(each, key, entry)
        if some:
            asyncio.get_running_loop().call_soon(self._add_present, connections)

    def remove(self, room: str, viewer: str, device: str) -> None:
        for each in self._subscriptions.of(viewer).copy():
            if (
                each.room == room
                and each.connection
                and _key_in(each.connection) == DEVICE + device
            ):
                each.subscriber.on_removed(room, replaced())
