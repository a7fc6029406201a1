"""Evens the nodes out, by closing sockets whose clients will be back before anybody can tell."""

import asyncio
import logging
import time
from operator import attrgetter
from time import monotonic
from typing import cast

from presence_ws import metrics
from presence_ws.endpoints.hub import Hub
from presence_ws.endpoints.viewer_socket import ViewerSocket
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.request import JoinRequest
from presence_ws.presence.balance import Balance, mean_of
from presence_ws.presence.nodes import NodeDirectory
from presence_ws.presence.store import RENEWALS_PER_LEASE
from presence_ws.presence.subscriptions import Subscription
from presence_ws.presence.sync import Sync
from presence_ws.transport.websocket import WebSocketConnection, WebSocketContext

log = logging.getLogger(__name__)

# Seconds in which a page is back. Older scripts wait up to 1.5, a hidden tab's timer may be 1 late,
# and then comes the handshake.
BACK_WITHIN = 3.0
# Sockets looked at in one step, and the seconds between two steps.
STEP, STEP_GAP = 100, 0.2
# Seconds for which a client has been silent, so that no message of its is likely to be under way.
SILENT_FOR = 0.5
# Seconds that a token must still have, since a client may have no way to get another.
TOKEN_LEFT = 30
MOVED = 1012, "moved"


def can_return(identity: Identity, request: JoinRequest) -> bool:
    """As the same viewer. An anonymous token might have expired, and its socket would not know."""
    return identity.is_user or (request.guest is not None and request.token is None)


class Mover:
    def __init__(
        self, hub: Hub, sync: Sync, websockets: WebSocketContext, nodes: NodeDirectory
    ) -> None:
        self._hub, self._sync, self._websockets, self._nodes = hub, sync, websockets, nodes
        renewal = hub.settings.lease / RENEWALS_PER_LEASE
        self._balance = Balance(nodes.id, settling=BACK_WITHIN + renewal)

    async def run(self) -> None:
        settings, moved = self._hub.settings, 0
        if settings.no_rebalance or settings.grace < BACK_WITHIN:
            return
        while True:
            loads = await self._nodes.next_loads()
            if wanted := self._balance.to_move(monotonic(), loads):
                count = await self._move(wanted)
                self._balance.on_moved(monotonic(), count)
                moved += count
            if moved and not self._balance.is_under_way:
                log.info(
                    "Moved %d sockets to even out the nodes; this one has %d, and the mean is %d",
                    moved,
                    loads[self._nodes.id].sockets,
                    mean_of(loads),
                )
                moved = 0

    async def _move(self, wanted: int) -> int:
        sockets = self._websockets.open_connections()
        # Oldest first, so that one that the balancer sends straight back is the last to go again.
        waiting = [each for each in sockets if each.movable_since is not None]
        waiting.sort(key=attrgetter("movable_since"), reverse=True)
        moved = 0
        while waiting and moved < wanted and await self._is_safe():
            for socket in reversed(waiting[-STEP:]):
                if moved < wanted and self._may_move(socket):
                    # With no error message, which a page would be told of.
                    socket.close(*MOVED)
                    metrics.MOVED.inc()
                    moved += 1
            del waiting[-STEP:]
            await asyncio.sleep(STEP_GAP)
        return moved

    async def _is_safe(self) -> bool:
        """Every Redis must answer now: one that has just frozen still counts as healthy."""
        groups = self._sync.groups
        await asyncio.gather(*(group.catch_up() for group in groups))
        if any(group.trust.is_stale for group in groups):
            return False
        return self._balance.room_in(await self._nodes.loads()) > 0

    def _may_move(self, socket: WebSocketConnection) -> bool:
        wheel = self._websockets.wheel
        if not socket.writable or wheel.tick - socket.last_heard_tick < wheel.ticks(SILENT_FOR):
            return False
        page = cast(ViewerSocket, socket.handler)
        identity = page.who()
        if identity.claims and identity.claims.expires < time.time() + TOKEN_LEFT:
            return False
        limits, _ = self._hub.admission.limits_of(identity)
        if page.client and limits.is_crowded(page.client):
            return False
        return not page.waiting_size() and all(map(self._would_not_show, page.subscriptions))

    def _would_not_show(self, subscription: Subscription) -> bool:
        """Whether Redis would have the same of this viewer during a reconnect, and after it."""
        connection = subscription.connection
        if connection is None:
            return True
        # In a browser with a user and a guest, one takes the other's place with no grace period.
        if connection.covers or connection.is_covered or not connection.has_grace:
            return False
        if not connection.entries:
            return True
        policy = self._hub.policies.get(connection.room)
        if policy and policy.devices and not connection.browser:
            return False  # It would come back as another device.
        # Its `info` and `state` would become newer than those of the user's other pages.
        return len(self._hub.registry.connections(connection.room, connection.viewer)) == 1
