"""Send waves of viewers with new names, and see what they leave behind.

Exits with 1 on a failure or a wrong count, if the server's memory grows by over 5% in the second
half of the run, or if Redis gains keys without an expiry then. It lists those keys by kind, with
their sizes, since a bound cannot be seen from outside.
"""

import argparse
import asyncio
import re
import sys
from collections import Counter
from dataclasses import asdict, dataclass

import uvloop

from loadtest.checks import conclude
from loadtest.crowd import CrowdOptions, Crowds, assign_rooms
from loadtest.deployment import Deployment, add_flag_option
from loadtest.errors import LoadError
from loadtest.meter import Meter
from loadtest.options import count
from loadtest.rig import RedisServer
from loadtest.swarm import Plan, perform, room_names
from presence_ws.presence.keys import shard_key

GRACE_SECONDS = 3
LEVEL = 1.05
SIZE_COMMANDS = {"zset": "ZCARD", "hash": "HLEN", "set": "SCARD", "list": "LLEN", "stream": "XLEN"}


@dataclass(frozen=True)
class Wave:
    passed: bool
    server_megabytes: float
    redis_megabytes: float
    redis_keys: int


@dataclass(frozen=True)
class PersistentKeys:
    """Keys with no expiry, and the entries in them, by kind of key."""

    keys: dict[str, int]
    entries: dict[str, int]


@dataclass(frozen=True)
class SoakResult:
    waves: list[Wave]
    halfway: PersistentKeys
    end: PersistentKeys

    def verdicts(self) -> dict[str, bool]:
        memory = [wave.server_megabytes for wave in self.waves]
        return {
            "no failure, exact counts": all(wave.passed for wave in self.waves),
            "server memory levels off": memory[-1] <= LEVEL * max(memory[: len(memory) // 2]),
            "Redis gains no keys without an expiry": sum(self.end.keys.values())
            <= sum(self.halfway.keys.values()),
        }

    def __str__(self) -> str:
        halfway, end = self.halfway, self.end
        return "\n".join(
            [
                f"server MB   {' '.join(f'{w.server_megabytes:.0f}' for w in self.waves)}",
                f"Redis MB    {' '.join(f'{w.redis_megabytes:.0f}' for w in self.waves)}",
                *(
                    f"no expiry   {kind}: {halfway.keys.get(kind, 0):,} then {keys:,} keys, "
                    f"{halfway.entries.get(kind, 0):,} then {end.entries[kind]:,} entries"
                    for kind, keys in sorted(end.keys.items())
                ),
            ]
        )


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--waves", type=count, default=20, help="default 20")
    add("--viewers", type=count, default=10_000, help="in each wave; default 10000")
    add("--rooms", type=count, default=500, help="in each wave, of Zipf sizes; default 500")
    add_flag_option(parser)
    add("--json", action="store_true", help="print the report as JSON")


def run(arguments: argparse.Namespace) -> int:
    if arguments.waves < 2:
        raise LoadError("--waves must be 2 or more, to compare the halves of the run")
    return conclude(uvloop.run(_soak(arguments)), arguments.json)


async def _soak(arguments: argparse.Namespace) -> SoakResult:
    waves, lasting = [], []
    with Deployment(arguments.flag) as deployment:
        server = deployment.node(grace=GRACE_SECONDS)
        meter = Meter([server.pid])
        for number in range(1, arguments.waves + 1):
            rooms = room_names(arguments.rooms, f"wave{number}")
            # Guests and users leave different records, so waves take turns.
            crowd_options = CrowdOptions(
                [server.url], jwt_key=deployment.jwt_key if number % 2 else None
            )
            async with Crowds(crowd_options, arguments.viewers) as crowd:
                plan = Plan(
                    assign_rooms(arguments.viewers, rooms, zipf=True), duration=1, likes=100
                )
                report = await perform(crowd, plan)
                await crowd.leave()
            if not report.passed:
                print(report, file=sys.stderr)
            await asyncio.sleep(GRACE_SECONDS + 1)
            if number in (arguments.waves // 2, arguments.waves):
                await deployment.archived()
                lasting.append(keys_without_expiry(deployment.redis))
            waves.append(
                Wave(
                    report.passed,
                    round(meter.resident_bytes() / 1e6, 1),
                    round(deployment.redis_bytes() / 1e6, 1),
                    deployment.redis.call("DBSIZE"),
                )
            )
            print(f"wave {number}: {asdict(waves[-1])}", file=sys.stderr)
    return SoakResult(waves, *lasting)


def keys_without_expiry(redis: RedisServer) -> PersistentKeys:
    keys: Counter[str] = Counter()
    entries: Counter[str] = Counter()
    for key in redis.call("KEYS", "*"):
        if redis.call("TTL", key) == -1 and not _is_due_a_trim(redis, key):
            # Hash tags, and names with a digit in them, vary within a kind.
            kind = re.sub(r"\{.*?\}|[^:{}]*\d[^:{}]*", "*", key)
            size = SIZE_COMMANDS.get(redis.call("TYPE", key))
            keys[kind] += 1
            entries[kind] += redis.call(size, key) if size else 1
    return PersistentKeys(dict(keys), dict(entries))


def _is_due_a_trim(redis: RedisServer, key: str) -> bool:
    """A room's departed viewers expire by a deadline in their group, not by a TTL."""
    _, departed, room = key.partition("departed:")
    timers = shard_key("presence", 0, "deadlines")
    return bool(departed) and redis.call("ZSCORE", timers, f"a{room}") is not None
