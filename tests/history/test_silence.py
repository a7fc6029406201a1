"""When nobody calls Redis for long, that time is watch time if nodes ran, and otherwise not."""

import pytest

from presence_ws.presence.figures import add_to_counter
from tests.history.fleet import SHOW
from tests.history.harness import pick, sqlite_only

pytestmark = sqlite_only
CROWD = [f"guest:{n}" for n in range(15)]


async def call_first(fleet, caller):
    if caller == "the archiver":
        await fleet.harness.archive()
    elif caller == "the API":
        await add_to_counter(fleet.harness.store, "shop", "sales", 1, None)
    elif caller == "a new node":
        await fleet.start_node()
        await fleet.harness.archive()


@pytest.mark.parametrize(
    ("keeping", "caller"),
    [
        ("its data", "a survivor"),
        ("its data", "the archiver"),
        ("its data", "the API"),
        ("nothing", "the archiver"),
        ("nothing", "a new node"),
        ("a snapshot", "a new node"),
    ],
)
async def test_an_outage_over_midnight_is_watch_time(open_fleet, keeping, caller):
    fleet = await open_fleet("2026-05-01T23:58")
    harness, node = fleet.harness, await fleet.start_node()
    node.join(*CROWD)
    await fleet.wait(4)
    fleet.snapshot()
    await fleet.wait(16)
    await harness.archive()
    fleet.stop_redis(keeping)
    await fleet.wait(198, stride=6)
    await fleet.start_redis()
    harness.now += 2000
    await call_first(fleet, caller)
    assert fleet.spans() == [(0, None)] * 15
    await fleet.settle()
    assert fleet.spans() == [(0, None)] * 15
    assert harness.series(SHOW, "2026-05-01T23:58", "2026-05-02T00:03") == [(15, 15)] * 5
    days = harness.stats(SHOW, first="2026-05-01", last="2026-05-02")["days"]
    figures = [pick(day, "uv", "peak", "watch_seconds") for day in days]
    assert figures == [(15, 15, 15 * 120), (15, 15, 15 * 140)]


@pytest.mark.parametrize("outage", [0, 200])
async def test_an_archiver_that_learns_late_of_lost_data(open_fleet, outage):
    fleet = await open_fleet()
    harness, node = fleet.harness, await fleet.start_node()
    node.join("ann")
    await fleet.wait(10)
    await harness.archive()
    await fleet.wait(150, stride=4)
    fleet.stop_redis("nothing")
    await fleet.wait(outage, stride=8)
    await fleet.start_redis()
    await fleet.wait(150, stride=4)
    await fleet.settle()
    assert fleet.spans() == [(0, None)]
    assert harness.stats(SHOW)["watch_seconds"] == 350 + outage


async def test_a_restart_of_redis_while_sql_is_away_and_nodes_are_replaced(open_fleet):
    fleet = await open_fleet()
    (await fleet.start_node()).join("ann")
    await fleet.wait(10)
    await fleet.harness.archive()
    await fleet.wait(150, stride=4)
    fleet.nodes.clear()
    (await fleet.start_node()).join("ann")
    await fleet.wait(10)
    fleet.stop_redis()
    await fleet.start_redis()
    await fleet.settle()
    assert fleet.spans() == [(0, None)]


@pytest.mark.parametrize("caller", ["a survivor", "the API"])
async def test_a_suspended_machine_watches_nothing(open_fleet, caller):
    fleet = await open_fleet()
    harness, node = fleet.harness, await fleet.start_node()
    node.join("ann")
    await fleet.wait(10)
    harness.now += 3600_000
    await call_first(fleet, caller)
    await fleet.settle()
    first, second = fleet.spans()
    assert first == (0, 10)
    assert 3610 <= second[0] < 3630
    assert harness.stats(SHOW)["watch_seconds"] <= 10 + 40


async def test_a_suspension_within_an_outage_is_left_out(open_fleet):
    fleet = await open_fleet()
    harness, node = fleet.harness, await fleet.start_node()
    node.join("ann")
    await fleet.wait(10)
    fleet.stop_redis()
    await fleet.wait(200, stride=8)
    harness.now += 3600_000
    await fleet.wait(4)
    await fleet.start_redis()
    await fleet.settle()
    first, second = fleet.spans()
    assert first == (0, 210)
    assert 3810 <= second[0] < 3840
