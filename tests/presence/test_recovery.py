"""One story for each rule of recovery. The checks of world.py run after every call."""

from asyncio import create_task

import pytest

from presence_ws.redis.link import connect
from presence_ws.redis.pubsub import PubSubListener
from tests.presence.harness import (
    GRACE,
    LEASE,
    MINUTE,
    RENEWAL,
    ROOMS,
    VIEWERS,
    ManualNode,
    ShardHarness,
    names,
)
from tests.presence.world import World
from tests.support import PATIENCE, eventually

LOBBY = ROOMS[0]
ANN, BOB, GUEST = VIEWERS


@pytest.fixture
def world(harness, small_batches):
    return World(harness)


def heard(world, *types):
    return [(event.type, event.viewer) for event in world.events if event.type in types]


async def test_a_retry_does_not_absorb_newer_changes(world):
    node = await world.start()
    world.join(node, LOBBY, ANN)
    await world.call(node, "reply lost")
    world.join(node, LOBBY, BOB)
    await world.settle()
    assert heard(world, "viewer.joined") == [("viewer.joined", ANN), ("viewer.joined", BOB)]


async def test_a_late_join_cannot_land_after_its_leave(world):
    node = await world.start()
    socket = world.join(node, LOBBY, ANN)
    await world.call(node, "late")
    world.leave(socket)
    await world.sync()
    await world.deliver_late()
    await world.settle()
    assert (await world.harness.state()).present == set()


async def test_a_repeated_call_changes_nothing_but_still_renews(world):
    node = await world.start()
    world.join(node, LOBBY, ANN)
    await world.sync()
    name = node.lease.name
    world.like(node)
    await world.wait(3 * LEASE, {node: "reply lost"})
    await world.settle()
    assert node.lease.name == name
    assert heard(world, "viewer.left") == []


async def test_a_retried_first_batch_cannot_revive_a_swept_lease(world):
    node, _ = await world.start(), await world.start()
    name = node.lease.name
    world.like(node)
    await world.call(node, "reply lost")
    await world.wait(LEASE + RENEWAL, {node: "lost"})
    await world.settle()
    assert node.lease.name != name


async def test_increments_in_doubt_are_dropped_with_the_lease(world):
    node, _ = await world.start(), await world.start()
    await world.wait(RENEWAL)
    world.like(node)
    await world.call(node, "reply lost")
    await world.wait(LEASE + RENEWAL, {node: "lost"})
    await world.settle()
    assert (await node.figures(LOBBY))[3] == {"likes": "1"}


async def test_increments_not_in_doubt_outlive_the_lease(world):
    node, other = await world.start(), await world.start()
    await world.harness.wait(LEASE + RENEWAL, other)
    world.like(node)
    await world.settle()
    assert (await node.figures(LOBBY))[3] == {"likes": "1"}


async def test_an_outage_costs_nobody_their_lease(world):
    first, second = await world.start(), await world.start()
    world.join(first, LOBBY, ANN)
    world.join(second, LOBBY, BOB)
    await world.sync()
    await world.outage(MINUTE)
    await world.settle()
    assert heard(world, "viewer.left") == []


async def test_ghosts_go_even_while_nodes_crash_in_a_loop(world):
    node = await world.start()
    world.join(node, LOBBY, ANN)
    await world.sync()
    for _ in range(LEASE // RENEWAL):
        assert heard(world, "viewer.left") == []
        world.kill(node)
        await world.outage(3 * RENEWAL)
        node = await world.start()
    assert heard(world, "viewer.left") == [("viewer.left", ANN)]


async def test_a_reload_across_nodes_during_an_outage_is_no_departure(world):
    first, second = await world.start(), await world.start()
    socket = world.join(first, LOBBY, ANN)
    await world.sync()
    world.reload(socket, second)
    await world.outage(MINUTE)
    await world.sync(first, second)
    await world.settle()
    assert heard(world, "viewer.left", "viewer.offline") == []


@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, 1), (1, 0)])
async def test_a_second_visit_within_an_outage_is_when_the_viewer_was_last_seen(
    world, first, second
):
    nodes = [await world.start() for _ in range(2)]
    socket = world.join(nodes[first], LOBBY, ANN)
    await world.sync()
    world.leave(socket)
    await world.outage(LEASE)
    world.leave(world.join(nodes[second], LOBBY, ANN))
    left_at = world.harness.now + GRACE
    await world.outage(LEASE)
    await world.settle()
    state = await world.harness.state()
    assert (state.departed, state.seen) == ({(LOBBY, ANN): left_at}, {ANN: left_at})


