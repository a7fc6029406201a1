"""Stories of a room's members against the real scripts. test_model.py has the random ones."""

import pytest

from tests.presence.harness import (
    GRACE,
    LEASE,
    MEMBER_GLOBS,
    RENEWAL,
    ROOMS,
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


def in_milliseconds(window):
    """A stamp ends with the number of a lease, which a refill may change."""
    return [member._replace(since=member.since // 1000) for member in window.items]


async def member_keys(harness):
    return {key for key in await harness.keys() if key.startswith(("listed:", f"holds:{ROOM}"))}


async def test_users_are_listed_newest_first_and_guests_only_counted(harness):
    first, second = await harness.node(), await harness.node()
    first.join(ROOM, ANN, info=INFO)
    await harness.wait(1, first)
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


async def test_a_reload_onto_another_node_keeps_place_and_info_and_leaving_forgets_all(harness):
    first, second = await harness.node(), await harness.node()
    first.join(ROOM, ANN, info=INFO)
    first.join(ROOM, BOB)
    first.set_state(ROOM, ANN, TYPING)
    before = await first.window(ROOM)
    first.leave(ROOM, ANN)
    await harness.wait(GRACE - 1, first)
    assert await second.window(ROOM) == before
    second.join(ROOM, ANN)
    assert await second.window(ROOM) == before
    await harness.wait(1, first)
    # The state belonged to the page that has gone.
    assert (await second.window(ROOM)).items == tuple(m._replace(state=None) for m in before.items)
    second.leave(ROOM, ANN)
    await second.sync()
    await harness.wait(GRACE, first)
    await second.sync()
    assert await listed(first) == [BOB]
    second.join(ROOM, ANN)
    assert (await second.window(ROOM)).items[0][2:4] == (None, None)


async def test_the_last_state_wins_even_if_an_earlier_one_arrives_after_it(harness):
    first, second = await harness.node(), await harness.node()
    for node, state in ((first, '{"n":1}'), (second, '{"n":2}')):
        harness.now += 1
        node.join(ROOM, ANN)
        node.set_state(ROOM, ANN, state)
    await second.sync()
    assert (await first.window(ROOM)).items[0].state == '{"n":2}'
    harness.now += 1
    first.set_state(ROOM, ANN, "null")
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
async def test_place_and_info_come_back_from_a_node_that_did_not_write_them(harness, by):
    first, second = await harness.node(), await harness.node()
    for user in names("other", 5):
        first.join(ROOM, user)
    await first.sync()
    harness.now += 1
    first.join(ROOM, ANN, info=INFO)
    first.set_state(ROOM, ANN, TYPING)
    await harness.wait(1, first)
    (second.join if by == "socket" else second.beat)(ROOM, ANN)
    await second.sync()
    first.leave(ROOM, ANN)
    await harness.wait(GRACE + RENEWAL, first, second)
    before = await first.window(ROOM)
    assert before.items[0][2:4] == (INFO, None)

    await harness.replace()
    await harness.wait(RENEWAL, second, first)
    assert in_milliseconds(await first.window(ROOM)) == in_milliseconds(before)


async def test_what_a_node_learns_during_one_refill_comes_back_in_the_next(harness):
    first, second = await harness.node(), await harness.node()
    await harness.replace()
    first.join(ROOM, ANN, info=INFO)
    before = await first.window(ROOM)
    harness.now += 1
    second.join(ROOM, ANN)
    assert (await second.sync())["recovering"]
    await harness.replace()
    assert in_milliseconds(await second.window(ROOM)) == in_milliseconds(before)


@pytest.mark.parametrize("infos", [('{"name":"Old"}', INFO), (INFO, None)])
async def test_the_newest_info_comes_back_though_the_tab_that_brought_it_has_gone(harness, infos):
    node = await harness.node()
    tabs = {info: node.join(ROOM, ANN, info=info) for info in infos}
    node.registry.disconnect(tabs[INFO])
    await harness.wait(GRACE, node)
    await harness.replace()
    assert (await node.window(ROOM)).items[0].info == INFO


async def test_a_swept_nodes_members_come_back_to_their_places(harness):
    frozen, other = await harness.node(), await harness.node()
    for node, user in ((frozen, ANN), (other, BOB)):
        node.join(ROOM, user, info=INFO)
        await harness.wait(1, node)
    before = await other.window(ROOM)
    await harness.wait(LEASE, other)
    assert await listed(other) == [BOB]
    assert in_milliseconds(await frozen.window(ROOM)) == in_milliseconds(before)


async def test_a_heartbeat_user_who_left_through_another_node_comes_back_as_new(harness):
    first, second = await harness.node(), await harness.node()
    first.beat(ROOM, ANN)
    [before] = (await first.window(ROOM)).items
    second.beat(ROOM, ANN, "offline")
    await harness.wait(GRACE + RENEWAL, first, second)
    assert await listed(first) == []
    first.beat(ROOM, ANN)
    assert (await first.window(ROOM)).items[0].since > before.since


async def test_churn_during_an_outage_leaves_no_members_on_the_node(harness):
    node = await harness.node()
    for number in range(1000):
        node.join(ROOM, str(number), info=INFO)
        node.set_state(ROOM, str(number), TYPING)
        node.leave(ROOM, str(number))
    harness.now += GRACE
    node.registry.tick()
    # Only the times of their visits wait.
    assert (node.registry.has_connections(), node.lease.outbox.changed) == (False, {})
    await node.sync()
    assert await member_keys(harness) == set()


async def test_other_rooms_get_no_row_and_no_key(harness):
    node = await harness.node()
    node.join(LOBBY, ANN, info=INFO)
    node.beat(LOBBY, BOB, info=INFO)
    assert not node.set_state(LOBBY, ANN, TYPING)
    assert "Ann" not in str(node.lease.request())
    await node.sync()
    assert await member_keys(harness) == set()


async def test_a_large_list_agrees_with_its_room_at_each_step_of_a_sweep(harness):
    ours, dead = await harness.node(), await harness.node()
    users = names("user", 1500)
    for number, user in enumerate(users):
        (dead if number % 2 else ours).join(ROOM, user, info=INFO)
    await harness.wait(1, ours, dead)
    await harness.wait(LEASE - 1, ours)
    harness.now += 1
    sizes = set()
    while (await ours.call())["swept"] or ours.has_work():
        sizes.add(size := await harness.redis("ZCARD", f"listed:{ROOM}"))
        assert size == await harness.redis("ZCARD", f"room:{ROOM}")
    assert len(sizes) > 2
    window = await ours.window(ROOM, 2)
    assert window.users == await harness.redis("HLEN", f"holds:{ROOM}") == 750
    assert {(each.viewer in users[::2], each.info) for each in window.items} == {(True, INFO)}
