"""What reaches a receiver, and what happens when it fails."""

import asyncio
import json
import time
from collections import Counter
from datetime import datetime

import pytest

from loadtest.rig import free_port
from presence_ws import metrics
from presence_ws.core.errors import StartupError
from presence_ws.core.ids import shard_of
from presence_ws.webhooks import endpoint, pacing
from presence_ws.webhooks.consumer import EventConsumer
from tests.support import eventually
from tests.webhooks.receiver import SECRET, Receiver
from tests.webhooks.support import HOUR, caught_up, enter, joined, lost, status


async def stream_length(node, room):
    store = node.sync.store
    return await store.link.command("XLEN", store.key(shard_of(room), "events"))


async def test_events_arrive_signed_whole_and_in_order(start, receiver, any_redis):
    node = await start(receiver.url, redis=any_redis)
    room, names = '直播间/"a"\\', [str(n) for n in range(1200)]
    await enter(node, room, names)
    await caught_up(node)
    assert joined(receiver, room=room) == names
    assert Counter(receiver.types()) == {
        "room.occupied": 1,
        "viewer.joined": 1200,
        "viewer.online": 1200,
    }
    assert sum(len(json.loads(request.body)["events"]) for request in receiver.requests) == 2401
    assert receiver.requests[0].headers["content-type"] == "application/json"
    (occupied,) = receiver.events(type="room.occupied")
    assert occupied.keys() == {"id", "type", "at", "room"}
    assert abs(datetime.fromisoformat(occupied["at"]).timestamp() - time.time()) < 120
    assert await stream_length(node, room) == 0


async def test_only_chosen_types_are_posted(start, receiver):
    node = await start(receiver.url, events=["room.*"])
    await enter(node, "a", range(50))
    await caught_up(node)
    assert receiver.types() == ["room.occupied"]
    assert len(receiver.requests) == 1


@pytest.mark.parametrize("mode", [302, 404, 500, "drop", "hang"])
async def test_a_failure_is_retried_with_the_same_ids(start, receiver, monkeypatch, caplog, mode):
    monkeypatch.setattr(endpoint, "TIMEOUT", 0.1 if mode == "hang" else 10)
    receiver.mode, receiver.headers = mode, {"location": "/elsewhere"}
    url = receiver.url.replace("//", "//user:hidden@") + "/hidden?hidden"
    node = await start(url, events=["viewer.joined"])
    await enter(node, "a", ["ann"])
    await eventually(lambda: len(receiver.requests) >= 3)
    assert status(node)["state"] == "failing"
    assert status(node)["backlog"] >= 2

    monkeypatch.setattr(endpoint, "TIMEOUT", 10)
    receiver.mode = 204
    await caught_up(node)
    assert joined(receiver) == ["ann"]
    ((target, _, _),) = {(r.target, r.body, r.headers["webhook-id"]) for r in receiver.requests}
    assert target == "/hidden?hidden"
    assert receiver.requests[0].headers["authorization"].startswith("Basic ")
    assert sum("Webhook" in r.message for r in caplog.records if r.levelname == "WARNING") == 1
    assert "hidden" not in caplog.text + str(node.hooks.status()) + metrics.render().decode()


def test_a_label_cannot_be_used_to_check_guesses_at_a_password():
    def label(url):
        return endpoint.WebhookEndpoint(url, SECRET).label

    assert label("http://ann:guess@127.0.0.1/a") == label("http://ann:right@127.0.0.1/a")
    assert label("http://ann:right@127.0.0.1/b") != label("http://ann:right@127.0.0.1/a")


async def test_an_endless_answer_is_an_acknowledgement(start, receiver):
    receiver.mode = "endless"
    node = await start(receiver.url, events=["room.*"])
    await enter(node, "a", ["ann"])
    await caught_up(node)
    assert len(receiver.requests) == 1


async def test_retry_after_is_honoured(start, receiver):
    receiver.mode, receiver.headers = 429, {"retry-after": "200"}
    node = await start(receiver.url, events=["room.*"])
    await enter(node, "a", ["ann"])
    await eventually(lambda: status(node)["state"] == "failing")
    await enter(node, "b", ["bob"])
    await asyncio.sleep(3 * pacing.LONGEST_RETRY)
    assert len(receiver.requests) == 1


@pytest.mark.parametrize(
    ("variable", "value"),
    [("all_proxy", "socks://user:hidden@127.0.0.1:1"), ("SSL_CERT_FILE", "no-such-file.pem")],
)
def test_an_unusable_environment_is_named_at_start(monkeypatch, variable, value):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv(variable, value)
    with pytest.raises(StartupError, match=variable.upper()) as caught:
        endpoint.WebhookEndpoint("https://127.0.0.1/", SECRET)
    assert "hidden" not in str(caught.value)


def test_backoff_doubles_up_to_its_limit():
    assert 0.01 <= pacing.backoff(1) <= 0.02
    assert 0.04 <= pacing.backoff(3) <= 0.08
    assert 0.05 <= pacing.backoff(10**6) <= 0.1


