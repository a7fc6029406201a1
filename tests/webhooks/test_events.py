"""What a backend is told by real servers, as viewers come and go and processes die."""

import asyncio
import time
from collections import Counter, defaultdict
from datetime import datetime

import pytest

from loadtest.crowd.crowd import Crowd
from loadtest.crowd.options import CrowdOptions
from loadtest.rig import SHORT_TIMERS, Proxy
from tests.policy.support import in_line
from tests.support import eventually
from tests.webhooks.receiver import SECRET, Receiver


@pytest.fixture
def nodes(serve, receiver):
    """`await nodes(n, **flags)` starts servers that post every event to the receiver."""

    async def nodes(number, **flags):
        hooks = {"webhook_url": receiver.url, "webhook_secret": SECRET, "webhook_event": "*"}
        servers = [serve(wait=False, **hooks | flags) for _ in range(number)]
        return [await asyncio.to_thread(server.wait_ready) for server in servers]

    return nodes


def replay(events):
    """Members by room, and who is online. Fails on an event that its predecessors rule out."""
    members, occupied, online = defaultdict(set), set(), set()
    for event in events:
        room, viewer = event.get("room"), event.get("viewer")
        match event["type"]:
            case "room.occupied":
                assert room not in occupied
                occupied.add(room)
            case "viewer.joined":
                assert room in occupied and viewer not in members[room]
                members[room].add(viewer)
            case "viewer.left":
                members[room].remove(viewer)
            case "room.vacated":
                assert not members.pop(room)
                occupied.remove(room)
            case "viewer.online":
                assert viewer not in online
                online.add(viewer)
            case "viewer.offline":
                online.remove(viewer)
            case other:
                pytest.fail(f"unexpected {other}")
    return dict(members), online


async def delivered(api):
    async def nothing_waits():
        return all(hook["backlog"] == 0 for hook in (await api.read("/v1/health"))["webhooks"])

    await eventually(nothing_waits)


async def test_tabs_and_reloads_are_one_viewer(nodes, receiver, join, operator):
    one, two = await nodes(2, grace=1)
    tabs = [await join(server, "lobby", guest="ann") for server in (one, two, two)]
    api = operator(two)
    await api.sees("/v1/rooms/lobby", connections=3)

    for tab in tabs:
        await tab.close()
    await api.sees("/v1/rooms/lobby", connections=0)
    tabs = [await join(server, "lobby", guest="ann") for server in (two, one, two)]
    # A query makes a node send what it has, and statuses travel later than counts.
    for server in (one, two):
        await operator(server).sees("/v1/rooms/lobby", connections=3)

    def statuses():
        return [e["type"] for e in receiver.events(viewer="guest:ann") if "room" not in e]

    for tab in tabs[:2]:
        await tab.send({"type": "status", "status": "away"})
    await tabs[2].close()
    await api.sees("/v1/rooms/lobby", connections=2)
    await asyncio.sleep(0.2)  # The status is in another shard than the room.
    tabs[2] = await join(two, "lobby", guest="ann")
    # Longer than the grace period and than a delivery, so that a wrong event would have come.
    await asyncio.sleep(1.5)
    assert statuses() == ["viewer.online"]
    await tabs[2].send({"type": "status", "status": "away"})
    await eventually(lambda: "viewer.away" in statuses())
    for tab in tabs:
        await tab.send({"type": "status", "status": "online"})
    await eventually(lambda: len(statuses()) == 3)

    for tab in tabs:
        await tab.close()
    await eventually(lambda: {"room.vacated", "viewer.offline"} <= set(receiver.types()))
    assert statuses() == ["viewer.online", "viewer.away", "viewer.online", "viewer.offline"]
    assert receiver.types(room="lobby") == [
        "room.occupied",
        "viewer.joined",
        "viewer.left",
        "room.vacated",
    ]


async def test_a_killed_nodes_viewers_and_rooms_are_announced(nodes, receiver, join):
    doomed, survivor = await nodes(2)
    for n in range(20):
        await join(doomed, f"room-{n % 5}", guest=f"g{n}")
    await join(survivor, "room-0", guest="g0")
    await join(survivor, "room-0", guest="other")
    await eventually(lambda: Counter(receiver.types())["viewer.joined"] == 21)

    doomed.kill()
    stayed = {"guest:g0", "guest:other"}
    await eventually(lambda: replay(receiver.events()) == ({"room-0": stayed}, stayed))
    counts = Counter(receiver.types())
    assert (counts["viewer.left"], counts["viewer.offline"], counts["room.vacated"]) == (19, 19, 4)


async def test_a_restart_with_embedded_redis_sends_nobody_offline(nodes, receiver, join):
    (server,) = await nodes(1, redis=None, lease=3)
    async with Crowd(CrowdOptions([server.url], reconnect=True, retry_within=0.2)) as crowd:
        await crowd.join(["lobby"] * 50)
        await join(server, "lobby", guest="never-returns")
        await eventually(lambda: Counter(receiver.types())["viewer.online"] == 51)

        await asyncio.to_thread(server.stop)
        await asyncio.sleep(1)
        await asyncio.to_thread(server.start)
        # This one's departure shows that the old lease has been swept.
        await eventually(lambda: len(receiver.types(viewer="guest:never-returns")) == 4)
        assert (await crowd.settle(30)).exact
        counts = Counter(receiver.types())
    assert (counts["viewer.offline"], counts["viewer.left"]) == (1, 1)
    assert (counts["viewer.online"], counts["viewer.joined"]) == (51, 51)


