"""The changelog's steps, on one machine with its embedded Redis and SQLite."""

import asyncio

from loadtest.rig import RELEASES, SHORT_TIMERS, ReleasedServer, Server
from tests.release.support import BANNED, JWT_KEY, ZONE, answers, page, refusal, token, write

STAGE = "/v1/rooms/stage"


async def test_one_data_dir_goes_through_every_release(release, join, operator, tmp_path):
    flags = SHORT_TIMERS | {"data_dir": tmp_path, "jwt_key": JWT_KEY, "timezone": ZONE}
    servers = [ReleasedServer(commit=commit, **flags) for commit in RELEASES]
    users = []
    for turn, server in enumerate([*servers, Server(**flags, guest_room="*")], 1):
        with server:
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
                await api.sees(f"{STAGE}/policy", capacity=50)
                await api.sees(f"{STAGE}/shows/current", title="Premiere", users=turn)
            assert await asyncio.to_thread(server.stop) == 0
