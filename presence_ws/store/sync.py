"""Keeps Redis's copy of presence equal to this node's registry, one call per shard at a time."""

import asyncio
import contextlib
import logging
import random
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, Protocol

from presence_ws import metrics
from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.core.lease import Lease
from presence_ws.core.messages import Figures
from presence_ws.core.outbox import take_oldest
from presence_ws.core.pacing import CallPace
from presence_ws.core.registry import Registry
from presence_ws.store.bell import Bell
from presence_ws.store.client import NewerFormat, Store
from presence_ws.store.scripts import script

log = logging.getLogger(__name__)

SYNC = script("sync")
READS_PER_CALL = 200
# Calls with more work than this take turns. If every node sent one to every shard at once, as after
# a flush, renewals would queue behind them in Redis until live leases ran out.
LIGHT_WORK = 20
HEAVY_CALLS = 2
PROMPT_ANSWER, REST_PER_DELAY = 0.15, 6
OPENING_CALLS = 64
# Seconds between calls to a busy shard: if a viewer waits for the answer, if a room has changed,
# and if only viewers' statuses have. The last stays well within the grace period.
ANSWER_GAP = 0.02
ROOM_GAP = 0.1
STATUS_GAP, STATUS_GAPS_PER_GRACE = 0.5, 6
# Every node hears of the same deadlines, so none calls for them more often than this.
DEADLINE_GAP = 0.2
LONGEST_RETRY_GAP = 0.5


class RoomListener(Protocol):
    def on_figures(self, room: str, figures: Figures, stale: bool) -> None: ...
    def on_changed(self, room: str) -> None: ...
    def on_outage(self, shard: int) -> None: ...
    def rooms_in(self, shard: int) -> Iterable[str]: ...


class OrderListener(Protocol):
    def on_kick(self, viewer: str, room: str | None) -> None: ...
    def on_bans(self, viewer: str, ends_by_room: dict[str, int]) -> None: ...


