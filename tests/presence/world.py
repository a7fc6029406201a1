"""Viewers, nodes and faults around real shards, and what a plain model says must hold.

After every call that reaches Redis, the promises of group_model.py and member_model.py hold, and no
increment has counted twice. `settle` heals every fault, and then Redis must equal the truth, and
each room must agree with the site.

The guest's browser may have users in it too. While it does, the guest is owed nothing, and must not
count wherever a user signed in beside them.
"""

import copy
import math
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import NO_ROOM
from presence_ws.presence.entries import rooms_in
from tests.presence.group_model import Claim, GroupModel
from tests.presence.harness import DAY, RENEWAL, TIMEOUT, VIEWERS, ManualNode
from tests.presence.member_model import WINDOW, Least, MemberChecker

FATES = ("answered", "lost", "only renews", "reply lost", "late", "frozen")
MOST_LIKES = 20
GUEST = VIEWERS[2]
BROWSER_TAB = "browser"  # A user's beats from this tab name the guest.


class ModelNode(ManualNode):
    draining = False


@dataclass(eq=False)
class Socket:
    node: ModelNode
    room: str
    viewer: str
    status: str
    browser: str | None
    connection: object = None
    claims: list = field(default_factory=list)
    least: Least | None = None  # of a member
    missed_the_log: bool = False
    beside: list = field(default_factory=list)  # the guest's claims that were owed as it opened

    @property
    def pair(self):
        return self.room, self.viewer


