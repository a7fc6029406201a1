"""The claim `profile`: operators see it beside a user's id, and nobody else ever does."""

import json
import time

import jwt
import pytest

from tests.api.support import JWT_KEY, assert_problem, beat, listed, scoped_key
from tests.support import eventually


def token(user, profile, **claims):
    payload = {"sub": user, "exp": time.time() + 3600, "profile": profile, **claims}
    return jwt.encode(payload, JWT_KEY)


async def stored(api, user, profile):
    await api.sees(f"/v1/profiles?q={user}", items=[{"viewer": user, "profile": profile}])


async def test_it_comes_by_every_way_in(node, api, operator, join, shared, room, user):
    def named(way):
        return token(f"{user}-{way}", {"name": way})

    await join(node, room, token=named("socket"))
    await (await shared(node, token=named("shared"))).say("join", room=room)
    await beat(operator(node, ""), room, token=named("beat"))

    async def all_are_named():
        names = await listed(api, f"/v1/rooms/{room}/viewers", "profile")
        assert sorted(each["name"] for each in names if each) == ["beat", "shared", "socket"]
        return True

    await eventually(all_are_named)
    await stored(api, f"{user}-beat", {"name": "beat"})


async def test_first_arrivals_have_it_as_soon_as_their_rank(serve, operator, join, room):
    server = serve(jwt_key=JWT_KEY, user_room="*", archive_interval=60)
    api = operator(server)
    for rank, user in enumerate(("ann", "bob", "cy"), 1):
        await (await join(server, room, token=token(user, {"name": user}))).sees(rank)
        [item] = (await api.read(f"/v1/rooms/{room}/first", viewer=user))["items"]
        assert (item["rank"], item["profile"]) == (rank, {"name": user})


async def test_no_viewer_is_sent_it_and_no_log_has_it(serve, operator, join, shared, room):
    server = serve(jwt_key=JWT_KEY, user_room="*", log_level="debug", members_room="*")
    secret = {"email": "hush@example.com"}
    page = await shared(server, token=token("ann", secret, info={"name": "Ann"}))
    await page.say("join", room=room, members=10)
    other = await join(server, room, token=token("bob", secret | {"nested": ["hush"]}), members=10)
    answer = await beat(operator(server, ""), room, token=token("cy", secret))
    await other.sees(3)
    await stored(operator(server), "ann", secret)
    said = json.dumps([page.messages, other.messages, answer.json()])
    assert "Ann" in said
    assert "hush" not in said + server.log


async def test_the_newest_token_wins_whichever_comes_last(nodes, api, join, room, user):
    now = int(time.time())
    tab = await join(nodes[0], room, token=token(user, {"name": "first"}, iat=now - 30))
    await stored(api, user, {"name": "first"})
    await tab.send({"type": "token", "token": token(user, {"name": "renewed"}, iat=now - 10)})
    await stored(api, user, {"name": "renewed"})

    await join(nodes[1], room, token=token(user, {"name": "stale"}, iat=now - 20))
    await api.sees(f"/v1/rooms/{room}", connections=2)
    await join(nodes[1], room, token=token(f"{user[::-1]}", {"name": "later"}))
    await stored(api, user[::-1], {"name": "later"})
    assert (await api.read(f"/v1/viewers/{user}"))["profile"] == {"name": "renewed"}
    await stored(api, user, {"name": "renewed"})


@pytest.mark.parametrize(
    ("claim", "kept"),
    [
        ("https://example.com/ann", None),
        ([1], None),
        ({"name": "Ann", "groups": ["a"]}, {"name": "Ann"}),
        ({"name": "Ann", "bio": "x" * 1024}, {"name": "Ann"}),
        ({"name": "A\0\n'%安", "year": 7, "paid": None},) * 2,
    ],
)
async def test_a_fault_in_it_keeps_nobody_out(node, api, join, room, user, claim, kept):
    await (await join(node, room, token=token(user, claim))).sees(1)
    await api.sees(f"/v1/viewers/{user}", status="online", profile=kept)


async def test_a_scoped_key_sees_only_those_who_were_in_its_rooms(
    node, api, operator, join, room, user
):
    guest, stranger = f"{user}-guest", f"{user}-stranger"
    await join(node, room, token=token(guest, {"name": "Ann"}))
    await join(node, f"other-{room}", token=token(stranger, {"name": "hush"}))
    await stored(api, stranger, {"name": "hush"})
    host = operator(node, await scoped_key(api, rooms=[room], can=["read", "moderate"]))
    ann = {"viewer": guest, "profile": {"name": "Ann"}}
    await host.sees(f"/v1/profiles?room={room}", items=[ann])
    for query in ({}, {"room": f"other-{room}"}):
        assert_problem(
            await host.get("/v1/profiles", params=query), 403, "key_out_of_scope", "room"
        )

    for viewer in (guest, stranger):
        kicked = await host.post(
            f"/v1/viewers/{viewer}/kick", json={"room": room, "ban_seconds": 60}
        )
        assert kicked.is_success, kicked.text
    bans = (await host.read("/v1/bans", room=room))["items"]
    assert {ban["viewer"]: ban["profile"] for ban in bans} == {
        guest: ann["profile"],
        stranger: None,
    }


async def test_a_key_that_can_report_anybody_sees_none(node, api, operator, join, room, user):
    await join(node, f"other-{room}", token=token(user, {"name": "hush"}))
    await stored(api, user, {"name": "hush"})
    can = ["read", "moderate", "heartbeats"]
    host, path = operator(node, await scoped_key(api, rooms=[room], can=can)), f"/v1/rooms/{room}"
    assert (await host.post(f"{path}/heartbeats", json={"viewers": [user]})).is_success

    async def is_hidden_in(listing, formats):
        async def has_profile():
            return "hush" in (await api.get(listing)).text

        await eventually(has_profile)
        for format in formats:
            answer = await host.get(listing, params=format)
            assert user in answer.text and "hush" not in answer.text, listing

    await is_hidden_in(f"{path}/viewers", [{}])
    for listing in ("shows/current/viewers", "visits", "first"):
        await is_hidden_in(f"{path}/{listing}", [{}, {"format": "csv"}])
    assert (await host.read(f"{path}/shows/current/viewers", q="hush"))["total"] == 0
    await host.post(f"/v1/viewers/{user}/kick", json={"room": room, "ban_seconds": 60})
    await is_hidden_in("/v1/bans", [{}])
    refused = await host.get("/v1/profiles", params={"room": room})
    assert_problem(refused, 403, "key_out_of_scope", "Authorization")


async def test_it_is_erased_with_its_user(node, api, join, room, user):
    tab = await join(node, room, token=token(user, {"name": "Ann"}))
    await stored(api, user, {"name": "Ann"})
    await tab.close()
    assert (await api.delete(f"/v1/viewers/{user}")).is_success
    await api.sees(f"/v1/profiles?q={user}", items=[])
    assert (await api.read(f"/v1/viewers/{user}"))["profile"] is None


async def test_it_is_sent_again_if_redis_loses_it(serve, own_redis, operator, join, room):
    server = serve(redis=own_redis.url, jwt_key=JWT_KEY, user_room="*", archive_interval=3600)
    api = operator(server)
    await join(server, room, token=token("ann", {"name": "Ann"}))
    await api.sees("/v1/viewers/ann", profile={"name": "Ann"})
    own_redis.call("FLUSHALL")
    await eventually(lambda: own_redis.call("KEYS", "*profile:ann"))
