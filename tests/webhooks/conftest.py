"""Senders on a real Redis, in this process, where timers and the backlog's cap can be shrunk."""

import asyncio
import time
from contextlib import AsyncExitStack

import pytest

from loadtest.socketless import SocketlessNode
from presence_ws.core.ids import SHARDS
from presence_ws.settings import Settings
from presence_ws.webhooks import health, pacing, sender
from presence_ws.webhooks.service import Webhooks, consumer_names
from tests.support import eventually
from tests.webhooks.receiver import SECRET, Receiver


class Clock:
    ahead = 0

    def __call__(self):
        return int(time.time() * 1000) + self.ahead


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_RETRY", 0.02)
    monkeypatch.setattr(pacing, "LONGEST_RETRY", 0.1)
    monkeypatch.setattr(sender, "ROUND_GAP", 0.02)
    monkeypatch.setattr(health, "LOOK_PERIOD", 0.1)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver


@pytest.fixture
async def start(shared_redis, prefix, clock):
    """`await start(url, ...)` gives a SocketlessNode, with its running Webhooks as `hooks`."""
    async with AsyncExitStack() as stack:

        async def start(*urls, events=("*",), redis=shared_redis, lease=10, **flags):
            settings = Settings(
                redis=redis.url,
                prefix=prefix,
                lease=lease,
                grace=0,
                webhook_url=urls,
                webhook_secret=SECRET,
                webhook_event=events,
                **flags,
            )
            node = await stack.enter_async_context(SocketlessNode(settings, clock))
            node.hooks = Webhooks(settings, node.sync, consumer_names(settings))
            running = asyncio.create_task(node.hooks.run())
            stack.push_async_callback(asyncio.wait_for, running, 30)
            stack.callback(node.hooks.stop)
            # Until it has looked at a shard, a sender knows of no backlog there.
            logs = [each.events for each in node.hooks._senders]
            await eventually(
                lambda: all(len(log._cursors) == SHARDS for log in logs), interval=0.01
            )
            return node

        yield start
