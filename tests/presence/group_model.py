"""What a plain model says must hold in one group of shards, after every call that reaches it.

The model knows nothing of records, batches or sequence numbers. It knows who is watching, and when
the group last heard from each node. A socket has two claims, to its room and to the site, and each
is made on the group that has that place.

- Nobody is missing who is owed their place: a claim that Redis has acknowledged is owed until the
  socket has closed and the grace period is over, or its node has been silent for a lease.
- After Redis lost data, a reply that lacks such a viewer is marked stale.
- Events alternate, have new ids, and replay to exactly what Redis holds.
"""

import copy
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from presence_ws.core.ids import NO_ROOM, shard_of
from tests.presence.harness import LEASE, RENEWAL
from tests.presence.listener import EventChecker


@dataclass(eq=False)
class Claim:
    node: object
    place: str
    viewer: str
    status: str
    is_open: bool = True
    owed: str | None = None  # the least status that Redis must show
    ends: float = math.inf  # on Redis's clock


class GroupModel:
    def __init__(self, harness, home):
        self.harness = harness
        self.home = home
        self.claims = []
        self.recovering = set()  # nodes that have yet to refill it
        self.reset_expected = set()  # shards
        self.loss_unnoticed = False
        self._listeners = {shard: EventChecker() for shard in harness.groups[home]}
        self._event_ids = set()
        self._snapshot = None
        # Time during which the group was being called. An outage costs nobody their lease.
        self._clock = 0
        self._called = harness.now
        self._trusted_until = defaultdict(lambda: math.inf)

    def has(self, place, viewer=None):
        return shard_of(place or viewer) in self._listeners

    # Losses

    async def flush(self, nodes):
        await self.harness.replace(homes=[self.home])
        self._lose_data(nodes, {shard: EventChecker() for shard in self._listeners})

    async def snapshot(self):
        self._snapshot = await self.harness.dump(self.home), copy.deepcopy(self._listeners)

    async def roll_back(self, nodes, *, noticed):
        """Unnoticed, the server is the same one as before: only recovery is promised then."""
        if self._snapshot is None:
            return False
        dump, listeners = self._snapshot
        self.harness.now += 1  # A real one takes time, and the names of leases depend on that.
        await self.harness.replace(dump, [self.home])
        self._lose_data(nodes, copy.deepcopy(listeners))
        if noticed:
            await self.harness.change_server([self.home])
            return True
        self._event_ids.clear()
        self.reset_expected.clear()
        for claim in self.claims:
            claim.owed = None
        return True

    def _lose_data(self, nodes, listeners):
        self._listeners = listeners
        self.loss_unnoticed, self.reset_expected = True, set(listeners)
        self.claims = [claim for claim in self.claims if claim.is_open and claim.node in nodes]
        self.recovering |= set(nodes)
        for node in nodes:
            self._trusted_until[node] = min(self._trusted_until[node], self._clock + 2 * RENEWAL)

    # Calls

    def before_call(self):
        now = self.harness.now
        self._clock += min(now - self._called, RENEWAL)
        self._called = now
        for claim in self.claims:
            if self._clock >= self._trusted_until[claim.node]:
                claim.owed = None
        self.claims = [c for c in self.claims if now < c.ends and (c.is_open or c.owed)]

    def heard_from(self, node):
        self._trusted_until[node] = self._clock + (
            2 * RENEWAL if node in self.recovering else LEASE
        )

    def acknowledge(self, node):
        self.recovering.discard(node)
        self.heard_from(node)
        for claim in self.claims:
            if claim.node is node and claim.is_open:
                claim.owed = claim.status

    async def check(self, unsure):
        """`unsure` are viewers who are owed nothing for now. Returns the group's state."""
        last_events = {shard: listener.last for shard, listener in self._listeners.items()}
        state = await self.harness.state(last_events, [self.home])
        self._check_events(state, unsure)
        self.check_nobody_is_missing(state, unsure)
        assert state.counts == Counter(room for room, _ in state.present)
        assert not state.present & state.departed.keys(), "present and departed"
        assert not state.statuses.keys() & state.seen.keys(), "online and gone"
        return state

    def _check_events(self, state, unsure):
        owed = {(c.place, c.viewer) for c in self.claims if c.owed and c.viewer not in unsure}
        # A refill may tell of heartbeats that have ended before it comes to the viewer's socket.
        awaited = {(c.place, c.viewer) for c in self.claims if c.node in self.recovering}
        owed -= awaited & {
            (event.room or NO_ROOM, event.viewer)
            for event in state.events
            if event.type in ("viewer.joined", "viewer.online")
        }
        for event in state.events:
            assert (event.shard, event.id) not in self._event_ids, f"an id is used again: {event}"
            self._event_ids.add((event.shard, event.id))
            self._listeners[event.shard].hear(event)
            if event.type == "presence.reset":
                self.reset_expected.discard(event.shard)
            elif event.type in ("viewer.left", "viewer.offline"):
                assert (event.room or NO_ROOM, event.viewer) not in owed, f"false: {event}"
        listeners = self._listeners.values()
        assert {pair for each in listeners for pair in each.present} == state.present
        assert {v: s for each in listeners for v, s in each.statuses.items()} == state.statuses
        assert {room for each in listeners for room in each.occupied} == set(state.counts)

    def check_nobody_is_missing(self, state, unsure, *, after_loss=False):
        for claim in self.claims:
            is_awaited = claim.node in self.recovering and not after_loss
            if not claim.owed or is_awaited or claim.viewer in unsure:
                continue
            if claim.place == NO_ROOM:
                assert state.statuses.get(claim.viewer) in ("online", claim.owed), claim
            else:
                assert (claim.place, claim.viewer) in state.present, f"missing: {claim}"
