"""Nodes of a release and ours serve one deployment, until ours have replaced them all.

It is one story, because starting servers is what takes the time.
"""

import asyncio
from itertools import permutations

from tests.release.support import BANNED, KICKED, answers, page, ready, refusal, token, write
from tests.support import eventually

# Viewers have this long to move, which takes them milliseconds.
LEASE = 4
# Enough names to fall in many shards.
USERS = [f"user-{number}" for number in range(8)]
# The same users are in both. `thinning` also has a guest on each node who will not reconnect:
# when they are gone, the old leases have been swept, which is when a false leave would come.
ROOMS = ("steady", "thinning")


async def test_nodes_work_together_and_are_replaced_unnoticed(installation, join, operator):
    async with installation.receiver() as receiver:
        # The release goes first, as in an upgrade: it makes the tables, and it archives.
        old = await start_two(installation.spawn_released)
        new, spare = await start_two(installation.spawn_present)
        # One of its nodes starts again, on the tables that ours have migrated.
        assert await asyncio.to_thread(old[1].stop) == 0
        old[1] = await ready(installation.spawn_released(lease=LEASE, drain=0.3))

        await check_counts_agree((old[0], new), join, operator)
        for giver, holder in permutations((old[0], new)):
            await check_orders_cross(operator(giver), holder, join)
        await check_shows_cross(old[1], new, join, operator)
        await answers(operator(new), {"/v1/site": {"count": 0}})
        await replace_nodes(old, new, spare, join, operator)
        await check_each_came_once(receiver, operator(new))


async def start_two(spawn):
    return await asyncio.gather(*(ready(spawn(lease=LEASE, drain=0.3)) for _ in range(2)))


async def check_counts_agree(nodes, join, operator):
    twice = [await join(node, "mixed", token=token("ann")) for node in nodes]
    guests = [await join(node, "mixed", guest=node.port) for node in nodes]
    for node, guest in zip(nodes, guests, strict=True):
        await guest.send({"type": "add", "counter": "likes", "by": 2})
        await write(operator(node), "POST", "/v1/rooms/mixed/counters/likes", {"by": 1}, "once")
    for viewer in twice + guests:
        await viewer.sees(3, recent=3, total=3, counters={"likes": 5})
    expected = {
        "/v1/rooms/mixed": {"count": 3, "connections": 4, "peak": 3},
        "/v1/rooms/mixed/stats": {"pv": 4, "uv": 3, "ips": 1, "counters": {"likes": 5}},
        "/v1/viewers/ann": {"status": "online", "rooms": ["mixed"]},
        "/v1/site": {"count": 3, "connections": 4, "nodes": 4},
    }
    for node in nodes:
        await answers(operator(node), expected)
    for viewer in twice:
        await viewer.close()
    for guest in guests:
        await guest.sees(2, total=3)
    for guest in guests:
        await guest.close()


async def check_orders_cross(api, holder, join):
    user = f"troll-{holder.port}"
    for order, outcome in (({}, KICKED), ({"ban_seconds": 600}, BANNED)):
        viewer = await join(holder, "moderated", token=token(user))
        await viewer.sees()
        await answers(api, {f"/v1/viewers/{user}": {"rooms": ["moderated"]}})
        await write(api, "POST", f"/v1/viewers/{user}/kick", order)
        assert await refusal(viewer) == outcome
    assert await refusal(await join(holder, "moderated", token=token(user))) == BANNED

    async def is_let_in():
        return await (await join(holder, "moderated", token=token(user), observe=1)).sees()

    await write(api, "DELETE", f"/v1/viewers/{user}/bans")
    await eventually(is_let_in)


