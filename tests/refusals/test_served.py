"""Why was this viewer refused? Asked of two real nodes."""

import asyncio
import json

import jwt
import pytest
from websockets.exceptions import InvalidStatus
from websockets.frames import Opcode

from presence_ws.gateway.tokens import mint
from tests.api.support import JWT_KEY, assert_problem, beat, listed, scoped_key, token
from tests.conftest import unique_name
from tests.gateway.raw import frame, handshake, raw
from tests.policy.support import kick, outcome, set_policy
from tests.support import eventually

OTHER_SECRET = "another-secret-of-32-bytes-or-more"


@pytest.fixture(scope="module")
def nodes(serve_for_module):
    flags = {
        "jwt_key": JWT_KEY,
        "guest_room": "open-*",
        "user_room": "*",
        "origin": "https://example.com",
        "max_per_user": 2,
        "log_level": "debug",
        "grace": 600,
    }
    return serve_for_module(**flags), serve_for_module(**flags)


@pytest.fixture
def api(nodes, operator):
    return operator(nodes[0])


@pytest.fixture
def user():
    return unique_name()


async def why(api, codes, **filters):
    """Waits until the list has just these codes, given oldest first, and returns their items."""

    async def items():
        found = (await api.read("/v1/refusals", **filters))["items"][::-1]
        assert [item["code"] for item in found] == codes
        return found

    return await eventually(items)


async def test_a_user_refused_in_six_ways_has_six_reasons(nodes, api, join, room):
    profile = {"name": "Learner 7"}
    genuine = mint(JWT_KEY, "42", [room, f"{room}-full"], 600, profile=profile)
    forged = mint(OTHER_SECRET, "42", None, 600, profile=profile)
    expired = mint(JWT_KEY, "42", None, -90)
    await set_policy(api, f"{room}-full", capacity=1)
    assert await outcome(await join(nodes[0], f"{room}-full", token=token("7"))) == "in"
    await kick(api, "42", room=room, ban_seconds=600)

    await (await join(nodes[0], room, token=forged)).closed()
    await (await join(nodes[1], room, token=expired)).closed()
    with pytest.raises(InvalidStatus):
        await join(nodes[0], room, token=genuine, options={"origin": "https://other.example"})
    await (await join(nodes[1], "vip", token=genuine)).closed()
    await (await join(nodes[0], room, token=genuine)).closed()
    await (await join(nodes[1], f"{room}-full", token=genuine)).closed()

    async def all_six():
        items = (await api.read("/v1/refusals", viewer="42"))["items"]
        assert len(items) == 6
        return items

    items = await eventually(all_six)
    assert {item["code"]: (item["room"], item["verified"]) for item in items} == {
        "token_invalid": (room, False),
        "token_expired": (room, False),
        "origin_forbidden": (room, True),
        "room_forbidden": ("vip", True),
        "banned": (room, True),
        "room_full": (f"{room}-full", True),
    }
    assert [item["at"] for item in items] == sorted((item["at"] for item in items), reverse=True)
    alive = (await api.read("/v1/health"))["nodes"]
    assert {item["node"] for item in items} == {node["id"] for node in alive}
    said = json.dumps(items)
    assert "https://other.example" in said and "signature does not match" in said
    log = nodes[0].log + nodes[1].log
    assert f"Refused '42' (not verified) in '{room}': token_invalid: " in log
    assert "Refused '42' in 'vip': room_forbidden: the token is not for this room" in log
    assert "127.0.0.1" not in said
    for secret in ("Learner 7", *genuine.split("."), *forged.split(".")):
        assert secret not in said + log


async def test_repeats_are_merged_whichever_way_they_came(nodes, api, operator, join, room, user):
    page, elsewhere = operator(nodes[0], ""), mint(JWT_KEY, user, ["elsewhere"], 600)
    await (await join(nodes[0], room, token=elsewhere)).closed()
    [first] = await why(api, ["room_forbidden"], viewer=user)
    assert (await beat(page, room, token=elsewhere)).status_code == 403
    assert (await operator(nodes[0], elsewhere).get(f"/v1/rooms/{room}/count")).status_code == 403
    [merged] = await why(api, ["room_forbidden"], room=room)
    assert (merged["times"], merged["first_at"], merged["viewer"]) == (3, first["at"], user)
    assert merged["at"] > first["at"]


async def test_a_shared_socket_s_refusals_name_their_rooms(nodes, api, shared, room, user):
    page = await shared(nodes[1], token=mint(JWT_KEY, user, [room], 600), room="first")
    await page.gets("error", room="first")
    for kind, fields in [
        ("join", {"room": "second"}),
        ("join", {"room": room, "members": 5}),
        ("watch_viewers", {"viewers": ["somebody"]}),
        ("token", {"token": "nonsense"}),
    ]:
        assert await page.ask(kind, **fields)

    async def all_five():
        items = (await api.read("/v1/refusals", viewer=user))["items"]
        return {(item["code"], item["room"]) for item in items} == {
            ("room_forbidden", "first"),
            ("room_forbidden", "second"),
            ("members_forbidden", room),
            ("watch_forbidden", None),
            ("token_invalid", None),
        }

    await eventually(all_five)


