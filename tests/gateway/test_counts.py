"""The count that viewers see, through real servers."""

import asyncio

import pytest

from presence_ws.gateway.tokens import mint
from tests.support import eventually, segment

pytestmark = pytest.mark.without_history

SECRET = "a secret that is long enough for HS256"


@pytest.fixture(scope="module")
def pair(serve_for_module):
    flags = {
        "jwt_key": SECRET,
        "guest_room": "*",
        "grace": 1,
        "counter": "likes",
        "public_counter": "sales",
    }
    return serve_for_module(**flags), serve_for_module(**flags)


async def test_two_viewers_read_two_and_then_one(pair, join, room):
    first = await join(pair[0], room)
    await first.sees(1)
    second = await join(pair[1], room)
    await second.sees(2)
    await first.sees(2)
    await second.close()
    state = await first.sees(1)
    assert second.counts[0] == 2, "the first frame includes the newcomer"
    assert state.keys() == {"type", "room", "count", "recent", "total", "counters", "interval"}
    assert (state["room"], state["recent"], state["total"]) == (room, 2, 2)
    assert state["counters"] == {"likes": 0, "sales": 0}


async def test_one_user_in_three_tabs_on_two_servers_counts_once(pair, join, room):
    token = mint(SECRET, "42", None, 60)
    watcher = await join(pair[0], room, observe=1)
    tabs = [await join(pair[n], room, token=token) for n in (0, 1, 1)]
    for tab in tabs:
        await tab.sees(1)
    await tabs[0].close()
    await tabs[1].close()
    # This guest's grace period ends after those of the closed tabs.
    marker = await join(pair[0], room)
    await watcher.sees(2)
    await marker.close()
    await watcher.sees(1)
    await tabs[2].close()
    await watcher.sees(0)
    assert max(watcher.counts) == 2


async def test_a_reload_across_servers_changes_nothing(pair, join, room):
    watcher = await join(pair[0], room, guest="watcher")
    tab = await join(pair[0], room, guest="reloader")
    await watcher.sees(2)
    seen = len(watcher.counts)
    await tab.close()
    await (await join(pair[1], room, guest="reloader")).sees(2)
    marker = await join(pair[1], room)
    await watcher.sees(3)
    await marker.close()
    await watcher.sees(2)
    assert min(watcher.counts[seen:]) == 2
    assert watcher.states[-1]["recent"] == 3


async def test_an_observer_is_not_counted(pair, join, room):
    observer = await join(pair[0], room, observe="True", guest="host")
    await observer.sees(0)
    await (await join(pair[1], room)).sees(1)
    await observer.sees(1)


async def test_a_socket_that_closes_at_once_leaves_nothing(pair, join, room):
    observer = await join(pair[0], room, observe=1)
    for viewer in await asyncio.gather(*(join(pair[1], room) for _ in range(30))):
        await viewer.abort()
    # They may have gone before Redis heard of them. A later viewer shows that it has caught up.
    later = await join(pair[1], room)
    await observer.sees(1)
    await later.close()
    await observer.sees(0)


@pytest.mark.parametrize("name", ["直播间", "a/b", "a{b}c", "article:123", "100%", "a b+c", "7"])
async def test_odd_room_names_are_the_same_everywhere(pair, join, operator, name):
    await (await join(pair[0], name)).sees(1, room=name)
    await (await join(pair[1], name)).sees(2, room=name)
    await operator(pair[0], "").sees(f"/v1/rooms/{segment(name)}/count", count=2, room=name)


async def test_room_names_are_compared_after_nfc(pair, join, room):
    await (await join(pair[0], room + "e\u0301")).sees(1)
    await (await join(pair[1], room + "\u00e9")).sees(2, room=room + "\u00e9")


@pytest.mark.parametrize("guest_closes_first", [True, False])
async def test_a_login_takes_the_guests_place_without_grace(serve, join, room, guest_closes_first):
    server = serve(jwt_key=SECRET, guest_room="*", grace=120, lease=10)
    watcher = await join(server, room, observe=1)
    guest = await join(server, room, guest="g")
    await watcher.sees(1)
    if guest_closes_first:
        await guest.close()
    user = await join(server, room, guest="g", token=mint(SECRET, "ann", None, 60))
    await eventually(lambda: user.counts)
    await guest.close()
    await user.sees(1, recent=1)


async def test_likes_are_pushed_with_the_count(pair, join, room):
    fan, other = await join(pair[0], room), await join(pair[1], room)
    await fan.send({"type": "add", "counter": "likes", "by": 7})
    await other.send({"type": "add", "counter": "likes"})
    await fan.sees(2, counters={"likes": 8, "sales": 0})
    await other.sees(2, counters={"likes": 8, "sales": 0})


async def test_changes_merge_and_the_last_is_sent(serve, join, room):
    server = serve(push_interval=2, ping_interval=30, timeout=60)
    watcher = await join(server, room)
    await watcher.sees(1)
    started = asyncio.get_running_loop().time()
    for number in range(2, 42):
        await (await join(server, room)).sees(number)
    await watcher.sees(41)
    intervals = (asyncio.get_running_loop().time() - started) // 2
    assert watcher.counts[:2] == [1, 2], "the first change does not wait to be merged"
    assert len(watcher.counts) <= 2 + intervals


async def test_a_client_that_only_answers_pings_stays_and_a_silent_one_leaves(serve, join, room):
    server = serve(ping_interval=0.3, timeout=1.5)
    quiet, silent = await join(server, room), await join(server, room)
    await quiet.sees(2, interval=0.3)
    silent.socket.transport.pause_reading()
    await quiet.sees(1)
    repeats = len(quiet.counts)
    await eventually(lambda: len(quiet.counts) >= repeats + 6)
    assert quiet.is_open
    assert set(quiet.counts[repeats:]) == {1}, "a quiet room repeats its state"


async def test_shutdown_says_why_and_fails_readiness_first(serve, join, operator, room):
    server = serve(drain=5)
    viewer, deaf = await join(server, room), await join(server, room)
    await viewer.sees(2)
    deaf.socket.transport.pause_reading()
    stopping = asyncio.create_task(asyncio.to_thread(server.stop))
    assert await viewer.closed() == (1012, "restarting")
    assert viewer.errors[0]["code"] == "restarting"
    assert (await operator(server).get("/readyz")).status_code == 503
    assert await (await join(server, room)).closed() == (1012, "restarting")
    await stopping
    assert "Traceback" not in server.log


async def test_a_browser_that_signs_in_and_out_is_one_viewer_throughout(serve, join, operator):
    server = serve(jwt_key=SECRET, guest_room="*", grace=60)
    screen, api = await join(server, "hall", observe=1), operator(server)
    for user in (None, "ann", "bob", None):
        token = {"token": mint(SECRET, user, None, 600)} if user else {}
        page = await join(server, "hall", guest="browser", **token)
        await page.sees(1, recent=1, total=1)
        await api.sees("/v1/site", count=1, recent=1)
        await page.close()
    assert max(screen.counts) == 1
    await api.sees("/v1/rooms/hall", count=1, peak=1)
