"""Seats and policies in one shard, in histories that random ones seldom hit."""

import pytest

from presence_ws.core.policies import Policy
from presence_ws.features.policies.seat_queue import SeatRequest, Verdict
from tests.presence.harness import GRACE, RENEWAL, ShardHarness
from tests.presence.seat_world import POLICY, ROOM, VIEWERS, SeatedSocket, SeatWorld

ANN, BOB, GUEST, STRANGER, *_ = VIEWERS


@pytest.fixture
def any_redis(shared_redis):
    return shared_redis


@pytest.fixture
async def world(link, prefix, monkeypatch):
    world = SeatWorld(ShardHarness(link, prefix), monkeypatch)
    await world.open()
    return world


async def enter(world, node, viewer, by_beat=False, browser=None):
    world.arrive(connection := SeatedSocket(node, viewer, "laptop", by_beat, browser))
    await world.sync()
    return connection


async def verdict_for(world, node, viewer):
    verdicts = []
    node.queue.ask(SeatRequest(ROOM, viewer, viewer), verdicts.append)
    await world.sync()
    return verdicts[0]


async def test_a_seat_kept_through_an_outage_is_not_lost_to_one_who_closed_a_second_tab(world):
    first, second = world.nodes
    leaving = [await enter(world, first, viewer) for viewer in (ANN, BOB)]
    await enter(world, second, BOB)
    await world.outage(RENEWAL)
    for socket in leaving:
        world.leave(socket)
    await world.wait(GRACE + 2 * RENEWAL)

    assert await verdict_for(world, second, STRANGER) is Verdict.FULL
    assert await verdict_for(world, second, ANN) is Verdict.GRANTED
    assert await verdict_for(world, second, STRANGER) is Verdict.FULL


async def test_one_who_closed_a_second_tab_in_an_outage_has_one_seat(world):
    first, second = world.nodes
    tab = await enter(world, first, BOB)
    await enter(world, second, BOB)
    await world.outage(RENEWAL)
    world.leave(tab)
    await world.wait(GRACE + 2 * RENEWAL)
    assert await verdict_for(world, second, STRANGER) is Verdict.GRANTED


@pytest.mark.parametrize("way", ["socket", "heartbeat"])
async def test_signing_out_takes_no_seat_from_the_users_other_device(world, way):
    first, second = world.nodes
    await enter(world, first, BOB)
    browser = await enter(world, first, ANN, browser=GUEST)
    await enter(world, second, ANN, by_beat=way == "heartbeat")
    world.leave(browser)
    await world.sync()
    assert await verdict_for(world, first, GUEST) is Verdict.FULL


async def test_nor_does_it_in_a_room_with_a_free_seat(world):
    first, second = world.nodes
    browser = await enter(world, first, ANN, browser=GUEST)
    await enter(world, second, ANN, by_beat=True)
    world.leave(browser)
    await enter(world, first, GUEST)
    assert (await world.harness.state()).present == {(ROOM, ANN), (ROOM, GUEST)}


@pytest.mark.parametrize("evicted", ["policies", "policy_log", "meta", "group"])
async def test_a_new_node_learns_a_policy_of_which_redis_evicted_one_key(world, evicted):
    await world.harness.redis("DEL", evicted)
    await world.harness.change_server()  # for the new epoch that follows any eviction
    await world.wait(RENEWAL)
    assert (await world.start()).policies.by_room == {ROOM: POLICY}


async def test_a_lower_capacity_turns_no_reload_away_after_redis_restarts_with_its_data(world):
    first, second = world.nodes
    reloading = await enter(world, first, ANN)
    await enter(world, first, BOB)
    await world.set_policy(Policy(capacity=1))
    await world.harness.change_server()
    world.leave(reloading)
    await world.sync()
    assert await verdict_for(world, second, STRANGER) is Verdict.UNKNOWN
    assert await verdict_for(world, second, ANN) is Verdict.GRANTED


async def test_an_old_snapshot_returns_no_seat_that_a_refill_shows_to_be_anothers(world):
    first, second = world.nodes
    gone = await enter(world, first, ANN)
    await enter(world, first, BOB)
    await world.snapshot()
    world.leave(gone)
    await world.wait(GRACE + 2 * RENEWAL)
    await enter(world, second, GUEST)
    await world.fail_over()
    await world.sync()
    assert await verdict_for(world, second, ANN) is Verdict.UNKNOWN
    await world.wait(GRACE + 4 * RENEWAL)
    assert await verdict_for(world, second, ANN) is Verdict.FULL