class ShardSync:
    """The loop of one shard: sleep until something is due, call, and hand out the reply."""

    def __init__(self, owner: "Sync", shard: int) -> None:
        self.shard = shard
        self.lease = Lease(owner.registry.outboxes[shard])
        self.down = False
        self.unsure = False
        self.events = 0
        self._owner = owner
        self._reads: dict[str, None] = {}
        self._answer_pace = CallPace(ANSWER_GAP)
        self._status_pace = CallPace(min(STATUS_GAP, owner.store.grace / STATUS_GAPS_PER_GRACE))
        self._failures = 0
        self._redis_is_behind = False
        self._called = 0.0
        self._due = 0.0
        self._alarm: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        # Resolves to the time at which the answered call began.
        self._answered: asyncio.Future[float] | None = None

    def read(self, room: str) -> None:
        self._reads[room] = None
        self.wake_for_viewer()

    def wake_for_viewer(self) -> None:
        self.wake(self._answer_pace.gap)

    def wake_soon(self, room_changed: bool) -> None:
        self.wake(ROOM_GAP if room_changed else max(ROOM_GAP, self._status_pace.gap))

    def wake(self, gap: float) -> None:
        due = self._called + gap
        if due < self._due and not self._failures:
            self._due = due
            if self._alarm:
                self._set_alarm(self._alarm)

    async def open(self) -> None:
        """Call until the lease is taken and every page of bans is read."""
        for _ in range(OPENING_CALLS):
            await self.call()
            if self._due > self._called:
                return

    async def catch_up(self) -> None:
        """Wait for a call that begins after now to be answered, or to fail."""
        now = monotonic()
        while not self.down and not self._owner.stopping:
            self.wake(0)
            self._answered = self._answered or asyncio.get_running_loop().create_future()
            if await asyncio.shield(self._answered) >= now:
                return

    def _set_alarm(self, alarm: asyncio.Future[None]) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        delay = self._due - monotonic()
        if delay > 0:
            self._timer = alarm.get_loop().call_later(delay, self._ring, alarm)
        else:
            self._ring(alarm)

    def _ring(self, alarm: asyncio.Future[None]) -> None:
        self._alarm = self._timer = None
        if not alarm.done():
            alarm.set_result(None)

    async def run(self) -> None:
        # Spread the shards' renewals over the period.
        self._due = min(self._due, monotonic() + random.random() * self._owner.store.renewal)
        while not self._owner.stopping:
            alarm = self._alarm = asyncio.get_running_loop().create_future()
            self._set_alarm(alarm)
            await alarm
            with contextlib.suppress(StoreUnavailable):
                await self._call_in_turn()

    async def _call_in_turn(self) -> None:
        if len(self.lease.outbox) + len(self._reads) <= LIGHT_WORK and not self._redis_is_behind:
            await self.call()
        # A shard that does not answer must not keep a turn from those that do.
        elif not self._failures and await self._take_turn():
            try:
                await self.call()
            finally:
                self._give_back_turn(took=monotonic() - self._called)
        else:
            await self.call(renew_only=True)

    def _give_back_turn(self, took: float) -> None:
        # A slow answer means a queue in Redis. Resting shortens it, and Redis stays as busy.
        rest = min(REST_PER_DELAY * (took - PROMPT_ANSWER), self._owner.store.renewal)
        if rest > 0 and not self._failures:
            asyncio.get_running_loop().call_later(rest, self._owner.turns.release)
        else:
            self._owner.turns.release()

    async def _take_turn(self) -> bool:
        """False if the lease needs renewing before a turn is free."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._called + self._owner.store.renewal - monotonic()):
                return await self._owner.turns.acquire()
        return False

    async def call(self, *, closing: bool = False, renew_only: bool = False) -> None:
        store = self._owner.store
        self._called = monotonic()
        self._due = self._called + store.renewal
        self._answer_pace.note_call(self._called)
        self._status_pace.note_call(self._called)
        request = self.lease.request(self._called, renew_only=renew_only)
        if self._reads and not renew_only:
            request["read"] = [room for room, _ in take_oldest(self._reads, READS_PER_CALL)]
        if closing:
            request["closing"] = True
        try:
            self._on_reply(await store.call(SYNC, self.shard, request))
        except StoreUnavailable as error:
            self._reads.update(dict.fromkeys(request.get("read", ())))
            self._on_failure(error)
            raise
        finally:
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
        self._due = now + min(LONGEST_RETRY_GAP, self._owner.store.renewal / 4)
        self._reads.clear()
        if not self.down:
            self.down = True
            self._owner.on_state(error)
            self._owner.rooms.on_outage(self.shard)

    def _on_reply(self, reply: dict[str, Any]) -> None:
        owner, lease, now = self._owner, self.lease, monotonic()
        owner.store.set_time(reply["now"])
        lost, new_epoch = lease.on_reply(reply)
        unsure = reply["settling"] or lease.refilling
        state_changed = self.down or unsure != self.unsure
        self._failures, self.down, self.unsure = 0, False, unsure
        if lost:
            metrics.REFILLS.inc()
        if reply["swept"]:
            metrics.SWEEPS.inc(reply["swept"])
        if state_changed:
            owner.on_state(None)

        if state_changed or lost or new_epoch or reply["changed"] is True:
            self._reads.update(dict.fromkeys(owner.rooms.rooms_in(self.shard)))
        else:
            fresh = {row[0] for row in reply["rooms"]}
            for room in reply["changed"]:
                if room not in fresh:
                    owner.rooms.on_changed(room)
        for room, count, recent, total, counters in reply["rooms"]:
            values = {name: int(value) for name, value in counters.items()}
            owner.rooms.on_figures(room, Figures(count, recent, int(total), values), unsure)
        self._obey(reply["orders"])
        if new_epoch or reply["events"] != self.events:
            self.events = reply["events"]
            for listener in owner.event_listeners:
                listener(self.shard)

        self._redis_is_behind = reply["due"] == 0
        if lease.is_behind() or self._redis_is_behind:
            self.wake(0)
        elif self._reads:
            self.wake_for_viewer()
        elif lease.has_work():
            self.wake_soon(room_changed=False)
        self.wake(max(DEADLINE_GAP, now - self._called + (reply["due"] + 2) / 1000))

    def _obey(self, orders: list[list[Any]]) -> None:
        for kind, viewer, detail in orders:
            if kind == "k":
                self._owner.orders.on_kick(viewer, detail or None)
            else:
                flat = list(detail)
                ends = dict(zip(flat[::2], map(int, flat[1::2]), strict=True))
                self._owner.orders.on_bans(viewer, ends)


class Sync:
    """All the shards' loops, and the bell that wakes them."""

    rooms: RoomListener
    orders: OrderListener

    def __init__(self, store: Store, registry: Registry) -> None:
        self.store = store
        self.registry = registry
        self.stopping = False
        self.state = "ok"
        self.event_listeners: list[Callable[[int], None]] = []
        self.turns = asyncio.Semaphore(HEAVY_CALLS)
        self.shards = [ShardSync(self, shard) for shard in range(SHARDS)]
        self._bell = Bell(store.link, store.bell, self._on_bell, store.renewal)
        registry.on_change = self._on_change

    async def open(self, rooms: RoomListener, orders: OrderListener) -> None:
        """Take the leases and learn the bans, before any viewer is let in."""
        self.rooms, self.orders = rooms, orders
        outcomes = await asyncio.gather(*(s.open() for s in self.shards), return_exceptions=True)
        errors = [outcome for outcome in outcomes if outcome is not None]
        for error in errors:
            if isinstance(error, NewerFormat):
                raise StartupError(str(error))
            if not isinstance(error, StoreUnavailable):
                raise error
        if len(errors) == SHARDS:
            raise StartupError(
                f"Redis does not run this server's scripts ({errors[0]}); "
                "point --redis at a primary, with an account that may use EVAL"
            )

    async def run(self) -> None:
        """Run until stop(), then send what is left. The leases outlive the node on purpose."""
        async with asyncio.TaskGroup() as tasks:
            bell = tasks.create_task(self._bell.run())
            await asyncio.gather(*(tasks.create_task(shard.run()) for shard in self.shards))
            self._bell.stop()
            bell.cancel()
        await asyncio.gather(*(self._close(shard) for shard in self.shards if not shard.down))

    async def _close(self, shard: ShardSync) -> None:
        with contextlib.suppress(StoreUnavailable):
            while shard.lease.has_work():
                await shard.call()
            await shard.call(closing=True)

    def stop(self) -> None:
        self.stopping = True
        for shard in self.shards:
            shard.wake(0)

    async def flush(self) -> None:
        """Let a query see what this node's own viewers have just done."""
        await asyncio.gather(*(s.catch_up() for s in self.shards if s.lease.has_work()))

    async def catch_up(self, name: str) -> None:
        """Learn now what was just written to the shard of a room or a viewer."""
        await self.shards[shard_of(name)].catch_up()

    def on_state(self, error: StoreUnavailable | None) -> None:
        down = sum(shard.down for shard in self.shards)
        metrics.SHARDS_DOWN.set(down)
        state = "down" if down else "recovering" if any(s.unsure for s in self.shards) else "ok"
        if state == self.state:
            return
        self.state = state
        if state == "down":
            log.warning("Redis is out of reach, so counts are stale: %s", error)
        elif state == "recovering":
            log.warning("Redis restarted or lost this node's viewers; counts are being rebuilt")
        else:
            log.info("Redis is back and counts are exact")

    def _on_change(self, shard: int, room_changed: bool) -> None:
        self.shards[shard].wake_soon(room_changed)

    def _on_bell(self, message: bytes) -> None:
        ringer, shard, *rooms = message.decode().split("\n")
        if ringer == self.store.node:
            return
        if not rooms:
            self.shards[int(shard)].wake_for_viewer()
        for room in rooms:
            self.rooms.on_changed(room)