async def check_shows_cross(old, new, join, operator):
    released, present, shows = operator(old), operator(new), "/v1/rooms/staged/shows"
    viewer = await join(old, "staged", token=token("fan"))
    await viewer.sees(1)
    await write(present, "POST", shows, {"title": "Ours"})
    await write(released, "POST", "/v1/rooms/staged/counters/likes", {"by": 2})
    ended = await write(present, "POST", f"{shows}/current/end")
    assert (ended["title"], ended["counters"]) == ("Ours", {"likes": 2})
    # The release leaves the marks of the time off air in Redis, and they must not count.
    started = await write(released, "POST", shows)
    await viewer.close()
    await answers(released, {shows: page("total", 1, 1, 1, 1)})
    await write(present, "POST", f"{shows}/current/end")
    expected = {
        shows: page("title", None, "Ours", None),
        f"{shows}?off_air=1": page("off_air", True, False, True, False, False),
        f"{shows}/{started['id']}": {"users": 1, "returning": 1},
    }
    await answers(present, expected)


async def replace_nodes(old, new, spare, join, operator):
    size, api = len(USERS), operator(new)
    seats = {
        (room, user): (node, await join(node, room, token=token(user)))
        for room in ROOMS
        for user, node in zip(USERS, old * size, strict=False)
    }
    for node in old:
        await join(node, "thinning", guest=node.port)
    await write(api, "POST", "/v1/rooms/steady/counters/likes", {"by": 6})
    await answers(api, {"/v1/site": {"count": size + 2}})
    steady = {"count": size, "recent": size, "total": size, "counters": {"likes": 6}}
    observers = [await join(new, room, observe=1) for room in ROOMS]
    await observers[1].sees(size + 2)
    watching = [observers[0], *(seats["steady", user][1] for user in USERS)]
    for viewer in watching:
        await viewer.sees(**steady)
    for viewer in watching:
        viewer.messages.clear()

    async def move(room, user, target):
        assert (await seats[room, user][1].closed())[0] == 1012
        viewer = await join(target, room, token=token(user), resume=1)
        seats[room, user] = target, viewer
        await eventually(lambda: viewer.states)
        if room == "steady":
            watching.append(viewer)

    async def retire(node, targets):
        leaving = [seat for seat, (host, _) in seats.items() if host is node]
        moves = [move(*seat, targets[i % len(targets)]) for i, seat in enumerate(leaving)]
        status, *_ = await asyncio.gather(asyncio.to_thread(node.stop), *moves)
        assert status == 0

    async def roll():
        await retire(old[0], [old[1], new])
        await retire(old[1], [spare, new])
        await observers[1].sees(size)
        await answers(api, {"/v1/site": {"count": size, "nodes": 2}})

    rolling, site_counts = asyncio.create_task(roll()), []
    while not (await asyncio.wait([rolling], timeout=0.1))[0]:
        site_counts.append((await api.read("/v1/site"))["count"])
    await rolling

    states = [state for viewer in watching for state in viewer.states]
    assert [state for state in states if not steady.items() <= state.items()] == []
    for counts in (observers[1].counts, site_counts):
        assert counts == sorted(counts, reverse=True) and counts[-1] >= size
    for _, viewer in seats.values():
        await viewer.close()


async def check_each_came_once(receiver, api):
    """Everybody has now left for real, and any false event would have come before that one."""
    await answers(api, {"/v1/site": {"count": 0}})
    await eventually(lambda: all(receiver.events(type="room.vacated", room=room) for room in ROOMS))
    for user in USERS:
        await eventually(lambda user=user: receiver.events(type="viewer.offline", viewer=user))
        for room in ROOMS:
            assert receiver.types(viewer=user, room=room) == ["viewer.joined", "viewer.left"]
        statuses = [event["type"] for event in receiver.events(viewer=user) if "room" not in event]
        assert statuses == ["viewer.online", "viewer.offline"]
    assert receiver.events(type="presence.reset") == []

    # An erasure answers once all before it is archived, which spares the wait for a new archiver.
    await write(api, "DELETE", "/v1/viewers/nobody")
    for room in ROOMS:
        for user in USERS:
            [visit] = (await api.read(f"/v1/rooms/{room}/visits", viewer=user))["items"]
            assert visit["left_at"]
    size = len(USERS)
    expected = {
        "/v1/rooms/steady/stats": {"pv": size, "uv": size, "peak": size, "counters": {"likes": 6}},
        "/v1/rooms/steady/shows": page("total", size),
    }
    await answers(api, expected)