async def test_replay_matches_the_api_after_failures_a_hang_and_a_kill(nodes, receiver, operator):
    servers = await nodes(3)
    rooms = [f"room-{n}" for n in range(12)]
    async with Crowd(
        CrowdOptions([s.url for s in servers], reconnect=True, retry_within=0.3)
    ) as crowd:
        await crowd.join(rooms * 15)
        churn = asyncio.create_task(crowd.churn(60, 300))
        await eventually(receiver.events)

        receiver.mode, before = 500, len(receiver.requests)
        await eventually(lambda: len(receiver.requests) >= before + 4)
        receiver.mode = "hang"
        port = await eventually(receiver.hanging_ports.copy)
        (delivering,) = [s for s in servers if min(port) in outgoing_ports(s)]
        delivering.kill()

        # From here on some events are recorded and yet not acknowledged, so they come again.
        turns = iter(range(3))

        def record_then_fail(request):
            receiver.accepted(request)
            return 200 if next(turns, None) is None else 500

        receiver.mode = record_then_fail
        receiver.hang_up()
        await eventually(lambda: Counter(receiver.types())["viewer.left"] > 100)
        churn.cancel()
        assert (await crowd.settle(30)).exact

        api = operator(next(server for server in servers if server is not delivering))

        async def viewers(path):
            return {item["viewer"] for item in (await api.read(path, limit=1000))["items"]}

        async def replay_is_exact():
            members = {room: await viewers(f"/v1/rooms/{room}/viewers") for room in crowd.truth()}
            assert replay(receiver.events()) == (members, await viewers("/v1/viewers"))
            return {room: len(inside) for room, inside in members.items()} == crowd.truth()

        await eventually(replay_is_exact)
        await delivered(api)


def outgoing_ports(server):
    return {link.laddr.port for process in server.family() for link in process.net_connections()}


async def test_a_hanging_receiver_holds_up_neither_joins_nor_other_urls(
    nodes, receiver, join, operator
):
    async with Receiver() as stuck:
        stuck.mode = "hang"
        (server,) = await nodes(1, webhook_url=[f"{stuck.url}/hidden", receiver.url])
        await join(server, "lobby", guest="first")
        hanging = await eventually(stuck.hanging_ports.copy)

        for n in range(30):
            await (await join(server, "lobby", guest=f"g{n}")).sees(n + 2)
        await eventually(lambda: Counter(receiver.types())["viewer.joined"] == 31)
        assert hanging <= stuck.hanging_ports, "all of that fits within one unanswered POST"

        stuck.mode = 503
        stuck.hang_up()
        await eventually(lambda: server.metric("presence_webhook_backlog") >= 63)
        await eventually(lambda: server.metric("presence_webhook_failures_total"))
        first, second = (await operator(server).read("/v1/health"))["webhooks"]
        assert (first["state"], second["state"]) == ("failing", "ok")
        assert server.metric("presence_webhook_lost_events_total") == 0

        stuck.mode = 200
        await eventually(lambda: len(stuck.events()) == 63)
        assert stuck.events(room="lobby") == receiver.events(room="lobby")
        assert "hidden" not in server.log + first["url"]


async def test_redis_losing_its_data_is_announced_whatever_the_filter(
    own_redis, nodes, receiver, join, operator
):
    (server,) = await nodes(1, redis=own_redis.url, webhook_event=["viewer.left", "room.vacated"])
    ann, bob = [await join(server, "lobby", guest=name) for name in ("ann", "bob")]
    await ann.sees(2)
    assert not receiver.events()

    own_redis.call("FLUSHALL")
    await eventually(lambda: receiver.types() and set(receiver.types()) == {"presence.reset"})
    await operator(server).sees("/v1/rooms/lobby", count=2)
    await bob.close()
    await eventually(lambda: receiver.events(type="viewer.left", viewer="guest:bob"))
    assert not receiver.events(viewer="guest:ann")


async def test_a_visit_inside_an_outage_comes_afterwards_with_its_own_times(
    shared_redis, nodes, receiver, join
):
    with Proxy(shared_redis.port) as proxy:
        (server,) = await nodes(1, redis=f"redis://{proxy.address}")
        proxy.partition()
        began = time.time()
        ann = await join(server, "lobby", guest="ann")
        entered = time.time()
        await ann.sees(stale=True)
        leaving = time.time()
        await ann.close()
        ended = time.time() + SHORT_TIMERS["grace"]
        # Within a second, a date is taken to be now.
        await asyncio.sleep(2)
        healed = time.time()
        proxy.heal()
        await eventually(lambda: len(receiver.events()) == 6)

    assert replay(receiver.events()) == ({}, set())
    at = {e["type"]: datetime.fromisoformat(e["at"]).timestamp() for e in receiver.events()}
    slack = 0.2  # The node only estimates Redis's clock.
    for kind in ("viewer.joined", "viewer.online"):
        assert began - slack <= at[kind] <= entered + slack
    for kind in ("viewer.left", "viewer.offline"):
        assert leaving - slack <= at[kind] <= ended + slack
    assert min(at["room.occupied"], at["room.vacated"]) >= healed - slack


async def test_a_wait_in_line_is_told_once_and_getting_in_is_a_join(
    nodes, receiver, join, operator
):
    one, two = await nodes(2, grace=600)
    api = operator(one)
    await api.put("/v1/rooms/drop/policy", json={"capacity": 0, "queue": True})
    await (await in_line(join, one, "drop", 1, guest="ann")).close()
    reloaded = await in_line(join, two, "drop", 1, guest="ann")
    await eventually(lambda: receiver.events(type="viewer.queued"))
    await api.patch("/v1/rooms/drop/policy", json={"capacity": 1})
    await reloaded.sees(1)
    await eventually(lambda: receiver.events(type="viewer.joined"))
    assert receiver.types(viewer="guest:ann", room="drop") == ["viewer.queued", "viewer.joined"]
