"""What the one call keeps, while nothing fails."""

import pytest

from presence_ws.presence.outbox import BATCH
from presence_ws.presence.store import NewerFormat
from tests.presence.harness import (
    GRACE,
    HOUR,
    LEASE,
    MINUTE,
    RENEWAL,
    ROOMS,
    TIMEOUT,
    VIEWERS,
    names,
)

LOBBY, STUDIO = ROOMS
ANN, BOB, GUEST = VIEWERS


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
    assert (await node.call())["due"] == GRACE
    await harness.wait(GRACE - 1, node)
    assert await event_types(harness) == ["room.occupied", "viewer.joined", "viewer.online"]
    await harness.wait(1, node)
    assert (await event_types(harness))[3:] == ["viewer.left", "viewer.offline", "room.vacated"]


async def test_a_viewer_is_away_only_when_every_connection_is(harness):
    first, second = await harness.node(), await harness.node()
    first.join(LOBBY, ANN, "away")
    second.join(STUDIO, ANN, "online")
    await harness.wait(1, first, second)
    assert (await harness.state()).statuses == {ANN: "online"}
    second.registry.change_status(STUDIO, ANN, "online", "away")
    await second.sync()
    assert (await harness.state()).statuses == {ANN: "away"}


async def test_a_closed_tab_does_not_lend_its_status_to_the_reloaded_one(harness):
    first, second = await harness.node(), await harness.node()
    first.join(LOBBY, ANN, "online")
    await first.sync()
    first.leave(LOBBY, ANN, "online")
    second.join(LOBBY, ANN, "away")
    await harness.wait(1, first, second)
    assert (await harness.state()).statuses == {ANN: "away"}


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
    assert await event_types(harness) == ["room.occupied", "viewer.joined", "viewer.online"]


@pytest.mark.parametrize("hidden_first", [False, True])
async def test_opening_a_tab_that_hides_another_changes_no_status(harness, hidden_first):
    node = await harness.node()
    node.join(LOBBY, ANN)
    await node.sync()
    steps = [
        lambda: node.join(STUDIO, ANN),
        lambda: node.registry.change_status(LOBBY, ANN, "online", "away"),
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
    assert await harness.redis("HLEN", f"lease:{second.lease.name}") == 2 * len(crowd)
    for viewer in crowd:
        second.leave(LOBBY, viewer)
    await harness.wait(LEASE, first, second)
    state = await harness.state()
    assert (state.counts, set(state.statuses)) == ({LOBBY: len(present)}, set(present))
    kinds = await event_types(harness)
    assert [kinds.count(f"viewer.{kind}") for kind in ("joined", "online")] == [30, 30]
    assert [kinds.count(f"viewer.{kind}") for kind in ("left", "offline")] == [20, 20]


async def test_a_node_hears_how_long_a_peer_has_been_silent(harness):
    node, peer = await harness.node(), await harness.node()
    await harness.wait(2 * RENEWAL, node)
    assert (await node.call())["peer_silent"] == 2 * RENEWAL
    await peer.call()
    assert (await node.call())["peer_silent"] == 0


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


async def test_an_expired_viewer_gets_no_grace_whichever_node_reports_first(harness):
    holder, other = await harness.node(), await harness.node()
    for viewer, order in [(ANN, (holder, other)), (BOB, (other, holder))]:
        holder.join(LOBBY, viewer)
        holder.beat(LOBBY, viewer)
        await holder.sync()
        holder.leave(LOBBY, viewer)
        other.registry.expire_now(LOBBY, viewer)
        for node in order:
            await node.sync()
        state = await harness.state()
        assert (state.present, state.statuses) == (set(), {})


async def test_a_beat_that_follows_a_kick_counts(harness):
    node = await harness.node()
    node.registry.expire_now(LOBBY, GUEST)
    node.beat(LOBBY, GUEST)
    await node.sync()
    assert (await harness.state()).counts == {LOBBY: 1}


async def test_a_beat_that_a_kick_ended_is_not_sent_again(harness):
    node = await harness.node()
    await harness.replace()
    node.beat(LOBBY, GUEST)
    request = node.request()
    node.registry.expire_now(LOBBY, GUEST)
    node.lease.on_reply(await node.send(request))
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
        assert [row[:3] for row in (await node.call())["rooms"]] == [[LOBBY, 1, recent]]
        assert (await other.call())["changed"] == [LOBBY]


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


async def test_joins_sweeps_and_deadlines_go_in_bounded_batches(harness):
    dying, leaving, survivor = [await harness.node() for _ in range(3)]
    crowd = names("user", 1000)

    async def calls_until(node, holds):
        before = None
        for calls in range(100):
            state = await harness.state(events_after=10**9)
            now = sum(state.counts.values()) + len(state.statuses)
            assert before is None or abs(now - before) <= BATCH
            if now == holds:
                return calls
            before = now
            await node.call()
        raise AssertionError(f"stuck at {before} holds")

    for viewer in crowd[:500]:
        dying.join(LOBBY, viewer)
    assert await calls_until(dying, 1000) == 5
    for viewer in crowd[500:]:
        leaving.join(STUDIO, viewer)
    await harness.wait(LEASE - 1, leaving, survivor)
    harness.now += 1
    assert await calls_until(survivor, 1000) >= 5

    for viewer in crowd[500:]:
        leaving.leave(STUDIO, viewer)
    await leaving.sync()
    await harness.wait(GRACE - 1, leaving, survivor)
    harness.now += 1
    assert await calls_until(survivor, 0) >= 5


async def test_a_node_hears_which_rooms_changed_or_that_too_many_did(harness):
    busy, watching = await harness.node(), await harness.node()
    busy.join(LOBBY, ANN)
    await busy.sync()
    assert (await watching.call())["changed"] == [LOBBY]
    assert not (await watching.call())["changed"]

    for room in names("room", 700):
        busy.join(room, ANN)
    await busy.sync()
    assert (await watching.call())["changed"] is True
    assert await harness.redis("ZCARD", "changed") < 700


async def test_a_lost_reply_does_not_hide_the_rooms_that_it_changed(harness):
    node = await harness.node()
    node.join(LOBBY, ANN)
    await node.send(node.request())
    assert (await node.call())["changed"] == [LOBBY]


async def test_arrivals_in_one_millisecond_keep_their_order(harness):
    node = await harness.node()
    crowd = names("user", 50)[::-1]
    for viewer in crowd:
        node.join(LOBBY, viewer)
    await node.sync()
    assert await harness.redis("ZRANGE", f"room:{LOBBY}", 0, -1) == [v.encode() for v in crowd]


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
    await harness.redis("HINCRBY", "meta", "format", 1)
    before = await harness.redis("HGETALL", "meta"), await harness.keys()
    node.join(LOBBY, ANN)
    harness.now += RENEWAL
    with pytest.raises(NewerFormat, match=r"format 2 .* upgrade presence-ws"):
        await node.call()
    assert (await harness.redis("HGETALL", "meta"), await harness.keys()) == before
