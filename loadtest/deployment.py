"""presence-ws with every feature on, beside a Redis of its own, watched from outside."""

import argparse
import asyncio
import secrets
import sqlite3
import time
from collections.abc import Awaitable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Self

from loadtest.errors import LoadError
from loadtest.meter import Meter
from loadtest.peers.heartbeats import beat
from loadtest.rig import RedisServer, Server
from presence_ws.history.schema import SITE_ID
from presence_ws.settings import Settings

# Half the default, to shorten the waits. That can only add to our load.
ARCHIVE_SECONDS = 5
ARCHIVE_PATIENCE = 300
STORED_PATIENCE = 60
# Whole periods of both the archiver and the lease renewals.
IDLE_SECONDS = 10


@dataclass(frozen=True)
class RedisLoad:
    commands_per_second: float
    core_share: float


class Deployment(ExitStack):
    """`overrides` are flags of `serve`, and win over those that a run chooses."""

    def __init__(self, overrides: Sequence[tuple[str, str]] = ()) -> None:
        super().__init__()
        self.jwt_key = secrets.token_hex(16)
        self._overrides = dict(overrides)
        self.grace = float(self._overrides.get("grace", Settings().grace))
        self.archive_interval = float(self._overrides.get("archive_interval", ARCHIVE_SECONDS))

    def __enter__(self) -> Self:
        # As the embedded Redis runs.
        self.redis = self.enter_context(RedisServer("--appendonly", "yes"))
        self.history = self.redis.folder / "history.db"
        return self

    def node(self, kind: type[Server] = Server, /, **flags: object) -> Server:
        return self.spawn_node(kind, **flags).wait_ready()

    def spawn_node(self, kind: type[Server] = Server, /, **flags: object) -> Server:
        """Start one without waiting for it."""
        features = {
            "redis": self.redis.url,
            "database": f"sqlite:///{self.history}",
            "archive_interval": ARCHIVE_SECONDS,
            "jwt_key": self.jwt_key,
            "guest_room": "*",
            "counter": "likes",
        }
        node = kind(**features | flags | self._overrides)  # type: ignore[arg-type]
        self.callback(node.close)
        return node.spawn()

    def redis_bytes(self) -> int:
        memory = self.redis.info("memory")
        return int(memory["used_memory"]) - int(memory["mem_not_counted_for_evict"])

    async def archived(self) -> None:
        """Wait until what has happened so far is in SQL. Another database only gets its turn."""
        began = time.time()
        await asyncio.sleep(ARCHIVE_SECONDS + 1)
        while self.history.exists() and self._complete_at() < began:
            if time.time() - began > ARCHIVE_PATIENCE:
                raise LoadError(f"the archiver is still behind after {ARCHIVE_PATIENCE} s")
            await asyncio.sleep(0.25)

    async def stored(self, present: int, left: int) -> None:
        """Wait until SQL has just so many open and finished visits to rooms.

        A database of the caller's own choice only gets its turn.
        """
        if "database" in self._overrides:
            await self.archived()
            return
        deadline = time.monotonic() + STORED_PATIENCE
        while (found := self._visits()) != (present, left):
            if time.monotonic() > deadline:
                raise LoadError(
                    f"history has {found[0]} open and {found[1]} finished visits, "
                    f"not {present} and {left}"
                )
            await asyncio.sleep(0.25)
        # The archiver has the other shards to visit, and Redis drops what SQL has only afterwards.
        await asyncio.sleep(self.archive_interval / 5)

    def _visits(self) -> tuple[int, int]:
        query = f"count(*) FROM presence_{{}} WHERE room_id != {SITE_ID}"
        return self._select(query.format("open_visits")), self._select(query.format("visits"))

    def _complete_at(self) -> float:
        return self._select("min(complete_at) FROM presence_shards") / 1000

    def _select(self, query: str) -> int:
        with closing(sqlite3.connect(self.history)) as history:
            [(value,)] = history.execute(f"SELECT {query}")
            return int(value)

    async def idle_load(self) -> RedisLoad:
        return await redis_load(self.redis, asyncio.sleep(IDLE_SECONDS))


def add_flag_option(parser: argparse.ArgumentParser) -> None:
    def flag(text: str) -> tuple[str, str]:
        name, value = text.split("=", 1)
        return name.replace("-", "_"), value

    parser.add_argument(
        "--flag",
        type=flag,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a flag of `presence-ws serve`, such as database=none; repeats",
    )


def commands_run(redis: RedisServer) -> int:
    """Redis counts the commands inside scripts too."""
    return int(redis.info("stats")["total_commands_processed"])


async def redis_load(redis: RedisServer, during: Awaitable[None]) -> RedisLoad:
    meter = Meter([redis.pid])
    commands, began = commands_run(redis), meter.read()
    await during
    used = meter.read() - began
    return RedisLoad((commands_run(redis) - commands) / used.seconds, used.share)


async def heartbeat_load(viewers: int, seconds: float = 3) -> RedisLoad:
    """What that many idle viewers cost Redis under the usual design."""
    with RedisServer("--appendonly", "yes") as redis:
        return await redis_load(redis, beat(redis.url, viewers, seconds))
