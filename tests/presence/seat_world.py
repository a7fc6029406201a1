"""Viewers, nodes and faults around one room that has a policy, and what must hold.

After every call that reaches Redis:

- the room has no more viewers than seats, but for those whom an old snapshot brought back;
- nobody is in it, or in an event, who was never let in;
- a viewer with a socket is never told that the room is full, unless their node has been silent.

`settle` heals every fault. Then the room has exactly those who were not closed, each user is on
one device, and a free seat goes to whoever asks.
"""

import copy
from dataclasses import dataclass

from presence_ws.features.policies.held_devices import Device

from presence_ws.core.ids import is_guest
from presence_ws.core.policies import Policy
from presence_ws.features.policies.follower import ShardPolicies
from presence_ws.features.policies.seat_queue import SeatRequest, Verdict
from presence_ws.features.policies.store import set_policy
from tests.presence.harness import GRACE, LEASE, RENEWAL, ROOMS, TIMEOUT, ManualNode, names

ROOM, POLICY = ROOMS[0], Policy(capacity=2, devices=1)
*VIEWERS, LATECOMER = [*names("user", 2), *names("guest:g", 4)]


class SeatNode(ManualNode):
    def __init__(self, harness):
        super().__init__(harness)
        self.policies = ShardPolicies({}, GRACE / 1000)
        self.answered_at = harness.now
        self.was_silent = False

    def has_work(self):
        return self.lease.has_work() or self.policies.waiting()


@dataclass(eq=False)
class SeatedSocket:
    node: SeatNode
    viewer: str
    device: str
    by_beat: bool = False

    @property
    def held_device(self):
        return None if is_guest(self.viewer) else Device(ROOM, self.viewer, self.device)


