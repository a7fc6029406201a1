"""What docs/upgrading.md says of the first release's nodes, and of going back to it."""

import asyncio

import pytest
from websockets.exceptions import InvalidStatus

from loadtest.rig import SHORT_TIMERS, ReleasedServer, Server, free_port
from presence_ws import __version__
from tests.release.support import (
    BANNED,
    JWT_KEY,
    KICKED,
    ZONE,
    Installation,
    answers,
    page,
    ready,
    refusal,
    token,
    write,
)
from tests.support import eventually

STAGE = "/v1/rooms/stage"
FORBIDDEN = (4403, "room_forbidden"), ["room_forbidden"]


async def test_what_a_released_node_makes_of_new_features(
    release, join, shared, operator, tmp_path
):
    with Installation(release, f"sqlite:///{tmp_path}/history.db") as installation:
        variables = {
            "PRESENCE_ADMIN_PORT": str(free_port()),
            "PRESENCE_WEBHOOK_ROOM": "no-such-room",
            "PRESENCE_WEBHOOK_USERS_ONLY": "true",
        }
        old = await ready(installation.spawn_released(env=variables))
        # Alone, it delivers every event.
        async with installation.receiver() as receiver:
            await (await join(old, "hall", guest="g")).sees(1)
            await eventually(lambda: receiver.events(type="viewer.joined", viewer="guest:g"))
        new = await ready(installation.spawn_present(members_room="doc"))
        released, present = operator(old), operator(new)
        for api in (released, present):
            await answers(
                api, {"/v1/health": {"nodes": page("version", "0.1.0", __version__)["items"]}}
            )

        await check_who_is_let_in(old, new, present, join)
        await check_what_is_ignored(old, released, present, join, operator)
        await check_what_is_refused(old, released, present, shared, operator)
        for flags in {"members_room": "doc"}, {"webhook_event": "show.*"}:
            assert await asyncio.to_thread(installation.spawn_released(**flags).wait) in (1, 2)


async def check_who_is_let_in(old, new, present, join):
    by_globs = token("ann", room_globs=["team:*"])
    assert await refusal(await join(new, "vault", token=by_globs)) == FORBIDDEN
    await (await join(old, "vault", token=by_globs)).sees(1)
    guarded = token("ann", room_globs=["team:*"], rooms=[])
    assert await refusal(await join(old, "team:1", token=guarded)) == FORBIDDEN
    await (await join(new, "team:1", token=guarded)).sees(1)

    await write(present, "PUT", "/v1/rooms/closed/policy", {"capacity": 0, "hide_count": True})
    await (await join(old, "closed", guest="a")).sees(1)


async def check_what_is_ignored(old, released, present, join, operator):
    await write(released, "POST", f"{STAGE}/shows", {"title": "Lost"})
    await write(present, "POST", f"{STAGE}/shows/current/end")
    await answers(present, {f"{STAGE}/shows": page("title", None)})
    await answers(released, {f"{STAGE}/shows": page("total", 0, 0)})

    member = await join(old, "doc", token=token("bea", info={"name": "Bea"}), status="away")
    listed = {"items": [{"viewer": "bea", "status": "online", "info": None}]}
    await answers(present, {"/v1/rooms/doc/members": listed})
    await write(present, "POST", "/v1/viewers/bea/kick", {"reason": "Spam"})
    assert await refusal(member) == KICKED
    assert "reason" not in member.errors[0]

    unfiltered = {
        "/v1/rooms/hall/viewers?users=1": page("viewer", "guest:g"),
        "/v1/rooms/hall/visits?show=1": page("viewer", "guest:g"),
        "/v1/rooms?q=nothing&limit=1": page("count", 1),
    }
    await answers(released, unfiltered)

    beat, guest = "/v1/rooms/polled/heartbeat?guest=p&tab=", operator(old, "")
    await write(guest, "POST", f"{beat}one", {"add": {"likes": 3}})
    await write(guest, "POST", f"{beat}two", {"status": "offline"})
    gone = {"count": 0, "total": 1, "counters": {"likes": 0}}
    await released.sees("/v1/rooms/polled", timeout=20, **gone)  # Sooner than --timeout.


async def check_what_is_refused(old, released, present, shared, operator):
    with pytest.raises(InvalidStatus, match="404"):
        await shared(old)
    for path in ("/v1/bans", "/v1/counts?room=a", f"{STAGE}/policy", f"{STAGE}/shows/current"):
        assert (await released.get(path)).status_code == 404
    scoped = await write(present, "POST", "/v1/keys", {"rooms": ["stage"], "can": ["read"]})
    assert (await operator(old, scoped["key"]).get(STAGE)).status_code == 401
    by_header = await operator(old, "").get(STAGE, headers={"X-API-Key": old.api_key})
    assert by_header.status_code == 401
    assert (await released.post("/v1/viewers/a/kick", json={"reason": "Spam"})).status_code == 400


async def test_one_machine_goes_up_and_back_and_up_again(release, join, operator, tmp_path):
    flags = SHORT_TIMERS | {"data_dir": tmp_path, "jwt_key": JWT_KEY, "timezone": ZONE}
    versions = [ReleasedServer, Server, ReleasedServer, Server]
    users = []
    for turn, kind in enumerate(versions, 1):
        with kind(**flags | ({"commit": release} if kind is ReleasedServer else {})) as server:
            api = operator(server)
            if turn == 2:
                await write(api, "PATCH", f"{STAGE}/shows/current", {"title": "Premiere"})
                await write(api, "PUT", f"{STAGE}/policy", {"capacity": 50})
                await write(api, "POST", "/v1/viewers/troll/kick", {"ban_seconds": 600})
            users.append(f"user-{turn}")
            viewer = await join(server, "stage", token=token(users[-1]))
            await viewer.sees(1, total=turn)
            await viewer.close()
            await write(api, "POST", f"{STAGE}/counters/sales", {"by": 1})
            expected = {
                STAGE: {"count": 0},
                f"{STAGE}/stats": {"pv": turn, "uv": turn, "counters": {"sales": turn}},
                f"{STAGE}/visits": page("viewer", *users),
            }
            await answers(api, expected)
            if turn > 2:
                assert await refusal(await join(server, "stage", token=token("troll"))) == BANNED
            if turn == 4:
                await api.sees(f"{STAGE}/policy", capacity=50)
                await api.sees(f"{STAGE}/shows/current", title="Premiere", users=4)
            assert await asyncio.to_thread(server.stop) == 0
            assert "Traceback" not in server.log
