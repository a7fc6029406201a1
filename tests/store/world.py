"""Viewers, nodes and faults around one real shard, and what a plain model says must hold.

The model knows nothing of holds, batches or sequence numbers. It knows who is watching, and when
Redis last heard from each node. After every call that reaches Redis it checks that:

- nobody is missing who is owed their place: a viewer whom Redis has acknowledged is owed it until
  they leave and the grace period is over, or their node has been silent for a lease;
- after Redis lost data, a reply that lacks such a viewer is marked stale;
- events alternate, have new ids, and replay to exactly what Redis holds;
- no increment has counted twice;
- the room that lists its members keeps the promises in member_model.py.

`settle` heals every fault, and then Redis must equal the truth.
"""

import copy
import math
from collections import Counter
from dataclasses import dataclass

from tests.store.harness import DAY, GRACE, LEASE, MEMBER_ROOM, RENEWAL, ROOMS, TIMEOUT, ManualNode
from tests.store.listener import EventChecker
from tests.store.member_model import Least, MemberChecker

FATES = ("answered", "lost", "only renews", "reply lost", "late")
MOST_LIKES = 20


class ModelNode(ManualNode):
    def __init__(self, harness, *, keeps_lists):
        super().__init__(harness, keeps_lists=keeps_lists)
        self.keeps_lists = self.registry.member_rooms.shows(MEMBER_ROOM)
        self.trusted_until = math.inf
        self.recovering = False
        self.draining = False
        self.in_doubt = False


@dataclass(eq=False)
class Socket:
    node: ModelNode
    room: str
    viewer: str
    status: str
    owed: str | None = None  # the least status that Redis must show
    grace_ends: float = math.inf
    least: Least | None = None  # of a member

    @property
    def pair(self):
        return self.room, self.viewer


