"""`/v1/ws`: entering, rooms, options, status, kicks and shutdown."""

import asyncio

import pytest

from tests.api.support import JWT_KEY, token
from tests.gateway.test_tokens import CLAIMS, by_hand
from tests.support import SharedViewer, eventually

pytestmark = pytest.mark.without_history


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(jwt_key=JWT_KEY, counter="likes", ping_interval=0.3, guest_room="t*")


@pytest.fixture
def api(server, operator):
    return operator(server)


def named(errors, *fields):
    return [(error["code"], *(error.get(field) for field in fields)) for error in errors]


async def test_hello_comes_first_and_repeats_only_while_no_count_does(server, shared, room):
    page = await shared(server, guest="ann")
    await page.until(lambda: len(page.messages) >= 3)
    assert page.messages[:3] == [{"type": "hello", "viewer": "guest:ann", "interval": 0.3}] * 3
    await page.say("join", room=room)
    await page.sees_in(room, 1)
    hellos = len(page.got("hello"))
    await page.until(lambda: len(page.states) >= 3)
    assert len(page.got("hello")) == hellos
    await page.say("leave", room=room)
    await page.until(lambda: len(page.got("hello")) > hellos)


async def test_the_first_room_may_be_in_the_query_and_gets_the_released_message(
    server, shared, join, room
):
    room += "/直播 +"
    own = await join(server, room)
    await own.sees(1)
    page = await shared(server, room=room, token=token(42))
    assert await page.sees(2) == await own.sees(2)
    assert page.messages[0] == {"type": "hello", "viewer": "42", "interval": 0.3}
    await (await shared(server, room=room, observe=1, every=5, coarse="count")).sees(2)


async def test_a_token_may_come_as_a_subprotocol_or_a_header(server, shared):
    for options in (
        {"subprotocols": ["presence.v1", f"bearer.{token(7)}"]},
        {"additional_headers": {"Authorization": f"Bearer {token(7)}"}},
    ):
        await (await shared(server, options=options)).gets("hello", viewer="7")


@pytest.mark.parametrize(
    ("query", "code", "close_code"),
    [
        ({"token": "nonsense"}, "token_invalid", 4401),
        ({"guest": "no spaces"}, "bad_guest", 4400),
        ({"online": 1}, "bad_guest", 4400),
        ({"online": "perhaps", "guest": "a"}, "bad_query", 4400),
        ({"room": "t", "members": 101}, "bad_query", 4400),
    ],
)
async def test_a_bad_entry_is_refused_with_no_hello(server, shared, query, code, close_code):
    page = await shared(server, **query)
    assert await page.closed() == (close_code, code)
    assert [message["type"] for message in page.messages] == ["error"]


@pytest.mark.parametrize(("name", "code"), [("closed", "token_required"), ("..", "bad_room")])
async def test_a_refused_first_room_leaves_the_socket_open(server, shared, room, name, code):
    page = await shared(server, room=name)
    await page.say("join", room=room)
    await page.sees_in(room, 1)
    assert named(page.errors, "room", "request") == [(code, name, "join")]


async def test_a_first_room_that_is_not_utf_8_is_refused_and_not_taken_for_another(server):
    page = await SharedViewer.open(SharedViewer.url(server) + "room=t%ff")
    assert (await page.gets("error", request="join"))["code"] == "bad_room"
    await page.close()


async def test_a_hundred_rooms_are_joined_at_once_and_all_end_with_the_socket(
    server, shared, api, room
):
    page, rooms = await shared(server), [f"{room}-{n}" for n in range(100)]
    for name in rooms:
        await page.say("join", room=name)
    await page.until(lambda: {m["room"] for m in page.got("count", count=1)} == set(rooms))
    assert named(await page.ask("join", room=room), "room") == [("too_many_subscriptions", room)]
    assert await page.ask("join", room=rooms[5], every=5) == []
    await page.say("leave", room=rooms.pop())
    assert await page.ask("join", room=room) == []
    await api.sees(f"/v1/rooms/{room}", count=1, connections=1)
    viewer = f"/v1/viewers/{page.messages[0]['viewer']}"
    await api.sees(viewer, rooms=sorted([room, *rooms]))
    await page.abort()
    await api.sees(viewer, status="offline", rooms=[])


async def test_a_leave_ends_the_pushes_of_that_room_alone(server, shared, join, room):
    page, other = await shared(server, room=room), await join(server, room)
    await page.say("join", room=room + "2")
    await other.sees(2)
    assert await page.ask("leave", room=room) == await page.ask("leave", room=room) == []
    page.messages.clear()
    await other.sees(1)
    await page.until(lambda: len(page.states) >= 2)
    assert {state["room"] for state in page.states} == {room + "2"}


async def test_a_join_that_is_left_at_once_sends_nothing(server, shared, api, room):
    page = await shared(server, room=room)
    for kind in ("leave", "join", "leave"):
        await page.say(kind, room=room)
    await page.ask("status", status="online")
    page.messages.clear()
    await api.sees(f"/v1/rooms/{room}", count=0, connections=0)
    await page.gets("hello")
    assert not page.states


