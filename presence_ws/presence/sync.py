"""Keeps Redis's copy of presence equal to this node's registry, in every group of shards."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable, Iterable
from time import monotonic

from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.presence.follower import Follower
from presence_ws.presence.group_sync import ANSWER_GAP, GroupSync, by_kind
from presence_ws.presence.health import RedisMonitor
from presence_ws.presence.lateness import Lateness
from presence_ws.presence.notices import COVERED, SIGNED_IN, SIGNED_OUT, SOUGHT, UNCOVERED, Notices
from presence_ws.presence.registry import Registry
from presence_ws.presence.scheduler import SHED_NEWCOMERS, Call, CallScheduler
from presence_ws.presence.scripts import script
from presence_ws.presence.store import NewerFormat, Store
from presence_ws.redis.diagnosis import code_of, is_refused_command
from presence_ws.redis.link import Script, wait_for_redis
from presence_ws.redis.pubsub import PubSubListener

PROBE = script("probe")
DOUBT = script("doubt")

# Seconds between looks at the delay and at grace periods: a small part of the least that matters.
CHECK_PERIOD = 0.1


async def _at_start(calls: Iterable[Awaitable[object]]) -> None:
    """Make a call to each group. One that answers is enough, unless another can never be used."""
    errors, outcomes = [], await asyncio.gather(*calls, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, NewerFormat):
            raise StartupError(str(outcome))
        if isinstance(outcome, StoreUnavailable):
            if code_of(outcome) == "NOINFO":
                raise StartupError(f"cannot use {outcome}")
            errors.append(outcome)
        elif isinstance(outcome, BaseException):
            raise outcome
    if len(errors) < len(outcomes):
        return
    if not is_refused_command(errors[0]):
        raise errors[0]
    raise StartupError(
        f"Redis does not run this server's scripts ({errors[0]}); "
        "give --redis an account that may use EVAL, and the keys under --prefix"
    )


class Sync:
    """Makes the calls that the scheduler asks for, and listens for other nodes' changes."""

    def __init__(self, store: Store, sync_script: Script) -> None:
        """The script is lua/lib/sync.lua, with the parts of the features that will follow it."""
        self.store = store
        self.script = sync_script
        self.registry = Registry(store.settings, store.now, len(store.groups[0]))
        self.stopping = False
        self.monitor = RedisMonitor()
        self.followers: dict[str, list[Follower]] = {}
        # The number of each shard's last event, while somebody listens for which has new ones.
        self.heads = [0] * SHARDS
        self.event_listeners: list[Callable[[int], None]] = []
        # Told when a group has begun a new epoch, so that it may have lost data.
        self.epoch_listeners: list[Callable[[], None]] = []

        # Workers of one machine have one clock, and must not all renew in the same moment.
        phase = ANSWER_GAP * random.randint(0, round(store.renewal / ANSWER_GAP))
        self.scheduler = CallScheduler(len(store.groups), store.renewal, phase)
        self.lateness = Lateness()
        self._calls: asyncio.TaskGroup | None = None  # while running
        self._timer: asyncio.Handle | None = None
        self._is_rescheduled = False
        self._backlog_delay = 0.0
        self._stopped = asyncio.Event()

        self.groups = [GroupSync(self, index) for index in range(len(store.groups))]
        self.group_by_shard = [group for group in self.groups for _ in group.shards]
        self._pubsub = PubSubListener(
            store.link, store.channel, self._on_notification, store.renewal, self._wake_all
        )
        self.follow(Notices(SIGNED_IN, self.registry.browsers.on_signed_in))
        self.follow(Notices(SIGNED_OUT, self.registry.browsers.on_signed_out))
        self.follow(Notices(SOUGHT, self.registry.browsers.on_user_sought))
        self.follow(Notices(COVERED, self.registry.browsers.on_covered))
        self.follow(Notices(UNCOVERED, self.registry.browsers.on_uncovered))

    def group_of(self, name: str) -> GroupSync:
        """Of a room or a viewer."""
        return self.group_by_shard[shard_of(name)]

    def follow(self, follower: Follower) -> None:
        self.followers[follower.kind] = [*self.followers.get(follower.kind, ()), follower]

    def unfollow(self, follower: Follower) -> None:
        same_kind = self.followers[follower.kind]
        self.followers[follower.kind] = [each for each in same_kind if each is not follower]

    async def open(self, wait: float = 0) -> None:
        """Take the leases and learn bans and policies, before any viewer is let in.

        A Redis that has gone since the link was made gets `wait` seconds to come back.
        """
        await wait_for_redis(self._open_groups, self.store.link.topology.url, wait)
        self.scheduler.start(monotonic())

    async def _open_groups(self) -> None:
        # These two first, so that a wait is not also logged as an outage.
        await self.store.link.topology.check_ready()
        probing = _at_start(self.store.call_raw(PROBE, each.shards[0], {}) for each in self.groups)
        # Only running nodes listen, and this one does not yet.
        _, has_peers = await asyncio.gather(probing, self._pubsub.has_listeners())
        for group in self.groups:
            group.lease.has_peers = has_peers
        await _at_start(group.open() for group in self.groups)

    def expect_refill(self) -> None:
        """Redis has lost data, and nodes that have yet to notice may have viewers for it."""
        for group in self.groups:
            group.lease.expects_refill = True
            group.wake()

    async def doubt(self, shards: Iterable[int] = range(SHARDS)) -> None:
        """Have every node mark these shards' counts for a lease: some node cannot reach them."""
        firsts = {self.group_by_shard[shard].shards[0] for shard in shards}
        await asyncio.gather(*(self.store.call(DOUBT, shard, {}) for shard in firsts))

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
        await asyncio.gather(*(self._close(group) for group in self.groups if not group.down))

    async def _close(self, group: GroupSync) -> None:
        with contextlib.suppress(StoreUnavailable):
            await group.close()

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

    def _waiting(self, group: int) -> int:
        return self.groups[group].waiting()

    async def _call(self, call: Call) -> None:
        with contextlib.suppress(StoreUnavailable):
            await self.groups[call.group].call(renew_only=call.renew_only)

    def _check_delays(self, due: float) -> None:
        if self._calls is None:
            return
        now = monotonic()
        self.registry.tick()
        self.lateness.sample(now - due)
        self._backlog_delay = max(self.lateness.timers_delays.values(), default=0.0)
        if self.scheduler.longest_delay(now) + self.lateness.input_delay() > SHED_NEWCOMERS:
            for group in self.groups:
                group.check_delay(now)
            own = self.scheduler.backlog_delay(now, self._waiting)
            self._backlog_delay = max(self._backlog_delay, own)
        asyncio.get_running_loop().call_later(CHECK_PERIOD, self._check_delays, now + CHECK_PERIOD)

    def backlog_delay(self) -> float:
        """Seconds by which work is behind that a newcomer would add to."""
        return self._backlog_delay + self.lateness.input_delay()

    async def flush(self) -> None:
        """Wait until Redis has all that this node's own viewers have done so far."""
        self.registry.tick()
        busy = [each for each in self.groups if each.lease.has_work() or each.riders_waiting()]
        await asyncio.gather(*(each.flush() for each in busy))

    async def catch_up(self, name: str) -> None:
        """Learn now what was just written to the shard of a room or a viewer."""
        await self.group_of(name).catch_up()

    @property
    def is_full(self) -> bool:
        """Whether any Redis server is at its maxmemory. A join writes to two groups of any name."""
        # What a group said before it went down is no reason to refuse anybody now.
        return any(group.is_full and not group.down for group in self.groups)

    @property
    def is_after_outage(self) -> bool:
        """From a failure until all nodes that came through it have had time to call again."""
        now = self.store.now()
        return any(outbox.holds_back_until > now for outbox in self.registry.outboxes)

    def _wake_all(self) -> None:
        for group in self.groups:
            group.wake()

    def _on_notification(self, message: bytes) -> None:
        try:
            sender, shard, *changes = message.decode().split("\t")
            group = self.group_by_shard[int(shard)]
        except (ValueError, IndexError):
            return  # Anybody who shares the Redis can publish here.
        if sender == self.store.node:
            return
        if not changes:
            group.wake()
        for kind, names in by_kind(changes).items():
            for follower in self.followers.get(kind, ()):
                follower.on_hint(group, names)
