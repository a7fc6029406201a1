"""Members, lists, rankings and statuses reach only those whom flags and claims allow."""

import pytest

from presence_ws.gateway.tokens import mint
from tests.api.support import JWT_KEY
from tests.gateway.test_shared_socket import named

pytestmark = pytest.mark.without_history

RANKINGS = [f"top{n}-*" for n in range(11)]


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(
        jwt_key=JWT_KEY,
        counter="likes",
        guest_room=["t*", "doc:open*"],
        user_room="*",
        members_room="doc:*",
        top_rooms=RANKINGS,
    )


@pytest.fixture
def doc(room):
    return f"doc:open-{room}"


def signed(user, **claims):
    return mint(JWT_KEY, user, None, 600, **claims)


async def sees_members(page, wanted, *fields):
    def newest():
        items = page.got("members")[-1]["items"] if page.got("members") else None
        return items and [tuple(item[name] for name in fields) for item in items]

    await page.until(lambda: newest() == wanted)


async def listed(page, kind, key):
    message = await page.gets(kind)
    page.messages.remove(message)
    return [item[key] for item in message["items"]]


async def test_both_kinds_of_socket_show_members_and_set_their_state(server, shared, join, doc):
    own = await join(server, doc, token=signed("ann", info={"name": "Ann"}), members=5)
    await own.sees(1)
    page = await shared(server, token=signed("bob"))
    await page.say("join", room=doc, members=5)
    await page.say("state", room=doc, state={"typing": True})
    await own.send({"type": "state", "state": {"line": 7}})
    both = [("bob", None, {"typing": True}), ("ann", {"name": "Ann"}, {"line": 7})]
    await sees_members(page, both, "viewer", "info", "state")
    await page.until(lambda: page.got("members")[-1] in own.messages)

    await page.say("token", token=signed("bob", info={"name": "Bob"}))
    await page.say("join", room=doc, members=1)
    await sees_members(page, [({"name": "Bob"}, {"typing": True})], "info", "state")

    await page.ask("join", room=doc)
    page.messages.clear()
    await own.close()
    await page.sees_in(doc, 1)
    await page.ask("status", status="online")
    assert not page.got("members")


async def test_members_forbidden_leaves_the_count_coming(server, shared, join, room):
    later = await shared(server)
    await later.say("join", room=room, members=5)
    viewers = [
        later,
        await shared(server, room=room, members=5),
        await join(server, room, members=5),
    ]
    for viewer in viewers:
        await viewer.sees(3)
        assert named(viewer.errors, "room", "request") == [("members_forbidden", room, "members")]
        assert not [message for message in viewer.messages if message["type"] == "members"]


async def test_only_a_member_has_a_state(server, shared, join, doc, room):
    user, guest = (
        await shared(server, token=signed("ann"), room=doc),
        await shared(server, room=doc),
    )
    observer = await shared(server, token=signed("ann"), room=doc, observe=1)
    await user.say("join", room=room)
    for page, name in ((guest, doc), (observer, doc), (user, room)):
        errors = await page.ask("state", room=name, state={})
        assert named(errors, "room") == [("members_forbidden", name)]
    assert named(await user.ask("state", room=doc, state={"a": "x" * 249})) == [("bad_message",)]
    assert await user.ask("state", room=doc, state={"a": "x" * 248}) == []

    own = await join(server, doc)
    await own.send({"type": "state", "state": None})
    await guest.until(lambda: own.errors)
    assert named(own.errors) == [("members_forbidden",)] and own.is_open


@pytest.mark.parametrize(
    ("info", "shown"), [("Ann", None), ({"name": "Ann", "avatar": "x" * 1075}, {"name": "Ann"})]
)
async def test_a_bad_info_keeps_nobody_out(server, shared, join, doc, info, shown):
    bad = signed("ann", info=info)
    page = await shared(server, token=bad, room=doc, members=5)
    assert [each["info"] for each in (await page.gets("members"))["items"]] == [shown]
    await (await join(server, doc, token=bad)).sees(1)
    assert await page.ask("token", token=bad) == []


