"""One browser is one viewer while it signs in, signs out or changes account."""

import pytest

from tests.presence.harness import (
    GRACE,
    LEASE,
    RENEWAL,
    SPREAD_ROOMS,
    SPREAD_VIEWERS,
    ShardHarness,
    names,
)

LOBBY, STUDIO = SPREAD_ROOMS
ANN, BOB, GUEST = SPREAD_VIEWERS


@pytest.fixture
async def harness(link, prefix):
    harness = ShardHarness(link, prefix, SPREAD_ROOMS)
    yield harness
    await harness.replace()


def enter(node, viewer, by, room=LOBBY):
    (node.join if by == "socket" else node.beat)(room, viewer, browser=browser_of(viewer))


def leave(node, viewer, by, room=LOBBY):
    if by == "socket":
        node.leave(room, viewer)
    else:
        node.beat(room, viewer, "offline", browser=browser_of(viewer))


def browser_of(viewer):
    return None if viewer == GUEST else GUEST


async def settle(*nodes):
    """Each node hears what the others have done, and they hear its answer."""
    for node in nodes * 2:
        await node.sync()


async def records(harness):
    keys = [key for key in await harness.whole_keys() if ":holds:" in key]
    return [text for key in keys for text in await harness.link.command("HVALS", key)]


async def figures(node):
    """The room's count, recent and total."""
    return tuple((await node.figures(LOBBY))[:3])


@pytest.mark.parametrize("by", ["socket", "heartbeat"])
@pytest.mark.parametrize("nodes", [1, 2])
async def test_every_change_of_identity_leaves_all_figures_at_one(harness, nodes, by):
    nodes = [await harness.node() for _ in range(nodes)]
    now, here = GUEST, nodes[0]
    enter(here, now, by)
    await here.sync()
    for step, successor in enumerate([ANN, BOB, GUEST, ANN, ANN, GUEST], 1):
        leave(here, now, by)
        there = nodes[step % len(nodes)]
        if there is not here:
            await here.sync()
        enter(there, successor, by)
        now, here = successor, there
        assert await figures(here) == (1, 1, 1), f"as {now}"
        await settle(*nodes)
        state = await harness.state()
        assert (list(state.statuses), state.seen) == ([now], {})
        await harness.wait(GRACE + RENEWAL, *nodes)
    assert await harness.redis("HGET", f"figures:{LOBBY}", "peak") == b"1"
    leave(here, now, by)
    await harness.wait(LEASE + RENEWAL, *nodes)
    assert await records(harness) == []


async def test_a_guest_whose_socket_closes_late_is_no_departure(harness):
    old, new = await harness.node(), await harness.node()
    enter(old, GUEST, "socket")
    await old.sync()
    enter(new, ANN, "socket")
    await new.sync()
    leave(old, GUEST, "socket")
    assert (await figures(old))[:2] == (1, 1)


async def test_a_reload_of_a_signed_in_page_gives_no_event(harness):
    node = await harness.node()
    enter(node, ANN, "socket")
    await node.sync()
    before = (await harness.state()).events
    leave(node, ANN, "socket")
    await node.sync()
    enter(node, ANN, "socket")
    await harness.wait(GRACE + RENEWAL, node)
    assert (await harness.state()).events == before


async def test_a_user_who_signs_out_here_stays_on_their_other_device(harness):
    node = await harness.node()
    node.join(LOBBY, ANN)
    enter(node, ANN, "socket")
    await node.sync()
    leave(node, ANN, "socket")
    enter(node, GUEST, "socket")
    assert await figures(node) == (2, 2, 2)
    node.leave(LOBBY, ANN)
    await node.sync()
    assert await figures(node) == (2, 2, 2), "the other device has its grace period"


@pytest.mark.parametrize("by", ["socket", "heartbeat"])
@pytest.mark.parametrize("other_room", [LOBBY, STUDIO], ids=["same room", "another room"])
@pytest.mark.parametrize("nodes", [1, 2])
async def test_a_guest_with_two_tabs_who_signs_in_on_one_counts_once(
    harness, nodes, other_room, by
):
    nodes = [await harness.node() for _ in range(nodes)]
    enter(nodes[0], GUEST, "socket", other_room)
    enter(nodes[-1], GUEST, by)
    await settle(*nodes)
    leave(nodes[-1], GUEST, by)
    enter(nodes[-1], ANN, by)
    await settle(nodes[-1], *nodes)
    for _ in range(2):
        state = await harness.state()
        assert (state.counts, state.statuses) == ({LOBBY: 1, other_room: 1}, {ANN: "online"})
        assert await figures(nodes[0]) == (1, 1, 1)
        await harness.wait(GRACE + RENEWAL, *nodes)
    assert await harness.redis("HGET", f"figures:{LOBBY}", "peak") == b"1"


@pytest.mark.parametrize("nodes", [1, 2])
async def test_the_guests_other_tab_counts_again_after_the_user_and_has_its_grace(harness, nodes):
    nodes = [await harness.node() for _ in range(nodes)]
    for node, viewer in ((nodes[0], GUEST), (nodes[-1], ANN)):
        enter(node, viewer, "socket")
        await settle(node, *nodes)
    leave(nodes[-1], ANN, "socket")
    await harness.wait(GRACE + RENEWAL, *nodes)
    before = await harness.state()
    assert (before.present, list(before.statuses)) == ({(LOBBY, GUEST)}, [GUEST])
    leave(nodes[0], GUEST, "socket")
    await harness.wait(GRACE - 1, *nodes)
    enter(nodes[0], GUEST, "socket")
    await settle(*nodes)
    assert (await harness.state()).events == before.events


