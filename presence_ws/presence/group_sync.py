"""Keeps one shard's copy of presence equal to this node's, one call at a time."""

import asyncio
import math
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, Protocol

from presence_ws import metrics
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.figures import LiveFigures
from presence_ws.core.policies import Policy
from presence_ws.features.members.windows import ShardWindows
from presence_ws.features.policies.follower import PolicyNews, ShardPolicies
from presence_ws.features.statuses.feed import ShardFeed, Trust
from presence_ws.presence.health import (
    EVICTING,
    FULL,
    OK,
    RECOVERING,
    RedisMonitor,
    ShardHealth,
    down,
)
from presence_ws.presence.lateness import Lateness, ShardLateness
from presence_ws.presence.lease import Lease
from presence_ws.presence.outbox import BATCH, take_oldest
from presence_ws.presence.registry import Registry
from presence_ws.presence.scheduler import CallScheduler
from presence_ws.presence.scripts import script
from presence_ws.presence.store import Store
from presence_ws.presence.uptime import outage_reporter_for

SYNC = script("sync")
OPENING_CALLS = 64
KICK = "k"  # as in moderation.lua
# Seconds between two calls to one shard, by what waits. A quiet shard is always called at once.
# A viewer waits for figures: less than one frame of their screen.
ANSWER_GAP = 0.01
# A room has changed: well under the default --push-interval.
ROOM_GAP = 0.1
# Statuses and timers touch every shard, a few at a time. They wait longer, but a reload across two
# nodes must still fit in the grace period.
STATUS_GAP, STATUS_GAPS_PER_GRACE = 0.5, 6
# Redis has failed: its return is noticed soon, and a call that fails costs little.
LONGEST_RETRY_GAP = 0.5


class RoomListener(Protocol):
    def on_figures(self, room: str, figures: LiveFigures, stale: bool) -> None: ...
    def on_changed(self, room: str) -> None: ...
    def on_outage(self, shard: int) -> None: ...
    def on_stale(self, shard: int, stale: bool) -> None: ...
    def rooms_in(self, shard: int) -> Iterable[str]: ...


class ModerationListener(Protocol):
    def on_reason(self, viewer: str, room: str | None, reason: str | None) -> None: ...
    def on_kick(self, viewer: str, room: str | None) -> None: ...
    def on_bans(self, viewer: str, ends_by_room: dict[str, int]) -> None: ...


class SyncContext(Protocol):
    """What the shards share."""

    store: Store
    registry: Registry
    rooms: RoomListener
    moderation: ModerationListener
    event_listeners: list[Callable[[int], None]]
    epoch_listeners: list[Callable[[], None]]
    policies: dict[str, Policy]
    policy_listeners: list[Callable[[PolicyNews], None]]
    scheduler: CallScheduler
    lateness: Lateness
    monitor: RedisMonitor
    full_shards: set[int]
    stopping: bool

    def reschedule(self) -> None: ...


