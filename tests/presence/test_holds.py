"""What the one call keeps, while nothing fails."""

import pytest

from presence_ws.core.ids import NO_ROOM
from presence_ws.presence.outbox import BATCH, MAX_ROWS_OF_ONE
from presence_ws.presence.store import NewerFormat
from tests.presence.harness import (
    FAR_SHARD,
    GRACE,
    HOUR,
    LEASE,
    MINUTE,
    RENEWAL,
    ROOMS,
    SHARD,
    SPREAD_ROOMS,
    TIMEOUT,
    VIEWERS,
    ShardHarness,
    names,
)

LOBBY, STUDIO = ROOMS
ANN, BOB, GUEST = VIEWERS
ARRIVAL = ["viewer.online", "room.occupied", "viewer.joined"]


async def event_types(harness):
    kinds = ("viewer.", "room.")
    return [event.type for event in (await harness.state()).events if event.type.startswith(kinds)]


async def test_a_viewer_counts_once_across_tabs_nodes_and_rooms(harness):
    first, second = await harness.node(), await harness.node()
    for node, room in [(first, LOBBY), (first, LOBBY), (second, LOBBY), (second, STUDIO)]:
        node.join(room, ANN)
        await node.sync()
    state = await harness.state()
    assert state.counts == {LOBBY: 1, STUDIO: 1}
    assert state.connections == {LOBBY: 3, STUDIO: 1}
    assert state.statuses == {ANN: "online"}

    first.leave(LOBBY, ANN)
    second.leave(LOBBY, ANN)
    await harness.wait(LEASE, first, second)
    assert (await harness.state()).counts == {LOBBY: 1, STUDIO: 1}


async def test_a_viewer_leaves_when_the_grace_period_ends(harness):
    node = await harness.node()
    node.join(LOBBY, ANN)
    await node.sync()
    node.leave(LOBBY, ANN)
    await harness.wait(GRACE - 1, node)
    assert await event_types(harness) == ARRIVAL
    await harness.wait(1, node)
    assert (await event_types(harness))[3:] == ["viewer.left", "viewer.offline", "room.vacated"]


async def test_a_viewer_is_away_only_when_every_connection_is(harness):
    first, second = await harness.node(), await harness.node()
    first.join(LOBBY, ANN, "away")
    second.join(STUDIO, ANN, "online")
    await harness.wait(1, first, second)
    assert (await harness.state()).statuses == {ANN: "online"}
    second.registry.set_status(second.connection(STUDIO, ANN), "away")
    await second.sync()
    assert (await harness.state()).statuses == {ANN: "away"}


@pytest.mark.parametrize(("on_another_node", "lent_for"), [(False, 0), (True, GRACE)])
async def test_a_closed_tab_lends_its_status_to_the_reloaded_one_only_across_nodes(
    harness, on_another_node, lent_for
):
    first = await harness.node()
    second = await harness.node() if on_another_node else first
    first.join(LOBBY, ANN, "online")
    await first.sync()
    first.leave(LOBBY, ANN, "online")
    second.join(LOBBY, ANN, "away")
    await second.sync()
    await harness.wait(lent_for, first, second)
    assert (await harness.state()).statuses == {ANN: "away"}
    assert (await event_types(harness))[3:] == ["viewer.away"]


async def test_reloading_the_front_tab_beside_an_away_one_changes_no_status(harness):
    node = await harness.node()
    node.join(LOBBY, ANN, "online")
    node.join(LOBBY, ANN, "away")
    await node.sync()
    node.leave(LOBBY, ANN, "online")
    await node.sync()
    await harness.wait(GRACE - 1, node)
    node.join(LOBBY, ANN, "online")
    await harness.wait(LEASE, node)
    assert await event_types(harness) == ARRIVAL


@pytest.mark.parametrize("hidden_first", [False, True])
async def test_opening_a_tab_that_hides_another_changes_no_status(harness, hidden_first):
    node = await harness.node()
    node.join(LOBBY, ANN)
    await node.sync()
    steps = [
        lambda: node.join(STUDIO, ANN),
        lambda: node.registry.set_status(node.connection(LOBBY, ANN), "away"),
    ]
    for step in reversed(steps) if hidden_first else steps:
        step()
    await node.sync()
    assert "viewer.away" not in await event_types(harness)


async def test_one_batch_may_mix_newcomers_with_those_present_and_returning(harness):
    first, second = await harness.node(), await harness.node()
    crowd = names("user", 30)
    present, returning = crowd[::3], crowd[1::3]
    for viewer in present + returning:
        first.join(LOBBY, viewer)
    await first.sync()
    for viewer in returning:
        first.leave(LOBBY, viewer)
    await first.sync()
    for viewer in crowd:
        second.join(LOBBY, viewer)
    await harness.wait(GRACE, first, second)
    assert (await harness.state()).connections == {LOBBY: len(crowd) + len(present)}
    for viewer in crowd:
        second.leave(LOBBY, viewer)
    await harness.wait(LEASE, first, second)
    state = await harness.state()
    assert (state.counts, set(state.statuses)) == ({LOBBY: len(present)}, set(present))
    kinds = await event_types(harness)
    assert [kinds.count(f"viewer.{kind}") for kind in ("joined", "online")] == [30, 30]
    assert [kinds.count(f"viewer.{kind}") for kind in ("left", "offline")] == [20, 20]


