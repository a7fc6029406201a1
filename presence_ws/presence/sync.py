"""Keeps Redis's copy of presence equal to this node's registry, in every shard."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable, Iterable
from time import monotonic

from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.core.policies import Policy
from presence_ws.features.policies.follower import PolicyNews
from presence_ws.presence.group_sync import ANSWER_GAP, ModerationListener, RoomListener, ShardSync
from presence_ws.presence.health import RedisMonitor
from presence_ws.presence.lateness import Lateness
from presence_ws.presence.registry import Registry
from presence_ws.presence.scheduler import SHED_NEWCOMERS, Call, CallScheduler
from presence_ws.presence.scripts import script
from presence_ws.presence.store import NewerFormat, Store
from presence_ws.redis.diagnosis import code_of, is_refused_command
from presence_ws.redis.link import wait_for_redis
from presence_ws.redis.pubsub import PubSubListener

# Seconds between looks at the delay: a small part of the least that matters.
CHECK_PERIOD = 0.1


async def _at_start(calls: Iterable[Awaitable[object]]) -> None:
    """Make a call to each shard. One that answers is enough, unless another can never be used."""
    errors = []
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, NewerFormat):
            raise StartupError(str(outcome))
        if isinstance(outcome, StoreUnavailable):
            if code_of(outcome) == "NOINFO":
                raise StartupError(f"cannot use {outcome}")
            errors.append(outcome)
        elif isinstance(outcome, BaseException):
            raise outcome
    if len(errors) < SHARDS:
        return
    if not is_refused_command(errors[0]):
        raise errors[0]
    raise StartupError(
        f"Redis does not run this server's scripts ({errors[0]}); "
        "give --redis an account that may use EVAL, and the keys under --prefix"
    )


class Sync:
    """Makes the calls that the scheduler asks for, and listens for other nodes' changes."""

    rooms: RoomListener
    moderation: ModerationListener

    def __init__(self, store: Store, registry: Registry) -> None:
        self.store = store
        self.registry = registry
        self.stopping = False
        self.monitor = RedisMonitor()
        self.full_shards: set[int] = set()
        # Told which shard has new events.
        self.event_listeners: list[Callable[[int], None]] = []
        # Told when a shard has begun a new epoch, so that it may have lost data.
        self.epoch_listeners: list[Callable[[], None]] = []
        # This node's copy, of every room that has one.
        self.policies: dict[str, Policy] = {}
        self.policy_listeners: list[Callable[[PolicyNews], None]] = []
        # Workers of one machine have one clock, and must not all renew in the same moment.
        phase = ANSWER_GAP * random.randint(0, round(store.renewal / ANSWER_GAP))
        self.scheduler = CallScheduler(SHARDS, store.renewal, phase)
        self.lateness = Lateness(store)
        self._calls: asyncio.TaskGroup | None = None  # while running
        self._timer: asyncio.Handle | None = None
        self._is_rescheduled = False
        self._backlog_delay = 0.0
        self._stopped = asyncio.Event()
        self.shards = [ShardSync(self, shard) for shard in range(SHARDS)]
        self._pubsub = PubSubListener(
            store.link, store.channel, self._on_notification, store.renewal
        )
        registry.on_change = [shard.on_change for shard in self.shards]

    async def open(
        self, rooms: RoomListener, moderation: ModerationListener, wait: float = 0
    ) -> None:
        """Take the leases and learn bans and policies, before any viewer is let in.

        A Redis that has gone since the link was made gets `wait` seconds to come back.
        """
        self.rooms, self.moderation = rooms, moderation
        await wait_for_redis(self._open_shards, self.store.link.topology.url, wait)
        self.scheduler.start(monotonic())

    async def _open_shards(self) -> None:
        # These two first, so that a wait is not also logged as an outage of every shard.
        await self.store.link.topology.check_ready()
        await _at_start(self.store.call_raw(script("probe"), each, {}) for each in range(SHARDS))
        await _at_start(shard.open() for shard in self.shards)

    async def run(self) -> None:
        """Run until stop(), then send what is left. The leases outlive the node on purpose."""
        async with asyncio.TaskGroup() as tasks:
            pubsub = tasks.create_task(self._pubsub.run())
            async with asyncio.TaskGroup() as self._calls:
                self._start_calls()
                self._check_delays(monotonic())
                try:
                    await self._stopped.wait()
                finally:
                    self._calls = None
            self._pubsub.stop()
            pubsub.cancel()
        await asyncio.gather(*(self._close(shard) for shard in self.shards if not shard.down))

    async def _close(self, shard: ShardSync) -> None:
        with contextlib.suppress(StoreUnavailable):
            while shard.lease.has_work() or shard.policies.devices.waiting():
                await shard.call()
            await shard.call(closing=True)

    def stop(self) -> None:
        self.stopping = True
        self._stopped.set()

    def reschedule(self) -> None:
        """Ask the scheduler again after this turn of the loop, whose changes then share calls."""
        if self._calls and not self._is_rescheduled:
            self._is_rescheduled = True
            asyncio.get_running_loop().call_soon(self._start_calls)

    def _start_calls(self) -> None:
        self._is_rescheduled = False
        if self._timer:
            self._timer.cancel()
        if self._calls is None:
            return
        now = monotonic()
        calls, ask_at = self.scheduler.next_round(now, self._waiting)
        for call in calls:
            self._calls.create_task(self._call(call))
        # The loop's timers count whole milliseconds.
        delay = min(ask_at - now, self.store.renewal) + 0.001
        self._timer = asyncio.get_running_loop().call_later(delay, self._start_calls)

    def _waiting(self, shard: int) -> int:
        return self.shards[shard].waiting()

    async def _call(self, call: Call) -> None:
        with contextlib.suppress(StoreUnavailable):
            await self.shards[call.shard].call(renew_only=call.renew_only)

    def _check_delays(self, due: float) -> None:
        if self._calls is None:
            return
        now = monotonic()
        self.lateness.sample(now - due)
        self._backlog_delay = max(self.lateness.timers_delays.values(), default=0.0)
        if self.scheduler.longest_delay(now) + self.lateness.input_delay() > SHED_NEWCOMERS:
            for shard in self.shards:
                shard.check_delay(now)
            own = self.scheduler.backlog_delay(now, self._waiting)
            self._backlog_delay = max(self._backlog_delay, own)
        asyncio.get_running_loop().call_later(CHECK_PERIOD, self._check_delays, now + CHECK_PERIOD)

    def backlog_delay(self) -> float:
        """Seconds by which work is behind that a newcomer would add to."""
        return self._backlog_delay + self.lateness.input_delay()

    async def flush(self) -> None:
        """Wait until Redis has all that this node's own viewers have done so far."""
        await asyncio.gather(*(s.flush() for s in self.shards if s.lease.has_work()))

    async def catch_up(self, name: str) -> None:
        """Learn now what was just written to the shard of a room or a viewer."""
        await self.shards[shard_of(name)].catch_up()

    @property
    def is_full(self) -> bool:
        """Whether any Redis server is at its maxmemory. A join writes to two shards of any name."""
        # What a shard said before it went down is no reason to refuse anybody now.
        return any(not self.shards[shard].down for shard in self.full_shards)

    @property
    def is_after_outage(self) -> bool:
        """From a failure until all nodes that came through it have had time to call again."""
        return any(outbox.stays for outbox in self.registry.outboxes)

    def _on_notification(self, message: bytes) -> None:
        try:
            sender, number, *rooms = message.decode().split("\n")
            shard = self.shards[int(number)]
        except (ValueError, IndexError):
            return  # Anybody who shares the Redis can publish here.
        if sender == self.store.node:
            return
        shard.windows.on_changed(rooms)
        if not rooms:
            shard.wake()
        shard.feed.on_notification(rooms)
        for room in rooms:
            self.rooms.on_changed(room)