class World:
    def __init__(self, harness):
        self.harness = harness
        self.nodes = []
        self.sockets = []  # open ones
        self.closed = []  # those that are still owed something
        self.beaters = {}  # (room, viewer, tab) -> status, for HTTP viewers who keep beating
        self.late = []
        self.events = []
        self._listener = EventChecker()
        self._members = MemberChecker(harness)
        self._event_ids = set()
        self._snapshot = None
        # Time during which Redis was being called. An outage costs nobody their lease.
        self._clock = 0
        self._called = harness.now
        self._beats_owed = {}  # (room, viewer, tab) -> until when
        self._beats_waiting = []
        # A kick or a goodbye may overtake a later visit, so these pairs lose their waits.
        self._dismissed = set()
        self._closed_tabs = set()
        self._likes = 0
        self._likes_are_safe = True
        self._loss_unnoticed = False
        self._reset_expected = False

    # Viewers

    def join(self, node, room, viewer, status="online"):
        socket, info = Socket(node, room, viewer, status), None
        if node.registry.member_rooms.lists(room, viewer):
            number, info = self._members.write()
            socket.least = Least(info=number)
        self._note_holder(node, viewer)
        node.join(room, viewer, status, info)
        self.sockets.append(socket)
        return socket

    def _note_holder(self, node, viewer):
        if not node.keeps_lists:
            self._members.unknown_status.add(viewer)

    def set_state(self, socket):
        socket.least.state, state = self._members.write()
        assert socket.node.registry.set_state(*socket.pair, state)

    def leave(self, socket):
        socket.node.leave(*socket.pair, socket.status)
        self.sockets.remove(socket)
        if not socket.node.recovering:
            self.closed.append(socket)
            if not socket.node.draining:
                socket.grace_ends = self._clock + GRACE
                socket.owed = socket.owed and "away"

    def reload(self, socket, node):
        self.leave(socket)
        return self.join(node, *socket.pair, socket.status)

    def switch_status(self, socket):
        before, socket.status = socket.status, "away" if socket.status == "online" else "online"
        socket.node.registry.change_status(*socket.pair, before, socket.status)
        socket.owed = socket.owed and "away"

    def beat(self, node, room, viewer, status="online", tab=""):
        """As a page does, a tab takes a new id after its goodbye."""
        while (room, viewer, tab) in self._closed_tabs:
            tab += "-"
        self._note_holder(node, viewer)
        node.beat(room, viewer, status, tab)
        beater = room, viewer, tab
        if status != "offline":
            self.beaters[beater] = status
            self._beats_waiting.append((node, beater, self.harness.now + TIMEOUT))
            return
        self.beaters.pop(beater, None)
        if tab:
            self._closed_tabs.add(beater)
        else:
            self._dismissed.add((room, viewer))

    def stop_beating(self, room, viewer):
        self.beaters = {key: s for key, s in self.beaters.items() if key[:2] != (room, viewer)}

    def kick(self, room, viewer):
        self._dismissed.add((room, viewer))
        self.stop_beating(room, viewer)
        for socket in [s for s in self.sockets if s.pair == (room, viewer)]:
            self.leave(socket)
        for node in self.nodes:
            node.registry.expire_now(room, viewer)

    def like(self, node):
        """Each like is a digit of its own in base 4, so the sum shows how often each counted."""
        if self._likes < MOST_LIKES:
            node.registry.add_to_counter(ROOMS[0], "likes", 4**self._likes)
            self._likes += 1

    # Nodes

    async def start(self, *, keeps_lists=True):
        self.nodes.append(node := ModelNode(self.harness, keeps_lists=keeps_lists))
        await self.call(node)
        return node

    def kill(self, node):
        self.nodes.remove(node)
        self._likes_are_safe &= not node.lease.has_work()
        self.closed += [socket for socket in self.sockets if socket.node is node]
        self.sockets = [socket for socket in self.sockets if socket.node is not node]

    def begin_drain(self, node):
        node.draining = True
        node.registry.stop_releasing()

    async def call(self, node, fate="answered"):
        request = node.request(read=ROOMS, renew_only=fate == "only renews")
        if node.keeps_lists:
            request["windows"] = [(MEMBER_ROOM, 10)]
        if fate == "late":
            self.late.append((node, copy.deepcopy(request)))
        if fate in ("lost", "reply lost", "late"):
            node.in_doubt = True
        if fate in ("lost", "late"):
            return None
        reply, state = await self._deliver(node, request)
        node.trusted_until = self._clock + (2 * RENEWAL if node.recovering else LEASE)
        if fate == "reply lost":
            return None
        if node.lease.on_reply(reply).lease_lost and node.in_doubt:
            self._likes_are_safe = False
        node.in_doubt = False
        if not (reply["recovering"] or node.lease.refilling or self._loss_unnoticed):
            self._check_nobody_is_missing(state, after_loss=True)
        if not node.lease.has_work():
            self._acknowledge(node)
        return reply

    async def sync(self, *nodes):
        for node in nodes or self.nodes:
            for _ in range(200):
                reply = await self.call(node)
                if not node.lease.has_work() and reply["due"]:
                    break
            else:
                raise AssertionError("a node never catches up")
        return reply

    async def deliver_late(self, index=0):
        await self._deliver(*self.late.pop(index))

    # Time

    async def wait(self, duration, fates=None):
        """Each node calls once a renewal. `fates` says what becomes of some nodes' calls."""
        for passed in range(0, duration, RENEWAL):
            self.harness.now += min(RENEWAL, duration - passed)
            for node in self.nodes:
                await self.call(node, (fates or {}).get(node, "answered"))

    def outage(self, duration):
        self.harness.now += duration

    # Redis

    async def flush(self):
        await self.harness.replace()
        self._lose_data(EventChecker())

    async def snapshot(self):
        self._snapshot = await self.harness.dump(), copy.deepcopy(self._listener)

    async def roll_back(self, *, noticed=True):
        """Unnoticed, the server is the same one as before: only recovery is promised then."""
        if self._snapshot is None:
            return
        dump, listener = self._snapshot
        await self.harness.replace(dump)
        self._lose_data(copy.deepcopy(listener))
        if noticed:
            await self.harness.change_server()
        else:
            self._event_ids.clear()
            self._reset_expected = False
            for socket in self.sockets:
                socket.owed = None

    def _lose_data(self, listener):
        self._listener = listener
        self._members.on_loss()
        self._likes_are_safe = False
        self._loss_unnoticed = self._reset_expected = True
        self.closed.clear()
        self._beats_owed.clear()
        self._beats_waiting.clear()
        for node in self.nodes:
            node.recovering = True
            node.trusted_until = min(node.trusted_until, self._clock + 2 * RENEWAL)

    # Checks

    async def settle(self):
        """Heal everything, wait for the longest timer, and compare Redis with the truth."""
        for node in [node for node in self.nodes if node.draining]:
            self.kill(node)
        outages = any(node.recovering for node in self.nodes)
        if not self.nodes:
            await self.start()
        while self.late:
            await self.deliver_late()
        for _ in range(TIMEOUT // RENEWAL + 2):
            for (room, viewer, tab), status in self.beaters.items():
                self.beat(self.nodes[0], room, viewer, status, tab)
            reply = await self.sync()
            self.harness.now += RENEWAL
        assert not reply["recovering"]
        assert not (outages and self._reset_expected), "data was lost and no event said so"
        self._reset_expected = False

        state = await self.harness.state(self._listener.last)
        watching = [(*s.pair, s.status) for s in self.sockets]
        watching += [(*beater[:2], status) for beater, status in self.beaters.items()]
        assert state.present == {(room, viewer) for room, viewer, _ in watching}
        away = {viewer: "away" for _, viewer, _ in watching}
        online = {viewer: status for _, viewer, status in watching if status == "online"}
        assert state.statuses == away | online
        assert state.connections == Counter(socket.room for socket in self.sockets)
        if any(node.keeps_lists for node in self.nodes):
            self._members.check_statuses(watching)
        if self._likes_are_safe:
            assert _likes(reply) == sum(4**digit for digit in range(self._likes))

    async def check_nothing_is_left(self):
        """Once all have gone and every wait is over, only keys with a bound or an expiry stay."""
        for socket in list(self.sockets):
            self.leave(socket)
        self.beaters.clear()
        await self.settle()
        await self.harness.skip(self.harness.store.retention + DAY, *self.nodes)
        for node in self.nodes:
            await node.call(closing=True)
        left = await self.harness.keys() - {"meta", "changed", "events"}
        assert not [key for key in left if await self.harness.redis("PTTL", key) < 0]

    async def _deliver(self, node, request):
        self._clock += min(self.harness.now - self._called, RENEWAL)
        self._called = self.harness.now
        for socket in self.sockets + self.closed:
            if self._clock >= min(socket.node.trusted_until, socket.grace_ends):
                socket.owed = None
        self.closed = [s for s in self.closed if s.owed and s.pair not in self._dismissed]

        reply = await node.send(request)
        state = await self.harness.state(self._listener.last)
        if request["epoch"] not in ("", state.epoch):
            self._loss_unnoticed = False
        self._check_events(state)
        self._check_nobody_is_missing(state)
        self._members.check_reply(reply, state)
        assert state.counts == Counter(room for room, _ in state.present)
        assert state.site_connections == sum(state.connections.values())
        for room, count, recent, total, _ in reply["rooms"]:
            assert count == state.counts.get(room, 0) <= min(recent, int(total))
        likes = _likes(reply)
        assert likes < 4**self._likes, "a like counted twice"
        assert all(likes >> 2 * n & 3 <= 1 for n in range(self._likes)), "a like counted twice"
        return reply, state

    def _check_events(self, state):
        owed = {s.pair for s in self.sockets + self.closed if s.owed} - self._dismissed
        for event in state.events:
            assert event.id not in self._event_ids, f"an id is used again: {event}"
            self._event_ids.add(event.id)
            self._listener.hear(event)
            self._members.on_event(event)
            if event.type == "presence.reset":
                self._reset_expected = False
            elif event.type == "viewer.left":
                assert (event.room, event.viewer) not in owed, f"a false departure: {event}"
            elif event.type == "viewer.offline":
                assert event.viewer not in {v for _, v in owed}, f"a false departure: {event}"
        self.events += state.events
        assert self._listener.present == state.present
        assert self._listener.statuses == state.statuses
        assert self._listener.occupied == set(state.counts)

    def _check_nobody_is_missing(self, state, *, after_loss=False):
        for socket in self.sockets + self.closed:
            if socket.owed and (after_loss or not socket.node.recovering):
                assert socket.pair in state.present, f"missing: {socket}"
                assert state.statuses.get(socket.viewer) in ("online", socket.owed), socket
        for beater, until in self._beats_owed.items():
            pair, has_left = beater[:2], beater in self._closed_tabs
            if self.harness.now < until and pair not in self._dismissed and not has_left:
                assert pair in state.present, f"missing: {pair}, who beats"
                assert pair[1] in state.statuses, f"offline: {pair}, who beats"

    def _acknowledge(self, node):
        node.recovering = False
        node.trusted_until = self._clock + LEASE
        for socket in self.sockets:
            if socket.node is node:
                socket.owed = socket.status
                self._members.check_acknowledged(socket)
        for sender, beater, until in self._beats_waiting:
            if sender is node:
                self._beats_owed[beater] = max(until, self._beats_owed.get(beater, 0))
        self._beats_waiting = [beat for beat in self._beats_waiting if beat[0] is not node]


def _likes(reply):
    [counters] = [row[4] for row in reply["rooms"] if row[0] == ROOMS[0]]
    return int(counters.get("likes", 0))