async def test_a_node_hears_when_a_silent_peer_lapses(harness):
    node, peer = await harness.node(), await harness.node()
    await harness.wait(2 * RENEWAL, node)
    assert (await node.call())["peer_lapses_in"] == 0
    await peer.call()
    assert (await node.call())["peer_lapses_in"] == 2 * RENEWAL


@pytest.mark.parametrize(("goodbye", "stays"), [(False, TIMEOUT), (True, GRACE)])
async def test_an_http_viewer_stays_until_the_timeout_or_a_goodbye(harness, goodbye, stays):
    first, second = await harness.node(), await harness.node()
    first.beat(LOBBY, GUEST)
    await first.sync()
    if goodbye:
        second.beat(LOBBY, GUEST, "offline")
        await second.sync()
    await harness.wait(stays - 1, second)
    state = await harness.state()
    assert (state.counts, state.statuses, state.connections) == ({LOBBY: 1}, {GUEST: "online"}, {})
    await harness.wait(1, second)
    state = await harness.state()
    assert (state.counts, state.statuses) == ({}, {})


async def test_a_goodbye_from_a_stranger_adds_nobody(harness):
    node = await harness.node()
    node.beat(LOBBY, GUEST, "offline")
    await harness.wait(LEASE, node)
    assert await event_types(harness) == []


async def test_a_dismissed_viewer_gets_no_grace_whichever_node_reports_first(harness):
    holder, other = await harness.node(), await harness.node()
    for viewer, order in [(ANN, (holder, other)), (BOB, (other, holder))]:
        holder.join(LOBBY, viewer)
        holder.beat(LOBBY, viewer)
        await holder.sync()
        holder.leave(LOBBY, viewer)
        for node in order:
            node.registry.dismiss(LOBBY, viewer)
            await node.sync()
        state = await harness.state()
        assert (state.present, state.statuses) == (set(), {})


async def test_a_beat_that_follows_a_kick_counts(harness):
    node = await harness.node()
    node.registry.dismiss(LOBBY, GUEST)
    node.beat(LOBBY, GUEST)
    await node.sync()
    assert (await harness.state()).counts == {LOBBY: 1}


