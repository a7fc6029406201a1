"""Applies kicks and bans to this node's subscriptions and heartbeats."""

import math
from collections import OrderedDict
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from presence_ws.core.bans import EVERYWHERE, Bans
from presence_ws.core.errors import Refusal
from presence_ws.core.registry import Registry
from presence_ws.hub.subscriptions import SubscriptionIndex

MAX_KICKS_REMEMBERED = 10_000


class _UndeliveredKick(NamedTuple):
    ends: float
    was_beating_here: bool


def _kicked() -> Refusal:
    return Refusal("kicked", "you were removed from the room")


class Moderation:
    def __init__(
        self,
        subscriptions: SubscriptionIndex,
        registry: Registry,
        timeout: float,
        now: Callable[[], int],
    ) -> None:
        """`now` gives milliseconds on Redis's clock, by which bans end."""
        self._subscriptions = subscriptions
        self._registry = registry
        self._timeout = timeout
        self._now = now
        self._bans = Bans()
        # By viewer and room. A viewer without a socket learns of a kick at their next heartbeat.
        self._undelivered: OrderedDict[tuple[str, str], _UndeliveredKick] = OrderedDict()

    def on_kick(self, viewer: str, room: str | None) -> None:
        self._remember(viewer, room or EVERYWHERE, was_beating_here=False)
        for name in self._remove(viewer, room):
            self._remember(viewer, name, was_beating_here=True)

    def on_bans(self, viewer: str, ends_by_room: dict[str, int]) -> None:
        now = self._now()
        self._bans.replace(viewer, ends_by_room, now)
        for room, end in ends_by_room.items():
            if end > now:
                self._remove(viewer, None if room == EVERYWHERE else room)

    def check_ban(self, room: str, viewer: str) -> None:
        end = self._bans.end(viewer, room)
        if end and (left := end - self._now()) > 0:
            raise Refusal("banned", f"you are banned for {math.ceil(left / 1000)} more seconds")

    def check_kick(self, room: str, viewer: str, resume: bool) -> None:
        """Refuse, once, a heartbeat that continues a visit from before a kick. A new one passes."""
        if not self._undelivered:
            return
        kicks = [self._undelivered.pop((viewer, place), None) for place in (room, EVERYWHERE)]
        now = monotonic()
        if any(kick and kick.ends > now and (resume or kick.was_beating_here) for kick in kicks):
            raise _kicked()

    def _remember(self, viewer: str, room: str, *, was_beating_here: bool) -> None:
        ends = monotonic() + self._timeout
        self._undelivered[viewer, room] = _UndeliveredKick(ends, was_beating_here)
        if len(self._undelivered) > MAX_KICKS_REMEMBERED:
            self._undelivered.popitem(last=False)

    def _remove(self, viewer: str, room: str | None) -> list[str]:
        """Returns the rooms in which the viewer was sending heartbeats to this node."""
        beating = [name for name in self._registry.beating(viewer) if room in (None, name)]
        for name in beating:
            self._registry.expire_now(name, viewer)
        for subscription in tuple(self._subscriptions.of(viewer)):
            name = subscription.topic.name
            if room in (None, name):
                self._registry.expire_now(name, viewer)
                banned = self._bans.end(viewer, name) > self._now()
                reason = Refusal("banned", "you were banned") if banned else _kicked()
                subscription.subscriber.on_removed(subscription, reason)
        return beating
