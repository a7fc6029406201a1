"""The limit on one user's devices, over two nodes."""

import asyncio

import pytest

from tests.api.support import assert_problem, beat, token
from tests.policy.support import outcome, set_policy
from tests.support import eventually

REPLACED = (4403, "replaced")


@pytest.fixture
def watch(nodes, join, room):
    """`await watch(node, device)` gives the user's socket, once it is in."""

    async def watch(node, device=None, **query):
        query |= {"guest": device} if device else {}
        viewer = await join(nodes[node], room, token=token(room), **query)
        assert await outcome(viewer) == "in"
        return viewer

    return watch


async def test_the_newest_wins_and_only_a_new_visit_takes_the_place_back(
    nodes, api, join, shared, watch, room
):
    await set_policy(api, room, devices=1)
    laptop = await watch(0, "laptop")
    tab = await shared(nodes[1], room=room, guest="laptop", token=token(room))
    await tab.sees_in(room, 1)
    onlooker = await watch(0, "wall", observe=1)

    phone = await watch(1, "phone")
    assert await laptop.closed() == REPLACED
    assert await tab.gets("error", code="replaced", room=room)
    for node in nodes:
        back = await join(node, room, guest="laptop", token=token(room), resume=1)
        assert await back.closed() == REPLACED
    assert phone.is_open

    laptop = await watch(0, "laptop")
    assert await phone.closed() == REPLACED
    assert all(viewer.is_open for viewer in (laptop, tab, onlooker))
    assert set(onlooker.counts) == {1}


async def test_a_reload_is_no_second_device_and_one_that_left_does_not_count(api, watch, room):
    await set_policy(api, room, devices=2)
    oldest, tablet = await watch(0, "tv"), await watch(1, "tablet")
    reloaded = await watch(0, "tablet")
    await asyncio.gather(tablet.close(), reloaded.close())
    await api.sees(f"/v1/rooms/{room}", connections=1)
    phone = await watch(1, "phone")
    # Its answer comes after any removal that the phone has caused.
    await (await watch(0, "tv", resume=1)).close()
    assert oldest.is_open

    newest = await watch(1, "laptop")
    assert await oldest.closed() == REPLACED
    assert phone.is_open
    assert newest.is_open


async def test_a_new_limit_holds_for_sockets_with_no_guest_id_that_are_there_already(
    api, watch, room
):
    earlier = [await watch(0), await watch(1)]
    await set_policy(api, room, devices=1)
    await eventually(lambda: sum(viewer.is_open for viewer in earlier) == 1)
    newest = await watch(0)
    assert [await viewer.closed() for viewer in earlier] == [REPLACED] * 2
    assert newest.is_open


@pytest.mark.parametrize("resume", [0, 1])
async def test_heartbeats_are_a_device_on_whichever_node(api, pages, watch, room, resume):
    await set_policy(api, room, devices=1)
    laptop, query = await watch(0, "laptop"), {"guest": "phone", "token": token(room)}
    assert (await beat(pages[1], room, **query)).status_code == 200
    assert await laptop.closed() == REPLACED
    assert (await beat(pages[0], room, resume=resume, **query)).status_code == 200

    laptop = await watch(0, "laptop")
    assert_problem(await beat(pages[1], room, resume=resume, **query), 403, "replaced")
    assert laptop.is_open
