"""Whoever changes a rule waits until their own node obeys it."""

import asyncio

from presence_ws.features import SYNC
from presence_ws.features.moderation.store import restore_ban
from presence_ws.presence.follower import PagedFollower
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import connect
from presence_ws.settings import Settings
from tests.support import PATIENCE


class Orders(PagedFollower):
    kind = "m"

    def __init__(self):
        super().__init__()
        self.viewers = []

    def on_rows(self, shard, rows):
        self.viewers += [viewer for _, viewer, *_ in rows]


async def test_catching_up_waits_for_a_rule_that_is_being_read(shared_redis, prefix):
    link = await connect(shared_redis.url, timeout=PATIENCE)
    store, orders = Store(link, Settings(prefix=prefix)), Orders()
    sync = Sync(store, SYNC)
    sync.follow(orders)
    await sync.open()

    async def known_after_catching_up():
        await sync.catch_up("ann")
        return list(orders.viewers)

    await restore_ban(store, "ann", None, store.now() + 60_000)
    waiting = asyncio.create_task(known_after_catching_up())
    await asyncio.sleep(0)
    # With no pause, so the call that reads the ban is under way before the waiter wakes.
    while not waiting.done():
        await sync.group_of("ann").call()
    await link.close()
    assert waiting.result() == ["ann"]
