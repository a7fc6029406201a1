"""The loops that call Redis, on the real clock."""

import asyncio
import json
import time
from collections import Counter

import pytest

from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.features import SYNC
from presence_ws.features.counts.topics import RoomTopics
from presence_ws.presence.keys import shard_key
from presence_ws.presence.lateness import PEER_BEHIND
from presence_ws.presence.outbox import BATCH
from presence_ws.presence.scheduler import STALE_AFTER, WINDOW
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.settings import Settings
from tests.support import PATIENCE, eventually

LARGE, FULL_CALLS = 20, WINDOW // BATCH


class SlowStore(Store):
    """Holds back every call with a large batch until the gate opens."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.gate = asyncio.Event()
        self.held_back = 0
        self.answered = Counter()

    async def call(self, script, shard, request):
        parts = request.get("batch", {}).get("places", ())
        if sum(len(part.get("viewers", ())) for part in parts) > LARGE:
            self.held_back += 1
            await self.gate.wait()
        reply = await super().call(script, shard, request)
        self.answered[shard] += 1
        return reply


@pytest.fixture
async def sync(link, prefix):
    settings = Settings(prefix=prefix, lease=1)
    sync = Sync(SlowStore(link, settings), SYNC)
    await sync.open()
    running = asyncio.create_task(sync.run())
    yield sync
    sync.store.gate.set()
    sync.stop()
    await running


@pytest.fixture
def rooms(sync):
    return RoomTopics(sync, {})


async def test_a_poll_is_answered_as_stale_while_a_slow_call_goes_on(sync, rooms):
    for number in range(LARGE + 1):
        sync.registry.connect("lobby", f"user{number}", "online")
    polling = asyncio.create_task(rooms.poll("lobby"))
    await eventually(lambda: sync.store.held_back)
    sync.group_of("lobby").check_delay(time.monotonic() + STALE_AFTER)
    async with asyncio.timeout(PATIENCE):
        assert (await polling).state.stale
    assert sync.monitor.current.state == "late"

    async def is_exact():
        _, figures, stale, _ = (await rooms.poll("lobby")).state
        return figures.viewers == LARGE + 1 and not stale

    sync.store.gate.set()
    await eventually(is_exact)
    await eventually(lambda: sync.monitor.current.state == "ok")


async def test_a_node_that_is_behind_has_the_others_mark_their_counts(sync, rooms, link, prefix):
    settings = Settings(prefix=prefix, lease=10)
    behind = Sync(Store(link, settings), SYNC)
    await behind.open()
    assert not (await rooms.poll("lobby")).state.stale
    behind.group_of("lobby").check_delay(time.monotonic() + 2 * STALE_AFTER)
    await behind.group_of("lobby").call()
    await eventually(lambda: sync.monitor.current.detail == PEER_BEHIND)
    assert (await rooms.poll("lobby", newcomer="anybody")).state.stale


@pytest.mark.parametrize("any_redis", ["cluster"], indirect=True)
async def test_a_storm_sends_few_large_calls_at_once_and_renewals_pass_them(sync):
    store, crowd = sync.store, BATCH * SHARDS * 5 // 4
    for number in range(crowd):
        sync.registry.connect("lobby", f"user{number}", "online")
    store.answered.clear()
    await eventually(lambda: sum(n >= 3 for n in store.answered.values()) == SHARDS - FULL_CALLS)
    assert store.held_back == FULL_CALLS

    async def all_are_online():
        sizes = [await store.link.command("ZCARD", store.key(s, "online")) for s in range(SHARDS)]
        return sum(sizes) == crowd

    store.gate.set()
    await eventually(all_are_online)


async def test_a_draining_node_releases_nothing_and_renews_until_it_exits(
    serve, join, shared_redis, prefix, room
):
    def calls():
        [lease] = shared_redis.call("HVALS", shard_key(prefix, 0, "sequences"))
        return json.loads(lease)["sequence"]

    server = serve(drain=5, database="none")
    viewer, deaf = await join(server, room), await join(server, room)
    await viewer.sees(2)
    # The drain waits for this one to hang up, for several renewals.
    deaf.socket.transport.pause_reading()
    stopping = asyncio.create_task(asyncio.to_thread(server.stop))
    await viewer.closed()
    calls_before = calls()
    await stopping
    assert calls() - calls_before >= 4
    assert shared_redis.call("ZCARD", shard_key(prefix, shard_of(room), f"room:{room}")) == 2


async def test_no_lower_count_is_pushed_while_a_node_has_yet_to_refill(
    serve, join, own_redis, room
):
    first, second = (serve(redis=own_redis.url, lease=5, database="none") for _ in range(2))
    viewer, _ = await join(first, room), await join(second, room)
    await viewer.sees(2)
    seen = len(viewer.counts)
    second.freeze()
    own_redis.call("FLUSHALL")
    await viewer.sees(stale=True)
    second.resume()
    await viewer.sees(2)
    assert set(viewer.counts[seen:]) == {2}


async def test_flush_waits_for_all_that_came_before_it(sync):
    store, crowd = sync.store, 10 * BATCH
    store.gate.set()
    for number in range(crowd):
        sync.registry.connect("lobby", f"user{number}", "online")
    await sync.flush()
    assert await store.link.command("ZCARD", store.key(shard_of("lobby"), "room:lobby")) == crowd
