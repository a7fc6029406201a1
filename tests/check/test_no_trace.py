"""A check leaves nothing behind. A real viewer shows that each of these looks would notice."""

import asyncio
import sqlite3
from contextlib import closing

from presence_ws.gateway.tokens import mint
from tests.api.support import JWT_KEY
from tests.check.support import check
from tests.support import eventually
from tests.webhooks.receiver import SECRET, Receiver

ROOM, USER = "checked-room", "checking-user"
NAMES = (ROOM, USER, "presence-check", "guest:")
LIVE = ("/v1/site", "/v1/rooms", "/v1/viewers?window=3600", f"/v1/rooms/{ROOM}")
LIVE += (f"/v1/viewers/{USER}",)
HISTORY = ("/v1/site/stats", "/v1/site/stats/rooms", "/v1/site/visits", f"/v1/rooms/{ROOM}/shows")


async def test_a_check_is_in_no_figure_list_event_key_or_row(
    serve, own_redis, operator, join, tmp_path
):
    own_redis.call("CONFIG", "SET", "rdbcompression", "no")
    token = mint(JWT_KEY, USER, None, 600, info={"name": "Ann"})
    async with Receiver() as receiver:
        server = serve(
            redis=own_redis.url,
            jwt_key=JWT_KEY,
            guest_room="*",
            members_room="*",
            webhook_url=receiver.url,
            webhook_secret=SECRET,
            webhook_event=["viewer.*", "room.*", "show.*"],
        )
        api = operator(server)

        async def archived():
            now = (await api.read("/v1/keys/current"))["now"]

            async def is_complete():
                return ((await api.read("/v1/health"))["archiving"]["complete_at"] or "") > now

            await eventually(is_complete)

        async def traces():
            await archived()
            seen = {path: await api.read(path) for path in (*LIVE, *HISTORY)}
            for path in HISTORY:
                seen[path].pop("complete_at", None)
                seen[path].pop("stale", None)
            keys = sorted(own_redis.call("KEYS", "*"))
            values = " ".join(own_redis.call("DUMP", key) or "" for key in keys)
            with closing(sqlite3.connect(tmp_path / "history.db")) as database:
                rows = " ".join(database.iterdump())
            return seen | {
                "Redis keys": keys,
                "names in Redis": [name for name in NAMES if name in values],
                "names in SQL": [name for name in NAMES if name in rows],
                "events": receiver.types(),
            }

        before, log = await traces(), server.log
        for options in ([], ["--room", ROOM], ["--room", ROOM, "--token", token]):
            found = await asyncio.to_thread(
                check, server.url, "--api-key", server.api_key, *options
            )
            assert not found.faults and {"viewer", "address", "webhooks"} <= set(found.ok)
        assert await traces() == before
        assert server.log == log

        await (await join(server, ROOM, token=token)).sees(1)
        await eventually(receiver.types)
        after = await traces()
        assert [name for name in before if after[name] == before[name]] == []
