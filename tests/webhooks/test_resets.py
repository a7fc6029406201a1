"""One loss gives one presence.reset, after which the state can be read."""

from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.webhooks import service
from tests.support import eventually
from tests.webhooks.support import HOUR, caught_up, enter, joined, lost, resets, status

ROOMS = list({shard_of(room): room for room in map(str, range(300))}.values())


async def fill(node, viewer):
    assert len(ROOMS) == SHARDS
    for room in ROOMS:
        node.join(room, viewer)
    await node.settle()


async def test_each_flush_gives_one_reset_once_all_shards_are_whole(start, receiver, own_redis):
    nodes = [await start(receiver.url, redis=own_redis, lease=2) for _ in range(3)]
    await fill(nodes[0], "ann")
    await eventually(lambda: len(joined(receiver)) == SHARDS)
    rooms_at_reset = []

    def read_state(request):
        if b"presence.reset" in request.body:
            rooms_at_reset.append(len(own_redis.call("KEYS", "*}:room:*")))
        return 200

    receiver.mode = read_state
    for flushes in (1, 2):
        heard = len(receiver.types())
        own_redis.call("FLUSHALL")
        await eventually(lambda n=flushes: len(joined(receiver)) == (n + 1) * SHARDS)
        for node in nodes:
            await caught_up(node)
        assert rooms_at_reset == [SHARDS] * flushes
        assert receiver.types()[heard] == "presence.reset"


async def test_a_reset_behind_a_backlog_is_not_sent_again(start, receiver, own_redis):
    receiver.mode = 503
    node = await start(receiver.url, redis=own_redis, lease=1, events=["viewer.joined"])
    await enter(node, "a", range(700))
    epochs = [group.lease.epoch for group in node.sync.groups]
    own_redis.call("SAVE")
    await enter(node, "b", ["late"])
    own_redis.kill()
    own_redis.start()
    await eventually(lambda: node.sync.groups[0].lease.epoch not in epochs)
    receiver.mode = 200
    await eventually(lambda: len(set(joined(receiver))) == 701)
    await caught_up(node)
    assert receiver.types().count("presence.reset") == 1


async def test_events_that_expire_in_every_shard_give_one_reset(start, receiver, clock):
    node = await start(receiver.url, events=["viewer.joined"])
    receiver.mode = 503
    await fill(node, "old")
    await eventually(lambda: status(node)["state"] == "failing")
    clock.ahead = 25 * HOUR
    await eventually(lambda: lost(node) == SHARDS)
    receiver.mode = 200
    await eventually(receiver.events)
    await caught_up(node)
    assert receiver.types() == ["presence.reset"]


async def test_a_receiver_that_rejects_resets_still_gets_events(
    start, receiver, own_redis, monkeypatch
):
    monkeypatch.setattr(service, "OVERDUE_AFTER", 0)
    receiver.mode = lambda request: 400 if b"presence.reset" in request.body else 200
    node = await start(receiver.url, redis=own_redis, lease=1, events=["viewer.joined"])
    own_redis.call("FLUSHALL")
    await eventually(lambda: resets(receiver))
    await enter(node, "a", ["ann"])
    await eventually(lambda: joined(receiver) == ["ann"])
    assert status(node)["detail"] == "status 400, for presence.reset"

    receiver.mode = 200
    await caught_up(node)
    assert receiver.types() == ["viewer.joined", "presence.reset"]
