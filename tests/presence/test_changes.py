"""The log of changes, and what it tells a node of rooms and of the statuses that it watches."""

import pytest

from presence_ws.features.erasure.store import ERASE_VIEWER
from presence_ws.presence.follower import Follower
from tests.presence.harness import GRACE, LEASE, RENEWAL, ROOMS, SHARD, VIEWERS, names

ROOM = ROOMS[0]
ANN, BOB, GUEST = VIEWERS
EVERYTHING = "everything"


class Watcher(Follower):
    def __init__(self, node, kind):
        self.node, self.kind = node, kind
        self._heard = []
        node.engine.follow(self)

    def on_changed(self, group, names):
        self._heard += names

    def read_all(self, group):
        self._heard.append(EVERYTHING)

    async def changed(self):
        await self.node.sync()
        heard, self._heard = self._heard, []
        return sorted(heard)


@pytest.fixture
async def rooms(harness):
    return Watcher(await harness.node(), "r")


@pytest.fixture
async def statuses(harness):
    watcher = Watcher(await harness.node(), "u")
    watcher.node.group.options["watching"] = True
    assert await watcher.changed() == []
    return watcher


async def test_a_node_hears_once_of_each_room_that_changed_however_many_did(harness, rooms):
    busy, many = await harness.node(), names("room", 1100)
    for viewer in VIEWERS:
        busy.join(ROOM, viewer)
        await busy.sync()
    assert await rooms.changed() == [ROOM]
    assert await rooms.changed() == []

    for room in many:
        busy.join(room, ANN)
    await busy.sync()
    assert 0 < len((await rooms.node.call())["changes"]) < len(many)
    assert await rooms.changed() == sorted(many)


async def test_a_lost_reply_does_not_hide_the_rooms_that_it_changed(rooms):
    rooms.node.join(ROOM, ANN)
    await rooms.node.lose_reply()
    assert ROOM in await rooms.changed()


@pytest.mark.parametrize(
    ("unread_for", "heard", "kept"), [(LEASE - RENEWAL, ROOM, 1), (3 * LEASE, EVERYTHING, 0)]
)
async def test_an_entry_stays_for_a_lease_and_whoever_missed_it_reads_everything(
    harness, rooms, unread_for, heard, kept
):
    busy = await harness.node()
    busy.join(ROOM, ANN)
    await busy.sync()
    # The lease is renewed, with no failure that would have the node read everything anyway.
    request = rooms.node.lease.request()
    for _ in range(unread_for // RENEWAL):
        await rooms.node.send(request)
        await harness.wait(RENEWAL, busy)
    assert await harness.redis("ZCARD", "changes") == kept
    assert await rooms.changed() == [heard]
    assert await rooms.changed() == []


async def test_a_change_of_status_is_told_once_and_nothing_else_is(harness, statuses):
    node = await harness.node()
    node.join(ROOM, ANN)
    node.join(ROOM, BOB, "away")
    node.join(ROOM, GUEST)
    await node.sync()
    assert await statuses.changed() == sorted([ANN, BOB])
    assert [await node.read("u", user) for user in (ANN, BOB)] == [["online", 0], ["away", 0]]

    node.join(ROOMS[1], ANN, "away")
    node.leave(ROOM, BOB, "away")
    await node.sync()
    assert await statuses.changed() == []
    await harness.wait(GRACE, node)
    assert await statuses.changed() == [BOB]
    assert await node.read("u", BOB) == ["offline", harness.now]


async def test_statuses_are_no_longer_logged_after_the_last_watcher(harness, statuses):
    del statuses.node.group.options["watching"]
    await harness.wait(LEASE, statuses.node)
    statuses.node.join(ROOM, ANN)
    assert await statuses.changed() == []


async def test_watchers_read_an_erased_user_again_and_the_id_then_leaves_the_log(harness, statuses):
    statuses.node.join(ROOM, ANN)
    await statuses.node.sync()
    statuses.node.leave(ROOM, ANN)
    await harness.wait(GRACE, statuses.node)
    assert set(await statuses.changed()) == {ANN}

    await harness.store.call(ERASE_VIEWER, SHARD, {"viewer": BOB, "cursor": "0"})
    assert await statuses.changed() == []
    await harness.store.call(ERASE_VIEWER, SHARD, {"viewer": ANN, "cursor": "0"})
    assert await statuses.changed() == [ANN]
    assert await statuses.node.read("u", ANN) == ["offline", 0]
    await harness.wait(2 * LEASE + RENEWAL, statuses.node)
    assert "changes" not in await harness.keys()
