"""An event that a receiver always rejects is set aside. No other failure loses anything."""

import itertools
import json

import pytest

from presence_ws.core.ids import shard_of
from presence_ws.webhooks import pacing, retries
from tests.support import eventually
from tests.webhooks.support import MINUTE, caught_up, enter, joined, lost, rejected, resets, status


def rejects_poison(how):
    return lambda request: how if b"poison" in request.body else 200


@pytest.mark.parametrize(
    ("how", "before", "nodes"), [(400, 0, 1), (500, 150, 2), ("drop", 3, 1)], ids=str
)
async def test_the_one_event_is_found_and_set_aside(
    start, receiver, clock, caplog, how, before, nodes
):
    receiver.mode = rejects_poison(how)
    node, *_ = [await start(receiver.url, events=["viewer.joined"]) for _ in range(nodes)]
    names = [str(n) for n in range(200)]
    await enter(node, "a", [*names[:before], "poison", *names[before:]])
    await eventually(lambda: len(receiver.requests) > 2 * retries.STRIKES)
    assert (rejected(node), status(node)["state"]) == (0, "failing")

    clock.ahead = MINUTE
    await eventually(lambda: len(joined(receiver)) == 200)
    await caught_up(node)
    # With nothing to repeat, the control is a later event, which so comes early.
    assert joined(receiver) == names or (not before and set(joined(receiver)) == set(names))
    assert (rejected(node), lost(node), resets(receiver)) == (1, 0, 1)
    sent = (event for request in receiver.requests for event in json.loads(request.body)["events"])
    poison = next(event for event in sent if event.get("viewer") == "poison")
    assert caplog.text.count(f"event {poison['id']} ") == 1


async def test_it_is_set_aside_with_no_other_event_waiting(start, receiver, clock):
    receiver.mode = rejects_poison(422)
    node = await start(receiver.url, events=["room.*"])
    await enter(node, "a", ["ann"])
    await caught_up(node)
    await enter(node, "poison", ["ann"])
    clock.ahead = MINUTE
    await eventually(lambda: receiver.types() == ["room.occupied", "presence.reset"])
    await caught_up(node)


@pytest.mark.parametrize("how", [400, "hang"])
async def test_other_shards_never_wait_for_its_retries(start, receiver, monkeypatch, how):
    monkeypatch.setattr("presence_ws.webhooks.endpoint.TIMEOUT", 600)
    answers = itertools.chain([400], itertools.repeat(how))
    receiver.mode = lambda request: next(answers) if b"poison" in request.body else 200
    # The first retry comes at once, and any other after the test is over.
    waits = itertools.chain([0], itertools.repeat(600))
    monkeypatch.setattr(pacing, "backoff", lambda failures: next(waits))
    node = await start(receiver.url, events=["room.*"])
    await enter(node, "poison", ["ann"])
    await eventually(lambda: len(receiver.requests) == 2)
    assert shard_of("a") != shard_of("poison")
    await enter(node, "a", ["ann"])
    await eventually(lambda: receiver.events(room="a"))


def rejects_all_that_it_stores(request):
    return 500 if b"viewer.joined" in request.body else 200


def busy_for_one(request):
    return 503 if b"bob" in request.body else 200


@pytest.mark.parametrize("mode", [401, "drop", rejects_all_that_it_stores, busy_for_one])
async def test_a_receiver_that_is_to_blame_itself_loses_nothing(start, receiver, clock, mode):
    node = await start(receiver.url)
    await enter(node, "a", ["ann"])
    await caught_up(node)
    receiver.mode = mode
    await enter(node, "a", ["bob", "cat"])
    clock.ahead = MINUTE
    await eventually(
        lambda: sum(b'"bob","room"' in r.body for r in receiver.requests) > retries.STRIKES + 2
    )
    receiver.mode = 200
    await caught_up(node)
    assert joined(receiver) == ["ann", "bob", "cat"]
    assert (rejected(node), resets(receiver)) == (0, 0)


async def test_a_balancer_with_one_broken_backend_of_two_loses_nothing(start, receiver, clock):
    node = await start(receiver.url, events=["viewer.joined"])
    await enter(node, "a", ["ann"])
    await caught_up(node)
    receiver.mode = 503
    await enter(node, "a", ["bob"])
    clock.ahead = MINUTE
    backends = itertools.cycle([500, 200])
    receiver.mode = lambda request: next(backends)
    await eventually(lambda: joined(receiver) == ["ann", "bob"])
    assert rejected(node) == 0
