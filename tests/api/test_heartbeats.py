"""Presence without a socket, and polling."""

import asyncio
import time

import pytest

from tests.api.support import NEVER, assert_problem, beat, token
from tests.support import eventually


@pytest.fixture
def clients(nodes, operator):
    return [operator(node, "") for node in nodes]


async def test_beats_on_any_node_are_one_viewer(api, clients, room, user):
    for client in clients * 2:
        answer = (await beat(client, room, guest=user)).json()
        assert (answer["type"], answer["count"], answer["interval"]) == ("count", 1, 15)
    await api.sees(f"/v1/rooms/{room}", count=1, connections=0, total=1)
    await api.sees(f"/v1/viewers/guest:{user}", status="online", rooms=[room])


async def test_a_socket_and_beats_count_once(node, api, clients, join, room, user):
    tab = await join(node, room, token=token(user))
    await tab.sees(1)
    assert (await beat(clients[1], room, token=token(user))).json()["count"] == 1
    await tab.close()
    await api.sees(f"/v1/rooms/{room}", count=1, connections=0)

    await beat(clients[0], room, {"status": "offline"}, token=token(user))
    await api.sees(f"/v1/rooms/{room}", count=0, recent=1)


async def test_a_beacon_sets_the_status_and_says_goodbye(api, clients, room, user):
    path, viewer = f"/v1/rooms/{room}/heartbeat?guest={user}", f"/v1/viewers/guest:{user}"
    text = {"Content-Type": "text/plain;charset=UTF-8"}
    for client, status in zip(clients * 2, ("away", "online", "offline"), strict=False):
        await client.post(path, content=f'{{"status":"{status}"}}', headers=text)
        await api.sees(viewer, status=status)
    await api.sees(f"/v1/rooms/{room}", count=0)


async def test_the_briefest_visit_is_seen_on_the_site_too(api, clients, room, user):
    guests = [f"{user}-{number}" for number in range(40)]
    for guest in guests:
        await beat(clients[0], room, guest=guest)
        await beat(clients[0], room, {"status": "offline"}, guest=guest)
    await api.sees(f"/v1/rooms/{room}", count=0, recent=len(guests))
    found = await api.post("/v1/viewers/lookup", json={"ids": [f"guest:{g}" for g in guests]})
    assert all(item["last_seen"] for item in found.json()["items"])


async def test_a_bad_beat_counts_nobody(api, clients, room):
    assert_problem(await beat(clients[0], room), 400, "bad_guest")
    assert_problem(await beat(clients[0], room, {"status": "busy"}, guest="a"), 400, "bad_body")
    assert_problem(await beat(clients[0], room, guest="a", token="x"), 401, "token_invalid")
    assert (await api.read(f"/v1/rooms/{room}"))["recent"] == 0


async def test_a_silent_viewer_leaves_and_a_beating_one_stays(serve, operator, room):
    node = serve(database="none", ping_interval=0.2, timeout=1.5)
    client, api = operator(node, ""), operator(node)
    await beat(client, room, guest="beating")
    [arrival] = (await api.read(f"/v1/rooms/{room}/viewers"))["items"]
    await beat(client, room, guest="silent")

    async def only_one_is_left():
        await beat(client, room, guest="beating")
        return (await api.read(f"/v1/rooms/{room}/viewers"))["items"] == [arrival]

    await eventually(only_one_is_left)


async def test_beats_survive_a_restart_of_every_node(serve, operator, room):
    old = serve(database="none", timeout=NEVER, lease=0.5)
    await beat(operator(old, ""), room, guest="a")
    before = await operator(old).read(f"/v1/rooms/{room}/viewers")
    old.kill()

    api = operator(serve(database="none", timeout=NEVER, lease=0.5))
    await api.sees("/v1/site", nodes=1)
    assert await api.read(f"/v1/rooms/{room}/viewers") == before
    assert len(before["items"]) == 1


async def test_ten_thousand_polls_make_about_one_read_a_second(own_redis, serve, room):
    node = serve(redis=own_redis.url, database="none", lease=3600)
    request = f"GET /v1/rooms/{room}/count HTTP/1.1\r\nHost: x\r\n\r\n".encode()

    async def poll(times):
        reader, writer = await asyncio.open_connection("127.0.0.1", node.port)
        for _ in range(times):
            writer.write(request)
            assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
            await reader.readuntil(b'"interval":15}')
        writer.close()

    def reads():
        """Each read of a room's figures counts its departed once."""
        stats = own_redis.info("commandstats").get("cmdstat_zcount", "calls=0,")
        return int(stats.split(",")[0].removeprefix("calls="))

    before, started = reads(), time.monotonic()
    await asyncio.gather(*(poll(500) for _ in range(20)))
    # A poll that arrives while a read is on its way may ask for one more.
    assert 1 <= reads() - before <= 2 * (time.monotonic() - started + 1)


async def test_a_head_with_no_body_to_follow_is_not_held_back(node, room):
    reader, writer = await asyncio.open_connection("127.0.0.1", node.port)

    async def status_after(text):
        writer.write(text.encode())
        return int((await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 30)).split()[1])

    start = f"/v1/rooms/{room}/heartbeat?guest=a HTTP/1.1\r\nHost: x\r\n"
    assert await status_after(f"HEAD /v1/rooms/{room}/count HTTP/1.1\r\nHost: x\r\n\r\n") == 200
    assert await status_after(f"OPTIONS {start}\r\n") == 204
    expect = "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    assert await status_after(f"POST {start}{expect}") == 100
    assert await status_after("{}") == 200
    writer.close()
