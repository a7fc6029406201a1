"""One browser is one viewer while it signs in, signs out or changes account."""

import pytest

from tests.presence.harness import GRACE, RENEWAL, ROOMS, VIEWERS

LOBBY = ROOMS[0]
ANN, BOB, GUEST = VIEWERS


def enter(node, viewer, by):
    node.join(LOBBY, viewer) if by == "socket" else node.beat(LOBBY, viewer)
    if viewer != GUEST:
        node.registry.sign_in(LOBBY, GUEST, viewer)


def leave(node, viewer, by):
    node.leave(LOBBY, viewer) if by == "socket" else node.beat(LOBBY, viewer, "offline")
    if viewer != GUEST:
        node.registry.note_browser(LOBBY, GUEST, viewer)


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
        await here.sync()
        assert list((await harness.state()).statuses) == [now]
        assert await harness.redis("ZCARD", "seen") == 0
        await harness.wait(GRACE + RENEWAL, *nodes)
    assert await harness.redis("HGET", f"figures:{LOBBY}", "peak") == b"1"
    assert "browsers" not in await harness.keys()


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
    before = (await harness.state()).last_event
    leave(node, ANN, "socket")
    await node.sync()
    enter(node, ANN, "socket")
    await harness.wait(GRACE + RENEWAL, node)
    assert (await harness.state(before)).events == []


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


async def test_a_browser_whose_timer_an_older_node_dropped_is_forgotten(harness):
    node = await harness.node()
    node.registry.note_browser(LOBBY, "guest:stray", ANN)
    await node.sync()
    assert await harness.redis("ZREM", "deadlines", f"f{LOBBY}\nguest:stray") == 1
    assert await harness.redis("PTTL", "browsers") > 0
    node.registry.note_browser(LOBBY, GUEST, BOB)
    await node.sync()
    await harness.wait(GRACE + RENEWAL, node)
    assert "browsers" not in await harness.keys()
