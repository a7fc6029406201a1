"""Viewers, nodes and faults around one room that has a policy, and what must hold.

After every call that reaches Redis:

- the room has no more viewers than seats, but for those whom an old snapshot brought back;
- nobody is in it, or in an event, who was never let in;
- a viewer with a socket is never told that the room is full, unless their node has been silent.

`settle` heals every fault. Then the room has exactly those who were not closed, each user is on
one device, and a free seat goes to whoever asks.
"""

import copy
from contextlib import suppress
from dataclasses import dataclass

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import is_guest
from presence_ws.core.policies import NO_POLICY, Policy
from presence_ws.features.policies import seats
from presence_ws.features.policies.devices import Devices
from presence_ws.features.policies.follower import Policies
from presence_ws.features.policies.seat_queue import SeatRequest, Verdict
from presence_ws.features.policies.seats import HOST, Seats
from presence_ws.features.policies.store import change_policy
from presence_ws.presence import group_sync
from presence_ws.presence.beats import Beat
from presence_ws.presence.subscriptions import SubscriptionIndex
from tests.presence.harness import LEASE, RENEWAL, ROOMS, SHARD, TIMEOUT, ManualNode, names

ROOM, POLICY = ROOMS[0], Policy(capacity=2, devices=1)
*VIEWERS, LATECOMER = [*names("user", 2), *names("guest:g", 4)]


class SeatNode(ManualNode):
    def __init__(self, harness):
        super().__init__(harness)
        self.subscriptions = SubscriptionIndex()
        self.policies = Policies(self.engine)
        self.devices = Devices(self.subscriptions, self.policies, self.engine)
        self.seats = Seats(self.subscriptions, self.policies, self.devices, self.engine)
        self.queue = self.seats._queues[self.group]
        self.grants = []  # that have yet to end
        self.answered_at = harness.now
        self.was_silent = False


@dataclass(eq=False)
class SeatedSocket:
    """Also its own subscription and subscriber."""

    node: SeatNode
    viewer: str
    device: str
    by_beat: bool = False
    browser: str | None = None

    room, status, connection, on_removed = ROOM, "online", None, None

    @property
    def subscriber(self):
        return self


