"""The loop that keeps one shard's copy of presence equal to this node's, one call at a time."""

import asyncio
import contextlib
import math
import random
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, Protocol

from presence_ws import metrics
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.figures import LiveFigures
from presence_ws.core.lease import Lease
from presence_ws.core.outbox import BATCH, take_oldest
from presence_ws.core.pacing import CallPace
from presence_ws.core.registry import Registry
from presence_ws.store.call_window import LIGHT_WORK, CallWindow
from presence_ws.store.client import Store
from presence_ws.store.health import EVICTING, FULL, OK, RECOVERING, RedisMonitor, ShardHealth, down
from presence_ws.store.scripts import script
from presence_ws.store.uptime import outage_reporter_for

SYNC = script("sync")
READS_PER_CALL = 200
OPENING_CALLS = 64
KICK = "k"  # as in moderation.lua
# The least seconds between calls to a busy shard, by what is waiting to be sent.
ANSWER_GAP = 0.02  # a viewer waits for their first count
ROOM_GAP = 0.1  # a room has changed
STATUS_GAP, STATUS_GAPS_PER_GRACE = 0.5, 6  # only statuses have; well within the grace period
# A join changes the room's shard and the viewer's. The viewer waits only for the first, so the call
# to the second is delayed by this much.
HEAD_START = 0.015
# With this many changes waiting, call at once: a larger batch would save little.
WORTH_A_CALL = 60
# Every node is told when the shard's next timer is due. None calls for that more often than this.
TIMER_GAP = 0.2
# A Redis that answers later than USUAL_ANSWER is short of CPU, and larger batches cost it less.
# So each second of delay adds so many seconds to the gaps, up to a third of the grace period.
USUAL_ANSWER, BACKOFF_PER_DELAY, BACKOFFS_PER_GRACE = 0.03, 8, 3
LONGEST_RETRY_GAP = 0.5
# A slow Redis is waited for, but after this many of the link's timeouts viewers wait no longer.
TIMEOUTS_UNTIL_STALE = 2


class RoomListener(Protocol):
    def on_figures(self, room: str, figures: LiveFigures, stale: bool) -> None: ...
    def on_changed(self, room: str) -> None: ...
    def on_outage(self, shard: int) -> None: ...
    def rooms_in(self, shard: int) -> Iterable[str]: ...


class ModerationListener(Protocol):
    def on_kick(self, viewer: str, room: str | None) -> None: ...
    def on_bans(self, viewer: str, ends_by_room: dict[str, int]) -> None: ...


class SyncContext(Protocol):
    """What the shards' loops share."""

    store: Store
    registry: Registry
    rooms: RoomListener
    moderation: ModerationListener
    event_listeners: list[Callable[[int], None]]
    epoch_listeners: list[Callable[[], None]]
    window: CallWindow
    monitor: RedisMonitor
    full_shards: set[int]
    stopping: bool


