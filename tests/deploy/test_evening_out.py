"""Sockets move from a busy node to an empty one, and nobody can tell."""

import asyncio
import random
import sys
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlencode

import pytest
from websockets.exceptions import ConnectionClosed

from loadtest.crowd.crowd import Crowd
from loadtest.crowd.options import CrowdOptions
from loadtest.rig import free_port
from presence_ws.gateway.tokens import mint
from tests.api.support import JWT_KEY
from tests.deploy.test_proxies import Nginx, enter
from tests.launch.processes import workers
from tests.policy.support import set_policy
from tests.support import eventually
from tests.webhooks.receiver import SECRET, Receiver

pytestmark = pytest.mark.without_history

FLAGS = {"grace": 3, "jwt_key": JWT_KEY, "guest_room": "*", "members_room": "*"}
MOVED = "presence_moved_sockets_total"


def token(user, ttl=600, **claims):
    return mint(JWT_KEY, user, None, ttl, **claims)


async def sockets_of(api):
    return [node["connections"] for node in (await api.read("/v1/health"))["nodes"]]


async def evens_out(api, total):
    async def check():
        sockets = await sockets_of(api)
        assert sum(sockets) == total and len(sockets) == 2 and max(sockets) <= 1.2 * total / 2
        return True

    await eventually(check, timeout=90, interval=0.2)


async def stay_as_member(front, room, number, closes):
    """A program that follows the protocol, and waits as the released script does."""
    status = "away" if number % 3 else "online"
    query = {"token": token(f"u{number}", info={"n": number}), "guest": f"g{number}"}
    query |= {"status": status, "movable": 1}
    while True:
        viewer = await enter(front, room, urlencode(query))
        try:
            # If it was refused, `closes` shows why.
            with suppress(ConnectionClosed):
                await viewer.send({"type": "state", "state": {"n": number}})
            closes.append((*await viewer.closed(timeout=None), len(viewer.errors)))
        finally:
            await viewer.abort()
        query["resume"] = 1
        await asyncio.sleep(random.uniform(0.3, 1.5))


async def test_behind_nginx_a_full_room_evens_out_and_nothing_shows(serve, operator, join, room):
    size, closes = 100, []
    async with Receiver() as receiver, AsyncExitStack() as stack:
        hook = {"webhook_url": receiver.url, "webhook_secret": SECRET, "webhook_event": "*"}
        busy, empty = (serve(admin_port=free_port(), **FLAGS, **hook) for _ in range(2))
        front, api = stack.enter_context(Nginx([busy, empty])), operator(busy)
        empty.stop()
        await set_policy(api, room, capacity=size, devices=1)
        for number in range(size):
            member = asyncio.create_task(stay_as_member(front, room, number, closes))
            stack.callback(member.cancel)
        witness = await join(busy, room, observe=True, members=size)

        def windows():
            return [each["items"] for each in witness.messages if each["type"] == "members"]

        await eventually(lambda: windows() and sum(bool(m["state"]) for m in windows()[-1]) == size)
        await eventually(lambda: len(receiver.events(type="viewer.joined")) == size)
        await eventually(lambda: sum(t.startswith("viewer.") for t in receiver.types()) >= 2 * size)
        window, events = windows()[-1], receiver.events()
        figures = await api.read(f"/v1/rooms/{room}")
        witness.messages.clear()

        await asyncio.to_thread(empty.start)
        await evens_out(api, size + 1)
        # That is after the grace period of the last to be moved.
        await eventually(lambda: "sockets to even out the nodes" in busy.log)

        assert set(closes) == {(1012, "moved", 0)}
        assert (busy.metric(MOVED), empty.metric(MOVED)) == (len(closes), 0)
        assert busy.log.count(f"Moved {len(closes)} sockets") == 1
        assert set(witness.counts) <= {size}
        assert all(each == window for each in windows())
        assert await api.read(f"/v1/rooms/{room}") == figures
        assert receiver.events() == events


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux spreads a port evenly")
async def test_a_replaced_worker_gets_its_share_back(serve, operator, room):
    server, counts = serve(workers=2, grace=3, lease=2), set()
    await eventually(lambda: "is ready" in server.log)
    options = CrowdOptions([server.url], reconnect=True, retry_within=0.2, query="movable=1")
    async with Crowd(options, lambda _, said: counts.add(said.count)) as crowd:
        await crowd.join([room] * 200)
        assert (await crowd.settle(30)).exact
        counts.clear()
        workers(server)[0].kill()
        await eventually(lambda: "is back" in server.log)
        await eventually(lambda: server.metric(MOVED), interval=0.2)
        await evens_out(operator(server), 200)
        assert counts <= {200}


async def test_only_those_who_can_come_back_unnoticed_are_moved(serve, operator, join, room):
    usual, switched_off, hasty, _empty = (
        serve(**FLAGS | flags) for flags in ({}, {"no_rebalance": True}, {"grace": 2.9}, {})
    )
    await set_policy(operator(usual), f"{room}-devices", devices=2)
    staying = [
        await join(usual, room, guest="never-reconnected"),
        await join(usual, room, guest="declines", resume=True, movable=False),
        await join(usual, room, resume=True),
        await join(usual, room, resume=True, token=token("expiring", ttl=25)),
        await join(usual, room, resume=True, token=token("anonymous", is_anonymous=True)),
        await join(usual, f"{room}-devices", resume=True, token=token("no-device-id")),
        *[await join(usual, room, resume=True, token=token("two-tabs")) for _ in range(2)],
        await join(usual, room, resume=True, guest="signs-in"),
        await join(usual, room, resume=True, guest="signs-in", token=token("signed-in")),
    ]
    going = [
        await join(usual, room, guest="reconnected", resume=True),
        await join(usual, room, guest="offers", movable=True),
        await join(usual, room, guest="observer", movable=True, observe=True),
        await join(usual, room, resume=True, token=token("user")),
    ]
    # The other two first, so that their turn comes no later.
    for server, query in ((switched_off, {"resume": 1}), (hasty, {"resume": 1}), (usual, {})):
        staying += await asyncio.gather(
            *(join(server, "filler", guest=f"g{n}", **query) for n in range(100))
        )

    assert [await each.closed() for each in going] == [(1012, "moved")] * len(going)
    # Each node decides at its own renewal, so give the other two a couple of those.
    with pytest.raises(AssertionError):
        await eventually(lambda: not all(each.is_open for each in staying), timeout=1)