async def test_a_second_join_changes_the_options_and_is_no_second_view(
    serve, shared, operator, room, tmp_path
):
    server = serve(counter="likes", database=f"sqlite:///{tmp_path}/history.db")
    page, api = await shared(server, room=room, guest="a"), operator(server)
    await page.sees(1)
    assert await page.ask("join", room=room, coarse="LIKES", every=1) == []
    assert page.counts[:2] == [1, 1]
    await page.say("join", room=room, observe=True)
    await page.sees(0)
    await page.say("join", room=room, resume=True)
    await page.sees(1)
    await page.say("join", room=room + "2")
    await page.say("add", room=room, counter="likes")
    await api.sees(f"/v1/rooms/{room}", count=1, connections=1)
    await api.sees(f"/v1/rooms/{room}/stats", counters={"likes": 1}, pv=1)
    await api.sees(f"/v1/rooms/{room}2/stats", pv=1)


async def test_add_needs_the_room_and_status_reaches_all_rooms(server, shared, api, room):
    page, viewer = await shared(server, token=token(room), status="away"), f"/v1/viewers/{room}"
    assert named(await page.ask("add", room=room, counter="likes"), "room", "request") == [
        ("bad_message", room, "add")
    ]
    await page.say("join", room=room)
    await page.say("add", room=room, counter="likes", by=3)
    await page.sees(1, counters={"likes": 3})
    await api.sees(viewer, status="away")
    await page.say("join", room=room + "2")
    await page.say("status", status="online")
    await api.sees(viewer, status="online")
    await page.say("status", status="away")
    await api.sees(viewer, status="away", rooms=[room, room + "2"])


async def test_online_is_in_no_room_and_lasts_as_long_as_the_socket(server, shared, api, room):
    viewer = f"/v1/viewers/{room}"
    idle = await shared(server, token=token(room + "-idle"))
    page = await shared(server, token=token(room), online=1, room=room, observe=1)
    await page.sees(0)
    await api.sees(viewer, status="online", rooms=[])
    await idle.gets("hello")
    assert (await api.read(viewer + "-idle"))["status"] == "offline"
    await page.say("leave", room=room)
    await page.say("status", status="away")
    await api.sees(viewer, status="away", rooms=[])
    await page.close()
    await api.sees(viewer, status="offline")


@pytest.mark.parametrize(
    ("message", "about"),
    [
        (b"{}", {}),
        ("[1]", {}),
        ({"type": ["join"]}, {}),
        ({"type": "subscribe", "room": "t"}, {}),
        ({"type": "join"}, {"request": "join"}),
        ({"type": "leave", "room": 7}, {"request": "leave"}),
        *(
            ({"type": "join", "room": "t", **option}, {"request": "join", "room": "t"})
            for option in (
                {"observe": "yes"},
                {"resume": []},
                {"members": 101},
                {"members": True},
                {"every": -1},
                {"every": "5"},
                {"coarse": "hearts"},
            )
        ),
        ({"type": "state", "room": "t"}, {"request": "state", "room": "t"}),
        ({"type": "watch_rooms", "rooms": "t"}, {"request": "watch_rooms"}),
        ({"type": "watch_viewers", "viewers": [None]}, {"request": "watch_viewers"}),
        ({"type": "watch_top", "glob": "*", "limit": 101}, {"request": "watch_top", "glob": "*"}),
        ({"type": "token", "token": None}, {"request": "token"}),
    ],
)
async def test_a_bad_message_is_named_and_harms_nothing(server, shared, room, message, about):
    page = await shared(server)
    await page.send(message)
    await page.say("join", room=room)
    await page.sees_in(room, 1)
    [error] = page.errors
    assert error == {"type": "error", "code": "bad_message", "message": error["message"], **about}


async def test_a_message_may_be_64_kib_and_a_rooms_own_stays_at_4(server, shared, join, room):
    page, own = await shared(server), await join(server, room)
    message = f'{{"type":"join","room":"{room}"}}'
    await page.send(message.ljust(64 * 1024))
    await page.sees_in(room, 2)
    await own.send(message.ljust(4097))
    await page.send(message.ljust(64 * 1024 + 1))
    assert (await own.closed())[0] == (await page.closed())[0] == 1009


async def test_a_flood_closes_the_socket(server, shared):
    page = await shared(server)
    for _ in range(20):
        await asyncio.gather(
            *(page.say("leave", room="t") for _ in range(100)), return_exceptions=True
        )
    assert await page.closed() == (4429, "rate_limited")