class ShardSync:
    """Calls sync.lua when the scheduler says so, and passes the reply to the listeners."""

    def __init__(self, sync: SyncContext, shard: int) -> None:
        self.shard = shard
        outages = outage_reporter_for(sync.store, sync.registry, shard)
        self.lease = Lease(sync.registry.outboxes[shard], outages)
        self.health = OK
        self.down = False
        self.recovering = False
        self.events = 0
        self.feed = ShardFeed(lambda is_awaited: self.wake(ANSWER_GAP if is_awaited else ROOM_GAP))
        self.windows = ShardWindows(self.wake)
        self.policies = ShardPolicies(sync.policies, sync.store.grace)
        self._sync = sync
        self._scheduler = sync.scheduler
        self._lateness = ShardLateness(sync.lateness, shard)
        self._replied_health = OK  # as far as the last reply tells
        self._stale = False
        self._incomplete = False  # Redis may lack viewers
        self._batches_applied = 0
        self._reads: dict[str, None] = {}
        self._status_gap = min(STATUS_GAP, sync.store.grace / STATUS_GAPS_PER_GRACE)
        self._wanted_gap = math.inf  # the shortest asked for since the last call began
        self._failures = 0
        self._called = 0.0
        self._redis_has_work = False
        # Resolves to the time at which the answered call began.
        self._answered: asyncio.Future[float] | None = None

    @property
    def is_late(self) -> bool:
        return self._lateness.cause is not None

    @property
    def is_unanswered(self) -> bool:
        """Whether a viewer should get the last known figures, rather than wait for new ones."""
        return self.down or self._lateness.is_own

    def _trust(self) -> Trust:
        if self.down or self._incomplete:
            return Trust.NONE
        return Trust.SLOW if self._lateness.is_own else Trust.LATE if self._stale else Trust.CURRENT

    def waiting(self) -> int:
        """The longest queue of changes or reads. Work that Redis has put off counts as a batch."""
        put_off = BATCH if self._redis_has_work else 0
        return max(self.lease.outbox.longest_queue(), self._reads_waiting(), put_off)

    def _reads_waiting(self) -> int:
        queues = (self.windows.waiting(), self.feed.waiting(), self.policies.waiting())
        return max(len(self._reads), *queues)

    def read(self, room: str) -> None:
        # After an outage every room is read anyway.
        if not self.down:
            self._reads[room] = None
            self.wake(ANSWER_GAP)

    def wake(self, gap: float = ANSWER_GAP) -> None:
        """Ask for a call, but for only one in each `gap` seconds."""
        if gap < self._wanted_gap:
            self._wanted_gap = gap
            if self._scheduler.want(self.shard, monotonic(), gap):
                self._sync.reschedule()

    def hurry(self) -> None:
        self._scheduler.hurry(self.shard, monotonic(), ANSWER_GAP)
        self._sync.reschedule()

    def on_change(self, room_changed: bool) -> None:
        self.wake(ROOM_GAP if room_changed else self._status_gap)

    async def open(self) -> None:
        """Call until the lease is taken and every page of bans and policies is read."""
        for _ in range(OPENING_CALLS):
            await self.call()
            if not (self._redis_has_work or self.lease.is_catching_up()):
                return

    async def catch_up(self) -> None:
        """Wait for a call that begins after now to be answered, or to fail."""
        now = monotonic()
        while not self.down and not self._sync.stopping:
            self._scheduler.hurry(self.shard, monotonic())
            self._sync.reschedule()
            self._answered = self._answered or asyncio.get_running_loop().create_future()
            if await asyncio.shield(self._answered) >= now:
                return

    async def flush(self) -> None:
        """Wait until all that is in the outbox now has been applied, or a call fails."""
        # The outbox is first in, first out. One more batch may be in flight already.
        enough = self._batches_applied + math.ceil(self.lease.outbox.longest_queue() / BATCH) + 1
        while self.lease.has_work() and self._batches_applied < enough:
            if self.down or self._sync.stopping:
                return
            await self.catch_up()

    async def call(self, *, closing: bool = False, renew_only: bool = False) -> None:
        self._called = monotonic()
        self._wanted_gap = math.inf
        takes_batch = not (renew_only or self.lease.is_repeating())
        request = self.lease.request(self._called, renew_only=renew_only)
        if not renew_only:
            if self._reads:
                request["read"] = [room for room, _ in take_oldest(self._reads, BATCH)]
            self.windows.add_to(request)
        self.feed.add_to(request, renew_only=renew_only)
        # This node's own viewers get their seats back before any newcomer asks for one.
        hold_back = renew_only or self.lease.refilling
        self.policies.add_to(request, self._sync.store.now(), hold_back=hold_back)
        if closing:
            request["closing"] = True
        if self._lateness.is_own:
            request["late"] = True
        try:
            reply = await self._sync.store.call(SYNC, self.shard, request)
            applied = reply["lease"] == request["lease"]
            self._batches_applied += applied and "batch" in request
            self._on_reply(reply, took_batch=takes_batch and applied)
        except StoreUnavailable as error:
            self._reads.update(dict.fromkeys(request.get("read", ())))
            self.windows.on_failure()
            self.feed.on_failure()
            self.policies.on_failure()
            self._on_failure(error)
            raise
        finally:
            self._sync.reschedule()
            if self._answered:
                self._answered.set_result(self._called)
                self._answered = None

    def _on_failure(self, error: StoreUnavailable) -> None:
        self._failures += 1
        now = monotonic()
        # A connection that was closed while idle fails at once, and the next one works.
        if self._failures == 1 and now - self._called < LONGEST_RETRY_GAP:
            self._scheduler.on_failure(self.shard, now)
            return
        retry_gap = min(LONGEST_RETRY_GAP, self._sync.store.renewal / 4)
        self._scheduler.on_failure(self.shard, now + retry_gap)
        self.lease.outages.on_down()
        self._reads.clear()
        self.policies.on_outage()
        self._lateness.on_down()
        self._report(down(error))
        if not self.down:
            self.down = True
            self.windows.on_outage()
            self.feed.set_trust(self._trust())
            self._sync.rooms.on_outage(self.shard)

    def check_delay(self, now: float) -> None:
        """Mark the shard's rooms stale if their figures have become too old to wait for."""
        if self.down or self._lateness.is_own:
            return
        self._lateness.update(self._scheduler.delay(self.shard, now))
        if self._lateness.is_own:
            self._report_health()
            self._on_late(now)

    def _on_late(self, now: float) -> None:
        """Reads would be late too, so mark the rooms without them, and tell the other nodes."""
        self._stale = True
        self.windows.on_outage()
        self.feed.set_trust(self._trust())
        self._sync.rooms.on_outage(self.shard)
        self._scheduler.renew_by(self.shard, now)
        self._sync.reschedule()

    def _report(self, health: ShardHealth) -> None:
        if health != self.health:
            self.health = health
            self._sync.monitor.report(self.shard, health)

    def _report_health(self) -> None:
        if (cause := self._lateness.cause) and self._replied_health == OK:
            self._report(ShardHealth("late", detail=cause, cause=cause))
        else:
            self._report(self._replied_health)

    def _note_health(self, reply: dict[str, Any]) -> None:
        full_shards = self._sync.full_shards
        (full_shards.add if reply["full"] else full_shards.discard)(self.shard)
        if reply["evicting"]:
            self._replied_health = ShardHealth("evicting", EVICTING)
        elif reply["full"]:
            self._replied_health = ShardHealth("full", FULL)
        else:
            self._replied_health = ShardHealth("recovering", RECOVERING) if self.recovering else OK
        # What piled up during an outage is part of that outage.
        if not (self.health.state == "down" and self._lateness.is_own):
            self._report_health()

    def _on_reply(self, reply: dict[str, Any], *, took_batch: bool) -> None:
        sync, lease, now = self._sync, self.lease, monotonic()
        sync.store.set_time(reply["now"], took=now - self._called)
        was_applied = reply["lease"] == lease.name != ""
        lost, new_epoch = lease.on_reply(reply)
        news = self.policies.on_reply(reply, now, was_applied=was_applied, new_epoch=new_epoch)
        self._redis_has_work = reply["due"] == 0
        work_left = lease.has_work() or bool(self._reads_waiting())
        self._scheduler.on_answer(self.shard, now, took_batch=took_batch, work_left=work_left)
        was_late = self._lateness.is_own
        self._lateness.on_reply(reply, self._scheduler.delay(self.shard, now))
        self.recovering = reply["recovering"] or lease.refilling
        incomplete = self.recovering or reply["evicting"]
        state_changed = self.down or incomplete != self._incomplete
        stale = incomplete or self.is_late
        # Late figures are not wrong ones. To read them all again would only add to the delay.
        if stale != self._stale and not state_changed:
            sync.rooms.on_stale(self.shard, stale)
        self._failures, self.down, self._stale, self._incomplete = 0, False, stale, incomplete
        if lost:
            metrics.REFILLS.inc()
        if reply["swept"]:
            metrics.SWEEPS.inc(reply["swept"])
        self._note_health(reply)
        for room, user, successor in reply["replaced"]:
            sync.registry.finish_replacing(room, user, successor)
        # Before the figures, which a new policy may hide.
        if news.changed or news.removed:
            for on_news in sync.policy_listeners:
                on_news(news)
        self.policies.seats.announce_verdicts()

        missed_changes = state_changed or lost or new_epoch or reply["changed"] is True
        # Before the figures, whose newcomers must find their room's window behind, or current.
        self.windows.on_reply(
            reply, stale=stale, is_incomplete=incomplete, missed_changes=missed_changes
        )
        if missed_changes:
            self._reads.update(dict.fromkeys(sync.rooms.rooms_in(self.shard)))
        else:
            fresh = {row[0] for row in reply["rooms"]}
            for room in reply["changed"]:
                if room not in fresh:
                    sync.rooms.on_changed(room)
        for room, count, recent, total, counters in reply["rooms"]:
            values = {name: int(value) for name, value in counters.items()}
            sync.rooms.on_figures(room, LiveFigures(count, recent, int(total), values), stale)
        self.feed.on_reply(reply, self._trust(), missed_changes=lost or new_epoch)
        if self._lateness.is_own and not was_late:
            self._on_late(now)
        self._apply_moderation(reply["moderation"])
        if new_epoch or reply["events"] != self.events:
            self.events = reply["events"]
            for listener in sync.event_listeners:
                listener(self.shard)
        if new_epoch:
            for on_new_epoch in sync.epoch_listeners:
                on_new_epoch()

        self._plan_next_call(now, reply["due"] / 1000)

    def _plan_next_call(self, now: float, next_timer: float) -> None:
        if self._redis_has_work or self.lease.is_catching_up():
            self._scheduler.want(self.shard, now)
        elif self._reads_waiting():
            self._scheduler.want(self.shard, now, ANSWER_GAP)
        elif self.lease.has_work():
            self._scheduler.want(self.shard, now, self._status_gap)
        # Redis counts whole milliseconds, and a call that came one too early would find nothing.
        due = min(next_timer, self._lateness.peer_lapses_in) + 0.002
        self._scheduler.want(self.shard, now + due, self._status_gap)

    def _apply_moderation(self, actions: list[list[Any]]) -> None:
        # A ban comes before its kick, and already closes the sockets that are owed the reason.
        for kind, viewer, room, *reason in actions:
            if kind == KICK:
                self._sync.moderation.on_reason(viewer, room or None, next(iter(reason), None))
        for kind, viewer, detail, *_ in actions:
            if kind == KICK:
                self._sync.moderation.on_kick(viewer, detail or None)
            else:
                flat = list(detail)
                ends = dict(zip(flat[::2], map(int, flat[1::2]), strict=True))
                self._sync.moderation.on_bans(viewer, ends)
