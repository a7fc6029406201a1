"""Stories of a room's members against the real scripts. test_model.py has the random ones."""

import fnmatch

import pytest
from presence_ws.core.member_rooms import lua_patterns

from presence_ws.presence.figures import ERASE_VIEWER, erase_room
from presence_ws.presence.scripts import Script, _expand
from tests.presence.harness import (
    GRACE,
    HOUR,
    LEASE,
    MEMBER_GLOBS,
    RENEWAL,
    ROOMS,
    SHARD,
    VIEWERS,
    ShardHarness,
    names,
)
from tests.presence.harness import MEMBER_ROOM as ROOM

ANN, BOB, GUEST = VIEWERS
LOBBY = ROOMS[0]
# What cjson would change: an empty list, a long number, and the order of keys.
INFO = '{"z":[],"id":12345678901234567890,"name":"Ann \\"/é","a":{}}'
TYPING = '{"typing":true}'


@pytest.fixture
async def harness(link, prefix):
    harness = ShardHarness(link, prefix, members_room=MEMBER_GLOBS)
    yield harness
    await harness.replace()


async def listed(node, size=100):
    return [member.viewer for member in (await node.window(ROOM, size)).items]


async def statuses(node):
    return [member.status for member in (await node.window(ROOM)).items]


async def member_keys(harness):
    return {
        key for key in await harness.keys() if key.startswith(("member_", "listed:", "details:"))
    }


async def test_users_are_listed_newest_first_and_guests_only_counted(harness):
    first, second = await harness.node(), await harness.node()
    first.join(ROOM, ANN, info=INFO)
    await first.sync()
    second.join(ROOM, GUEST)
    second.beat(ROOM, BOB, info='{"name":"Bob"}')
    second.join(ROOM, ANN)
    window = await second.window(ROOM)
    assert [(each.viewer, each.info) for each in window.items] == [
        (BOB, '{"name":"Bob"}'),
        (ANN, INFO),
    ]
    assert (await first.window(ROOM, 1)) == (2, window.items[:1], True, False)
    assert (await first.figures(ROOM))[0] == 3
    events = await harness.redis("XRANGE", "events", "-", "+")
    assert "viewer.joined" in str(events)
    assert "name" not in str(events)


async def test_a_reload_onto_another_node_changes_nothing_and_leaving_forgets_all(harness):
    first, second = await harness.node(), await harness.node()
    first.join(ROOM, ANN, info=INFO)
    first.join(ROOM, BOB)
    first.registry.set_state(ROOM, ANN, TYPING)
    before = await first.window(ROOM)
    first.leave(ROOM, ANN)
    await harness.wait(GRACE - 1, first)
    assert await second.window(ROOM) == before
    second.join(ROOM, ANN)
    assert not (await second.call())["members_changed"]
    second.leave(ROOM, ANN)
    await second.sync()
    await harness.wait(GRACE, first)
    assert await listed(first) == [BOB]
    second.join(ROOM, ANN)
    assert (await second.window(ROOM)).items[0][2:4] == (None, None)


async def test_the_last_state_wins_even_if_an_earlier_one_arrives_after_it(harness):
    first, second = await harness.node(), await harness.node()
    for node, state in ((first, '{"n":1}'), (second, '{"n":2}')):
        harness.now += 1
        node.join(ROOM, ANN)
        node.registry.set_state(ROOM, ANN, state)
    await second.sync()
    assert (await first.window(ROOM)).items[0].state == '{"n":2}'
    # Its clock has not moved, but it has seen the other's write.
    first.registry.set_state(ROOM, ANN, "null")
    assert (await first.window(ROOM)).items[0].state == "null"


async def test_status_is_the_best_among_the_tabs_in_this_room(harness):
    first, second = await harness.node(), await harness.node()
    first.join(LOBBY, ANN)
    first.join(ROOM, ANN, "away")
    assert await statuses(first) == ["away"]
    for node in (first, second):
        node.join(ROOM, ANN)
        assert await statuses(node) == ["online"]
        node.leave(ROOM, ANN)
        assert await statuses(node) == ["online"]  # It may be a reload.
        await harness.wait(GRACE, first, second)
        assert await statuses(node) == ["away"]


@pytest.mark.parametrize("by", ["socket", "heartbeat"])
@pytest.mark.usefixtures("small_batches")
async def test_place_info_and_state_come_back_from_a_node_that_did_not_write_them(harness, by):
    first, second = await harness.node(), await harness.node()
    for user in names("other", 5):
        first.join(ROOM, user)
    await first.sync()
    first.join(ROOM, ANN)
    (second.join if by == "socket" else second.beat)(ROOM, ANN, info=INFO)
    await second.sync()
    first.registry.set_state(ROOM, ANN, TYPING)
    await first.sync()
    first.leave(ROOM, ANN)
    await harness.wait(GRACE + RENEWAL, first, second)
    before = await first.window(ROOM)
    assert before.items[0][2:4] == (INFO, TYPING)

    await harness.replace()
    await harness.wait(RENEWAL, second, first)
    assert await first.window(ROOM) == before


