"""Figures of viewers who change their id, and of a room that is erased under them."""

from presence_ws.core.ids import shard_of
from presence_ws.store import figures
from tests.history.stage import sqlite_only


async def test_a_guest_who_signs_in_counts_once_in_the_show(open_stage):
    stage = await open_stage()
    await stage.join("show", "guest:g")
    await stage.archive()
    stage.node.leave("show", "guest:g", "online")
    stage.node.sign_in("show", "guest:g", "ann")
    await stage.join("show", "ann", resume=True)
    for _ in range(2):
        await stage.archive()
        assert (await stage.live("show")).total == stage.shows("show")[0]["total"] == 1
    await stage.join("show", "bob")
    await stage.archive()
    assert (await stage.live("show")).total == stage.shows("show")[0]["total"] == 2


@sqlite_only
async def test_an_erased_room_forgets_those_who_have_just_left(open_stage):
    stage = await open_stage()
    await stage.join("show", "stays", *(gone := [f"user{n}" for n in range(7)]))
    await stage.leave("show", *gone)
    departed = stage.store.key(shard_of("show"), "departed:show")
    assert await stage.store.link.command("ZCARD", departed) == 7
    await figures.erase_room(stage.store, "show")
    assert await stage.store.link.command("ZCARD", departed) == 0
