"""Keeps one group's copy of presence equal to this node's, one call at a time."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, Protocol

from presence_ws import metrics
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import shard_of
from presence_ws.health import Condition
from presence_ws.presence.follower import Follower, Rider
from presence_ws.presence.health import EVICTING, FULL, OK, RECOVERING, RedisMonitor, down
from presence_ws.presence.lateness import RETURNING, GroupLateness, Lateness
from presence_ws.presence.lease import Lease
from presence_ws.presence.outbox import BATCH
from presence_ws.presence.registry import Registry
from presence_ws.presence.scheduler import CallScheduler
from presence_ws.presence.store import Store
from presence_ws.presence.trust import Trust
from presence_ws.redis.link import Script

# Seconds between two calls to one group, by what waits. A quiet group is always called at once.
# A viewer waits for figures: less than one frame of their screen.
ANSWER_GAP = 0.01
# The same, once a group has had more than BURST calls beyond one in each ROOM_GAP. No viewer sees
# that wait, and a call costs about as much as ten visits in it.
BUSY_GAP, BURST = 0.05, 20
# A room has changed: well under the default --push-interval.
ROOM_GAP = 0.1
# On a Cluster, the site and timers touch every group, a few at a time. They wait longer, but a
# reload across two nodes must still fit in the grace period.
SITE_GAP, SITE_GAPS_PER_GRACE = 0.5, 6
# Redis has failed: its return is noticed soon, and a call that fails costs little.
LONGEST_RETRY_GAP = 0.5

Read = tuple[Follower, str]


class SyncContext(Protocol):
    """What the groups share."""

    store: Store
    registry: Registry
    script: Script
    followers: dict[str, list[Follower]]
    event_listeners: list[Callable[[int], None]]
    epoch_listeners: list[Callable[[], None]]
    heads: list[int]
    scheduler: CallScheduler
    lateness: Lateness
    monitor: RedisMonitor
    stopping: bool

    def reschedule(self) -> None: ...


def by_kind(changes: Iterable[str]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for change in changes:
        names[change[:1]].append(change[1:])
    return names


class GroupSync:
    """Calls sync.lua when the scheduler says so, and passes the reply to the followers."""

    def __init__(self, sync: SyncContext, index: int) -> None:
        store, outbox = sync.store, sync.registry.outboxes[index]
        self.index = index
        self.shards = store.groups[index]
        self._retry_gap = min(LONGEST_RETRY_GAP, store.renewal / 4)
        catch_up_time = round(1000 * (store.grace + self._retry_gap))
        self.lease = Lease(sync.registry, outbox, catch_up_time)
        self.trust = Trust.CURRENT
        self.whole_since = 0.0
        self.is_full = False
        self.broken_at = 0  # on Redis's clock: the last failed call, or news of a loss
        self.health = OK
        self.riders: list[Rider] = []
        self.options: dict[str, Any] = {}  # go with every request

        self._sync = sync
        self._scheduler = sync.scheduler
        self._lateness = GroupLateness(sync.lateness, index)
        self._replied_health = OK  # as far as the last reply tells
        self._reads: dict[Read, None] = {}
        self._reads_in_call: list[tuple[Follower, str, object]] = []
        self._obeyed = 0
        self._batches_applied = 0
        self._site_gap = min(SITE_GAP, store.grace / SITE_GAPS_PER_GRACE)
        self._wanted_gap = math.inf  # the shortest asked for since the last call began
        self._answer_gap = ANSWER_GAP
        self._quiet_at = 0.0  # when the calls so far would end, at one in each ROOM_GAP
        self._failures = 0
        self._called = 0.0
        self._redis_has_work = False
        # Resolves to the time at which the answered call began.
        self._answered: asyncio.Future[float] | None = None
        outbox.on_change = self._on_change

    @property
    def down(self) -> bool:
        return Trust.DOWN in self.trust

    def waiting(self) -> int:
        """The longest queue of changes or reads. Work that Redis has put off counts as a batch."""
        return max(self.lease.waiting(), self._asks_waiting(), BATCH * self._redis_has_work)

    def _asks_waiting(self) -> int:
        return max(len(self._reads), self.riders_waiting())

    def riders_waiting(self) -> int:
        return max([0, *(rider.waiting() for rider in self.riders)])

    def _has_unread_rules(self) -> bool:
        in_call = any(follower.is_rule for follower, _, _ in self._reads_in_call)
        return in_call or any(follower.is_rule for follower, _ in self._reads)

    # Asking for calls.

    def read(self, follower: Follower, name: str) -> None:
        # After an outage everything is read anyway.
        if not self._failures or not self.down:
            self._reads[follower, name] = None
            self.wake()

    def wake(self, gap: float = 0) -> None:
        """Ask for a call, but for only one in each `gap` seconds."""
        gap = gap or self._answer_gap
        if gap < self._wanted_gap:
            self._wanted_gap = gap
            if self._scheduler.want(self.index, monotonic(), gap):
                self._sync.reschedule()

    def hurry(self) -> None:
        self._scheduler.hurry(self.index, monotonic(), ANSWER_GAP)
        self._sync.reschedule()

    def _on_change(self, room_changed: bool) -> None:
        self.wake(min(ROOM_GAP, self._site_gap) if room_changed else self._site_gap)

    async def open(self) -> None:
        """Call until the lease is taken and every page of bans and policies is read."""
        await self.call()
        while not self.lease.name or self.lease.is_catching_up() or self._has_unread_rules():
            await self.call()

    async def catch_up(self) -> None:
        """Wait until the node has all that Redis has now of its rules, or a call fails."""
        now = monotonic()
        while not self.down and not self._sync.stopping:
            self._scheduler.hurry(self.index, monotonic())
            self._sync.reschedule()
            self._answered = self._answered or asyncio.get_running_loop().create_future()
            if await asyncio.shield(self._answered) >= now and not self._has_unread_rules():
                return

    async def flush(self) -> None:
        """Wait until all that is in the outbox now has been applied, or a call fails."""
        # The outbox is first in, first out. One more batch may be in flight already.
        enough = self._batches_applied + math.ceil(self.lease.waiting() / BATCH) + 1
        if self.riders_waiting():
            await self.catch_up()
        while self.lease.has_work() and self._batches_applied < enough:
            if self.down or self._sync.stopping:
                return
            await self.catch_up()

    async def close(self) -> None:
        """Send what is left, and say that the node is about to exit."""
        self.lease.outbox.holds_back_until = 0
        while self.lease.has_work() or self.riders_waiting():
            await self.call()
            self.lease.outbox.holds_back_until = 0
        self.options["closed"] = self._sync.registry.farewell(self.lease.outbox)
        await self.call(renew_only=True)

    # One call.

    async def call(self, *, renew_only: bool = False) -> None:
        self._called = monotonic()
        takes_batch = not (renew_only or self.lease.is_repeating())
        request = self.lease.request(renew_only=renew_only) | self.options
        self._note_pace()
        request["obeyed"] = self._obeyed
        reads = self._reads_in_call = [] if renew_only else self._take_reads()
        if reads:
            request["reads"] = [(f.kind, name, shard_of(name), *extra) for f, name, *extra in reads]
        for rider in self.riders:
            # This node's own viewers get their seats back before any newcomer asks for one.
            rider.add_to(request, may_ask=not (renew_only or self.lease.refilling))
        if self._lateness.is_own:
            request["late"] = True
        if self._sync.event_listeners:
            request["heads"] = True

        try:
            reply = await self._sync.store.call(self._sync.script, self.shards[0], request)
            self._reads_in_call = []
            applied = reply["lease"] == request["lease"]
            self._batches_applied += applied and "batch" in request
            self._on_reply(reply, reads, took_batch=takes_batch and applied)
        except StoreUnavailable as error:
            self._reads_in_call = []
            self._on_failure(error)
            raise
        finally:
            self._sync.reschedule()
            if self._answered:
                self._answered.set_result(self._called)
                self._answered = None

    def _note_pace(self) -> None:
        busy_for = max(0.0, self._quiet_at - self._called) + ROOM_GAP
        is_busy = busy_for > BURST * ROOM_GAP
        self._quiet_at = self._called + min(busy_for, (BURST + 1) * ROOM_GAP)
        self._answer_gap, self._wanted_gap = BUSY_GAP if is_busy else ANSWER_GAP, math.inf
        self.lease.outbox.is_announced = False

    def _take_reads(self) -> list[tuple[Follower, str, object]]:
        taken, budget = [], BATCH
        for follower, name in self._reads:
            argument, cost = follower.argument(name)
            taken.append((follower, name, argument))
            if (budget := budget - cost) <= 0:
                break
        for follower, name, _ in taken:
            del self._reads[follower, name]
        return taken

    def _on_failure(self, error: StoreUnavailable) -> None:
        self._failures += 1
        self.broken_at = self._sync.store.now()
        now = monotonic()
        # A connection that was closed while idle fails at once, and the next one works.
        is_down = self._failures > 1 or now - self._called >= LONGEST_RETRY_GAP
        self._scheduler.on_failure(self.index, now + self._retry_gap * is_down)
        if is_down:
            self.lease.on_down()
            self._reads.clear()
            self._lateness.on_down()
            self._report(down(error))
            self._set_trust(Trust.DOWN | self.trust & Trust.PARTIAL)
        for rider in self.riders:
            rider.on_failure(is_down=is_down)

    def _on_reply(
        self, reply: dict[str, Any], reads: list[tuple[Follower, str, object]], *, took_batch: bool
    ) -> None:
        sync, lease, now = self._sync, self.lease, monotonic()
        sync.store.set_time(reply["now"], took=now - self._called)
        lost, new_epoch = lease.on_reply(reply)
        if new_epoch:
            self.broken_at = reply["now"]
        has_missed = reply["behind"] or new_epoch or self._failures > 0
        self._failures, self._redis_has_work = 0, reply["due"] == 0
        work_left = lease.has_work() or bool(self._asks_waiting())
        self._scheduler.on_answer(self.index, now, took_batch=took_batch, work_left=work_left)
        self._lateness.on_reply(reply, self._scheduler.delay(self.index, now))
        metrics.REFILLS.inc(lost * len(self.shards))
        metrics.SWEEPS.inc(reply["swept"])

        is_recovering = reply["recovering"] or lease.refilling
        self._note_health(reply, is_recovering=is_recovering)
        was_whole, is_partial = self.trust.is_whole, is_recovering or reply["evicting"]
        if not (was_whole or is_partial):
            self.whole_since, has_missed = self._called, True
        self._set_trust(self._lateness.trust | (Trust.PARTIAL if is_partial else Trust.CURRENT))

        self._tell_followers(reply, reads, has_missed=has_missed)
        for rider in self.riders:
            rider.on_reply(reply, new_epoch=new_epoch)
        for shard, head in zip(self.shards, reply.get("heads") or (), strict=False):
            if new_epoch or head != sync.heads[shard]:
                sync.heads[shard] = head
                for listener in sync.event_listeners:
                    listener(shard)
        for on_new_epoch in sync.epoch_listeners if new_epoch else ():
            on_new_epoch()
        self._plan_next_call(now, reply["due"] / 1000)

    def _tell_followers(
        self, reply: dict[str, Any], reads: list[tuple[Follower, str, object]], *, has_missed: bool
    ) -> None:
        followers, asked = self._sync.followers, {(follower, name) for follower, name, _ in reads}
        for kind, names in by_kind(reply["changes"]).items():
            for follower in followers.get(kind, ()):
                follower.on_changed(self, [name for name in names if (follower, name) not in asked])
        if has_missed:
            for follower in [each for same_kind in followers.values() for each in same_kind]:
                follower.read_all(self)
        # Rules first: a new policy may hide the figures that come with it.
        answers = sorted(zip(reads, reply["values"], strict=True), key=_is_no_rule)
        for (follower, name, argument), value in answers:
            follower.on_value(self, name, argument, value)
        if not self._has_unread_rules():
            self._obeyed = self.lease.version
            # Whoever changed a rule waits to hear that every node obeys it.
            if answers and answers[0][0][0].is_rule:
                self.wake()

    def _plan_next_call(self, now: float, next_timer: float) -> None:
        if self._redis_has_work or self.lease.is_catching_up():
            self._scheduler.want(self.index, now)
        elif self._asks_waiting():
            self._scheduler.want(self.index, now, self._answer_gap)
        elif self.lease.has_work():
            self._scheduler.want(self.index, now, self._site_gap)
        held_back = (self.lease.outbox.holds_back_until - self._sync.store.now()) / 1000
        due = min(
            next_timer, self._lateness.peer_lapses_in, held_back if held_back > 0 else math.inf
        )
        # Redis counts whole milliseconds, and a call that came one too early would find nothing.
        self._scheduler.want(self.index, now + due + 0.002, self._site_gap)

    # Trust and health.

    def check_delay(self, now: float) -> None:
        """Mark the group stale if its figures have become too old to wait for."""
        if not (self.down or self._lateness.is_own):
            self._lateness.update(self._scheduler.delay(self.index, now))
            if self._lateness.is_own:
                self._report_health()
                self._set_trust(self.trust | self._lateness.trust)

    def _set_trust(self, trust: Trust) -> None:
        if trust is self.trust:
            return
        if Trust.SLOW in trust and Trust.SLOW not in self.trust:
            # The other nodes must hear of it.
            self._scheduler.renew_by(self.index, monotonic())
            self._sync.reschedule()
        self.trust = trust
        for follower in [each for same in self._sync.followers.values() for each in same]:
            follower.on_trust(self)

    def _note_health(self, reply: dict[str, Any], *, is_recovering: bool) -> None:
        self.is_full = reply["full"]
        if reply["evicting"]:
            self._replied_health = Condition("evicting", EVICTING)
        elif reply["full"]:
            self._replied_health = Condition("full", FULL)
        else:
            self._replied_health = Condition("recovering", RECOVERING) if is_recovering else OK
        # What piled up during an outage is part of that outage.
        if not (self.health.state == "down" and self._lateness.is_own):
            self._report_health()

    def _report_health(self) -> None:
        if (cause := self._lateness.cause) and self._replied_health == OK:
            self._report(Condition("late", cause, cause, is_expected=cause == RETURNING))
        else:
            self._report(self._replied_health)

    def _report(self, health: Condition) -> None:
        if health != self.health:
            self.health = health
            for shard in self.shards:
                self._sync.monitor.report(shard, health)


def _is_no_rule(answer: tuple[tuple[Follower, str, object], Any]) -> bool:
    return not answer[0][0].is_rule
