"""A URL's state follows what waits in Redis, on every node."""

import logging

from presence_ws import metrics
from presence_ws.core.ids import shard_of
from presence_ws.webhooks.consumer import EventConsumer
from presence_ws.webhooks.endpoint import url_id
from tests.support import eventually
from tests.webhooks.support import MINUTE, caught_up, enter, status


def up(node):
    return metrics.WEBHOOK_UP.labels(status(node)["url"])._value.get()


def levels(caplog):
    return [r.levelname for r in caplog.records if r.message.startswith("Webhook")]


async def test_a_node_that_never_tried_sees_the_failure_and_the_recovery(start, receiver):
    trying, idle = [await start(receiver.url, events=["room.*"]) for _ in range(2)]
    idle.hooks._senders[0]._delivery.pace.not_before = float("inf")
    receiver.mode = 401
    await enter(trying, "a", ["ann"])
    await eventually(lambda: status(idle)["detail"] == "status 401")
    assert status(idle)["state"] == "failing"
    receiver.mode = 200
    await caught_up(idle)
    assert status(idle)["detail"] is None


async def test_events_that_are_stuck_with_no_error_show(start, receiver, clock, caplog):
    caplog.set_level(logging.INFO)
    node = await start(receiver.url, events=["room.*"])
    name = f"webhook:{url_id(receiver.url)}"
    # Another node claims the shard, and then neither delivers nor fails.
    hung = EventConsumer(node.sync, name, [name], claim=600)
    claim = await hung._reader.take(shard_of("a"), force=True)
    await enter(node, "a", ["ann"])
    await eventually(lambda: up(node) == 1 and status(node)["backlog"])

    clock.ahead = MINUTE
    await eventually(lambda: up(node) == 0)
    assert "events have waited" in status(node)["detail"]

    await hung._reader.unclaim(shard_of("a"), claim.token)
    await eventually(lambda: up(node) == 1)
    assert receiver.types() == ["room.occupied"]
    assert levels(caplog) == ["WARNING", "INFO"]


async def test_without_redis_nothing_says_that_delivery_works(start, receiver, own_redis):
    node = await start(receiver.url, redis=own_redis, lease=1)
    own_redis.kill()
    await eventually(lambda: "Redis" in (status(node)["detail"] or ""))
    own_redis.start()
    await caught_up(node)
