"""The commands of docs/backups.md, run as they are written, bring a deployment back."""

import asyncio
import os
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

from loadtest.rig import RedisServer
from loadtest.rig.databases import Postgres
from tests.deploy.dynamic_user import DynamicUserService
from tests.release.support import BANNED, JWT_KEY, ZONE, answers, page, ready, refusal, token, write
from tests.support import PATIENCE, eventually, require_program, segment, sql_server
from tests.webhooks.receiver import SECRET, Receiver

MANUAL = (Path(__file__).parents[2] / "docs" / "backups.md").read_text()
BLOCKS = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)
BACK_UP_BOX, RESTORE_BOX, BACK_UP_STORES, RESTORE_STORES = (
    block.splitlines() for block in BLOCKS if "/var/lib" not in block
)
BACK_UP_UNIT, RESTORE_UNIT = (block.splitlines() for block in BLOCKS if "/var/lib" in block)
ROOM_NAME = "直播/1"
ROOM = f"/v1/rooms/{segment(ROOM_NAME)}"
LIKES = f"{ROOM}/counters/likes"
FLAGS = {"jwt_key": JWT_KEY, "guest_room": "*", "counter": "likes", "timezone": ZONE}


async def run(lines, folder, **variables):
    for line in lines:
        require_program(line.split()[0])
        options = {"cwd": folder, "env": os.environ | variables, "timeout": PATIENCE}
        await asyncio.to_thread(subprocess.run, line, shell=True, check=True, **options)


class Story:
    """What a deployment did until its backup, and must still know after a restore."""

    def __init__(self, join):
        self._join = join
        self._likes = 0

    async def begin(self, server, api):
        await write(api, "POST", f"{ROOM}/shows", {"title": "Premiere"})
        await write(api, "PUT", f"{ROOM}/policy", {"capacity": 5})
        await write(api, "POST", "/v1/viewers/troll/kick", {"ban_seconds": 3600})
        await write(api, "POST", f"{ROOM}/counters/sales", {"by": 3}, key="order-1")
        self._ann = await self._join(server, ROOM_NAME, token=token("ann"))
        await self._ann.sees(1)
        bea = await self._join(server, ROOM_NAME, token=token("bea"))
        await self._ann.sees(2)
        await bea.close()
        self.last_seen = (await api.sees("/v1/viewers/bea", status="offline"))["last_seen"]
        assert self.last_seen
        await self._ann.sees(1)

        async def end_of_visit():
            visits = (await api.read(f"{ROOM}/visits"))["items"]
            return next((each["left_at"] for each in visits if each["viewer"] == "bea"), None)

        self.left_at = await eventually(end_of_visit)

    async def back_up(self, lines, folder, api, **variables):
        """A like is archived after each command, so that no two of them see the same state."""
        self._ann.messages.clear()
        for line in lines:
            await run([line], folder, **variables)
            if "backup/history." in line:
                self._likes_in_sql = self._likes
            await write(api, "POST", LIKES, {"by": 1})
            self._likes += 1
            await api.sees(f"{ROOM}/stats", counters={"likes": self._likes, "sales": 3})
        await self._ann.sees(1, counters={"likes": self._likes})
        assert not any(state.get("stale") or state["count"] != 1 for state in self._ann.states)

    async def check(self, server, api):
        counters = {"likes": self._likes_in_sql, "sales": 3}
        expected = {
            ROOM: {"count": 0, "total": 2, "peak": 2, "counters": counters},
            f"{ROOM}/stats": {"pv": 2, "uv": 2, "counters": counters},
            f"{ROOM}/shows": page("title", "Premiere"),
            f"{ROOM}/policy": {"capacity": 5},
            "/v1/bans": page("viewer", "troll"),
        }
        await answers(api, expected)
        assert await refusal(await self._join(server, ROOM_NAME, token=token("troll"))) == BANNED

        async def all_have_left():
            visits = (await api.read(f"{ROOM}/visits"))["items"]
            return [each["viewer"] for each in visits if each["left_at"]] == ["ann", "bea"]

        await eventually(all_have_left)
        # Life goes on from there, and somebody who was counted is not counted again.
        await (await self._join(server, ROOM_NAME, token=token("bea"))).sees(1, total=2)
        await write(api, "POST", LIKES, {"by": 1})
        counters["likes"] += 1
        await api.sees(f"{ROOM}/stats", pv=3, uv=2, counters=counters)
        assert not re.search("ERROR|lacks history", server.log)

    async def orders_after_a_repeat(self, api):
        """One, if the idempotency key was kept."""
        await write(api, "POST", f"{ROOM}/counters/sales", {"by": 3}, key="order-1")
        return (await api.read(ROOM))["counters"]["sales"] / 3