async def test_viewers_closed_early_in_a_drain_do_not_leave(world):
    old, new = await world.start(), await world.start()
    socket = world.join(old, LOBBY, ANN)
    await world.sync()
    world.begin_drain(old)
    world.leave(socket)
    await world.wait(GRACE + 2 * RENEWAL)
    await old.group.close()
    world.kill(old)
    await world.wait(LEASE - RENEWAL)
    world.join(new, LOBBY, ANN)
    await world.settle()
    assert heard(world, "viewer.left", "viewer.offline") == []


async def test_a_frozen_node_loses_its_viewers_and_brings_them_back(world):
    frozen, _ = await world.start(), await world.start()
    world.join(frozen, LOBBY, ANN)
    await world.sync()
    await world.wait(LEASE, {frozen: "lost"})
    assert (await world.harness.state()).present == set()
    await world.settle()
    types = [kind for kind, _ in heard(world, "viewer.joined", "viewer.left")]
    assert types == ["viewer.joined", "viewer.left", "viewer.joined"]


async def test_a_lease_cannot_be_renewed_once_its_sweep_has_begun(harness):
    frozen, sweeper = await harness.node(), await harness.node()
    for viewer in names("user", 300):
        frozen.join(LOBBY, viewer)
    await frozen.sync()
    await harness.wait(LEASE - 1, sweeper)
    harness.now += 1
    assert 0 < (await sweeper.call())["swept"] < 600
    await harness.wait(LEASE, frozen, sweeper)
    state = await harness.state()
    assert len(state.present) == len(state.statuses) == state.site_connections == 300


async def test_a_new_deployment_does_not_pause(world):
    node = await world.start()
    assert not (await world.call(node))["recovering"]
    assert world.events == []


@pytest.mark.parametrize("loss", ["flush", "roll_back"])
async def test_a_long_refill_gives_no_false_departure_and_no_low_count(world, loss):
    slow, quick = await world.start(), await world.start()
    world.join(slow, LOBBY, ANN)
    await world.sync()
    await world.snapshot()
    for viewer in names("other", 8):
        world.join(slow, LOBBY, viewer)
    await world.sync()
    world.reload(world.sockets[0], slow)
    await getattr(world, loss)()
    await world.call(quick)
    # One batch a renewal: the refill outlasts the old lease.
    await world.wait(LEASE + RENEWAL)
    assert slow.lease.refilling
    assert (await world.call(quick))["recovering"]
    await world.settle()
    assert heard(world, "viewer.left", "viewer.offline") == []
    assert len(heard(world, "presence.reset")) == 1


async def test_renewals_alone_do_not_end_a_refill(world):
    node = await world.start()
    world.join(node, LOBBY, ANN)
    await world.sync()
    await world.flush()
    await world.wait(LEASE, {node: "only renews"})
    assert node.lease.refilling
    await world.settle()


async def test_a_rollback_is_noticed_by_a_node_that_lost_nothing(world):
    idle, busy = await world.start(), await world.start()
    await world.snapshot()
    world.switch_status(world.join(busy, LOBBY, ANN))
    await world.sync(busy)
    await world.roll_back()
    assert (await world.call(idle))["recovering"]
    await world.settle()


async def test_a_real_restart_from_a_snapshot_begins_a_new_epoch(own_redis, prefix):
    link = await connect(own_redis.url, timeout=PATIENCE)
    harness = ShardHarness(link, prefix)
    node = await harness.node()
    epoch = node.lease.epoch
    own_redis.call("SAVE")
    await link.close()
    own_redis.restart()
    link = node.store.link = await connect(own_redis.url, timeout=PATIENCE)
    harness.now += RENEWAL
    name, reply = node.lease.name, await node.call()
    await link.close()
    assert (reply["lease"], reply["recovering"]) == (name, True)
    assert reply["epoch"] != epoch


