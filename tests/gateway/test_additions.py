"""An addition with a sender and a sum counts once, whatever node or transport repeats it."""

import hashlib

import pytest

from tests.api.support import JWT_KEY, assert_problem, beat, token

pytestmark = pytest.mark.without_history

FLAGS = {"counter": ["likes", "claps"], "jwt_key": JWT_KEY, "guest_room": "*", "members_room": "*"}


@pytest.fixture(scope="module")
def nodes(serve_for_module):
    return [node.wait_ready() for node in [serve_for_module(wait=False, **FLAGS) for _ in range(2)]]


async def add(page, room, by, total, sender="a"):
    fields = {"room": room, "counter": "likes", "sender": sender, "sum": total}
    before = len(page.got("added", **fields))
    await page.say("add", by=by, **fields)
    await page.until(lambda: len(page.got("added", **fields)) > before)


async def likes(api, room):
    return (await api.read(f"/v1/rooms/{room}"))["counters"]["likes"]


async def test_only_what_is_new_counts_and_never_more_than_by(nodes, shared, operator, room):
    first, second = [await shared(node, guest="ann", room=room) for node in nodes]
    other, api = await shared(nodes[0], guest="bob", room=room), operator(nodes[0])
    for page, by, total, sender, expected in (
        (first, 3, 3, "a", 3),
        (second, 3, 3, "a", 3),
        (second, 5, 5, "a", 5),
        (first, 3, 3, "a", 5),
        (first, 1, 10**12, "a", 6),
        (first, 2, 2, "b", 8),
        (other, 2, 2, "b", 10),
    ):
        await add(page, room, by, total, sender)
        assert await likes(api, room) == expected


async def test_sums_that_wait_together_add_no_more_than_their_parts(
    serve, own_redis, shared, operator, room
):
    node = serve(redis=own_redis.url, **FLAGS)
    page = await shared(node, guest="ann", room=room)
    await page.sees(1)
    own_redis.freeze()
    for by, total in (1, 1), (2, 2), (2, 2), (1, 3):
        assert await page.ask("add", room=room, counter="likes", by=by, sender="a", sum=total) == []
    await page.sees(stale=True)
    assert not page.got("added")
    own_redis.resume()
    await page.gets("added", sum=3)
    assert await likes(operator(node), room) == 3

    # A repeat waits together with an addition that comes after some that were given up.
    own_redis.freeze()
    for by, total in (3, 3), (3, 3), (1, 1000):
        assert await page.ask("add", room=room, counter="likes", by=by, sender="a", sum=total) == []
    own_redis.resume()
    await page.gets("added", sum=1000)
    assert await likes(operator(node), room) == 4


async def test_heartbeats_and_sockets_share_a_sum(nodes, shared, operator, room):
    await add(await shared(nodes[0], guest="ann", room=room), room, 2, 2)
    body = {"add": {"likes": 3, "claps": 1}, "sender": "a", "sums": {"likes": 3, "claps": 1}}
    for node in nodes:
        answer = (await beat(operator(node, ""), room, body, guest="ann")).json()
        assert (answer["added"], answer["counters"]) == (True, {"likes": 3, "claps": 1})


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"sum": 1}, "sender"),
        ({"sender": "a b", "sum": 1}, "sender"),
        ({"sender": "a"}, "sum"),
        ({"sender": "a", "sum": 0}, "sum"),
        ({"sender": "a", "sum": 2**53}, "sum"),
    ],
)
async def test_a_bad_sender_or_sum_is_named(nodes, shared, operator, room, fields, named):
    page = await shared(nodes[0], guest="ann", room=room)
    [error] = await page.ask("add", room=room, counter="likes", **fields)
    assert (error["code"], error["counter"]) == ("bad_message", "likes")
    assert error["message"].startswith(named)
    body = {
        "add": {"likes": 1},
        "sender": fields.get("sender"),
        "sums": {"likes": fields.get("sum")},
    }
    assert_problem(await beat(operator(nodes[0], ""), room, body, guest="ann"), 400, "bad_body")


async def test_a_beat_counts_whatever_is_wrong_with_its_state(nodes, operator, room):
    client = operator(nodes[0], "")
    for count, (who, state, code) in enumerate(
        (
            ({"guest": "ann"}, {"hand": True}, "members_forbidden"),
            ({"token": token("bob")}, {"text": "x" * 300}, "bad_message"),
        ),
        start=1,
    ):
        answer = (await beat(client, room, {"state": state}, **who)).json()
        assert (answer["count"], answer["error"]["code"]) == (count, code)


async def test_an_observer_with_no_id_leaves_no_plain_digest_of_an_address(
    nodes, operator, shared_redis, room
):
    body = {"add": {"likes": 1}, "sender": "a", "sums": {"likes": 1}}
    answer = (await beat(operator(nodes[0], ""), room, body, observe=1)).json()
    assert (answer["added"], answer["counters"]["likes"]) == (True, 1)
    guessed = hashlib.sha1(f"{room}\nlikes\n127.0.0.1".encode()).hexdigest()[:20]
    assert shared_redis.call("KEYS", "*:added:*")
    assert not shared_redis.call("KEYS", f"*:added:{guessed}")