@pytest.mark.parametrize("trouble", ["Redis restarts", "replies are lost"])
async def test_a_sign_in_during_trouble_covers_the_guest_only_while_the_user_stays(
    harness, trouble
):
    first, second = await harness.node(), await harness.node()
    enter(first, GUEST, "socket")
    await first.sync()
    enter(second, ANN, "socket")
    if trouble == "Redis restarts":
        await harness.change_server()
    for _ in range(3 * LEASE // RENEWAL if trouble == "replies are lost" else 0):
        await second.lose_reply()
        for group in second.groups[1:]:
            await second.call_group(group)
        await harness.wait(RENEWAL, first)
    await settle(second, first)
    state = await harness.state()
    assert (state.present, list(state.statuses)) == ({(LOBBY, ANN)}, [ANN])
    leave(second, ANN, "socket")
    await harness.wait(LEASE, first, second)
    state = await harness.state()
    assert (state.present, list(state.statuses)) == ({(LOBBY, GUEST)}, [GUEST])


@pytest.mark.parametrize("guest_by", ["socket", "heartbeat"])
@pytest.mark.parametrize("user_by", ["socket", "heartbeat"])
@pytest.mark.parametrize("first", [GUEST, ANN])
async def test_a_guests_other_tab_stays_uncounted_whoever_refills_first(
    harness, guest_by, user_by, first
):
    nodes = {GUEST: await harness.node(), ANN: await harness.node()}
    for viewer, by in ((GUEST, guest_by), (ANN, user_by)):
        enter(nodes[viewer], viewer, by)
        await settle(*nodes.values())
    await harness.wait(RENEWAL, *nodes.values())
    await harness.replace()
    await nodes[first].sync()
    await harness.wait(3 * RENEWAL, *nodes.values())
    state = await harness.state()
    assert (state.present, list(state.statuses)) == ({(LOBBY, ANN)}, [ANN])


async def test_a_sign_in_during_a_refill_covers_a_guest_who_is_not_back_yet(harness):
    slow, quick = await harness.node(), await harness.node()
    enter(slow, GUEST, "socket")
    await slow.sync()
    await harness.replace()
    enter(quick, ANN, "socket")
    await quick.sync()
    await harness.wait(3 * RENEWAL, slow, quick)
    state = await harness.state()
    assert (state.present, list(state.statuses)) == ({(LOBBY, ANN)}, [ANN])


async def test_many_users_who_name_one_guest_leave_a_small_record_that_covers_them(harness):
    node, users = await harness.node(), names("u" * 190, 300)
    enter(node, GUEST, "socket")
    for step in (enter, leave):
        for user in users:
            step(node, user, "heartbeat")
        await node.sync()
        assert max(text.count(b"\n^") for text in await records(harness)) == 64
        assert ((LOBBY, GUEST) in (await harness.state()).present) == (step is leave)
    await harness.wait(GRACE + RENEWAL, node)
    state = await harness.state()
    assert (state.present, list(state.statuses)) == ({(LOBBY, GUEST)}, [GUEST])


@pytest.mark.parametrize("by", ["socket", "heartbeat"])
@pytest.mark.parametrize("has_other_device", [False, True])
async def test_a_sign_out_during_a_refill_waits_for_the_users_other_devices(
    harness, by, has_other_device
):
    slow, quick = await harness.node(), await harness.node()
    if has_other_device:
        slow.join(LOBBY, ANN)
    enter(quick, ANN, by)
    await settle(slow, quick)
    await harness.replace()
    await quick.sync()
    leave(quick, ANN, by)
    enter(quick, GUEST, by)
    signed_out = harness.now
    await settle(quick)
    await harness.wait(LEASE + RENEWAL, slow, quick)
    state = await harness.state()
    assert await figures(quick) == (1 + has_other_device,) * 3
    leaves = [e.date for e in state.events if e.type in ("viewer.left", "viewer.offline")]
    assert (leaves, state.seen) == ([] if has_other_device else [signed_out] * 2, {})


async def on_site(harness):
    state = await harness.state()
    return set(state.statuses), set(state.seen)


@pytest.mark.parametrize("by", ["socket", "heartbeat"])
@pytest.mark.parametrize("nodes", [1, 2])
async def test_a_guests_later_tab_in_another_room_is_no_second_viewer_of_the_site(
    harness, nodes, by
):
    nodes = [await harness.node() for _ in range(nodes)]
    enter(nodes[0], ANN, by)
    await settle(*nodes)
    nodes[-1].join(STUDIO, GUEST)
    nodes[-1].registry.browsers.seek_user(GUEST)
    await nodes[-1].sync()
    for _ in range(3 * LEASE // RENEWAL):
        assert await on_site(harness) == ({ANN}, set())
        if by == "heartbeat":
            enter(nodes[0], ANN, by)
        await harness.wait(RENEWAL, *nodes)
    assert (STUDIO, GUEST) in (await harness.state()).present

    leave(nodes[0], ANN, by)
    await harness.wait(GRACE + RENEWAL, *nodes)
    await settle(*nodes)
    assert (await on_site(harness))[0] == {GUEST}
    assert not nodes[0].registry.browsers._user_in


async def test_a_guest_who_only_claims_a_user_soon_counts_on_the_site(harness):
    node = await harness.node()
    node.join(STUDIO, GUEST)
    node.registry.browsers.seek_user(GUEST)
    await node.sync()
    await harness.wait(2 * LEASE + RENEWAL, node)
    assert await on_site(harness) == ({GUEST}, set())
