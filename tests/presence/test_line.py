"""The line in one shard, in histories that random ones seldom hit."""

import pytest

from presence_ws.features.policies.seat_queue import SeatRequest, Verdict
from presence_ws.presence.beats import Beat
from tests.presence.harness import GRACE, LEASE, RENEWAL, TIMEOUT, ShardHarness, names
from tests.presence.line_world import LineWorld
from tests.presence.seat_world import ROOM, SeatedSocket

ANN, BOB, FIRST, SECOND, THIRD = names("guest:g", 5)


@pytest.fixture
def any_redis(shared_redis):
    return shared_redis


@pytest.fixture
async def world(link, prefix, monkeypatch):
    """Its room is full."""
    world = LineWorld(ShardHarness(link, prefix), monkeypatch)
    await world.open()
    for viewer in (ANN, BOB):
        await arrive(world, world.nodes[0], viewer)
    return world


async def arrive(world, node, viewer, by_beat=False):
    world.arrive(SeatedSocket(node, viewer, "laptop", by_beat))
    await world.sync()


async def answer_for(world, viewer, **fields):
    answers = []
    world.nodes[0].queue.ask(SeatRequest(ROOM, viewer, **fields), answers.append)
    await world.sync(world.nodes[0])
    return answers[0]


def watching(world):
    return {socket.viewer for socket in world.sockets}


async def events_of(world, viewer):
    events = (await world.harness.state()).events
    return [(each.type, each.date) for each in events if each.viewer == viewer]


async def test_a_seat_is_kept_for_a_page_that_reloads_and_then_moves_on(world):
    first, second = world.nodes
    for viewer in (FIRST, SECOND):
        await arrive(world, second, viewer)
    world.leave(world.sockets[0])
    await world.wait(RENEWAL)
    world.give_up(world.waiting[0])
    await world.wait(RENEWAL)
    assert watching(world) == {BOB}
    assert await answer_for(world, THIRD) is Verdict.FULL

    await world.wait(RENEWAL)
    assert watching(world) == {BOB, SECOND}
    assert [kind for kind, _ in await events_of(world, FIRST)] == ["viewer.queued"]
    assert (await answer_for(world, FIRST, may_wait=True)).place == 1
    await world.wait(3 * RENEWAL)
    assert not await world.line(), "a ticket that was not used has ended"
    assert first.lines.find(ROOM) is second.lines.find(ROOM) is None


async def test_the_line_moves_on_when_a_node_dies_with_a_seat_reserved(world):
    first, second = world.nodes
    await arrive(world, first, FIRST)
    world.give_up(world.waiting[0])
    world.leave(world.sockets[0])
    await world.wait(GRACE + RENEWAL)
    doomed = await world.start()
    doomed.queue.ask(SeatRequest(ROOM, THIRD), lambda verdict: None)
    await world.call(doomed)
    doomed.registry.stop_releasing()
    doomed.group.options["closed"] = doomed.registry.farewell(doomed.lease.outbox)
    await world.call(doomed)
    world.nodes.remove(doomed)
    await arrive(world, second, SECOND)
    assert watching(world) == {BOB}
    await world.wait(LEASE + RENEWAL)
    assert watching(world) == {BOB, SECOND}


async def test_a_node_that_stops_with_only_waiters_leaves_their_places_for_a_lease(world):
    stopping = world.nodes[1]
    await arrive(world, stopping, FIRST)
    stopping.registry.stop_releasing()
    world.give_up(world.waiting[0])
    stopping.group.options["closed"] = stopping.registry.farewell(stopping.lease.outbox)
    await world.call(stopping)
    world.nodes.remove(stopping)
    await world.wait(LEASE - RENEWAL)
    assert list(await world.line()) == [FIRST]
    await world.wait(2 * RENEWAL)
    assert not await world.line()


async def test_a_node_that_was_cut_off_puts_its_people_back_where_they_were(world):
    first, second = world.nodes
    await arrive(world, second, FIRST)
    await arrive(world, first, SECOND)
    await world.wait(LEASE + 2 * RENEWAL, {second: "lost"})
    assert list(await world.line()) == [SECOND]
    await world.wait(RENEWAL)
    assert list(await world.line()) == [FIRST, SECOND]
    await world.settle()