async def test_a_heartbeat_user_who_left_through_another_node_comes_back_as_new(harness):
    first, second = await harness.node(), await harness.node()
    first.beat(ROOM, ANN)
    [before] = (await first.window(ROOM)).items
    second.beat(ROOM, ANN, "offline")
    await harness.wait(GRACE + RENEWAL, first, second)
    assert await listed(first) == []
    first.beat(ROOM, ANN)
    assert (await first.window(ROOM)).items[0].since > before.since


async def test_churn_during_an_outage_leaves_few_members_on_the_node(harness):
    node = await harness.node()
    for number in range(5000):
        node.join(ROOM, str(number), info=INFO)
        node.registry.set_state(ROOM, str(number), TYPING)
        node.leave(ROOM, str(number))
    assert len(node.lease.outbox) <= 1000
    await node.sync()
    assert node.lease.outbox.members._members == {}


async def test_other_rooms_get_no_row_and_no_key(harness):
    node = await harness.node()
    node.join(LOBBY, ANN, info=INFO)
    node.beat(LOBBY, BOB, info=INFO)
    assert not node.registry.set_state(LOBBY, ANN, TYPING)
    assert "members" not in node.request()["batch"]
    await node.sync()
    assert await member_keys(harness) == set()


async def test_a_large_list_is_repaired_in_steps_after_a_node_that_keeps_none(harness):
    ours, other = await harness.node(), await harness.node(keeps_lists=False)
    dead, users = await harness.node(), [f"user{number}" for number in range(1500)]
    for number, user in enumerate(users):
        (dead if number % 2 else ours).join(ROOM, user, info=INFO)
    await harness.wait(1, ours, dead)
    for _ in range(LEASE // RENEWAL - 1):
        await harness.wait(RENEWAL, other, ours)
    other.join(ROOM, "newcomer")
    await harness.wait(RENEWAL, other)
    window = await ours.window(ROOM)
    assert window.stale
    assert not {member.viewer for member in window.items} & set(users[1::2])
    await harness.wait(3 * RENEWAL, ours)
    window = await ours.window(ROOM, 2)
    assert (window.users, window.stale) == (751, False)
    assert [(each.viewer, each.info) for each in window.items] == [
        ("newcomer", None),
        (users[-2], INFO),
    ]
    assert await harness.redis("HLEN", f"details:{ROOM}") == 751 + 1


@pytest.mark.parametrize("by", ["a check", "erasing her", "erasing the room"])
async def test_what_such_a_node_removed_is_deleted_though_nobody_looks(harness, by):
    ours, other = await harness.node(), await harness.node(keeps_lists=False)
    ours.join(ROOM, ANN, info=INFO)
    await ours.sync()
    ours.leave(ROOM, ANN)
    await ours.sync()
    await harness.wait(GRACE, other)
    left = await member_keys(harness)
    assert f"details:{ROOM}" in left
    assert all([await harness.redis("PTTL", key) > 0 for key in left])
    if by == "a check":
        await harness.skip(HOUR, ours)
    elif by == "erasing the room":
        await erase_room(harness.store, ROOM)
    else:
        await harness.store.call(ERASE_VIEWER, SHARD, {"viewer": ANN, "cursor": "0"})
    assert await member_keys(harness) == set()


async def test_a_check_keeps_the_list_of_a_quiet_room_from_expiring(harness):
    node = await harness.node()
    node.join(ROOM, ANN, info=INFO)
    await node.sync()
    for _ in range(2):
        for key in await member_keys(harness):
            await harness.redis("PEXPIRE", key, HOUR)
        await harness.skip(HOUR, node)
        kept = [await harness.redis("PTTL", key) for key in await member_keys(harness)]
        assert len(kept) == 3
        assert min(kept) > HOUR


async def test_redis_reads_globs_as_the_node_does(harness):
    shows = Script(_expand("lib/member_list", set()) + "return member_list.shows(request.room)")
    globs = ["*", "doc", "doc:*", "*:chat", "a*b*b", "?", "直?间", "a.b-c+%(x)^$", "[", "a**"]
    rooms = [
        "doc",
        "doc:",
        "doc:1/x",
        "x:chat",
        "ab",
        "abb",
        "直",
        "直播间",
        "直间",
        "axb-c+%(x)^$",
    ]
    for glob in [*globs, "[直a]", "a[!]]b"]:
        harness.store.configure(member_rooms=[lua_patterns(glob)])
        for room in rooms + globs:
            in_redis = bool(await harness.store.call_raw(shows, SHARD, {"room": room}))
            on_node = fnmatch.fnmatchcase(room, glob)
            assert in_redis == on_node if glob in globs else in_redis >= on_node, (glob, room)
