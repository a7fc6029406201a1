"""When nobody calls Redis for long, that time is watch time if nodes ran, and otherwise not."""

import pytest

from presence_ws.features.counts.store import add_to_counter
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
    causes = {cause for cause, _, _ in fleet.gaps()}
    assert causes == (set() if keeping == "its data" else {"store_lost"})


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


@pytest.mark.parametrize("seconds", [20, 70, 3600])
async def test_a_stop_is_no_watch_time_and_is_listed_as_no_loss(open_fleet, seconds):
    fleet = await open_fleet(grace=3)
    harness, node = fleet.harness, await fleet.start_node()
    node.join("returns", *CROWD)
    await fleet.wait(30)
    await fleet.nodes.pop().stop()
    await harness.archive()
    harness.now += seconds * 1000
    (await fleet.start_node()).join("returns")
    await fleet.wait(4)
    await harness.archive()
    # Until the old lease is swept, nothing is said of the time since the stop.
    assert harness.stats(SHOW)["watch_seconds"] == 16 * 30

    await fleet.settle()
    assert fleet.spans() == [*[(0, 30)] * 16, (30 + seconds, None)]
    assert fleet.gaps() == [("server_down", 30, 30 + seconds)]
    stats, [show] = harness.stats(SHOW), harness.shows(SHOW)
    assert pick(stats, "peak", "watch_seconds") == (16, 16 * 30 + 44)
    assert "partial" not in stats["days"][0] | show | harness.show(SHOW)


async def test_a_node_that_dies_without_redis_leaves_a_gap_for_what_it_knew(open_fleet):
    fleet = await open_fleet()
    node = await fleet.start_node()
    await fleet.wait(10)
    await fleet.harness.archive()
    fleet.stop_redis()
    node.join("ann", "bob", "cat")
    await fleet.wait(20)
    fleet.nodes.clear()
    fleet.harness.now += 60_000
    await fleet.start_redis()
    await fleet.start_node()
    await fleet.settle()
    assert fleet.gaps() == [("store_lost", 10, 31), ("server_down", 30, 90)]


async def test_history_is_not_complete_while_a_node_with_viewers_is_cut_off(open_fleet):
    fleet = await open_fleet()
    harness, _ = fleet.harness, await fleet.start_node()
    lone, idle = [await fleet.start_node(behind_line=True) for _ in range(2)]

    async def complete_until():
        await fleet.settle()
        found = harness.report("shows", name=SHOW, off_air=False, after=None, limit=1)
        return (found.coverage.complete_at - fleet.began) / 1000

    lone.join("ann")
    fleet.cut_off(idle)
    assert await complete_until() == 40
    fleet.cut_off(lone)
    assert await complete_until() == 40
    fleet.let_in(lone)
    assert await complete_until() == 120
    assert (fleet.spans(), fleet.gaps()) == ([(0, None)], [])