async def test_a_lost_seat_does_not_cost_the_place_that_its_viewer_has_by_now(world):
    first, second = world.nodes
    for viewer in (FIRST, SECOND):
        await arrive(world, second, viewer)
    await world.wait(LEASE + 2 * RENEWAL, {first: "lost"})
    await arrive(world, second, ANN)
    await world.wait(RENEWAL)
    assert (watching(world), list(await world.line())) == ({FIRST, SECOND}, [ANN])


async def test_the_time_in_line_is_no_part_of_a_heartbeats_visit(world):
    first, second = world.nodes
    await arrive(world, first, FIRST, by_beat=True)
    queued_at = world.harness.now
    world.leave(world.sockets[0])
    await world.wait(GRACE + 2 * RENEWAL)
    await arrive(world, second, FIRST, by_beat=True)
    now = world.harness.now
    wanted = [("viewer.queued", queued_at), ("viewer.online", now), ("viewer.joined", now)]
    assert sorted(await events_of(world, FIRST)) == sorted(wanted)

    # The first node still has their last beat from the line, and sends it after the other's.
    await world.flush()
    await world.sync(second, first)
    assert (ROOM, FIRST) in (await world.harness.state()).present
    assert not await world.line()


async def test_a_heartbeat_keeps_its_place_through_a_loss_and_loses_it_in_silence(world):
    first, second = world.nodes
    await arrive(world, first, FIRST, by_beat=True)
    await arrive(world, second, SECOND)
    before = await world.line()
    await world.flush()
    await world.wait(4 * RENEWAL)
    assert await world.line() == before
    await world.wait(TIMEOUT)
    assert list(await world.line()) == [SECOND]


async def test_a_user_who_leaves_the_line_passes_on_a_place_and_no_seat(world):
    [user], node = names("user", 1), world.nodes[0]
    await arrive(world, node, user, by_beat=True)
    await arrive(world, node, SECOND)
    node.registry.beats.add(Beat(ROOM, user, "", "offline", browser=FIRST))
    assert await answer_for(world, FIRST, guest=FIRST) is Verdict.FULL
    assert (await answer_for(world, FIRST, guest=FIRST, may_wait=True)).place == 1
    assert list(await world.line()) == [FIRST, SECOND]


async def test_a_late_share_does_not_bring_back_a_place_that_has_gone_to_the_user(world):
    [user], second = names("user", 1), world.nodes[1]
    await arrive(world, second, FIRST)
    page = world.waiting.pop()
    second.subscriptions.remove(page)
    second.lines.leave(page, None)
    second.registry.restate(ROOM, FIRST)
    assert (await answer_for(world, user, guest=FIRST, may_wait=True)).place == 1
    await world.call(second)
    assert list(await world.line()) == [user]


async def test_a_guest_gets_the_users_place_even_if_redis_hears_of_the_sign_out_later(world):
    [user], (first, second) = names("user", 1), world.nodes
    for viewer in (user, SECOND):
        await arrive(world, first, viewer)
    await arrive(world, second, FIRST)
    page = world.waiting.pop(0)
    first.subscriptions.remove(page)
    first.lines.leave(page, FIRST)
    await world.wait(LEASE)
    assert list(await world.line()) == [FIRST, SECOND]


async def test_and_likewise_the_users_seat(world):
    [user], (first, second) = names("user", 1), world.nodes
    world.leave(world.sockets[0])
    await world.wait(GRACE + RENEWAL)
    world.arrive(browser := SeatedSocket(first, user, "laptop", browser=SECOND))
    await world.sync()
    await arrive(world, first, FIRST)
    await arrive(world, second, SECOND)
    world.leave(browser)
    await world.sync(first, second, first)
    assert (await world.harness.state()).present == {(ROOM, BOB), (ROOM, SECOND)}
    assert list(await world.line()) == [FIRST]


async def test_a_newcomer_is_last_even_if_the_new_servers_clock_is_behind(world):
    await arrive(world, world.nodes[0], FIRST)
    await world.harness.redis("ZINCRBY", f"line:{ROOM}", 10**9, FIRST)
    await arrive(world, world.nodes[0], SECOND)
    assert list(await world.line()) == [FIRST, SECOND]