async def test_batches_shrink_to_what_a_receiver_takes(start, receiver):
    receiver.mode = lambda request: 413 if len(request.body) > 8000 else 200
    node = await start(receiver.url)
    await enter(node, "a", range(400))
    await caught_up(node)
    assert joined(receiver) == [str(n) for n in range(400)]


async def test_an_event_that_is_always_rejected_holds_up_only_its_shard(start, receiver):
    receiver.mode = lambda request: 403 if b"poison" in request.body else 200
    node = await start(receiver.url, events=["room.*"])
    rooms = {room for room in map(str, range(60)) if shard_of(room) != shard_of("poison")}
    for room in ["poison", *rooms]:
        node.join(room, "ann")
    await eventually(lambda: {event["room"] for event in receiver.events()} == rooms)
    assert status(node)["state"] == "failing"


async def test_a_slow_post_keeps_its_claim_from_other_nodes(start, receiver):
    receiver.mode = "hang"
    nodes = [await start(receiver.url, events=["room.*"], lease=1) for _ in range(2)]
    await enter(nodes[0], "a", ["ann"])
    await eventually(lambda: receiver.requests)
    await asyncio.sleep(1.8)
    assert len(receiver.requests) == 1
    receiver.mode = 200
    receiver.hang_up()
    await eventually(receiver.events)
    for node in nodes:
        await caught_up(node)


async def test_overflow_is_counted_and_announced_whatever_the_filter(start, receiver):
    receiver.mode = 500
    node = await start(receiver.url, events=["viewer.joined"])
    node.sync.store.configure(backlog=300)
    for first in range(0, 2000, 100):
        await enter(node, "a", range(first, first + 100))
    await eventually(lambda: lost(node) > 1000)

    receiver.mode = 200
    await caught_up(node)
    assert receiver.types()[0] == "presence.reset"
    assert receiver.types().count("presence.reset") == 1
    kept = joined(receiver)
    assert kept == [str(n) for n in range(2000 - len(kept), 2000)]
    assert 2000 <= len(kept) + lost(node) < 2100


async def test_retries_end_after_a_day_with_a_reset_that_outlives_the_node(start, receiver, clock):
    receiver.mode = 500
    node = await start(receiver.url, events=["viewer.joined"])
    await enter(node, "a", ["old"])
    clock.ahead = 2 * HOUR
    await enter(node, "a", ["new"])
    clock.ahead = 25 * HOUR
    await eventually(lambda: lost(node) == 1)
    node.hooks.stop()

    successor = await start(receiver.url, events=["viewer.joined"])
    receiver.mode = 200
    await eventually(receiver.events)
    await caught_up(successor)
    assert receiver.types() == ["presence.reset", "viewer.joined"]
    assert joined(receiver) == ["new"]
    assert lost(successor) == 1


async def test_each_url_goes_at_its_own_pace(start, receiver):
    port = free_port()
    node = await start(f"http://127.0.0.1:{port}", receiver.url)
    await enter(node, "a", range(100))
    await eventually(lambda: len(joined(receiver)) == 100 and not status(node, 1)["backlog"])
    await eventually(lambda: status(node)["state"] == "failing")
    assert status(node)["backlog"] == sum(node.sync.heads) > 200

    async with Receiver(port) as late:
        await caught_up(node)
    assert joined(late) == joined(receiver)


async def test_a_url_that_some_nodes_lack_keeps_its_events_for_a_while(start, receiver, clock):
    node = await start(receiver.url)
    stranger = EventConsumer(node.sync, "stranger", ["stranger"], claim=10)
    assert await stranger.take(shard_of("a"), 100) is None
    await enter(node, "a", ["ann"])
    await caught_up(node)
    assert await stream_length(node, "a") > 0

    clock.ahead = HOUR
    await enter(node, "a", ["bob"])
    await caught_up(node)
    assert await stream_length(node, "a") == 0
    assert (await stranger.take(shard_of("a"), 100)).lost >= 3


async def test_a_quiet_deployment_reads_no_streams(start, receiver):
    node = await start(receiver.url, lease=0.5)
    await enter(node, "a", range(100))
    await caught_up(node)
    calls = Counter()
    call_raw = node.sync.store.call_raw

    def counting(script, shard, request):
        calls["events" if "consumer" in request else "renewals"] += 1
        return call_raw(script, shard, request)

    node.sync.store.call_raw = counting
    await eventually(lambda: calls["renewals"] > 64)
    calls.clear()
    await eventually(lambda: calls["renewals"] > 200)
    assert calls["events"] == 0


@pytest.mark.parametrize("location", ["http://xn--/", "http://localhost:x/"])
async def test_a_malformed_redirect_is_a_failure_like_any_other(start, receiver, caplog, location):
    receiver.mode, receiver.headers = 302, {"location": location}
    node = await start(receiver.url)
    await enter(node, "a", ["ann"])
    await eventually(lambda: "status 302" in caplog.text)
    receiver.mode = 200
    await eventually(lambda: joined(receiver) == ["ann"])
