"""Who a guest is, and that what others are shown of them lets nobody act in their place."""

import pytest

from tests.api.support import JWT_KEY
from tests.gateway.test_access import signed

pytestmark = pytest.mark.without_history

PUBLIC_ADDRESS = {"X-Forwarded-For": "203.0.113.7"}


@pytest.fixture(scope="module")
def server(serve_for_module):
    flags = {"guest_room": "*", "members_room": "*", "max_per_address": 2, "timeout": 600}
    return serve_for_module(jwt_key=JWT_KEY, grace=0, **flags)


async def viewers_in(api, room):
    return [item["viewer"] for item in (await api.read(f"/v1/rooms/{room}/viewers"))["items"]]


@pytest.mark.parametrize(
    "query",
    [{"guest": "psg_made-by-the-client"}, {}, {"token": signed({"is_anonymous": True})}],
    ids=["secret id", "no id", "anonymous token"],
)
async def test_a_listed_guest_cannot_be_imitated(server, join, operator, room, query):
    api = operator(server)
    await api.put(f"/v1/rooms/{room}/policy", json={"capacity": 1})
    await (await join(server, room, **query)).sees(1)
    [shown] = await viewers_in(api, room)
    assert shown.startswith("guest:") and "made-by" not in shown
    guest = shown.removeprefix("guest:")
    for imitation in ({"guest": guest}, {"guest": guest, "token": signed({})}):
        assert await (await join(server, room, **imitation)).closed() == (4429, "room_full")


async def test_only_the_guest_can_say_goodbye(server, operator, room):
    api, stranger, beat = operator(server), operator(server, ""), f"/v1/rooms/{room}/heartbeat"
    await stranger.post(beat, params={"guest": "psg_mine"})
    [shown] = await viewers_in(api, room)
    goodbye = {"status": "offline"}
    await stranger.post(beat, params={"guest": shown.removeprefix("guest:")}, json=goodbye)
    # This one's answer waits for Redis, which has had the goodbye by then.
    await stranger.post(beat, params={"guest": "chosen-by-the-site"})
    assert set(await viewers_in(api, room)) == {shown, "guest:chosen-by-the-site"}
    await stranger.post(beat, params={"guest": "psg_mine"}, json=goodbye)
    await api.sees(f"/v1/rooms/{room}", count=1)


async def test_an_anonymous_token_has_a_guests_rights_and_limits(server, shared, room):
    async def enter(name):
        token = signed({"sub": name, "is_anonymous": True, "watch_globs": ["*"]})
        options = {"additional_headers": PUBLIC_ADDRESS}
        return await shared(server, token=token, room=room, members=5, options=options), token

    page, token = await enter("a")
    await page.gets("members", users=0)
    assert await page.ask("token", token=token) == []
    [error] = await page.ask("watch_viewers", viewers=["7"])
    assert error["code"] == "watch_forbidden"
    await (await enter("b"))[0].sees(2)
    assert await (await enter("c"))[0].closed() == (4429, "too_many_connections")


async def test_those_whom_a_proxy_calls_unknown_share_one_addresss_limits(server, join, room):
    async def enter(forwarded):
        return await join(
            server, room, options={"additional_headers": {"X-Forwarded-For": forwarded}}
        )

    await (await enter("unknown")).sees(1)
    await (await enter("10.0.0.1, _hidden")).sees(2)
    assert await (await enter("unknown, 10.0.0.2")).closed() == (4429, "too_many_connections")