class ShardSync:
    """Sleeps until something is due, calls sync.lua, and passes the reply to the listeners."""

    def __init__(self, sync: SyncContext, shard: int) -> None:
        self.shard = shard
        outages = outage_reporter_for(sync.store, sync.registry, shard)
        self.lease = Lease(sync.registry.outboxes[shard], outages)
        self.health = OK
        self.down = False
        self.recovering = False
        self._stale = False
        self._batches_applied = 0
        self.events = 0
        self._sync = sync
        self._reads: dict[str, None] = {}
        self._answer_pace = CallPace(ANSWER_GAP)
        self._status_pace = CallPace(min(STATUS_GAP, sync.store.grace / STATUS_GAPS_PER_GRACE))
        self._backoff = 0.0
        self._failures = 0
        self._redis_is_behind = False
        self._called = 0.0
        self._due = 0.0
        self._wakeup: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        # Resolves to the time at which the answered call began.
        self._answered: asyncio.Future[float] | None = None

    def read(self, room: str) -> None:
        self._reads[room] = None
        self.wake_for_viewer()

    def wake_for_viewer(self) -> None:
        worth_it = len(self.lease.outbox) >= WORTH_A_CALL
        self.wake(0 if worth_it else self._answer_pace.gap)

    def wake_soon(self, room_changed: bool) -> None:
        gap = max(ROOM_GAP, self._backoff)
        if not room_changed:
            gap = max(gap, self._status_pace.gap, monotonic() - self._called + HEAD_START)
        self.wake(gap)

    def wake(self, gap: float) -> None:
        """Make the next call no later than `gap` seconds after the last one began."""
        due = self._called + gap
        if due < self._due and not self._failures:
            self._due = due
            if self._wakeup:
                self._schedule(self._wakeup)

    async def open(self) -> None:
        """Call until the lease is taken and every page of bans is read."""
        for _ in range(OPENING_CALLS):
            await self.call()
            if self._due > self._called:
                return

    async def catch_up(self) -> None:
        """Wait for a call that begins after now to be answered, or to fail."""
        now = monotonic()
        while not self.down and not self._sync.stopping:
            self.wake(0)
            self._answered = self._answered or asyncio.get_running_loop().create_future()
            if await asyncio.shield(self._answered) >= now:
                return

    async def flush(self) -> None:
        """Wait until all that is in the outbox now has been applied, or a call fails."""
        # The outbox is first in, first out. One more batch may be in flight already.
        enough = self._batches_applied + math.ceil(len(self.lease.outbox) / BATCH) + 1
        while self.lease.has_work() and self._batches_applied < enough:
            if self.down or self._sync.stopping:
                return
            await self.catch_up()

    def _schedule(self, wakeup: asyncio.Future[None]) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        delay = self._due - monotonic()
        if delay > 0:
            self._timer = wakeup.get_loop().call_later(delay, self._fire, wakeup)
        else:
            self._fire(wakeup)

    def _fire(self, wakeup: asyncio.Future[None]) -> None:
        self._wakeup = self._timer = None
        if not wakeup.done():
            wakeup.set_result(None)

    async def run(self) -> None:
        # Spread the shards' renewals over the period.
        self._due = min(self._due, monotonic() + random.random() * self._sync.store.renewal)
        while not self._sync.stopping:
            wakeup = self._wakeup = asyncio.get_running_loop().create_future()
            self._schedule(wakeup)
            await wakeup
            with contextlib.suppress(StoreUnavailable):
                await self._call_within_window()

    def _work(self) -> int:
        waiting = len(self.lease.outbox) + len(self._reads)
        return BATCH if self._redis_is_behind else min(waiting, BATCH)

    async def _call_within_window(self) -> None:
        window, renewal_due = self._sync.window, self._called + self._sync.store.renewal
        if self._work() <= LIGHT_WORK:
            await self.call()
        # A shard that does not answer must not take up the window of those that do.
        elif not self._failures and await window.wait(renewal_due - monotonic()):
            window.begin(work := self._work())
            try:
                await self.call()
            finally:
                window.end(work, took=0 if self._failures else monotonic() - self._called)
        else:
            await self.call(renew_only=True)

    async def call(self, *, closing: bool = False, renew_only: bool = False) -> None:
        store = self._sync.store
        self._called = monotonic()
        self._due = self._called + store.renewal
        self._answer_pace.note_call(self._called)
        self._status_pace.note_call(self._called)
        request = self.lease.request(self._called, renew_only=renew_only)
        if self._reads and not renew_only:
            request["read"] = [room for room, _ in take_oldest(self._reads, READS_PER_CALL)]
        if closing:
            request["closing"] = True
        overdue = asyncio.get_running_loop().call_later(
            TIMEOUTS_UNTIL_STALE * store.link.topology.timeout, self._on_overdue
        )
        try:
            reply = await store.call(SYNC, self.shard, request)
            self._batches_applied += "batch" in request and reply["lease"] == request["lease"]
            self._on_reply(reply)
        except StoreUnavailable as error:
            self._reads.update(dict.fromkeys(request.get("read", ())))
            self._on_failure(error)
            raise
        finally:
            overdue.cancel()
            if self._answered:
                self._answered.set_result(self._called)
                self._answered = None

    def _on_failure(self, error: StoreUnavailable) -> None:
        self._failures += 1
        now = monotonic()
        # A connection that was closed while idle fails at once, and the next one works.
        if self._failures == 1 and now - self._called < LONGEST_RETRY_GAP:
            self._due = now
            return
        self._due = now + min(LONGEST_RETRY_GAP, self._sync.store.renewal / 4)
        self._go_down(error)

    def _on_overdue(self) -> None:
        self._go_down(StoreUnavailable("it is too busy to answer in time"))

    def _go_down(self, error: StoreUnavailable) -> None:
        self.lease.outages.on_down()
        self._reads.clear()
        self._report(down(error))
        if not self.down:
            self.down = True
            self._sync.rooms.on_outage(self.shard)

    def _report(self, health: ShardHealth) -> None:
        if health != self.health:
            self.health = health
            self._sync.monitor.report(self.shard, health)

    def _note_health(self, reply: dict[str, Any]) -> None:
        full_shards = self._sync.full_shards
        (full_shards.add if reply["full"] else full_shards.discard)(self.shard)
        if reply["evicting"]:
            self._report(ShardHealth("evicting", EVICTING))
        elif reply["full"]:
            self._report(ShardHealth("full", FULL))
        else:
            self._report(ShardHealth("recovering", RECOVERING) if self.recovering else OK)

    def _on_reply(self, reply: dict[str, Any]) -> None:
        sync, lease, now = self._sync, self.lease, monotonic()
        sync.store.set_time(reply["now"])
        lost, new_epoch = lease.on_reply(reply)
        self.recovering = reply["recovering"] or lease.refilling
        stale = self.recovering or reply["evicting"]
        state_changed = self.down or stale != self._stale
        self._failures, self.down, self._stale = 0, False, stale
        if lost:
            metrics.REFILLS.inc()
        if reply["swept"]:
            metrics.SWEEPS.inc(reply["swept"])
        self._note_health(reply)
        for room, user, successor in reply["replaced"]:
            sync.registry.finish_replacing(room, user, successor)

        if state_changed or lost or new_epoch or reply["changed"] is True:
            self._reads.update(dict.fromkeys(sync.rooms.rooms_in(self.shard)))
        else:
            fresh = {row[0] for row in reply["rooms"]}
            for room in reply["changed"]:
                if room not in fresh:
                    sync.rooms.on_changed(room)
        for room, count, recent, total, counters in reply["rooms"]:
            values = {name: int(value) for name, value in counters.items()}
            sync.rooms.on_figures(room, LiveFigures(count, recent, int(total), values), stale)
        self._apply_moderation(reply["moderation"])
        if new_epoch or reply["events"] != self.events:
            self.events = reply["events"]
            for listener in sync.event_listeners:
                listener(self.shard)
        if new_epoch:
            for on_new_epoch in sync.epoch_listeners:
                on_new_epoch()

        delay = now - self._called - USUAL_ANSWER
        self._backoff = min(BACKOFF_PER_DELAY * delay, sync.store.grace / BACKOFFS_PER_GRACE)
        self._answer_pace.busy_gap = max(ANSWER_GAP, self._backoff / 2)
        self._redis_is_behind = reply["due"] == 0
        if lease.is_behind() or self._redis_is_behind:
            self.wake(0)
        elif self._reads:
            self.wake_for_viewer()
        elif lease.has_work():
            self.wake_soon(room_changed=False)
        deadline = now - self._called + (reply["due"] + 2) / 1000
        self.wake(max(TIMER_GAP, self._backoff, deadline))

    def _apply_moderation(self, actions: list[list[Any]]) -> None:
        for kind, viewer, detail in actions:
            if kind == KICK:
                self._sync.moderation.on_kick(viewer, detail or None)
            else:
                flat = list(detail)
                ends = dict(zip(flat[::2], map(int, flat[1::2]), strict=True))
                self._sync.moderation.on_bans(viewer, ends)