@pytest.mark.parametrize(("ban", "code"), [({}, "kicked"), ({"ban_seconds": 60}, "banned")])
async def test_a_removal_from_one_room_ends_that_room_alone(server, shared, api, room, ban, code):
    page, other = await shared(server, token=token(room), room=room), room + "2"
    await page.say("join", room=other)
    await page.sees_in(other, 1)
    await api.post(f"/v1/viewers/{room}/kick", json={"room": room, **ban})
    await page.gets("error")
    assert named(page.errors, "room", "request") == [(code, room, None)]
    await api.sees(f"/v1/viewers/{room}", rooms=[other])
    assert named(await page.ask("join", room=room, resume=True), "room") == [(code, room)]
    assert named(await page.ask("join", room=room)) == ([("banned",)] if ban else [])


async def test_a_removal_from_everywhere_closes_every_socket(server, shared, api, room):
    queries = ({}, {"room": room}, {"online": 1})
    pages = [await shared(server, token=token(room), **query) for query in queries]
    pages.append(await shared(server, token=token(room), room=room))
    await pages[-1].ask("leave", room=room)
    await api.post(f"/v1/viewers/{room}/kick")
    assert {await page.closed() for page in pages} == {(4403, "kicked")}
    await api.sees(f"/v1/viewers/{room}", status="offline")

    resumed = await shared(server, token=token(room), online=1, resume=1)
    assert await resumed.closed() == (4403, "kicked")
    # A new visit to the site does not let an old one to a room resume.
    page = await shared(server, token=token(room), online=1)
    assert named(await page.ask("join", room=room, resume=True)) == [("kicked",)]

    await api.post(f"/v1/viewers/{room}/kick", json={"ban_seconds": 60})
    assert await page.closed() == (4403, "banned")
    assert await (await shared(server, token=token(room))).closed() == (4403, "banned")


async def test_a_fresh_token_must_be_the_same_users_and_opens_its_own_rooms(server, shared, room):
    def signed(**claims):
        return by_hand(CLAIMS | claims, secret=JWT_KEY)

    page = await shared(server, token=signed(rooms=[room]), room=room)
    assert named(await page.ask("join", room="doc:1"), "room") == [("room_forbidden", "doc:1")]
    for bad, code in (
        (signed(sub="43"), "token_invalid"),
        (signed(exp=1), "token_expired"),
        ("x", "token_invalid"),
    ):
        assert named(await page.ask("token", token=bad), "request") == [(code, "token")]
    assert named(await page.ask("join", room="doc:1")) == [("room_forbidden",)]

    await page.sees(1)
    page.messages.clear()
    assert await page.ask("token", token=signed(rooms=[room], room_globs=["doc:*"])) == []
    assert len(page.got("hello", viewer="42")) == 1
    assert await page.ask("join", room="doc:1") == []
    assert named(await page.ask("join", room="other")) == [("room_forbidden",)]
    await page.sees_in(room, 1)

    guest = await shared(server)
    assert named(await guest.ask("token", token=signed())) == [("token_invalid",)]


async def test_a_socket_takes_one_slot_which_a_guest_keeps_for_the_grace_period(
    serve, shared, room
):
    limits = {"max_per_address": 2, "max_per_user": 1, "max_connections": 3, "address_new_rooms": 3}
    server = serve(jwt_key=JWT_KEY, guest_room="*", grace=600, **limits)
    public = {"additional_headers": {"X-Forwarded-For": "203.0.113.7"}}
    user = await shared(server, token=token(1))
    for n in range(3):
        assert await user.ask("join", room=f"{room}-{n}") == []
    assert await (await shared(server, token=token(1))).closed() == (4429, "too_many_connections")

    for guest in "ab":
        page = await shared(server, guest=guest, options=public)
        for name in (f"{room}-{guest}{n}" for n in range(3)):
            # The first guest uses up the address's new rooms.
            refusals = [] if guest == "a" else [("rate_limited", name)]
            assert named(await page.ask("join", room=name), "room") == refusals
            await page.say("leave", room=name)
        await page.close()
    third = await shared(server, guest="c", options=public)
    assert await third.closed() == (4429, "too_many_connections")
    await (await shared(server, guest="a", room=f"{room}-0", options=public)).sees(2)

    await (await shared(server)).gets("hello")
    assert await (await shared(server)).closed() == (1013, "node_full")
    await eventually(lambda: server.metric("presence_sockets") == 3)


async def test_joins_share_the_rate_and_shutdown_closes_the_socket(serve, shared, room):
    server = serve(address_rate=3, counter="likes")
    public = {"additional_headers": {"X-Forwarded-For": "203.0.113.8"}}
    page, idle = await shared(server, room=room, options=public), await shared(server)
    for n in range(2):
        assert await page.ask("join", room=f"{room}-{n}") == []
    # On a slow machine the allowance may have grown by one meanwhile.
    await page.ask("join", room=f"{room}-2")
    [error] = await page.ask("join", room=f"{room}-3")
    assert error["code"] == "rate_limited" and error["retry_after"] > 0
    assert await page.ask("join", room=room, every=5) == []
    assert await asyncio.to_thread(server.stop) == 0
    assert await page.closed() == await idle.closed() == (1012, "restarting")