class SeatWorld:
    policy = POLICY
    hosts = frozenset()

    def __init__(self, harness, monkeypatch):
        self.harness = harness
        for module in (group_sync, seats):
            monkeypatch.setattr(module, "monotonic", lambda: harness.now / 1000)
        self.nodes = []
        self.sockets = []
        self.late = []
        self._admitted = set()
        self._ghosts = set()
        self._snapshot = None
        self._last_event = 0

    async def open(self):
        await self.set_policy(self.policy)
        for _ in range(2):
            await self.start()

    async def set_policy(self, policy):
        await change_policy(self.harness.store, ROOM, policy._asdict(), NO_POLICY)

    # Viewers, as the hub treats them.

    def arrive(self, socket):
        node, viewer = socket.node, socket.viewer
        device = None if is_guest(viewer) else socket.device
        request = SeatRequest(ROOM, viewer, None, device, by_beat=socket.by_beat)

        def on_verdict(verdict):
            fits = verdict is Verdict.UNKNOWN and node.seats._is_known_to_fit(ROOM, viewer)
            if verdict is Verdict.GRANTED or fits:
                node.grants.append(request)
                self._enter(socket)
            elif verdict is Verdict.FULL and self._has_arrived(viewer, node):
                self._expect_silence(node)

        node.queue.ask(request, on_verdict)

    def _has_arrived(self, viewer, node):
        return node.subscriptions.of(viewer) and node.registry.is_sent(ROOM, viewer)

    def _expect_silence(self, node):
        assert node.was_silent, "somebody lost their seat"

    def _enter(self, socket):
        node, viewer = socket.node, socket.viewer
        self._admitted.add(viewer)
        entries = node.devices.entries_for(ROOM, viewer, socket.device, is_new=True)
        entries = entries | HOST if viewer in self.hosts else entries or None
        if socket.by_beat:
            node.registry.beats.add(Beat(ROOM, viewer, "", "online", entries=entries))
            return
        socket.connection = node.registry.connect(ROOM, viewer, "online", socket.browser, entries)
        socket.on_removed = lambda room, refusal: self._remove(socket, refusal)
        node.subscriptions.add(socket)
        self.sockets.append(socket)

    def leave(self, socket):
        self.sockets.remove(socket)
        socket.node.subscriptions.remove(socket)
        socket.node.devices.disconnect(socket.connection)
        socket.node.registry.disconnect(socket.connection)

    def _remove(self, socket, refusal):
        if refusal.code != "replaced":
            self._expect_silence(socket.node)
        self.leave(socket)

    # Nodes

    async def start(self):
        self.nodes.append(node := SeatNode(self.harness))
        await self.sync(node)
        return node

    async def restart(self, node):
        """Its viewers come back through its successor, and must get in."""
        await self.sync()
        await self.wait(3 * RENEWAL)
        await self.replace(node)

    async def replace(self, node):
        returning = [socket for socket in self.sockets if socket.node is node]
        self.sockets = [socket for socket in self.sockets if socket.node is not node]
        self.nodes.remove(node)
        successor = await self.start()
        for viewer in VIEWERS:
            if viewer not in {socket.viewer for socket in returning}:
                self.arrive(SeatedSocket(successor, viewer, "phone"))
        await self.sync()
        for socket in returning:
            self.arrive(SeatedSocket(successor, socket.viewer, socket.device))
        await self.sync()
        assert {each.viewer for each in returning} <= {each.viewer for each in self.sockets}
        return successor

    async def call(self, node, fate="answered"):
        async def carry(request, shard):
            if fate == "late":
                self.late.append((node, copy.deepcopy(request)))
            reply = None if fate in ("lost", "late") else await self._deliver(node, request)
            if reply is None or fate == "reply lost":
                raise StoreUnavailable(fate)
            return reply

        # After a loss, the others wait for a node's viewers for two renewals.
        node.was_silent |= self.harness.now - node.answered_at >= 2 * RENEWAL
        with suppress(StoreUnavailable):
            if fate != "frozen":
                await node.call_group(node.group, carry=carry, renew_only=fate == "only renews")
        if fate == "answered":
            node.answered_at = self.harness.now

    async def sync(self, *nodes):
        for node in nodes or self.nodes:
            for _ in range(200):
                await self.call(node)
                if not node.has_work():
                    break
            else:
                raise AssertionError("a node never catches up")

    async def deliver_late(self, index):
        await self._deliver(*self.late.pop(index))

    async def wait(self, duration, fates=None):
        for passed in range(0, duration, RENEWAL):
            self.harness.now += min(RENEWAL, duration - passed)
            for node in self.nodes:
                while node.grants:
                    node.seats._end_grant(node.grants.pop())
                fate = (fates or {}).get(node, "answered")
                await (self.sync(node) if fate == "answered" else self.call(node, fate))

    async def outage(self, duration):
        for node in self.nodes:
            await self.call(node, "lost")
            node.answered_at += duration
        await self.wait(duration, dict.fromkeys(self.nodes, "lost"))

    # Redis

    async def flush(self):
        await self.harness.replace()
        self._last_event = 0

    async def seated(self):
        """Those for whom a seat is reserved too."""
        keys = (f"room:{ROOM}", f"reserved:{ROOM}")
        return {n.decode() for key in keys for n in await self.harness.redis("ZRANGE", key, 0, -1)}

    async def snapshot(self):
        self._snapshot = await self.harness.dump(self.harness.home_of(SHARD)), await self.seated()

    async def fail_over(self):
        """To a replica that is as old as the snapshot, or else has everything."""
        if self._snapshot:
            dump, seated = self._snapshot
            self._ghosts |= seated - {socket.viewer for socket in self.sockets}
            await self.harness.replace(dump)
            self._last_event = 0
        await self.harness.change_server()

    # Checks

    async def _deliver(self, node, request):
        reply = await node.send(request)
        state = await self.harness.state({SHARD: self._last_event})
        self._last_event = max(self._last_event, state.last_event)
        present = {viewer for _, viewer in state.present}
        before_entry = ("viewer.queued", "figures.alias")
        named = {each.viewer for each in state.events if each.type not in before_entry}
        assert present | named - {None} <= self._admitted
        inside = present - self._ghosts - self.hosts
        assert len(inside) <= self.policy.capacity, f"overfull: {present}"
        return reply

    async def settle(self):
        while self.late:
            await self.deliver_late(0)
        await self.wait(TIMEOUT + 2 * LEASE)
        watching = {socket.viewer for socket in self.sockets}
        assert {viewer for _, viewer in (await self.harness.state()).present} == watching
        devices = {(s.viewer, s.device) for s in self.sockets if not is_guest(s.viewer)}
        assert len(devices) == len({viewer for viewer, _ in devices})
        assert all(node.policies.by_room == {ROOM: POLICY} for node in self.nodes)

        self.arrive(latecomer := SeatedSocket(self.nodes[0], LATECOMER, ""))
        await self.sync()
        assert (latecomer in self.sockets) == (len(watching) < POLICY.capacity)