async def test_those_who_are_put_out_or_over_a_limit_are_listed(nodes, api, join, room, user):
    await set_policy(api, room, devices=1)
    laptop = await join(nodes[1], room, token=token(user), guest="laptop")
    await laptop.sees(1)
    phone = await join(nodes[0], room, token=token(user), guest="phone")
    await laptop.closed()
    await why(api, ["replaced"], viewer=user)
    tab = await join(nodes[0], f"{room}-2", token=token(user))
    await tab.sees(1)
    await (await join(nodes[0], f"{room}-3", token=token(user))).closed()
    await kick(api, user, room=room)
    await phone.closed()
    items = await why(api, ["replaced", "too_many_connections", "kicked"], viewer=user)
    assert [item["room"] for item in items] == [room, f"{room}-3", room]
    assert "--max-per-user" in items[1]["detail"]


async def test_a_guest_is_found_by_their_id(nodes, api, join, operator, room, user):
    await (await join(nodes[0], room, guest=user)).closed()
    await why(api, ["token_required"], viewer=f"guest:{user}")
    await beat(operator(nodes[0], ""), f"open-{room}", {"status": "asleep"}, guest=user)
    await why(api, ["token_required", "bad_body"], viewer=f"guest:{user}")


async def test_a_backend_s_refused_heartbeats_are_listed(api, room, user):
    await kick(api, user, ban_seconds=600)

    async def is_refused():
        answer = await api.post(f"/v1/rooms/{room}/heartbeats", json={"viewers": [user, "7"]})
        return answer.json()["refused"]

    await eventually(is_refused)
    [item] = await why(api, ["banned"], room=room)
    assert item["viewer"] == user


async def test_what_a_proxy_or_a_client_breaks_is_listed(nodes, api, operator, room, user):
    await operator(nodes[0], "").get(f"/v1/rooms/{room}/ws", params={"token": token(user)})
    await why(api, ["upgrade_required"], viewer=user, room=room)
    offer = f"Sec-WebSocket-Protocol: presence.v1, bearer.{token(user)}"
    async with raw(nodes[0]) as client:
        client.send(handshake(f"/v1/rooms/{room}/ws", offer, version=8))
        await client.response()
    await why(api, ["upgrade_required", "bad_handshake"], viewer=user, room=room)
    async with raw(nodes[0], f"open-{room}") as client:
        client.send(frame(Opcode.TEXT, b"\xff"))
        await client.close_code()
    await why(api, ["bad_frame"], room=f"open-{room}")
    async with raw(nodes[0]) as client:
        client.send(b"\x00 nonsense\r\n\r\n")
        await client.response()
    [item] = await why(api, ["bad_request"], code="bad_request")
    assert (item["room"], item["viewer"]) == (None, None)


async def test_no_token_or_address_is_kept_wherever_it_was_sent(nodes, api, join, room, user):
    misplaced = token(user)
    await (await join(nodes[0], misplaced, guest=user)).closed()
    for origin in ("http://192.0.2.7:8000", "http://[2001:db8::7]"):
        with pytest.raises(InvalidStatus):
            await join(nodes[0], room, guest=user, options={"origin": origin})
    said = (await api.get("/v1/refusals", params={"viewer": f"guest:{user}"})).text
    assert "[token]" in said and "[address]" in said
    for secret in (misplaced.split(".")[1], "192.0.2.7", "2001:db8"):
        assert secret not in said


@pytest.mark.parametrize("claimed", ["a\nb", "x" * 5000, ["42"], None, 1.5])
async def test_an_id_that_no_viewer_can_have_is_left_out(nodes, api, join, room, claimed):
    forged = jwt.api_jws.encode(json.dumps({"sub": claimed}).encode(), OTHER_SECRET)
    await (await join(nodes[0], room, token=forged)).closed()
    [item] = await why(api, ["token_invalid"], room=room)
    assert (item["viewer"], item["verified"]) == (None, False)


async def test_a_scoped_key_sees_only_its_rooms(nodes, api, operator, join, shared, room, user):
    for name in (f"{room}-a", f"{room}-b", "theirs"):
        await (await join(nodes[0], name, guest=user)).closed()
    await (await shared(nodes[0], guest=user, every="soon")).closed()
    assert len(await listed(api, "/v1/refusals", viewer=f"guest:{user}", limit=1)) == 4
    host = operator(nodes[0], await scoped_key(api, room_globs=[f"{room}-*"], can=["read"]))
    assert sorted(await listed(host, "/v1/refusals", "room", limit=1)) == [f"{room}-a", f"{room}-b"]
    assert (await host.read("/v1/refusals"))["dropped"] is None
    assert (await host.get("/v1/refusals?room=theirs")).json()["code"] == "key_out_of_scope"


async def test_an_unknown_code_is_an_error(api):
    assert_problem(await api.get("/v1/refusals?code=baned"), 400, "bad_query", "code")


async def test_they_are_erased_with_their_viewer_or_room(nodes, api, join, room, user):
    present = await join(nodes[1], room, token=token(user))
    await present.sees(1)
    for viewer, name in [(user, room), ("7", room), ("7", f"{room}-2"), ("8", f"{room}-3")]:
        await (await join(nodes[1], name, token=mint(JWT_KEY, viewer, ["x"], 600))).closed()
    erasures = api.delete(f"/v1/viewers/{user}"), api.delete(f"/v1/rooms/{room}-2")
    assert [each.status_code for each in await asyncio.gather(*erasures)] == [204, 204]
    await present.closed()
    # Once this has come, so has all that the other node noted before it.
    await (await join(nodes[1], f"{room}-4")).closed()
    await why(api, ["token_required"], room=f"{room}-4")
    assert await listed(api, "/v1/refusals", viewer=user) == []
    assert await listed(api, "/v1/refusals", room=f"{room}-2") == []
    assert await listed(api, "/v1/refusals", room=room) == ["7"]
    assert await listed(api, "/v1/refusals", room=f"{room}-3") == ["8"]
