"""What a shard tells a node that watches statuses."""

import pytest

from presence_ws.presence.figures import ERASE_VIEWER
from tests.presence.harness import GRACE, LEASE, ROOMS, SHARD, VIEWERS, names

ROOM = ROOMS[0]
ANN, BOB, GUEST = VIEWERS


class Watcher:
    def __init__(self, node):
        self.node, self.version = node, 0

    async def call(self, *read):
        reply = await self.node.call(statuses={"version": self.version, "read": read})
        self.version = reply["statuses"]["version"]
        return reply["statuses"]

    async def changed(self):
        changed = (await self.call())["changed"]
        return changed is True or sorted(changed)


@pytest.fixture
async def watcher(harness):
    watcher = Watcher(await harness.node())
    assert await watcher.changed() is True
    return watcher


async def test_a_change_of_status_is_told_once_and_nothing_else_is(harness, watcher):
    node = await harness.node()
    node.join(ROOM, ANN)
    node.join(ROOM, BOB, "away")
    node.join(ROOM, GUEST)
    await node.sync()
    assert await watcher.changed() == sorted([ANN, BOB])
    assert (await watcher.call(ANN, BOB))["rows"] == [[ANN, 2, 0], [BOB, 1, 0]]

    node.join(ROOMS[1], ANN, "away")
    node.leave(ROOM, BOB, "away")
    await node.sync()
    assert await watcher.changed() == []
    await harness.wait(GRACE, node)
    assert await watcher.changed() == [BOB]
    assert (await watcher.call(BOB))["rows"] == [[BOB, 0, harness.now]]


async def test_the_log_is_bounded_and_says_when_it_has_too_much_to_tell(harness, watcher):
    for user in names("many", 700):
        watcher.node.join(ROOM, user)
    await watcher.node.sync()
    assert await harness.redis("ZCARD", "status_log") == 600
    assert await watcher.changed() is True
    assert await watcher.changed() == []


async def test_the_log_ends_with_the_last_watcher_and_the_next_is_told_of_the_gap(harness, watcher):
    await harness.wait(LEASE, watcher.node)
    watcher.node.join(ROOM, ANN)
    await watcher.node.sync()
    assert "status_log" not in await harness.keys()
    assert await watcher.changed() is True


async def test_an_erased_user_is_not_in_the_log_and_watchers_read_again(harness, watcher):
    watcher.node.join(ROOM, ANN)
    await watcher.node.sync()
    watcher.node.leave(ROOM, ANN)
    await watcher.node.sync()
    await harness.wait(GRACE, watcher.node)
    assert await watcher.changed() == [ANN]

    await harness.store.call(ERASE_VIEWER, SHARD, {"viewer": BOB, "cursor": "0"})
    assert await watcher.changed() == []
    await harness.store.call(ERASE_VIEWER, SHARD, {"viewer": ANN, "cursor": "0"})
    assert await harness.redis("ZSCORE", "status_log", ANN) is None
    assert await watcher.changed() is True
    assert (await watcher.call(ANN))["rows"] == [[ANN, 0, 0]]
