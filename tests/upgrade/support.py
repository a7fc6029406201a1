"""Calls to Redis as a node makes them, but one at a time."""

import time
from contextlib import asynccontextmanager
from datetime import datetime

from loadtest.rig import RedisCluster
from presence_ws.features import SYNC
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import connect
from presence_ws.settings import Settings
from tests.release.support import ZONE
from tests.support import PATIENCE

# What a deployment keeps for good. `users` and `changes` are trimmed, and so never grow for ever.
LASTING = {"meta", "group", "events", "cursors", "deadlines", "changes", "users"}
LASTING |= {"leases", "renewals", "sequences", "policies", "policy_log"}


def owner(redis, key):
    return redis.owner(key) if isinstance(redis, RedisCluster) else redis


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@asynccontextmanager
async def new_syncs(redis, clock=None, **flags):
    """Gives a function that makes the Sync of a node which has never called."""
    settings = Settings(redis=redis.url, timezone=ZONE, **flags)
    link = await connect(redis.url, timeout=PATIENCE)
    try:
        yield lambda: Sync(Store(link, settings, clock), SYNC)
    finally:
        await link.close()


def kinds_without_expiry(redis):
    return {
        key.split(":")[2]
        for primary in redis.primaries
        for key in primary.call("KEYS", "*")
        if primary.call("TTL", key) == -1
    }


async def let_hours_pass(redis):
    """One node with no viewers runs through them, and does all that falls due."""
    now = round(time.time() * 1000)
    async with new_syncs(redis, lambda: now, lease=3600) as new_sync:
        sync = new_sync()
        for _ in range(14):
            now += round(sync.store.renewal * 1000)
            for group in sync.groups:
                await group.call()
                while group.waiting():
                    await group.call()
