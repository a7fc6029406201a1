"""History while Redis evicts keys, and after it has stopped."""

from tests.history.fleet import SHOW
from tests.history.harness import sqlite_only
from tests.presence.test_server_state import evict_a_stranger


@sqlite_only
async def test_history_is_not_complete_during_evictions_and_is_right_after(open_fleet):
    fleet = await open_fleet(lease=50)
    harness, node = fleet.harness, await fleet.start_node()
    node.join("ann")
    await fleet.wait(10)
    await harness.archive()
    before = harness.now
    for turn in range(1, 18):
        evict_a_stranger(fleet.redis, "allkeys-lru")
        await fleet.wait(10, stride=10)
        if turn == 2:
            node.join("bob", "cat")
        elif turn == 8:
            node.leave("bob", "cat")
    await harness.archive()
    span = {"since": 0, "until": harness.now, "step": 60_000, "after": None, "limit": 1}
    assert harness.report("series", name=SHOW, **span).coverage.complete_at == before

    for _ in range(3):
        await fleet.settle()
    assert harness.series(SHOW, "2026-05-01T12:00", "2026-05-01T12:03") == [(2, 3), (2, 3), (1, 1)]
    assert harness.stats(SHOW)["watch_seconds"] == 300 + 2 * 60