class SeatWorld:
    def __init__(self, harness):
        self.harness = harness
        self.nodes = []
        self.sockets = []
        self.late = []
        self._admitted = set()
        self._ghosts = set()
        self._snapshot = None

    async def open(self):
        await set_policy(self.harness.store, ROOM, POLICY)
        for _ in range(2):
            await self.start()

    # Viewers, as the hub treats them.

    def arrive(self, connection):
        node, viewer = connection.node, connection.viewer
        device = connection.held_device and connection.device

        def on_verdict(verdict):
            seat, now = (ROOM, viewer), self.harness.now / 1000
            is_known = self._sockets(viewer, node) or node.policies.seats.is_in_grace(seat, now)
            if verdict is Verdict.GRANTED or (verdict is Verdict.UNKNOWN and is_known):
                self._enter(connection)
            elif verdict is Verdict.FULL and self._has_arrived(viewer, node):
                self._expect_silence(node)

        request = SeatRequest(ROOM, viewer, None, device, by_beat=connection.by_beat)
        node.policies.seats.ask(request, on_verdict)

    def _sockets(self, viewer, node):
        return [each for each in self.sockets if (each.viewer, each.node) == (viewer, node)]

    def _has_arrived(self, viewer, node):
        return self._sockets(viewer, node) and node.registry.is_sent(ROOM, viewer)

    def _expect_silence(self, node):
        assert node.was_silent, "somebody lost their seat"

    def _enter(self, connection):
        node, now = connection.node, self.harness.now
        self._admitted.add(connection.viewer)
        node.policies.seats.forget_leave((ROOM, connection.viewer))
        if connection.by_beat:
            node.beat(ROOM, connection.viewer)
            if connection.held_device:
                node.policies.devices.beat(connection.held_device, now, TIMEOUT, is_new=True)
            return
        node.join(ROOM, connection.viewer)
        self.sockets.append(connection)
        if connection.held_device:
            node.policies.devices.connect(connection.held_device, now, is_new=True)

    def leave(self, socket):
        node = socket.node
        self.sockets.remove(socket)
        node.leave(ROOM, socket.viewer)
        if not self._sockets(socket.viewer, node):
            node.policies.seats.note_leave((ROOM, socket.viewer), self.harness.now / 1000)
        if socket.held_device:
            node.policies.devices.disconnect(socket.held_device)

    def _remove(self, node, removed):
        for socket in self._sockets(removed.viewer, node):
            if not removed.device:
                self._expect_silence(node)
            if removed.device in ("", socket.device):
                self.leave(socket)
        if not removed.device:
            node.registry.expire_now(ROOM, removed.viewer)
            node.policies.seats.forget_leave((ROOM, removed.viewer))

    # Nodes

    async def start(self):
        self.nodes.append(node := SeatNode(self.harness))
        await self.sync(node)
        return node

    async def restart(self, node):
        """Its viewers come back through its successor, and must get in."""
        await self.sync()
        await self.wait(3 * RENEWAL)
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

    async def call(self, node, fate="answered"):
        request = node.request(renew_only=fate == "only renews")
        is_busy = fate == "only renews" or node.lease.refilling
        node.policies.add_to(request, self.harness.now, hold_back=is_busy)
        if fate == "late":
            self.late.append((node, copy.deepcopy(request)))
        reply = None if fate in ("lost", "late") else await self._deliver(node, request)
        # After a loss, the others wait for a node's viewers for two renewals.
        node.was_silent |= self.harness.now - node.answered_at >= 2 * RENEWAL
        if reply is None or fate == "reply lost":
            node.policies.on_failure()
            return None
        if fate == "answered":
            node.answered_at = self.harness.now
        was_applied = reply["lease"] == node.lease.name
        new_epoch = node.lease.on_reply(reply).new_epoch
        news = node.policies.on_reply(
            reply, self.harness.now / 1000, was_applied=was_applied, new_epoch=new_epoch
        )
        for removed in news.removed:
            self._remove(node, removed)
        node.policies.seats.announce_verdicts()
        return reply

    async def sync(self, *nodes):
        for node in nodes or self.nodes:
            for _ in range(200):
                if (await self.call(node))["due"] and not node.has_work():
                    break
            else:
                raise AssertionError("a node never catches up")

    async def deliver_late(self, index):
        await self._deliver(*self.late.pop(index))

    async def wait(self, duration, fates=None):
        for passed in range(0, duration, RENEWAL):
            self.harness.now += min(RENEWAL, duration - passed)
            for node in self.nodes:
                fate = (fates or {}).get(node, "answered")
                await (self.sync(node) if fate == "answered" else self.call(node, fate))

    async def outage(self, duration):
        self.harness.now += duration
        for node in self.nodes:
            node.answered_at += duration
            node.policies.on_outage()

    # Redis

    async def flush(self):
        await self.harness.replace()

    async def snapshot(self):
        state = await self.harness.state()
        reserved = await self.harness.redis("ZRANGE", f"reserved:{ROOM}", 0, -1)
        seated = {viewer for _, viewer in state.present} | {name.decode() for name in reserved}
        self._snapshot = await self.harness.dump(), seated

    async def fail_over(self):
        """To a replica that is as old as the snapshot, or else has everything."""
        if self._snapshot:
            dump, seated = self._snapshot
            self._ghosts |= seated - {socket.viewer for socket in self.sockets}
            await self.harness.replace(dump)
        await self.harness.change_server()

    # Checks

    async def _deliver(self, node, request):
        reply = await node.send(request)
        state = await self.harness.state()
        present = {viewer for _, viewer in state.present}
        assert present | {each.viewer for each in state.events if each.viewer} <= self._admitted
        assert len(present - self._ghosts) <= POLICY.capacity, f"overfull: {present}"
        return reply

    async def settle(self):
        while self.late:
            await self.deliver_late(0)
        await self.wait(TIMEOUT + 2 * LEASE)
        watching = {socket.viewer for socket in self.sockets}
        assert {viewer for _, viewer in (await self.harness.state()).present} == watching
        devices = {socket.held_device for socket in self.sockets} - {None}
        assert len(devices) == len({device.viewer for device in devices})
        assert all(node.policies.copy.policies == {ROOM: POLICY} for node in self.nodes)

        self.arrive(latecomer := SeatedSocket(self.nodes[0], LATECOMER, ""))
        await self.sync()
        assert (latecomer in self.sockets) == (len(watching) < POLICY.capacity)
