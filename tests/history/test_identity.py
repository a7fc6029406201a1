"""Figures of viewers who change their id, and of a room that is erased under them."""

from presence_ws.core.ids import shard_of
from presence_ws.store import figures
from tests.history.harness import sqlite_only


async def test_a_guest_who_signs_in_counts_once_in_the_show(open_harness):
    harness = await open_harness()
    await harness.join("show", "guest:g")
    await harness.archive()
    harness.node.leave("show", "guest:g", "online")
    harness.node.sign_in("show", "guest:g", "ann")
    await harness.join("show", "ann", resume=True)
    for _ in range(2):
        await harness.archive()
        assert (await harness.live("show")).total == harness.shows("show")[0]["total"] == 1
    await harness.join("show", "bob")
    await harness.archive()
    assert (await harness.live("show")).total == harness.shows("show")[0]["total"] == 2


@sqlite_only
async def test_an_erased_room_forgets_those_who_have_just_left(open_harness):
    harness = await open_harness()
    await harness.join("show", "stays", *(gone := [f"user{n}" for n in range(7)]))
    await harness.leave("show", *gone)
    departed = harness.store.key(shard_of("show"), "departed:show")
    assert await harness.store.link.command("ZCARD", departed) == 7
    await figures.erase_room(harness.store, "show")
    assert await harness.store.link.command("ZCARD", departed) == 0
