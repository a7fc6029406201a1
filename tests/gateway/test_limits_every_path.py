"""The limits hold through the grace period, on heartbeats, with tokens and for made-up rooms."""

import asyncio
import itertools

import pytest

from presence_ws.gateway.limits import USER_RATE_PER_SLOT
from tests.api.support import JWT_KEY, NEVER, assert_problem, beat, token
from tests.gateway.test_limits_served import behind_proxy
from tests.support import eventually

pytestmark = pytest.mark.without_history

SLOTS, PER_USER, NEW_ROOMS = 5, 2, 2
RATE = USER_RATE_PER_SLOT * PER_USER
_ADDRESSES = (f"198.51.100.{n}" for n in itertools.count(1))


@pytest.fixture(scope="module")
def server(serve_for_module):
    limits = {"max_per_address": SLOTS, "max_per_user": PER_USER, "address_rate": RATE}
    return serve_for_module(
        jwt_key=JWT_KEY,
        guest_room="*",
        grace=NEVER,
        counter="likes",
        address_new_rooms=NEW_ROOMS,
        **limits,
    )


@pytest.fixture
def address():
    return next(_ADDRESSES)


@pytest.fixture
def client(server, operator, address):
    client = operator(server, "")
    client.headers["X-Forwarded-For"] = address
    return client


@pytest.fixture
def enter(server, join, address):
    async def enter(room, **query):
        viewer = await join(server, room, options=behind_proxy(address), **query)
        await eventually(lambda: viewer.messages, interval=0.005)
        return viewer

    return enter


async def test_guests_who_come_and_go_in_turn_cannot_inflate_the_count(
    server, operator, enter, room
):
    for n in range(3 * SLOTS):
        viewer = await enter(room, **({"guest": f"g{n}"} if n % 2 else {}))
        refusals = [error["code"] for error in viewer.errors]
        assert refusals == ([] if n < SLOTS else ["too_many_connections"])
        await viewer.close()
    await operator(server).sees(f"/v1/rooms/{room}", count=SLOTS, connections=0, peak=SLOTS)
    assert (await enter(room, guest="g1", observe=True)).errors
    await (await enter(room, guest="g1")).sees(SLOTS)


async def test_an_observers_slot_is_free_at_once(enter, room):
    for _ in range(2 * SLOTS):
        observer = await enter(room, observe=True)
        await observer.sees(0)
        await observer.close()


async def test_a_users_beats_and_sockets_share_their_slots(client, enter, room):
    ticket = token(room)
    await (await enter(f"{room}-0", token=ticket)).sees(1)
    for _ in range(2):
        assert (await beat(client, f"{room}-1", token=ticket)).json()["count"] == 1
    assert_problem(await beat(client, f"{room}-2", token=ticket), 429, "too_many_connections")
    assert await (await enter(f"{room}-2", token=ticket)).closed() == (4429, "too_many_connections")
    await beat(client, f"{room}-1", {"status": "offline"}, token=ticket)
    assert (await beat(client, f"{room}-2", token=ticket)).json()["count"] == 1


@pytest.mark.parametrize("path", ["poll", "goodbye", "socket"])
async def test_a_token_has_a_rate(client, enter, room, path):
    async def refusal(user):
        if path == "poll":
            answer = await client.get(f"/v1/rooms/{room}/count", params={"token": token(user)})
        elif path == "goodbye":
            answer = await beat(client, room, {"status": "offline"}, token=token(user))
        else:
            viewer = await enter(room, token=token(user))
            await viewer.close()
            return viewer.messages[0].get("code")
        return answer.json().get("code")

    assert {await refusal(room) for _ in range(RATE)} == {None}
    assert await eventually(lambda: refusal(room), interval=0) == "rate_limited"
    assert await refusal(room + "-neighbour") is None


async def test_an_address_creates_few_rooms_and_enters_any_that_exist(
    server, join, client, enter, room
):
    old = [f"{room}-old{n}" for n in range(NEW_ROOMS + 1)]
    for name in old:
        await (await join(server, name, guest="insider")).sees(1)
    for name in old[1:]:
        assert (await beat(client, name, guest="a")).json()["count"] == 2
        await beat(client, name, {"status": "offline"}, guest="a")

    await (await enter(f"{room}-0", guest="a")).sees(1)
    assert (await beat(client, f"{room}-1", guest="a")).json()["count"] == 1
    assert await (await enter(room, guest="a", resume=True)).closed() == (4429, "rate_limited")
    refused = await beat(client, room, guest="a")
    assert_problem(refused, 429, "rate_limited")
    assert "new rooms" in refused.text

    await (await enter(old[0], guest="a")).sees(2)
    await (await enter(room, token=token(room))).sees(1, total=1)
    await (await enter(room, guest="a")).sees(2)


async def test_a_crowd_that_enters_a_new_room_together_pays_once(enter, client, room):
    for viewer in await asyncio.gather(*(enter(room, guest=f"g{n}") for n in range(SLOTS - 1))):
        await viewer.sees(SLOTS - 1)
    assert (await beat(client, f"{room}-1", guest="a")).status_code == 200


async def test_looking_at_a_room_stores_nothing_but_liking_creates_it(
    shared_redis, client, enter, room
):
    observers = []
    for n in range(NEW_ROOMS + 1):
        assert (await client.get(f"/v1/rooms/{room}-{n}/count")).status_code == 200
        assert (await beat(client, f"{room}-{n}", {"status": "offline"}, guest="a")).is_success
        observers.append(await enter(f"{room}-{n}", observe=True))
    assert not shared_redis.call("KEYS", f"*{room}*")

    like = {"type": "add", "counter": "likes"}
    for observer in observers[:-1]:
        await observer.send(like)
        await observer.send(like)
        await observer.sees(counters={"likes": 2})
    await observers[-1].send(like)
    assert await observers[-1].closed() == (4429, "rate_limited")


async def test_without_redis_guests_get_in_and_kicks_hold(own_redis, serve, operator, room):
    server = serve(redis=own_redis.url, address_new_rooms=1)
    client = operator(server, "")
    client.headers["X-Forwarded-For"] = next(_ADDRESSES)
    await operator(server).post("/v1/viewers/guest:a/kick")
    own_redis.kill()
    assert_problem(await beat(client, room, guest="a", resume=1), 403, "kicked")
    for name, resume in itertools.product((room, f"{room}-1"), (0, 1)):
        assert (await beat(client, name, guest="a", resume=resume)).json()["stale"]
