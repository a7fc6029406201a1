"""What the one call keeps, while nothing fails."""

import pytest

from presence_ws.core.outbox import BATCH
from presence_ws.store.client import NewerFormat
from tests.store.stage import (
    DAY,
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


async def event_types(stage):
    kinds = ("viewer.", "room.")
    return [event.type for event in (await stage.state()).events if event.type.startswith(kinds)]


async def test_a_viewer_counts_once_across_tabs_nodes_and_rooms(stage):
    first, second = await stage.node(), await stage.node()
    for node, room in [(first, LOBBY), (first, LOBBY), (second, LOBBY), (second, STUDIO)]:
        node.join(room, ANN)
        await node.sync()
    state = await stage.state()
    assert state.counts == {LOBBY: 1, STUDIO: 1}
    assert state.connections == {LOBBY: 3, STUDIO: 1}
    assert state.statuses == {ANN: "online"}

    first.leave(LOBBY, ANN)
    second.leave(LOBBY, ANN)
    await stage.wait(LEASE, first, second)
    assert (await stage.state()).counts == {LOBBY: 1, STUDIO: 1}


async def test_a_viewer_leaves_when_the_grace_period_ends(stage):
    node = await stage.node()
    node.join(LOBBY, ANN)
    await node.sync()
    node.leave(LOBBY, ANN)
    assert (await node.call())["due"] == GRACE
    await stage.wait(GRACE - 1, node)
    assert await event_types(stage) == ["room.occupied", "viewer.joined", "viewer.online"]
    await stage.wait(1, node)
    assert (await event_types(stage))[3:] == ["viewer.left", "viewer.offline", "room.vacated"]


async def test_a_viewer_is_away_only_when_every_connection_is(stage):
    first, second = await stage.node(), await stage.node()
    first.join(LOBBY, ANN, "away")
    second.join(STUDIO, ANN, "online")
    await stage.wait(1, first, second)
    assert (await stage.state()).statuses == {ANN: "online"}
    second.registry.change_status(STUDIO, ANN, "online", "away")
    await second.sync()
    assert (await stage.state()).statuses == {ANN: "away"}


async def test_a_closed_tab_does_not_lend_its_status_to_the_reloaded_one(stage):
    first, second = await stage.node(), await stage.node()
    first.join(LOBBY, ANN, "online")
    await first.sync()
    first.leave(LOBBY, ANN, "online")
    second.join(LOBBY, ANN, "away")
    await stage.wait(1, first, second)
    assert (await stage.state()).statuses == {ANN: "away"}


async def test_reloading_the_front_tab_beside_an_away_one_changes_no_status(stage):
    node = await stage.node()
    node.join(LOBBY, ANN, "online")
    node.join(LOBBY, ANN, "away")
    await node.sync()
    node.leave(LOBBY, ANN, "online")
    await node.sync()
    await stage.wait(GRACE - 1, node)
    node.join(LOBBY, ANN, "online")
    await stage.wait(LEASE, node)
    assert await event_types(stage) == ["room.occupied", "viewer.joined", "viewer.online"]


@pytest.mark.parametrize(("goodbye", "stays"), [(False, TIMEOUT), (True, GRACE)])
async def test_an_http_viewer_stays_until_the_timeout_or_a_goodbye(stage, goodbye, stays):
    first, second = await stage.node(), await stage.node()
    first.beat(LOBBY, GUEST)
    await first.sync()
    if goodbye:
        second.beat(LOBBY, GUEST, "offline")
        await second.sync()
    await stage.wait(stays - 1, second)
    state = await stage.state()
    assert (state.counts, state.statuses, state.connections) == ({LOBBY: 1}, {GUEST: "online"}, {})
    await stage.wait(1, second)
    state = await stage.state()
    assert (state.counts, state.statuses) == ({}, {})


async def test_a_goodbye_from_a_stranger_adds_nobody(stage):
    node = await stage.node()
    node.beat(LOBBY, GUEST, "offline")
    await stage.wait(LEASE, node)
    assert await event_types(stage) == []


async def test_an_expired_viewer_gets_no_grace_whichever_node_reports_first(stage):
    holder, other = await stage.node(), await stage.node()
    for viewer, order in [(ANN, (holder, other)), (BOB, (other, holder))]:
        holder.join(LOBBY, viewer)
        holder.beat(LOBBY, viewer)
        await holder.sync()
        holder.leave(LOBBY, viewer)
        other.registry.expire_now(LOBBY, viewer)
        for node in order:
            await node.sync()
        state = await stage.state()
        assert (state.present, state.statuses) == (set(), {})


async def test_a_beat_that_follows_a_kick_counts(stage):
    node = await stage.node()
    node.registry.expire_now(LOBBY, GUEST)
    node.beat(LOBBY, GUEST)
    await node.sync()
    assert (await stage.state()).counts == {LOBBY: 1}


async def test_a_beat_that_a_kick_ended_is_not_sent_again(stage):
    node = await stage.node()
    await stage.replace()
    node.beat(LOBBY, GUEST)
    request = node.request()
    node.registry.expire_now(LOBBY, GUEST)
    node.lease.on_reply(await node.send(request))
    await node.sync()
    assert (await stage.state()).counts == {}


async def test_recent_falls_by_itself_and_other_nodes_hear_of_it(stage):
    node, other = await stage.node(), await stage.node()
    for viewer in VIEWERS:
        node.join(LOBBY, viewer)
    await node.sync()
    for viewer in (ANN, BOB):
        node.leave(LOBBY, viewer)
        await node.sync()
        await stage.wait(GRACE, node, other)
    await stage.skip(5 * MINUTE - GRACE - 1, node, other)
    assert (await node.figures(LOBBY))[:2] == [1, 3]

    for pause, recent in [(1, 2), (GRACE, 1)]:
        await stage.wait(pause - 1, node, other)
        stage.now += 1
        assert [row[:3] for row in (await node.call())["rooms"]] == [[LOBBY, 1, recent]]
        assert (await other.call())["changed"] == [LOBBY]


async def test_a_returning_viewer_is_recent_once(stage):
    node = await stage.node()
    node.join(LOBBY, ANN)
    await node.sync()
    node.leave(LOBBY, ANN)
    await stage.wait(LEASE, node)
    assert (await node.figures(LOBBY))[:2] == [0, 1]
    node.join(LOBBY, ANN)
    assert (await node.figures(LOBBY))[:2] == [1, 1]


async def test_the_departed_are_trimmed_after_an_hour_and_users_after_retention(stage):
    node = await stage.node()
    crowd = [*names("user", 1100), GUEST]
    for viewer in crowd:
        node.join(LOBBY, viewer)
    await node.sync()
    for viewer in crowd:
        node.leave(LOBBY, viewer)
    await stage.wait(LEASE, node)

    async def sizes():
        return [await stage.redis("ZCARD", key) for key in (f"departed:{LOBBY}", "seen", "users")]

    await stage.skip(HOUR - MINUTE, node)
    assert await sizes() == [1101, 1101, 1100]
    await stage.skip(2 * MINUTE, node)
    assert await sizes() == [0, 0, 1100]
    await stage.skip(round(stage.settings.retention_days) * DAY, node)
    assert await sizes() == [0, 0, 0]


async def test_joins_sweeps_and_deadlines_go_in_bounded_batches(stage):
    dying, leaving, survivor = [await stage.node() for _ in range(3)]
    crowd = names("user", 1000)

    async def calls_until(node, holds):
        before = None
        for calls in range(100):
            state = await stage.state(events_after=10**9)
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
    await stage.wait(LEASE - 1, leaving, survivor)
    stage.now += 1
    assert await calls_until(survivor, 1000) >= 5

    for viewer in crowd[500:]:
        leaving.leave(STUDIO, viewer)
    await leaving.sync()
    await stage.wait(GRACE - 1, leaving, survivor)
    stage.now += 1
    assert await calls_until(survivor, 0) >= 5


async def test_a_node_hears_which_rooms_changed_or_that_too_many_did(stage):
    busy, watching = await stage.node(), await stage.node()
    busy.join(LOBBY, ANN)
    await busy.sync()
    assert (await watching.call())["changed"] == [LOBBY]
    assert not (await watching.call())["changed"]

    for room in names("room", 700):
        busy.join(room, ANN)
    await busy.sync()
    assert (await watching.call())["changed"] is True
    assert await stage.redis("ZCARD", "changed") < 700


async def test_a_lost_reply_does_not_hide_the_rooms_that_it_changed(stage):
    node = await stage.node()
    node.join(LOBBY, ANN)
    await node.send(node.request())
    assert (await node.call())["changed"] == [LOBBY]


async def test_arrivals_in_one_millisecond_keep_their_order(stage):
    node = await stage.node()
    crowd = names("user", 50)[::-1]
    for viewer in crowd:
        node.join(LOBBY, viewer)
    await node.sync()
    assert await stage.redis("ZRANGE", f"room:{LOBBY}", 0, -1) == [v.encode() for v in crowd]


async def test_a_step_of_the_redis_clock_expires_nobody(stage):
    first, second = await stage.node(), await stage.node()
    second.join(LOBBY, ANN)
    await second.sync()
    for step in (HOUR, -2 * HOUR):
        stage.now += step
        await first.sync()
        assert (await stage.state()).counts == {LOBBY: 1}
    await stage.wait(LEASE - RENEWAL, first)
    assert (await stage.state()).counts == {}


async def test_a_newer_format_is_refused_and_left_untouched(stage):
    node = await stage.node()
    await stage.redis("HINCRBY", "meta", "format", 1)
    before = await stage.redis("HGETALL", "meta"), await stage.keys()
    node.join(LOBBY, ANN)
    stage.now += RENEWAL
    with pytest.raises(NewerFormat, match=r"format 2 .* upgrade presence-ws"):
        await node.call()
    assert (await stage.redis("HGETALL", "meta"), await stage.keys()) == before