class World:
    def __init__(self, harness):
        self.harness = harness
        self.groups = [GroupModel(harness, home) for home in harness.groups]
        self.nodes = []
        self.sockets = []  # open ones
        self.beaters = {}  # (room, viewer, tab) -> status, for HTTP viewers who keep beating
        self.late = []
        self.events = []
        self._members = MemberChecker(harness)
        self._beat_claims = {}  # as in `beaters`
        self._closed_tabs = set()
        # A kick or a goodbye may overtake a later visit's beats, so these pairs' are owed nothing.
        self._dismissed = set()
        self._in_browser = set()  # users who have been in the guest's browser since it settled
        self._snapshot_covers = False  # a user was in it at the snapshot
        self._ghost_covers = False  # a rollback has brought that user back, until they expire
        self._renamed = set()  # viewers whose leaving may have been a sign-in or a sign-out
        # By a place and a viewer, when each node last held them. None is what only Redis can tell.
        self._left_at = defaultdict(dict)
        self._roomless = set()  # viewers who have been on the site in no room
        self._in_doubt = set()  # a node and a group whose last call had no answer
        self._likes = 0
        self._likes_are_safe = True
        self._dates_are_safe = True  # until data, a node or a lease is lost

    @property
    def _unsure(self):
        return {GUEST} if self._in_browser else set()

    def _group_of(self, place, viewer=None):
        return next(group for group in self.groups if group.has(place, viewer))

    def _claim(self, node, room, viewer, status):
        if room == NO_ROOM:
            self._roomless.add(viewer)
        claims = [Claim(node, place, viewer, status) for place in dict.fromkeys((room, NO_ROOM))]
        for claim in claims:
            self._group_of(claim.place, viewer).claims.append(claim)
        return claims

    def _give_up(self, claims):
        for claim in claims:
            claim.is_open, claim.owed = False, None

    # Viewers

    def join(self, node, room, viewer, status="online", *, in_browser=False):
        browser = GUEST if in_browser and viewer != GUEST else None
        socket, info = Socket(node, room, viewer, status, browser), None
        if node.memberships.entries_for(room, viewer, None):
            number, info = self._members.write()
            socket.least = Least(info=number)
        if browser:
            self._note_sign_in(viewer)
            claims = [c for each in self.sockets if each.viewer == GUEST for c in each.claims]
            socket.beside = [c for c in claims if c.owed and c.place in (room, NO_ROOM)]
        socket.connection = node.join(room, viewer, status, info, browser)
        socket.claims = self._claim(node, room, viewer, status)
        self.sockets.append(socket)
        return socket

    def _note_sign_in(self, user):
        self._in_browser.add(user)
        self._renamed |= {user, GUEST}
        # Whoever follows a user in their browser ends that user's grace period.
        for group in self.groups:
            self._give_up(c for c in group.claims if c.viewer == user and not c.is_open)

    def _pages_in_browser(self):
        """The room and the user of each, and the guest's claims that it must cover."""
        pages = [(*each.pair, each.beside) for each in self.sockets if each.browser]
        return pages + [(*key[:2], []) for key in self.beaters if key[2].startswith(BROWSER_TAB)]

    def set_state(self, socket):
        socket.least.state, state = self._members.write()
        assert socket.node.memberships.set_state(socket.connection, state)

    def leave(self, socket):
        socket.node.registry.disconnect(socket.connection)
        self.sockets.remove(socket)
        ends = self.harness.now + self.harness.grace
        self._note_leave(socket.node, *socket.pair, ends)
        for claim in socket.claims:
            is_recovering = socket.node in self._group_of(claim.place, claim.viewer).recovering
            claim.is_open, claim.owed = False, claim.owed and "away"
            claim.ends = math.inf if socket.node.draining else ends
            if is_recovering or socket.viewer in self._renamed:
                claim.owed = None

    def _note_leave(self, node, room, viewer, at):
        for place in (room, NO_ROOM):
            self._left_at[place, viewer][node] = at

    def reload(self, socket, node):
        self.leave(socket)
        return self.join(node, *socket.pair, socket.status, in_browser=bool(socket.browser))

    def switch_status(self, socket):
        socket.status = "away" if socket.status == "online" else "online"
        socket.node.registry.set_status(socket.connection, socket.status)
        for claim in socket.claims:
            claim.status, claim.owed = socket.status, claim.owed and "away"

    def beat(self, node, room, viewer, status="online", tab=""):
        """As a page does, a tab takes a new id after its goodbye."""
        browser = GUEST if tab.startswith(BROWSER_TAB) else None
        if browser:
            self._note_sign_in(viewer)
        while (room, viewer, tab) in self._closed_tabs:
            tab += "-"
        node.beat(room, viewer, status, tab, browser=browser)
        beater = room, viewer, tab
        if status != "offline":
            self.beaters[beater] = status
            self._note_leave(None, room, viewer, None)
            for claim in self._claim(node, room, viewer, "away"):
                claim.ends = self.harness.now + TIMEOUT
                claim.is_open = (
                    room,
                    viewer,
                ) not in self._dismissed and viewer not in self._renamed
                self._beat_claims.setdefault(beater, []).append(claim)
            return
        self.beaters.pop(beater, None)
        self._give_up(self._beat_claims.pop(beater, ()))
        if tab:
            self._closed_tabs.add(beater)
        else:
            self._dismissed.add((room, viewer))

    def stop_beating(self, room, viewer):
        self.beaters = {key: s for key, s in self.beaters.items() if key[:2] != (room, viewer)}

    def kick(self, room, viewer):
        self._dismissed.add((room, viewer))
        self.stop_beating(room, viewer)
        for node in self.nodes:
            node.registry.dismiss(room, viewer)
        for socket in [s for s in self.sockets if s.pair == (room, viewer)]:
            self.leave(socket)
            self._give_up(socket.claims)
        if (room, viewer) in self._left_at:
            self._note_leave(None, room, viewer, None)
        for beater in [key for key in self._beat_claims if key[:2] == (room, viewer)]:
            self._give_up(self._beat_claims.pop(beater))
        for group in self.groups:
            # Before a refill, what the kick ends may be all that Redis has of them.
            for claim in group.claims:
                if claim.viewer == viewer and (not claim.is_open or claim.node in group.recovering):
                    claim.owed = None

    def like(self, node):
        """Each like is a digit of its own in base 4, so the sum shows how often each counted."""
        if self._likes < MOST_LIKES:
            node.registry.add_to_counter(self.harness.rooms[0], "likes", 4**self._likes)
            self._likes += 1

    # Nodes

    async def start(self):
        node = ModelNode(self.harness)
        for group in node.groups:
            # A real node learns this from their subscriptions, which these nodes lack.
            group.lease.has_peers = bool(self.nodes)
        self.nodes.append(node)
        await self.call(node)
        return node

    def kill(self, node):
        self.nodes.remove(node)
        self._likes_are_safe &= not node.lease.has_work()
        self._dates_are_safe = False
        self.sockets = [socket for socket in self.sockets if socket.node is not node]
        for group in self.groups:
            for claim in group.claims:
                claim.is_open &= claim.node is not node

    def begin_drain(self, node):
        node.draining = True
        node.registry.stop_releasing()

    async def call(self, node, fate="answered", only=None):
        """To each group, or `only` to the one of that index. Returns the first one's reply."""
        pairs = list(zip(self.groups, node.groups, strict=True))
        chosen = pairs if only is None else [pairs[only % len(pairs)]]
        replies = [await self._call(node, *pair, fate) for pair in chosen if fate != "frozen"]
        return next(iter(replies), None)

    async def _call(self, node, model, group, fate):
        state, lease = None, group.lease.name

        async def carry(request, shard):
            nonlocal state
            if fate == "late":
                self.late.append((node, model, copy.deepcopy(request)))
            if fate not in ("lost", "late"):
                reply, state = await self._deliver(node, model, request)
                model.heard_from(node)
            if fate in ("lost", "late", "reply lost"):
                self._in_doubt.add(group)
                raise StoreUnavailable(fate)
            return reply

        reads = [("r", room, None) for room in self.harness.rooms if model.has(room)]
        reads += [("M", self._members.room, WINDOW)] * model.has(self._members.room)
        with suppress(StoreUnavailable):
            reply = await node.call_group(
                group, reads=reads, carry=carry, renew_only=fate == "only renews"
            )
            if lease not in ("", group.lease.name):
                self._dates_are_safe = False
                self._likes_are_safe &= group not in self._in_doubt
            elif reply["behind"]:
                for socket in self.sockets:
                    socket.missed_the_log |= socket.node is node
            self._in_doubt.discard(group)
            if not (group.trust.is_stale or model.loss_unnoticed):
                model.check_nobody_is_missing(state, self._unsure, after_loss=True)
            if not (group.lease.has_work() or group.waiting()):
                self._acknowledge(node, model)
            return reply
        return None

    def _acknowledge(self, node, model):
        model.acknowledge(node)
        for socket in self.sockets if model.has(self._members.room) else ():
            if socket.node is node:
                self._members.check_acknowledged(socket)

    async def sync(self, *nodes):
        for node in nodes or self.nodes:
            for _ in range(200):
                reply = await self.call(node)
                if not node.has_work():
                    break
            else:
                raise AssertionError("a node never catches up")
        return reply

    async def deliver_late(self, index=0):
        await self._deliver(*self.late.pop(index))

    async def _deliver(self, node, model, request):
        model.before_call()
        for socket in self.sockets:
            # A sign-in can find only a guest whom Redis has.
            if any(not claim.owed for claim in socket.claims):
                socket.beside = [claim for claim in socket.beside if claim.owed]
        reply = await node.send(request, model.home)
        if request["epoch"] not in ("", reply["epoch"]):
            model.loss_unnoticed = False
        # Such a ghost may count in the guest's place, but only in replies that are marked stale.
        state = await model.check({GUEST} if self._ghost_covers else self._unsure)
        self.events += state.events
        for event in state.events:
            self._members.on_event(event, self.sockets)
        for (kind, name, *_), value in zip(request["reads"], reply["values"], strict=True):
            if kind == "M":
                self._members.check_window(value, state)
            elif kind == "r":
                self._check_figures(name, state, *value)
        return reply, state

    def _check_figures(self, room, state, count, recent, total, counters):
        assert count == state.counts.get(room, 0) <= min(recent, int(total))
        likes = int(counters.get("likes", 0))
        assert likes < 4**self._likes, "a like counted twice"
        assert all(likes >> 2 * n & 3 <= 1 for n in range(self._likes)), "a like counted twice"

    # Time

    async def wait(self, duration, fates=None):
        """Each node calls once a renewal. `fates` says what becomes of some nodes' calls."""
        for passed in range(0, duration, RENEWAL):
            self.harness.now += min(RENEWAL, duration - passed)
            for node in self.nodes:
                await self.call(node, (fates or {}).get(node, "answered"))

    async def outage(self, duration):
        """A call that fails is tried again at once."""
        for node in self.nodes:
            await self.call(node, "lost")
        await self.wait(duration, dict.fromkeys(self.nodes, "lost"))

    # Redis. `only` is as for a call.

    def _chosen(self, only):
        return self.groups if only is None else [self.groups[only % len(self.groups)]]

    async def flush(self, only=None):
        for group in self._chosen(only):
            await group.flush(self.nodes)
            self._on_loss(group)

    async def snapshot(self):
        self._snapshot_covers = bool(self._in_browser) or self._ghost_covers
        for group in self.groups:
            await group.snapshot()

    async def roll_back(self, only=None, *, noticed=True):
        for group in self._chosen(only):
            if await group.roll_back(self.nodes, noticed=noticed):
                self._ghost_covers |= self._snapshot_covers
                self._on_loss(group)

    def _on_loss(self, group):
        self._likes_are_safe = self._dates_are_safe = False
        if group.has(self._members.room):
            self._members.on_loss()
        for claims in self._beat_claims.values():
            self._give_up(claim for claim in claims if group.has(claim.place, claim.viewer))
        for socket in self.sockets:
            if any(not claim.owed for claim in socket.claims):
                socket.beside = []

    # Checks

    async def settle(self):
        """Heal everything, wait for the longest timer, and compare Redis with the truth."""
        for node in [node for node in self.nodes if node.draining]:
            self.kill(node)
        noticing = [group for group in self.groups if group.recovering & set(self.nodes)]
        if not self.nodes:
            await self.start()
        while self.late:
            await self.deliver_late()
        for _ in range(TIMEOUT // RENEWAL + 3):
            self.harness.now += RENEWAL
            for (room, viewer, tab), status in self.beaters.items():
                self.beat(self.nodes[0], room, viewer, status, tab)
            await self.sync()
        assert all(group.trust.is_whole for node in self.nodes for group in node.groups)
        assert not any(group.reset_expected for group in noticing), "no event told of a loss"
        for group in self.groups:
            group.reset_expected.clear()

        self._ghost_covers = False
        self._in_browser = {user for _, user, _ in self._pages_in_browser()}
        state = await self.harness.state(dict.fromkeys(range(32), 10**9))
        self._check_who_is_here(state)
        if self._dates_are_safe:
            self._check_who_has_left(state)
        if self._likes_are_safe:
            reply = await self.call(self.nodes[0])
            likes = int(reply["read"][0][3].get("likes", 0))
            assert likes == sum(4**digit for digit in range(self._likes))

    def _check_who_is_here(self, state):
        watching = [(*s.pair, s.status) for s in self.sockets]
        watching += [(*beater[:2], status) for beater, status in self.beaters.items()]
        self._members.check_settled(watching, self.sockets)
        present = {(room, viewer) for room, viewer, _ in watching if room != NO_ROOM}
        statuses = {viewer: "away" for _, viewer, _ in watching}
        statuses |= {viewer: status for _, viewer, status in watching if status == "online"}
        for viewer in statuses:
            rooms = {room for room, own, _ in watching if own == viewer}
            if viewer in state.statuses:
                assert set(rooms_in(state.site_records[viewer])) == rooms

        for room, _, beside in self._pages_in_browser():
            for place in (room, NO_ROOM):
                counts = (place, GUEST) in state.present if place else GUEST in state.statuses
                assert not (counts and place in {c.place for c in beside if c.is_open})
                if not counts:
                    present.discard((place, GUEST)) if place else statuses.pop(GUEST, None)
        assert state.present == present
        assert state.statuses == statuses
        assert state.connections == Counter(s.room for s in self.sockets if s.room != NO_ROOM)
        assert state.site_connections == state.connections.total()

    def _check_who_has_left(self, state):
        """However short the visit, its room and the site both have its end.

        Of ends that several nodes tell in close succession, any may count.
        """
        for (place, viewer), by_node in self._left_at.items():
            is_here = (place, viewer) in state.present if place else viewer in state.statuses
            if not (is_here or viewer in self._renamed or None in by_node):
                at = state.departed.get((place, viewer)) if place else state.seen.get(viewer)
                assert at in by_node.values(), (place, viewer, at, by_node.values())
                assert max(by_node.values()) - at <= 1000, (place, viewer, at, by_node.values())
        recent = {viewer for _, viewer in state.present | state.departed.keys()}
        on_site = state.statuses.keys() | state.seen.keys()
        assert recent - self._renamed <= on_site, "recent in a room, and not on the site"
        assert on_site - self._renamed - self._roomless <= recent, "recent in no room"

    async def check_nothing_is_left(self):
        """Once all have gone and every wait is over, only keys with a bound or an expiry stay."""
        for socket in list(self.sockets):
            self.leave(socket)
        self.beaters.clear()
        await self.settle()
        await self.harness.skip(self.harness.store.retention + DAY, *self.nodes)
        for node in self.nodes:
            registry = node.registry
            assert not (
                registry.has_connections()
                or registry.browsers.in_browser
                or registry._rooms
                or registry._away
            )
            for group in node.groups:
                assert group.lease.outbox.unsent_since() is None
                await group.close()
        bounded = (":group", ":meta", ":changes", ":events")
        left = [key for key in await self.harness.whole_keys() if not key.endswith(bounded)]
        assert not [key for key in left if await self.harness.link.command("PTTL", key) < 0]
