"""Reported viewers in Redis, with the test as the clock and as the one who calls."""

import random

import pytest

from presence_ws.core.ids import NO_ROOM
from presence_ws.features.heartbeats import lanes, spans
from presence_ws.features.heartbeats.reported import ReportedViewers
from presence_ws.redis.link import connect
from tests.presence.harness import (
    GRACE,
    LEASE,
    RENEWAL,
    SPREAD_ROOMS,
    SPREAD_VIEWERS,
    ShardHarness,
    names,
)

ROOM = SPREAD_ROOMS[0]
USER, _, GUEST = SPREAD_VIEWERS
TTL = 30_000


@pytest.fixture
async def harness(link, prefix):
    harness = ShardHarness(link, prefix, SPREAD_ROOMS)
    yield harness
    await harness.replace()


async def new_node(harness):
    node = await harness.node()
    reported = ReportedViewers(node.engine, lambda room, viewer: None)

    async def report(viewers, ttl=TTL, room=ROOM):
        harness.now += 1
        return await reported.take(room, viewers, ttl)

    node.report = report
    return node


async def present(harness):
    state = await harness.state()
    assert {viewer for _, viewer in state.present} <= state.statuses.keys()
    return {viewer for _, viewer in state.present}


async def comings_and_goings(harness):
    kinds = ("viewer.joined", "viewer.left")
    return [event.type for event in (await harness.state()).events if event.type in kinds]


async def test_a_beat_lasts_for_its_ttl_and_leaves_nothing_behind(harness):
    node = await new_node(harness)
    for ttl in TTL, TTL, TTL, 1000:
        await node.report([USER], ttl)
        await harness.wait(10_000, node)
    await harness.wait(TTL - 20_000 - 10, node)
    assert await present(harness) == {USER}
    await harness.wait(20, node)
    assert (await harness.state()).statuses == {}
    assert await comings_and_goings(harness) == ["viewer.joined", "viewer.left"]
    await harness.wait(RENEWAL, node)
    assert not any(key.startswith("holds:") for key in await harness.keys())
    assert node.registry.beats.reported._by_viewer == {}


async def test_a_repeat_does_not_put_off_the_end_of_another_room(harness):
    node = await new_node(harness)
    await node.report([USER], 5000, SPREAD_ROOMS[1])
    for _ in range(2):
        await node.report([USER])
        await node.sync()
    await harness.wait(6000, node)
    [record] = (await harness.state()).site_records.values()
    assert SPREAD_ROOMS[1] not in record


@pytest.mark.parametrize("ttls", [(TTL, 0), (0, TTL)])
@pytest.mark.parametrize("was_present", [False, True])
async def test_the_later_word_stands_though_it_reaches_redis_first(harness, ttls, was_present):
    slow, quick = await new_node(harness), await new_node(harness)
    if was_present:
        await quick.report([USER])
        await quick.sync()
    await slow.report([USER], ttls[0])
    await quick.report([USER], ttls[1])
    await harness.wait(GRACE + 10, quick, slow)
    assert await present(harness) == ({USER} if ttls[1] else set())


async def test_a_loss_brings_back_nobody_who_left_by_another_node(harness):
    first, second = await new_node(harness), await new_node(harness)
    stays, leaves, kicked = names("viewer", 3)
    await first.report([stays, leaves, kicked], 600_000)
    await first.sync()
    await second.report([leaves], 0)
    first.registry.dismiss(ROOM, kicked)
    await harness.wait(RENEWAL, second, first)
    await harness.replace()
    await harness.wait(LEASE, first, second)
    assert await present(harness) == {stays}


async def test_a_covered_guest_is_not_counted_after_a_loss_either(harness):
    first, second = await new_node(harness), await new_node(harness)
    await first.report([GUEST])
    await first.sync()
    first.join(ROOM, GUEST)
    await first.sync()
    second.join(ROOM, USER, browser=GUEST)
    await harness.wait(RENEWAL, second, first)
    await first.report([GUEST])
    await harness.wait(RENEWAL, second, first)
    await harness.replace()
    await harness.wait(LEASE, first, second)
    assert await present(harness) == {USER}
    joined = [e.viewer for e in (await harness.state()).events if e.type == "viewer.joined"]
    assert joined == [USER]


async def test_a_lost_reply_doubles_nothing(harness):
    node = await new_node(harness)
    await node.report([USER])
    await node.lose_reply()
    await node.sync()
    assert await comings_and_goings(harness) == ["viewer.joined"]
    figures = f"figures:{ROOM}"
    [views] = [name for name in await harness.redis("HKEYS", figures) if name.endswith(b":pv")]
    assert await harness.redis("HGET", figures, views) == b"1"


async def test_nobody_times_out_while_an_outages_beats_wait_their_turn(harness, monkeypatch):
    monkeypatch.setattr(lanes, "PER_CALL", 1)
    node, viewers = await new_node(harness), names("viewer", 12)
    await node.report(viewers, 2000)
    await node.sync()
    for _ in range(2):
        await node.lose_reply()
    await node.report(viewers)
    for _ in viewers:
        harness.now += 500
        await node.call()
    assert await comings_and_goings(harness) == ["viewer.joined"] * len(viewers)


async def test_a_node_with_no_more_memory_refuses_only_newcomers(harness, monkeypatch):
    monkeypatch.setattr(spans, "MAX_SPANS", 2)
    node, (a, b, c) = await new_node(harness), names("viewer", 3)
    assert await node.report([a]) == {}
    assert await node.report([b, c, a]) == {c: "node_full"}
    await node.report([a], 0)
    assert await node.report([c]) == {}


async def test_repeats_cost_redis_a_few_commands_however_many_they_are(own_redis, prefix):
    link = await connect(own_redis.url, timeout=30)
    harness = ShardHarness(link, prefix)
    node, viewers = await new_node(harness), [f"guest:tv-{n}" for n in range(1000)]
    for _ in range(2):
        before = int(own_redis.info("stats")["total_commands_processed"])
        await node.report(viewers)
        await node.sync()
    assert int(own_redis.info("stats")["total_commands_processed"]) - before < 150
    await link.close()


@pytest.mark.parametrize("seed", range(3))
async def test_presence_follows_the_reports_through_any_nodes_and_losses(harness, seed):
    chance, nodes = random.Random(seed), [await new_node(harness) for _ in range(2)]
    ends = {}  # by room and viewer
    for step in range(60):
        room = chance.choice([*SPREAD_ROOMS, NO_ROOM])
        viewers, ttl = chance.sample(SPREAD_VIEWERS, 2), chance.choice([0, 1000, 5000, TTL])
        await chance.choice(nodes).report(viewers, ttl, room)
        for viewer in viewers:
            end = ends.get((room, viewer), 0)
            ends[room, viewer] = (
                max(end, harness.now + ttl) if ttl else min(end, harness.now + GRACE)
            )
        await harness.wait(chance.choice([100, 1500]), *nodes, *nodes)
        if step % 20 == 10:
            await harness.replace()
            await harness.wait(LEASE, *nodes)

        expected, state = (
            {key for key, end in ends.items() if end > harness.now},
            await harness.state(),
        )
        assert state.present == {key for key in expected if key[0] != NO_ROOM}, step
        assert state.statuses.keys() == {viewer for _, viewer in expected}, step
