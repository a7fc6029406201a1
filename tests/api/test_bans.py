"""The list of all bans, and lifting one."""

import asyncio

from presence_ws.core.ids import shard_of
from presence_ws.features.moderation.listing import ACTIONS_PER_CALL
from tests.api.support import assert_problem, listed, pages
from tests.support import eventually


async def ban(api, viewer, room=None, seconds=600):
    answer = await api.post(
        f"/v1/viewers/{viewer}/kick", json={"room": room, "ban_seconds": seconds}
    )
    return {"viewer": viewer, "room": room, "until": answer.json()["banned_until"], "profile": None}


async def test_bans_are_listed_newest_first_and_found_by_room_and_by_name(api, room, user):
    ann, bob = f"{user}-Änn", f"{user}-bob"
    bans = [await ban(api, ann, room), await ban(api, bob), await ban(api, bob, room)]
    await ban(api, f"{user}-brief", room, 0.001)
    await ban(api, f"{user}-lifted", room)
    await api.delete(f"/v1/viewers/{user}-lifted/bans")

    async def only_those_in_force():
        found = [item async for page in pages(api, "/v1/bans", q=user, limit=1) for item in page]
        return found == [bans[1], bans[2], bans[0]]

    await eventually(only_those_in_force)
    assert await listed(api, "/v1/bans", room=room) == [bob, ann]
    assert await listed(api, "/v1/bans", q=f"{user}-äN".upper()) == [ann]


async def test_the_ban_from_everywhere_is_lifted_alone(api, room, user):
    kept, path = await ban(api, user, room), f"/v1/viewers/{user}/bans"
    await ban(api, user)
    for wrong in {"everywhere": 0}, {"everywhere": 1, "room": room}:
        assert_problem(await api.delete(path, params=wrong), 400, "bad_query", "everywhere")
    assert (await api.delete(path, params={"everywhere": 1})).status_code == 204
    assert (await api.read("/v1/bans", q=user))["items"] == [kept]


async def test_a_ban_is_found_behind_more_actions_than_one_call_reads(api, room, user):
    await ban(api, user, room)
    names = (f"{user}-{number}" for number in range(100_000))
    neighbours = [name for name in names if shard_of(name) == shard_of(user)]
    # A ban is two actions, since it is also a kick.
    await asyncio.gather(*(ban(api, name, "x") for name in neighbours[: ACTIONS_PER_CALL // 2 + 1]))
    assert await listed(api, "/v1/bans", room=room) == [user]
