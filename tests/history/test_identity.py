"""Figures of viewers who change their id, and of a room that is erased under them."""

from presence_ws.core.ids import shard_of
from presence_ws.features.erasure.store import erase_room, erase_viewer
from tests.history.harness import sqlite_only
from tests.history.test_erasure import everything


async def test_a_guest_who_signs_in_counts_once_in_the_show(open_harness):
    harness = await open_harness()
    await harness.join("show", "guest:g")
    await harness.archive()
    harness.node.leave("show", "guest:g")
    await sign_in(harness, "guest:g", "ann")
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
    await erase_room(harness.store, "show")
    assert await harness.store.link.command("ZCARD", departed) == 0


async def sign_in(harness, guest, user, room="show"):
    await harness.join(room, user, resume=True, browser=guest)


async def watch(harness, viewer, seconds, room="show"):
    await harness.join(room, viewer)
    await harness.wait(seconds)
    await harness.leave(room, viewer)


async def erase(harness, user):
    await harness.archive()
    await erase_viewer(harness.store, user, timeout=0)
    await harness.archive()
    return [(visit["viewer"], visit["joined_at"][14:19]) for visit in harness.visits()]


async def test_each_account_of_a_shared_browser_takes_its_own_guest_visit(open_harness):
    harness = await open_harness()
    # The old socket closes just after the new one opens.
    await harness.join("show", "guest:g")
    await harness.wait(10)
    await sign_in(harness, "guest:g", "ann")
    await harness.leave("show", "guest:g", "ann")
    await harness.wait(10)
    # This one goes by way of a page for logging in.
    await watch(harness, "guest:g", 10)
    await harness.wait(30)
    await sign_in(harness, "guest:g", "bob")
    await harness.leave("show", "bob")
    await harness.wait(10)
    await watch(harness, "guest:g", 10)

    await harness.archive()
    before = harness.stats("show")
    assert await erase(harness, "bob") == [
        ("guest:g", "00:00"),
        ("ann", "00:10"),
        ("guest:g", "01:10"),
    ]
    assert await erase(harness, "ann") == [("guest:g", "01:10")]
    assert harness.stats("show") == before
    assert "ann" not in everything(harness)


@sqlite_only
async def test_naming_a_guest_id_claims_none_of_its_other_visits(open_harness):
    harness = await open_harness(lease=3600)
    await watch(harness, "guest:stranger", 10)
    await harness.wait(2 * 3600)
    await harness.join("elsewhere", "guest:stranger")
    await sign_in(harness, "guest:stranger", "mallory")
    await harness.leave("show", "mallory")
    assert [viewer for viewer, _ in await erase(harness, "mallory")] == ["guest:stranger"] * 2