async def test_a_closed_room_shows_neither_members_nor_count(server, shared, join, room):
    secret = f"doc:{room}"
    await (await join(server, secret, token=signed("ann"))).sees(1)
    for query, code in (
        ({}, "token_required"),
        ({"token": signed("eve", room_globs=["t*"])}, "room_forbidden"),
    ):
        page = await shared(server, **query)
        errors = await page.ask("join", room=secret, observe=True, members=5)
        errors += await page.ask("watch_rooms", rooms=[room + "b", secret, "", room + "a"])
        assert named(errors, "room") == [(code, secret), ("bad_room", ""), (code, secret)]
        assert await listed(page, "rooms", "room") == [room + "b", room + "a"]
        assert not page.states and not page.got("members")


async def test_a_ban_takes_a_room_off_the_list(server, shared, operator, room):
    page = await shared(server, token=signed(room), room=room + "2")
    await page.say("watch_rooms", rooms=[room, room + "2"])
    await page.gets("rooms")
    await operator(server).post(f"/v1/viewers/{room}/kick", json={"room": room, "ban_seconds": 60})
    await page.gets("error", code="banned", room=room)
    await page.until(lambda: len(page.got("rooms")[-1]["items"]) == 1)
    assert named(await page.ask("watch_rooms", rooms=[room]), "room") == [("banned", room)]


async def test_only_the_servers_rankings_may_be_watched_and_ten_at_once(server, shared, join):
    await (await join(server, "top0-a")).sees(1)
    page = await shared(server)
    for glob in ("*", "top0-a*"):
        errors = await page.ask("watch_top", glob=glob, limit=5)
        assert named(errors, "glob") == [("watch_forbidden", glob)]
    for glob in RANKINGS:
        errors = await page.ask("watch_top", glob=glob, limit=5)
    assert named(errors, "glob") == [("too_many_subscriptions", RANKINGS[10])]
    await page.gets("top", glob="top0-*", items=[{"room": "top0-a", "count": 1}])
    assert await page.ask("watch_top", glob=RANKINGS[1], limit=9) == []
    await page.say("watch_top", glob=RANKINGS[1], limit=0)
    assert await page.ask("watch_top", glob=RANKINGS[10]) == []
    assert {message["glob"] for message in page.got("top")} <= set(RANKINGS)


async def test_users_are_watched_by_claim(server, shared):
    asked = ["me", 7, "team-1", "8", "guest:a", ""]
    for claims, allowed in (
        ({}, ["me"]),
        ({"watch": [7], "watch_globs": ["team-?"]}, ["me", "7", "team-1"]),
        ({"watch": ["*"]}, ["me"]),
        ({"watch_globs": ["*"]}, ["me", "7", "team-1", "8"]),
    ):
        page = await shared(server, token=signed("me", **claims))
        refused = [str(name) for name in asked[:-1] if str(name) not in allowed]
        errors = await page.ask("watch_viewers", viewers=asked)
        assert named(errors, "viewers") == [("bad_viewer", [""]), ("watch_forbidden", refused)]
        assert await listed(page, "viewers", "viewer") == allowed

    for query, code in (
        ({}, "watch_forbidden"),
        ({"token": signed("me", watch=7)}, "token_invalid"),
    ):
        page = await shared(server, **query)
        assert named(await page.ask("watch_viewers", viewers=["7"]), "viewers") == [(code, ["7"])]


async def test_a_friend_is_seen_to_come_online_and_go(server, shared, room):
    page = await shared(server, token=signed("me", watch=[room]))
    await page.say("watch_viewers", viewers=[room])

    async def sees(status):
        await page.until(
            lambda: [i["status"] for m in page.got("viewers") for i in m["items"]][-1:] == [status]
        )

    await sees("offline")
    friend = await shared(server, token=signed(room), online=1)
    await sees("online")
    await friend.close()
    await sees("offline")


@pytest.mark.parametrize(
    ("field", "item", "most"), [("rooms", "room", 200), ("viewers", "viewer", 1000)]
)
async def test_a_list_that_is_too_long_is_refused_whole(server, shared, field, item, most):
    page = await shared(server, token=signed("me", watch_globs=["*"]))
    names = [f"t{n:055}" for n in range(most + 1)]
    [error] = await page.ask(f"watch_{field}", **{field: names})
    assert error["code"] == "too_many_subscriptions"
    assert error.get("room", error.get("viewers")) in (names[-1], names[-1:])
    assert await page.ask(f"watch_{field}", **{field: [*names[:-1], names[0]]}) == []
    assert await listed(page, field, item) == names[:-1]