async def test_one_machine_is_restored_onto_an_empty_one(serve, join, operator, tmp_path_factory):
    story = Story(join)
    async with Receiver() as receiver:
        receiver.mode = 503
        webhook = {"webhook_url": receiver.url, "webhook_secret": SECRET, "webhook_event": "*"}
        flags = FLAGS | webhook | {"redis": None, "database": None, "api_key": None}
        # Short names, or the socket would not fit in the data dir.
        lost, empty = tmp_path_factory.mktemp("a"), tmp_path_factory.mktemp("b")
        server = await ready(serve(wait=False, data_dir=lost / "presence-data", **flags))
        key = (lost / "presence-data" / "api-key").read_text().strip()
        await story.begin(server, operator(server, key))
        await story.back_up(BACK_UP_BOX, lost, operator(server, key))
        server.kill()
        shutil.copytree(lost / "backup", empty / "backup")
        shutil.rmtree(lost)

        receiver.mode = 200
        await run(RESTORE_BOX, empty)
        server = await ready(serve(wait=False, data_dir=empty / "presence-data", **flags))
        api = operator(server, key)
        await api.sees("/v1/viewers/bea", last_seen=story.last_seen)
        await story.check(server, api)
        assert await story.orders_after_a_repeat(api) == 1
        await eventually(lambda: receiver.events(type="presence.reset"))
        await eventually(lambda: receiver.events(type="show.started"))


async def test_the_unit_is_restored_under_its_dynamic_user(serve, join, operator, tmp_path_factory):
    story, home = Story(join), tmp_path_factory.mktemp("root")
    flags = FLAGS | {"redis": None, "database": None, "api_key": None}
    same, new = (DynamicUserService(tmp_path_factory.mktemp(name), serve, flags) for name in "ab")
    await same.start()
    key = (same.state / "presence-ws" / "api-key").read_text().strip()
    await story.begin(same.server, operator(same.server, key))
    await story.back_up(same.localized(BACK_UP_UNIT), home, operator(same.server, key))

    async def restore(service):
        for line in service.localized(RESTORE_UNIT):
            match line.split():
                case ["systemctl", verb, "presence-ws"]:
                    await getattr(service, verb)()
                case _:
                    await run([line], home)
        api = operator(service.server, key)
        await api.sees("/v1/viewers/bea", last_seen=story.last_seen)
        await story.check(service.server, api)

    await asyncio.gather(restore(same), restore(new))
    assert (same.state / "private" / "presence-ws.~1~" / "history.db").exists()


async def test_redis_and_postgresql_are_restored_and_so_is_sql_alone(
    serve, join, operator, tmp_path
):
    story = Story(join)
    with sql_server(Postgres) as postgresql, RedisServer(password="a password") as redis:
        database = postgresql.new_database()
        server = serve(redis=redis.url, database=database, **FLAGS)
        await story.begin(server, operator(server))
        stores = {"REDIS_URL": f"redis://{redis.address}", "DATABASE_URL": database}
        await story.back_up(
            BACK_UP_STORES, tmp_path, operator(server), REDISCLI_AUTH=redis.password, **stores
        )
        server.kill()

        async def restore(lines, last_seen):
            redis, database = RedisServer("--appendonly", "yes"), postgresql.new_database()
            with closing(redis):
                await run(lines, tmp_path, DATABASE_URL=database, REDIS_DIR=str(redis.folder))
                redis.start()
                server = await ready(serve(wait=False, redis=redis.url, database=database, **FLAGS))
                api = operator(server)
                await api.sees("/v1/viewers/bea", last_seen=last_seen)
                await story.check(server, api)
                assert await story.orders_after_a_repeat(api) == 1
                server.kill()

        only_sql = [line for line in RESTORE_STORES if "redis" not in line]
        await asyncio.gather(
            restore(RESTORE_STORES, story.last_seen), restore(only_sql, story.left_at)
        )
