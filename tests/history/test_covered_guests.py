"""A guest's tab in a browser where a user has signed in adds nothing to history, whatever fails."""

import pytest

from presence_ws.presence.beats import Beat
from tests.history.fleet import SHOW
from tests.history.harness import pick, sqlite_only

pytestmark = sqlite_only
GUEST = "guest:g"


async def sign_in_beside_a_tab(open_fleet, by="socket"):
    """The guest comes at second 0 and Ann at 10, and it is 20 now. The guest's node calls first."""
    fleet = await open_fleet(grace=0, timeout=200)
    guests, users = await fleet.start_node(), await fleet.start_node()
    guests.join(GUEST) if by == "socket" else guests.beat(GUEST)
    await fleet.wait(10)
    socket = users.registry.connect(SHOW, "ann", "online", GUEST)
    await fleet.wait(4)
    if by == "heartbeat":
        guests.registry.beats.add(Beat(SHOW, GUEST, "other tab", "online"))
    await fleet.wait(6)
    await fleet.harness.archive()
    return fleet, guests, users, socket


async def lose_data(fleet, first):
    fleet.redis.call("FLUSHALL")
    await first.call()
    fleet.harness.now += 1500


async def check_one_viewer_throughout(fleet):
    await fleet.settle()
    harness = fleet.harness
    seconds = (harness.now - fleet.began) / 1000
    assert pick(harness.stats(SHOW), "peak", "watch_seconds") == (1, int(seconds))
    assert harness.shows(SHOW)[0]["peak"] == (await harness.live(SHOW)).peak == 1


@pytest.mark.parametrize("by", ["socket", "heartbeat"])
async def test_a_covered_guest_who_is_refilled_first(open_fleet, by):
    fleet, guests, _, _ = await sign_in_beside_a_tab(open_fleet, by)
    await lose_data(fleet, guests)
    await check_one_viewer_throughout(fleet)
    assert fleet.spans() == [(0, 10), (10, None)]


async def test_a_covered_guest_who_has_reconnected_to_another_node(open_fleet):
    fleet, guests, _, _ = await sign_in_beside_a_tab(open_fleet)
    guests.leave(GUEST)
    (third := await fleet.start_node()).join(GUEST)
    await fleet.wait(4)
    await lose_data(fleet, third)
    await check_one_viewer_throughout(fleet)


@pytest.mark.parametrize("by", ["socket", "heartbeat"])
async def test_a_guest_who_counts_again_is_refilled_from_then(open_fleet, by):
    fleet, guests, users, socket = await sign_in_beside_a_tab(open_fleet, by)
    users.registry.disconnect(socket)
    await users.call()
    await fleet.wait(10)
    await fleet.harness.archive()
    await lose_data(fleet, guests)
    await check_one_viewer_throughout(fleet)
    assert fleet.spans() == [(0, 10), (10, 20), (20, None)]


@pytest.mark.parametrize("keeping", ["its data", "nothing"])
async def test_a_covered_guest_who_leaves_during_an_outage(open_fleet, keeping):
    fleet, guests, _, _ = await sign_in_beside_a_tab(open_fleet)
    fleet.stop_redis(keeping)
    await fleet.wait(10)
    guests.leave(GUEST)
    await fleet.wait(10)
    await fleet.start_redis()
    await check_one_viewer_throughout(fleet)
    assert fleet.spans() == [(0, 10), (10, None)]


async def test_a_covered_guest_counts_again_if_the_user_is_not_refilled(open_fleet):
    fleet, guests, users, _ = await sign_in_beside_a_tab(open_fleet)
    fleet.nodes.remove(users)
    await lose_data(fleet, guests)
    await fleet.settle()
    assert fleet.harness.present(SHOW) == [GUEST]
    assert fleet.harness.stats(SHOW)["peak"] == 1
