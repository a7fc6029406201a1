"""Lists of heartbeats, as a backend sends them to real nodes."""

import pytest

from tests.api.support import JWT_KEY, READ_KEY, assert_problem, beat, listed, scoped_key, token
from tests.heartbeats.support import report
from tests.policy.support import kick, set_policy
from tests.support import eventually


@pytest.fixture(scope="module")
def nodes(serve_for_module):
    flags = {"jwt_key": JWT_KEY, "guest_room": "*", "read_key": READ_KEY}
    started = [serve_for_module(wait=False, **flags) for _ in range(2)]
    return [node.wait_ready() for node in started]


@pytest.fixture
def api(nodes, operator):
    return operator(nodes[0])


@pytest.fixture
def other(nodes, operator):
    return operator(nodes[1])


async def test_they_are_counted_listed_and_one_page_view_each(nodes, api, other, room):
    body = {"viewers": [4242, "4242", f"guest:{room}", "zoe\u0308", "zoë"], "ttl": 30}
    for node in api, other, api:
        answer = await node.post(f"/v1/rooms/{room}/heartbeats", json=body)
        assert answer.json() == {"accepted": 3, "refused": []}
        assert (await node.read(f"/v1/rooms/{room}"))["count"] == 3
    assert set(await listed(api, f"/v1/rooms/{room}/viewers")) == {"4242", f"guest:{room}", "zoë"}
    await other.sees(f"/v1/viewers/guest:{room}", status="online", rooms=[room])
    await api.sees(f"/v1/rooms/{room}/stats", pv=3, uv=3)
    assert "send_heartbeats" not in nodes[0].log


async def test_the_longest_list_of_the_longest_ids_is_there_when_it_is_answered(api, room):
    viewers = [f"{number:0200}" for number in range(5000)]
    assert await report(api, room, viewers, ttl=600) == {}
    assert (await api.read(f"/v1/rooms/{room}"))["count"] == 5000


async def test_on_the_site_they_are_online_in_no_room_until_their_ttl_ends(api, other, room):
    await report(api, None, [room], ttl=2)
    assert (await api.read(f"/v1/viewers/{room}"))["status"] == "online"
    await other.sees(f"/v1/viewers/{room}", status="offline", rooms=[], timeout=10)


async def test_a_goodbye_ends_only_what_was_reported(nodes, api, other, operator, join, room):
    by_socket, by_page, alone = (f"{room}-{way}" for way in ("socket", "page", "alone"))
    socket = await join(nodes[1], room, token=token(by_socket))
    await beat(operator(nodes[0], ""), room, token=token(by_page))
    await report(api, room, [by_socket, by_page, alone])
    await socket.sees(3)
    await report(other, room, [by_socket, by_page, alone, "never here"], ttl=0)
    await socket.sees(2)
    await api.sees(f"/v1/viewers/{alone}", status="offline")
    await report(api, room, [alone])
    await socket.sees(3, total=3)


async def test_a_kick_removes_and_a_ban_keeps_out(api, other, room):
    kicked, banned, everywhere = viewers = [f"{room}-{n}" for n in range(3)]
    await report(api, room, viewers, ttl=600)
    await api.sees(f"/v1/rooms/{room}", count=3)
    await kick(other, kicked)
    await kick(other, banned, room=room, ban_seconds=600)
    await kick(api, everywhere, ban_seconds=600)
    await api.sees(f"/v1/rooms/{room}", count=0)
    assert await report(api, room, viewers) == {banned: "banned", everywhere: "banned"}
    assert await report(api, None, viewers) == {everywhere: "banned"}
    assert await listed(api, f"/v1/rooms/{room}/viewers") == [kicked]


