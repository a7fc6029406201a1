"""The slowest script with a very long line, which the node's own code holds in this process."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from loadtest.chaos.costs import SlowLog
from loadtest.chaos.trial import SLOWEST_SCRIPT_MS
from loadtest.errors import LoadError
from loadtest.features.setup import FeatureResult, FeatureSetup
from loadtest.rig import RedisServer
from presence_ws.core.errors import Refusal
from presence_ws.core.policies import NO_POLICY
from presence_ws.features import SYNC
from presence_ws.features.policies.devices import Devices
from presence_ws.features.policies.follower import Policies
from presence_ws.features.policies.line import ROUND_GAP, Lines
from presence_ws.features.policies.seat_queue import Answer
from presence_ws.features.policies.seats import Seats
from presence_ws.features.policies.store import change_policy, read_line
from presence_ws.presence.outbox import BATCH
from presence_ws.presence.query import LiveQuery
from presence_ws.presence.store import Store
from presence_ws.presence.subscriptions import SubscriptionIndex
from presence_ws.presence.sync import Sync
from presence_ws.presence.waiters import Turn
from presence_ws.redis.link import connect
from presence_ws.settings import Settings

ROOM = "drop"
PATIENCE = 120
SAMPLE_GAP = 0.05


class _Page:
    room = ROOM

    def __init__(self, sync: Sync, viewer: str) -> None:
        self.viewer = viewer
        self._sync = sync

    def on_place(self, frame: bytes) -> None:
        """There is no socket to send it on."""

    def on_seat(self) -> None:
        self._sync.registry.connect(ROOM, self.viewer, "online")

    def on_refused(self, refusal: Refusal) -> None:
        raise LoadError(f"{self.viewer} lost their place: {refusal.message}")


class _LineNode:
    def __init__(self, store: Store) -> None:
        store.configure(webhooks=True)
        self.sync = Sync(store, SYNC)
        subscriptions, policies = SubscriptionIndex(), Policies(self.sync)
        devices = Devices(subscriptions, policies, self.sync)
        self._seats = Seats(subscriptions, policies, devices, self.sync)
        self._lines = Lines(policies, self._seats, self.sync)

    async def set_capacity(self, capacity: int) -> None:
        await change_policy(self.sync.store, ROOM, {"capacity": capacity, "queue": True}, NO_POLICY)
        await self.sync.catch_up(ROOM)

    async def arrive(self, viewer: str) -> None:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._seats.claim(ROOM, viewer, answer.set_result)
        if not isinstance(turn := await answer, Turn):
            raise LoadError(f"{viewer} got no place: {turn}")
        self._lines.join(_Page(self.sync, viewer), turn)

    async def until_waiting(self, number: int) -> None:
        async with asyncio.timeout(PATIENCE):
            while True:
                query = LiveQuery(self.sync)
                if (await read_line(query, ROOM, 1000)).length == number and not query.incomplete:
                    return
                await asyncio.sleep(0.25)


@asynccontextmanager
async def _running(redis: RedisServer) -> AsyncIterator[_LineNode]:
    """It ends with no word to Redis."""
    link = await connect(redis.url, timeout=PATIENCE)
    node = _LineNode(Store(link, Settings()))
    await node.sync.open()
    task = asyncio.create_task(node.sync.run())
    try:
        yield node
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        await link.close()


async def _slowest(redis: RedisServer, phase: Callable[[], Awaitable[None]]) -> tuple[float, float]:
    """Milliseconds by the wall clock, and how many of some script's were surely CPU."""
    log, task = SlowLog(redis), asyncio.ensure_future(phase())
    log.sample()
    while not task.done():
        await asyncio.wait([task], timeout=SAMPLE_GAP)
        await asyncio.to_thread(log.sample)
    log.close()
    task.result()
    return log.slowest_ms, log.slowest_cpu_ms


async def long_line(setup: FeatureSetup) -> FeatureResult:
    length = setup.scaled(100_000)
    seats = length // 20

    async def rush() -> None:
        await node.set_capacity(0)
        for first in range(0, length, 2 * BATCH):
            numbers = range(first, min(length, first + 2 * BATCH))
            await asyncio.gather(*(node.arrive(f"guest:g{number}") for number in numbers))
        await node.sync.flush()

    async def let_in() -> None:
        await node.set_capacity(seats)
        await node.until_waiting(length - seats)
        await asyncio.sleep(ROUND_GAP)

    async def lose_data() -> None:
        redis.call("FLUSHALL", "ASYNC")
        await node.until_waiting(length - seats)

    with RedisServer() as redis:
        async with _running(redis) as node:
            phases = {"all arrive": rush, "a twentieth get in": let_in, "data is lost": lose_data}
            found = {name: await _slowest(redis, phase) for name, phase in phases.items()}
        async with _running(redis) as heir:
            found["their node dies"] = await _slowest(redis, lambda: heir.until_waiting(0))
    is_quick = all(cpu <= SLOWEST_SCRIPT_MS for _, cpu in found.values())
    return FeatureResult(
        f"The slowest script with a line of {length:,}",
        {name: f"{wall:.1f} ms ({cpu:.1f} surely CPU)" for name, (wall, cpu) in found.items()},
        {f"no script takes over {SLOWEST_SCRIPT_MS} ms of CPU": is_quick},
    )
