"""Heartbeats that say which tab they come from, and presence in no room."""

import pytest

from presence_ws.core.ids import NO_ROOM
from presence_ws.presence.beats import GOODBYE_WINS, MAX_TABS
from presence_ws.presence.entries import rooms_in
from tests.presence.harness import GRACE, RENEWAL, ROOMS, TIMEOUT, VIEWERS, names

ANN, LOBBY = VIEWERS[0], ROOMS[0]


async def status(harness):
    """Ann's, after checking that both sides agree on whether she is there."""
    state = await harness.state()
    assert state.present == {(LOBBY, viewer) for viewer in state.statuses}
    return state.statuses.get(ANN, "offline")


@pytest.fixture(params=["one node", "two nodes"])
async def nodes(request, harness):
    first = await harness.node()
    return first, first if request.param == "one node" else await harness.node()


async def test_a_goodbye_ends_only_its_own_tab(harness, nodes):
    first, second = nodes
    first.beat(LOBBY, ANN, "online", "a")
    second.beat(LOBBY, ANN, "away", "b")
    await harness.wait(1, *nodes)
    assert await status(harness) == "online"
    first.beat(LOBBY, ANN, "offline", "a")
    await harness.wait(1, *nodes)
    assert await status(harness) == "online"  # It may be a reload.
    await harness.wait(GRACE + RENEWAL, *nodes)
    assert await status(harness) == "away"
    first.beat(LOBBY, ANN, "offline", "b")
    await first.sync()
    await harness.wait(GRACE, *nodes)
    assert await status(harness) == "offline"


async def test_a_tab_that_fell_silent_keeps_nobody_past_its_own_timeout(harness, nodes):
    first, second = nodes
    first.beat(LOBBY, ANN, tab="silent")
    await harness.wait(TIMEOUT - 2 * GRACE, *nodes)
    second.beat(LOBBY, ANN, tab="b")
    second.beat(LOBBY, ANN, "offline", "b")
    await second.sync()
    await harness.wait(2 * GRACE - 1, *nodes)
    assert await status(harness) == "online"
    await harness.wait(1, *nodes)
    assert await status(harness) == "offline"


@pytest.mark.parametrize("was_present", [False, True])
async def test_a_goodbye_wins_over_its_tabs_late_beats_for_a_while(harness, nodes, was_present):
    first, second = nodes
    if was_present:
        first.beat(LOBBY, ANN, tab="a")
    first.beat(LOBBY, ANN, "offline", "a")
    if first is not second:
        await first.sync()
    second.beat(LOBBY, ANN, tab="a")
    await second.sync()
    await harness.wait(GRACE, *nodes)
    assert await status(harness) == "offline"
    await harness.wait(GOODBYE_WINS - GRACE + 1, *nodes)
    second.beat(LOBBY, ANN, tab="a")
    await second.sync()
    assert await status(harness) == "online"


async def test_a_node_forgets_a_silent_tab_while_another_goes_on(harness):
    node = await harness.node()
    node.beat(LOBBY, ANN, tab="silent")
    for _ in range(2):
        await harness.wait(TIMEOUT // 2, node)
        node.beat(LOBBY, ANN, tab="b")
    node.beat(LOBBY, ANN, "offline", "b")
    assert not node.registry.beats.get(LOBBY, ANN)


async def test_every_tab_is_sent_again_after_redis_loses_its_data(harness):
    node = await harness.node()
    for tab in "ab":
        node.beat(LOBBY, ANN, tab=tab)
    await node.sync()
    await harness.replace()
    await node.sync()
    node.beat(LOBBY, ANN, "offline", "b")
    await harness.wait(GRACE + 3 * RENEWAL, node)
    assert await status(harness) == "online"


async def test_tabs_are_bounded_and_goodbyes_push_out_no_live_one(harness):
    node = await harness.node()
    node.beat(LOBBY, ANN, tab="live")
    for number in range(3 * MAX_TABS):
        node.beat(LOBBY, ANN, "offline", f"gone{number}")
        await harness.wait(1, node)
    await harness.wait(GRACE, node)
    assert await status(harness) == "online"
    assert node.registry.beats.get(LOBBY, ANN)
    assert (await harness.redis("HGET", f"holds:{LOBBY}", ANN)).count(b"\te") == MAX_TABS
    assert len(node.registry.beats.get(LOBBY, ANN).tabs) == MAX_TABS
    await harness.wait(TIMEOUT, node)
    assert not [key for key in await harness.keys() if key.startswith("holds:")]


async def test_many_tabs_in_many_rooms_leave_a_small_record_that_lists_the_latest(harness):
    node = await harness.node()
    rooms = names("r" * 190, 20)
    for number in range(50):
        for room in rooms:
            node.beat(room, ANN, tab=f"{number:064}")
    await harness.wait(1, node)
    node.beat(LOBBY, ANN, tab="latest")
    await node.sync()
    record = (await harness.state()).site_records[ANN]
    assert len(record) <= 65536 and LOBBY in rooms_in(record)
    await harness.wait(TIMEOUT + RENEWAL, node)
    assert await status(harness) == "offline"
    assert not [key for key in await harness.keys() if key.startswith("holds:")]


async def test_several_dismissals_in_one_call_spare_the_viewers_other_rooms(harness):
    node = await harness.node()
    for room in (*ROOMS, NO_ROOM):
        node.beat(room, ANN, tab="a")
    await node.sync()
    for room in (ROOMS[1], NO_ROOM):
        node.registry.dismiss(room, ANN)
    await node.sync()
    assert await status(harness) == "online"
    assert rooms_in((await harness.state()).site_records[ANN]) == [LOBBY]


@pytest.mark.parametrize("by", ["socket", "heartbeat"])
async def test_a_viewer_in_no_room_is_online_and_makes_no_room(harness, by):
    node = await harness.node()
    node.join(NO_ROOM, ANN) if by == "socket" else node.beat(NO_ROOM, ANN)
    await node.sync()
    state = await harness.state()
    assert (state.statuses, state.counts) == ({ANN: "online"}, {})
    node.leave(NO_ROOM, ANN) if by == "socket" else node.beat(NO_ROOM, ANN, "offline")
    await node.sync()
    await harness.wait(GRACE, node)
    assert (await harness.state()).statuses == {}
