"""An event that a receiver always rejects is set aside. No other failure loses anything."""

import itertools
import json

import pytest

from presence_ws.core.ids import shard_of
from presence_ws.features.erasure.store import erase_viewer
from presence_ws.webhooks import pacing, retries
from tests.support import PATIENCE, eventually
from tests.webhooks.support import MINUTE, caught_up, enter, joined, lost, rejected, resets, status


def rejects_poison(how):
    return lambda request: how if b"poison" in request.body else 200


@pytest.mark.parametrize(
    ("how", "before", "nodes"), [(400, 0, 1), (500, 0, 2), (500, 150, 2), ("drop", 3, 1)], ids=str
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
    assert joined(receiver) == names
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


async def test_a_node_with_nothing_to_repeat_loses_nothing_to_a_database_that_is_down(
    start, receiver, clock
):
    receiver.mode = rejects_all_that_it_stores
    node = await start(receiver.url, events=["viewer.joined"])
    await enter(node, "a", ["ann", "bob", "cat"])
    clock.ahead = MINUTE
    # Ann's trial comes to its end, which is a request with Bob alone. Then it begins again.
    await eventually(
        lambda: any(b"bob" in r.body and b"ann" not in r.body for r in receiver.requests[:-1])
    )

    def recovers_at_ann(request):
        if b"ann" in request.body:
            receiver.mode = 200
            return 200
        return rejects_all_that_it_stores(request)

    receiver.mode = recovers_at_ann
    await caught_up(node)
    assert joined(receiver) == ["ann", "bob", "cat"]
    assert (rejected(node), resets(receiver)) == (0, 0)


async def test_a_type_that_the_receiver_ignores_is_not_the_only_control(start, receiver, clock):
    node = await start(receiver.url, events=["viewer.joined", "viewer.left", "room.*"])
    await enter(node, "a", ["ann", "bob"])
    await caught_up(node)
    receiver.mode = lambda request: 500 if b'"viewer.' in request.body else 200
    clock.ahead = 1000
    await enter(node, "b", ["cat"])
    await eventually(lambda: receiver.events(room="b"))
    assert shard_of("a") != shard_of("b")
    # No viewer.left has been accepted yet, and the newest event that was is of an ignored type.
    node.leave("a", "ann")
    await eventually(lambda: any(b"viewer.left" in request.body for request in receiver.requests))
    clock.ahead = MINUTE
    await eventually(
        lambda: (
            sum(b"viewer.left" in r.body for r in receiver.requests) > retries.STRIKES + 3
            or rejected(node)
        )
    )
    receiver.mode = 200
    await caught_up(node)
    assert (len(receiver.events(type="viewer.left")), rejected(node)) == (1, 0)


async def test_an_erased_viewers_event_is_never_repeated(start, receiver, clock):
    receiver.mode = rejects_poison(400)
    node = await start(receiver.url, events=["viewer.left"])
    await enter(node, "a", ["ann", "poison", "bob"])
    node.leave("a", "ann")
    await eventually(receiver.events)
    await erase_viewer(node.sync.store, "ann", PATIENCE)
    for viewer in "poison", "bob":
        node.leave("a", viewer)
        await node.settle()
    await eventually(lambda: status(node)["state"] == "failing")
    clock.ahead = MINUTE
    await eventually(lambda: receiver.events(viewer="bob"))
    assert sum(b'"ann"' in request.body for request in receiver.requests) == 1