async def test_a_gap_in_the_sequence_gives_away_a_rollback_on_the_same_server(world):
    node = await world.start()
    world.join(node, LOBBY, ANN)
    await world.sync()
    await world.snapshot()
    world.switch_status(world.sockets[0])
    await world.sync()
    epoch = node.lease.epoch
    await world.roll_back(noticed=False)
    assert (await world.call(node))["epoch"] != epoch
    await world.settle()


async def test_http_viewers_are_refilled_without_a_new_beat(world):
    node = await world.start()
    world.beat(node, LOBBY, GUEST, "away")
    await world.sync()
    await world.flush()
    await world.sync()
    state = await world.harness.state()
    assert (state.present, state.statuses) == ({(LOBBY, GUEST)}, {GUEST: "away"})


async def test_a_node_that_starts_on_an_emptied_redis_marks_counts_until_the_refill(harness):
    old = await harness.node()
    old.join(LOBBY, ANN)
    await old.sync()
    # All that Redis can tell of the old node is that it listens.
    told = []
    listener = PubSubListener(harness.link, harness.store.channel, told.append, PATIENCE)
    listening = create_task(listener.run())
    await eventually(lambda: listener.connected)
    await harness.replace()
    new = ManualNode(harness)
    await new.engine.open()
    await eventually(lambda: told)
    listener.stop()
    await listening
    # On a Cluster, most of them are on other primaries than the listener.
    assert all(group.trust.is_stale for group in new.engine.groups)
    await harness.wait(RENEWAL, new)
    assert (await new.figures(LOBBY))[0] == 0 and new.group.trust.is_stale
    await harness.wait(3 * RENEWAL, old, new)
    assert (await new.figures(LOBBY))[0] == 1 and not new.group.trust.is_stale


@pytest.mark.parametrize("end", ["killed", "stopped"])
async def test_counts_are_stale_for_as_long_as_a_lost_nodes_viewers_are_returning(harness, end):
    lost, other, crowd = await harness.node(), await harness.node(), names("user", 10)
    for viewer in crowd:
        lost.join(LOBBY, viewer)
    await lost.sync()
    if end == "stopped":
        lost.registry.stop_releasing()
        for viewer in crowd:
            lost.leave(LOBBY, viewer)
        await lost.group.close()
    await harness.wait(LEASE + RENEWAL, other)
    for returned, viewer in enumerate(crowd):
        assert (await other.figures(LOBBY))[0] == returned and other.group.trust.is_stale
        other.join(LOBBY, viewer)
        await other.sync()
        if viewer != crowd[-1]:
            await harness.wait(LEASE // 2, other)
    assert (await other.figures(LOBBY))[0] == len(crowd) and not other.group.trust.is_stale


async def test_that_mark_ends_if_nobody_returns(harness):
    lost, other = await harness.node(), await harness.node()
    lost.join(LOBBY, ANN)
    await lost.sync()
    await harness.wait(LEASE + 2 * RENEWAL, other)
    assert (await other.figures(LOBBY))[0] == 0 and not other.group.trust.is_stale


async def test_a_leases_number_is_used_again_only_after_its_sweep_and_by_a_new_name(harness):
    def number(node):
        return int(node.lease.name.partition(":")[0])

    frozen, sweeper = await harness.node(), await harness.node()
    for viewer in names("other", 300):
        frozen.join(LOBBY, viewer)
    await frozen.sync()
    await harness.wait(LEASE - 1, sweeper)
    harness.now += 1
    early = ManualNode(harness)
    assert (await early.call())["swept"]
    await sweeper.sync()
    heir = await harness.node()
    assert [number(node) for node in (frozen, sweeper, early, heir)] == [1, 2, 3, 1]

    # The first owner's release must not take the viewer from the second.
    viewer = names("other", 1)[0]
    heir.join(LOBBY, viewer)
    await heir.sync()
    frozen.registry.dismiss(LOBBY, viewer)
    await harness.wait(GRACE + RENEWAL, frozen, sweeper, early, heir)
    assert number(frozen) == 4
    state = await harness.state()
    assert len(state.present) == len(state.statuses) == state.site_connections == 300
