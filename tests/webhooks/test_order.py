"""No event overtakes an earlier one of its room, whichever node sends it and whatever fails."""

import asyncio
import json

from presence_ws.core.ids import shard_of
from presence_ws.webhooks import retries, sender
from tests.support import eventually
from tests.webhooks.receiver import Receiver
from tests.webhooks.support import MINUTE, caught_up, enter, joined, rejected, resets


def events_in(request):
    return json.loads(request.body)["events"]


def answer_when_told(receiver):
    """Each request waits for a status from the queue that is returned."""
    statuses = asyncio.Queue()
    receiver.mode = lambda request: statuses.get()
    return statuses


async def test_a_node_that_takes_over_at_a_rejected_event_keeps_the_order(start, receiver, clock):
    receiver.mode = lambda request: 500 if b"poison" in request.body else 200
    first = await start(receiver.url, events=["viewer.joined"])
    names = [str(n) for n in range(200)]
    await enter(first, "a", [*names[:150], "poison", *names[150:]])
    await eventually(lambda: len(joined(receiver)) == 150)
    first.hooks.stop()

    second = await start(receiver.url, events=["viewer.joined"])
    clock.ahead = MINUTE
    await eventually(lambda: len(joined(receiver)) == 200)
    await caught_up(second)
    assert joined(receiver) == names
    assert (rejected(second), resets(receiver)) == (1, 1)


async def test_an_event_that_is_accepted_at_its_last_chance_was_not_overtaken(
    start, receiver, clock
):
    answers = iter([500] * retries.STRIKES)
    receiver.mode = 503
    node = await start(receiver.url, events=["viewer.joined"])
    await enter(node, "a", ["slow", "bob", "cat"])
    clock.ahead = MINUTE
    # The first rejection is of all three, and is no strike.
    receiver.mode = lambda request: next(answers, 200) if b"slow" in request.body else 200
    await eventually(lambda: len(joined(receiver)) == 3)
    assert (joined(receiver), rejected(node)) == (["slow", "bob", "cat"], 0)


async def test_what_was_passed_over_is_never_sent_afterwards(start, receiver, clock):
    receiver.mode = 503
    node = await start(receiver.url, events=["viewer.joined", "viewer.left"])
    await enter(node, "a", ["poison"])
    node.leave("a", "poison")
    await eventually(lambda: any(b"viewer.left" in request.body for request in receiver.requests))
    await enter(node, "a", ["bob", "cat"])
    receiver.mode = lambda request: (
        400 if b"poison" in request.body and not joined(receiver) else 200
    )
    clock.ahead = MINUTE
    await eventually(lambda: len(joined(receiver)) >= 2)
    await caught_up(node)
    assert [event["viewer"] for event in receiver.events(room="a")] == ["bob", "cat"]
    assert (rejected(node), resets(receiver)) == (2, 1)


async def test_a_request_from_before_a_loss_ends_before_the_reset_is_sent(
    start, receiver, own_redis
):
    async with Receiver() as prompt:
        options = {"redis": own_redis, "lease": 2, "events": ["viewer.joined"]}
        node, _ = [await start(receiver.url, prompt.url, **options) for _ in range(2)]
        statuses = answer_when_told(receiver)
        await enter(node, "a", ["ann"])
        await eventually(lambda: receiver.requests and joined(prompt))
        receiver.mode = 200
        own_redis.call("FLUSHALL")

        # The other receiver shows when the reset and what follows it could have come.
        await eventually(lambda: resets(prompt))
        await enter(node, "a", ["bob"])
        await eventually(lambda: "bob" in joined(prompt))
        assert len(receiver.requests) == 1
        statuses.put_nowait(200)
        await eventually(lambda: "bob" in joined(receiver))
    assert receiver.types()[:2] == ["viewer.joined", "presence.reset"]


async def test_a_page_that_waited_through_a_loss_is_not_sent(
    start, receiver, own_redis, monkeypatch
):
    monkeypatch.setattr(sender, "POSTS_AT_ONCE", 1)
    node = await start(receiver.url, redis=own_redis, lease=1, events=["viewer.joined"])
    statuses = answer_when_told(receiver)
    await enter(node, "first", ["ann"])
    await eventually(lambda: receiver.requests)
    # The next round has two requests, of which one waits for the other.
    assert shard_of("a") != shard_of("b")
    for room in "a", "b":
        await enter(node, room, range(300))
    statuses.put_nowait(200)
    await eventually(lambda: len(receiver.requests) == 2)

    old_epochs = {group.lease.epoch for group in node.sync.groups}
    own_redis.call("FLUSHALL")
    await eventually(lambda: len(own_redis.call("KEYS", "*:straggler:*")) == 2)
    receiver.mode = 200
    statuses.put_nowait(200)
    await eventually(lambda: resets(receiver))
    await caught_up(node)
    later = [event for request in receiver.requests[2:] for event in events_in(request)]
    assert len(later) > 600
    assert not old_epochs & {event["id"].split("-")[0] for event in later}