async def test_a_kicked_viewer_who_joins_again_has_a_grace_period_at_once(harness):
    first, second = await harness.node(), await harness.node()
    first.join(LOBBY, ANN)
    await first.sync()
    for node in (first, second):
        node.registry.dismiss(LOBBY, ANN)
        await node.sync()
    first.join(LOBBY, ANN)
    await first.sync()
    before = await event_types(harness)
    for here, there in [(first, first), (first, second)]:
        here.leave(LOBBY, ANN)
        await harness.wait(GRACE // 3, first, second)
        assert (await harness.state()).counts == {LOBBY: 1}
        there.join(LOBBY, ANN)
        await there.sync()
    await harness.wait(LEASE, first, second)
    assert await event_types(harness) == before


@pytest.mark.parametrize("is_seen", [True, False])
async def test_a_hundred_guests_in_turn_are_recent_in_their_room_and_on_the_site(
    link, prefix, is_seen
):
    harness = ShardHarness(link, prefix, SPREAD_ROOMS, grace=0)
    node, left_at = await harness.node(), {}
    for guest in names("guest:", 100, FAR_SHARD):
        node.join(LOBBY, guest)
        harness.now += 5
        if is_seen:
            await node.call_group(node.group)
        node.leave(LOBBY, guest)
        left_at[guest] = harness.now
    assert (await node.figures(LOBBY))[:2] == [0, 100]
    state = await harness.state()
    assert state.seen == left_at
    assert state.departed == {(LOBBY, guest): at for guest, at in left_at.items()}
    kinds = await event_types(harness)
    assert {kinds.count(f"viewer.{kind}") for kind in ("joined", "left", "online", "offline")} == {
        100
    }


async def test_a_beat_that_a_kick_ended_is_not_sent_again(harness):
    node = await harness.node()
    await harness.replace()
    node.beat(LOBBY, GUEST)
    node.lease.request()
    node.registry.dismiss(LOBBY, GUEST)
    await node.sync()
    assert (await harness.state()).counts == {}


async def test_recent_falls_by_itself_and_other_nodes_hear_of_it(harness):
    node, other = await harness.node(), await harness.node()
    for viewer in VIEWERS:
        node.join(LOBBY, viewer)
    await node.sync()
    for viewer in (ANN, BOB):
        node.leave(LOBBY, viewer)
        await node.sync()
        await harness.wait(GRACE, node, other)
    await harness.skip(5 * MINUTE - GRACE - 1, node, other)
    assert (await node.figures(LOBBY))[:2] == [1, 3]

    for pause, recent in [(1, 2), (GRACE, 1)]:
        await harness.wait(pause - 1, node, other)
        harness.now += 1
        for each in (node, other):
            assert (await each.call())["changes"] == [f"r{LOBBY}"]
        assert (await node.figures(LOBBY))[:2] == [1, recent]


async def test_a_returning_viewer_is_recent_once(harness):
    node = await harness.node()
    node.join(LOBBY, ANN)
    await node.sync()
    node.leave(LOBBY, ANN)
    await harness.wait(LEASE, node)
    assert (await node.figures(LOBBY))[:2] == [0, 1]
    node.join(LOBBY, ANN)
    assert (await node.figures(LOBBY))[:2] == [1, 1]


async def test_the_departed_are_trimmed_after_an_hour_and_users_after_retention(harness):
    node = await harness.node()
    crowd = [*names("user", 1100), GUEST]
    for viewer in crowd:
        node.join(LOBBY, viewer)
    await node.sync()
    for viewer in crowd:
        node.leave(LOBBY, viewer)
    await harness.wait(LEASE, node)

    async def sizes():
        return [await harness.redis("ZCARD", key) for key in (f"departed:{LOBBY}", "seen", "users")]

    await harness.skip(HOUR - MINUTE, node)
    assert await sizes() == [1101, 1101, 1100]
    await harness.skip(2 * MINUTE, node)
    assert await sizes() == [0, 0, 1100]
    await harness.skip(harness.store.retention, node)
    assert await sizes() == [0, 0, 0]


async def test_joins_sweeps_and_leaves_go_in_bounded_batches(harness):
    dying, leaving, survivor = [await harness.node() for _ in range(3)]
    crowd = names("user", 1000)

    async def calls_until(node, holds):
        before = None
        for calls in range(100):
            state = await harness.state({SHARD: 10**9})
            now = sum(state.counts.values()) + len(state.statuses)
            assert before is None or abs(now - before) <= BATCH
            if now == holds:
                return calls
            before = now
            await node.call()
        raise AssertionError(f"stuck at {before} holds")

    for viewer in crowd[:500]:
        dying.join(LOBBY, viewer)
    assert await calls_until(dying, 1000) == 1000 // BATCH
    for viewer in crowd[500:]:
        leaving.join(STUDIO, viewer)
    await harness.wait(LEASE - 1, leaving, survivor)
    harness.now += 1
    assert await calls_until(survivor, 1000) >= 1000 // BATCH

    for viewer in crowd[500:]:
        leaving.leave(STUDIO, viewer)
    await leaving.sync()
    await harness.wait(GRACE - 1, leaving, survivor)
    harness.now += 1
    assert await calls_until(leaving, 0) == 1000 // BATCH


async def test_arrivals_keep_their_order_even_within_one_millisecond(harness):
    node = await harness.node()
    crowd = names("user", 50)[::-1]
    for viewer in crowd[:25]:
        node.join(LOBBY, viewer)
        harness.now += 1
    for viewer in crowd[25:]:
        node.join(LOBBY, viewer)
    await node.sync()
    order = [viewer.encode() for viewer in crowd]
    assert await harness.redis("ZRANGE", f"room:{LOBBY}", 0, -1) == order


async def test_a_batch_may_hold_more_than_lua_can_pass_to_one_command(harness):
    node, crowd = await harness.node(), names("user", BATCH)
    for _ in range(MAX_ROWS_OF_ONE):
        for viewer in crowd:
            node.join(NO_ROOM, viewer)
            node.leave(NO_ROOM, viewer)
        harness.now += GRACE
        node.registry.tick()
    await node.sync()
    state = await harness.state()
    assert state.seen == dict.fromkeys(crowd, harness.now)
    assert sum(event.type == "viewer.offline" for event in state.events) == BATCH * MAX_ROWS_OF_ONE


async def test_a_step_of_the_redis_clock_expires_nobody(harness):
    first, second = await harness.node(), await harness.node()
    second.join(LOBBY, ANN)
    await second.sync()
    for step in (HOUR, -2 * HOUR):
        harness.now += step
        await first.sync()
        assert (await harness.state()).counts == {LOBBY: 1}
    await harness.wait(LEASE - RENEWAL, first)
    assert (await harness.state()).counts == {}


async def test_a_newer_format_is_refused_and_left_untouched(harness):
    node = await harness.node()
    await harness.redis("HINCRBY", "group", "format", 1)
    before = await harness.redis("HGETALL", "group"), await harness.keys()
    node.join(LOBBY, ANN)
    harness.now += RENEWAL
    with pytest.raises(NewerFormat, match=r"format 3 .* upgrade presence-ws"):
        await node.call()
    assert (await harness.redis("HGETALL", "group"), await harness.keys()) == before