async def test_seats_go_in_order_and_the_refused_leave_no_trace(api, other, room):
    await set_policy(api, room, capacity=300)
    viewers = [f"{room}-{n}" for n in range(600)]
    for node in api, other:
        assert await report(node, room, viewers) == dict.fromkeys(viewers[300:], "room_full")
    await api.sees(f"/v1/rooms/{room}", count=300, recent=300, total=300)
    await api.sees(f"/v1/rooms/{room}/stats", pv=300)
    await api.sees(f"/v1/viewers/{viewers[-1]}", status="offline", last_seen=None)
    await api.sees(f"/v1/viewers/{viewers[0]}", status="online", rooms=[room])

    await report(other, room, viewers[:1], ttl=0)
    await api.sees(f"/v1/rooms/{room}", count=299)
    assert await report(api, room, [viewers[-1], viewers[0]]) == {viewers[0]: "room_full"}


async def test_nobody_passes_the_line_or_loses_a_place_in_it(nodes, api, join, room):
    seated, first, second, newcomer = (f"{room}-{n}" for n in range(4))
    await set_policy(api, room, capacity=1, queue=True)
    await report(api, room, [seated])
    sockets = []
    for user in first, second:
        sockets.append(await join(nodes[1], room, token=token(user)))
        await eventually(lambda: sockets[-1].messages)
    refused = dict.fromkeys([newcomer, second], "room_full")
    assert await report(api, room, [newcomer, second, seated]) == refused

    await report(api, room, [seated, second], ttl=0)

    async def is_first_in():
        assert await report(api, room, [newcomer, second]) == refused
        return sockets[0].counts

    await eventually(is_first_in)
    assert await listed(api, f"/v1/rooms/{room}/viewers") == [first]
    assert await listed(api, f"/v1/rooms/{room}/queue") == [second]


BAD_BODIES = [
    ({}, "bad_body", "viewers"),
    ([], "bad_body", "body"),
    ({"viewers": "a"}, "bad_body", "viewers"),
    ({"viewers": [str(n) for n in range(5001)]}, "bad_body", "viewers"),
    ({"viewers": ["a"], "room": "b"}, "bad_body", "room"),
    *(
        ({"viewers": ["a", viewer]}, "bad_viewer", "viewers[1]")
        for viewer in ("", "guest:", "x" * 201, "a\nb", None, True, 1.5, ["b"])
    ),
    *(({"viewers": ["a"], "ttl": ttl}, "bad_body", "ttl") for ttl in (-1, 0.5, 601, "30", True)),
]


async def test_a_bad_request_names_its_field_and_counts_nobody(api, room):
    path = f"/v1/rooms/{room}/heartbeats"
    for body, code, field in BAD_BODIES:
        assert_problem(await api.post(path, json=body), 400, code, field)
    answer = await api.post(path, content='{"viewers":["a"],"ttl":NaN}')
    assert_problem(answer, 400, "bad_body", "ttl")
    assert_problem(
        await api.post(f"{path}?ttl=0", json={"viewers": ["a"]}), 400, "bad_query", "ttl"
    )
    answer = await api.post(path, content=b'{"viewers":["a"]}'.ljust(2**20 + 1))
    assert_problem(answer, 413, "body_too_large", "body")
    assert await report(api, room, []) == {}
    assert (await api.read(f"/v1/rooms/{room}"))["total"] == 0


async def test_it_takes_a_key_that_may(nodes, api, operator, room):
    path, body = f"/v1/rooms/{room}/heartbeats", {"viewers": ["a"]}
    for key, status, code in ("", 401, "key_required"), (READ_KEY, 403, "key_read_only"):
        answer = await operator(nodes[0], key).post(path, json=body)
        assert_problem(answer, status, code, "Authorization")
    backend = operator(nodes[0], await scoped_key(api, rooms=[room], can=["heartbeats"]))
    assert await report(backend, room, ["a"]) == {}
    answer = await backend.post("/v1/rooms/other/heartbeats", json=body)
    assert_problem(answer, 403, "key_out_of_scope", "room")
    answer = await backend.post("/v1/heartbeats", json=body)
    assert_problem(answer, 403, "key_out_of_scope", "Authorization")
    everywhere = operator(nodes[0], await scoped_key(api, room_globs=["*"], can=["heartbeats"]))
    assert (await everywhere.post("/v1/heartbeats", json=body)).json()["accepted"] == 1
