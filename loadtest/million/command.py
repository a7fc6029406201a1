"""Drive the real store with a million socketless viewers against a real Redis Cluster.

All viewers arrive at once and idle. Then a further crowd enters one room at once and leaves it,
one node dies, and every primary is flushed.
Exits with 1 if a count is wrong or a viewer who stayed is reported to have left.
"""

import argparse
import asyncio
import json
import math
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from typing import Any, cast

import uvloop
from redis import Redis

from loadtest.crowd import assign_rooms
from loadtest.errors import LoadError
from loadtest.meter import Meter
from loadtest.million.nodes import Hosts
from loadtest.options import amount, count
from loadtest.rig import RedisCluster, RedisServer
from loadtest.rig.process import HOST, PATIENCE
from presence_ws.core.cpu import usable_cores
from presence_ws.core.ids import SHARDS
from presence_ws.features import SYNC
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import connect
from presence_ws.settings import Settings
from presence_ws.webhooks.consumer import EventConsumer

POLL = 0.25
EVENTS_PER_PAGE = 2000
SLOW_LOG = ("--slowlog-log-slower-than", "1000", "--slowlog-max-len", "1000000")


@dataclass(frozen=True)
class Phase:
    name: str
    seconds: float
    calls_per_second: int
    commands_per_second: int  # counting those inside scripts
    redis_cpu_seconds: float
    nodes_cpu_seconds: float
    slowest_command_ms: float  # by the wall clock, so with any time spent waiting for a core
    commands_over_50_ms: int
    outages: int
    low_counts: int
    departures: int
    true_departures: int

    @property
    def passed(self) -> bool:
        return not self.low_counts and self.departures == self.true_departures

    def __str__(self) -> str:
        return (
            f"{self.name:<12}{self.seconds:6.1f} s  {self.calls_per_second:,} calls/s, "
            f"{self.commands_per_second:,} commands/s; CPU {self.redis_cpu_seconds} s in Redis, "
            f"{self.nodes_cpu_seconds} s in nodes; slowest command {self.slowest_command_ms} ms "
            f"({self.commands_over_50_ms} over 50); {self.outages} groups out or late, "
            f"{self.low_counts} low counts, {self.departures:,} departures "
            f"of {self.true_departures:,} true ones"
        )


@dataclass(frozen=True)
class Primary:
    shards: int
    room_viewers: int
    site_viewers: int
    used_bytes: int
    resident_bytes: int

    def __str__(self) -> str:
        return (
            f"primary     {self.shards} shards, {self.room_viewers:,} viewers by room and "
            f"{self.site_viewers:,} by id, {self.used_bytes / 1e6:.0f} MB used, "
            f"{self.resident_bytes / 1e6:.0f} MB resident"
        )


class MillionTrial:
    def __init__(self, cluster: RedisCluster, hosts: Hosts, store: Store, patience: float) -> None:
        self._cluster = cluster
        self._hosts = hosts
        self._store = store
        self._patience = patience
        self._truth: Counter[str] = Counter()
        self._events = EventConsumer(Sync(store, SYNC), "loadtest", ["loadtest"], PATIENCE)
        self._redis = Meter(server.pid for server in cluster.servers)
        self._nodes = Meter(hosts.pids)

    async def measure(self, name: str, action: Callable[[], Awaitable[object]]) -> Phase:
        """Time from the action's start until Redis and every node show the true counts."""
        for server in self._cluster.servers:
            server.call("SLOWLOG", "RESET")
            server.call("CONFIG", "RESETSTAT")
        before = self._truth
        await self._hosts.ask("expect", before, before)
        redis, nodes = self._redis.read(), self._nodes.read()
        await action()
        truth = self._truth = self._hosts.truth()
        await self._hosts.ask("expect", truth, truth & before)
        while not (all(await self._hosts.ask("are_exact")) and await self._redis_has(truth)):
            if time.monotonic() - redis.seconds > self._patience:
                raise LoadError(f"{name}: counts were still wrong after {self._patience:g} s")
            await asyncio.sleep(POLL)
        redis, nodes = self._redis.read() - redis, self._nodes.read() - nodes

        commands = self._commands()
        slow = [ms for server in self._cluster.servers for ms in _slow_commands(server)]
        troubles = await self._hosts.ask("troubles")
        return Phase(
            name,
            seconds=round(redis.seconds, 1),
            calls_per_second=round((commands["evalsha"] + commands["eval"]) / redis.seconds),
            commands_per_second=round(commands.total() / redis.seconds),
            redis_cpu_seconds=round(redis.cpu, 2),
            nodes_cpu_seconds=round(nodes.cpu, 2),
            slowest_command_ms=round(max(slow, default=0), 1),
            commands_over_50_ms=sum(duration > 50 for duration in slow),
            outages=sum(each.outages for each in troubles),
            low_counts=sum(each.low_counts for each in troubles),
            departures=await self._read_departures(),
            true_departures=(before - truth).total(),
        )

    async def flush(self) -> None:
        for server in self._cluster.servers:
            server.call("FLUSHALL", "ASYNC")
        # A node that has not called since still shows the true counts from before.
        await asyncio.sleep(self._store.renewal + POLL)

    async def primaries(self) -> list[Primary]:
        owners = [self._cluster.owner(self._store.key(shard, "meta")) for shard in range(SHARDS)]
        found = []
        for server in self._cluster.servers:
            shards = [await self._read_shard(s) for s in range(SHARDS) if owners[s] is server]
            found.append(
                Primary(
                    len(shards),
                    room_viewers=sum(rooms.total() for rooms, _ in shards),
                    site_viewers=sum(online for _, online in shards),
                    used_bytes=int(server.info("memory")["used_memory"]),
                    resident_bytes=Meter([server.pid]).resident_bytes(),
                )
            )
        return found

    async def _read_shard(self, shard: int) -> tuple[Counter[str], int]:
        link, key = self._store.link, self._store.key
        index = await link.command("ZRANGE", key(shard, "rooms"), 0, -1, "WITHSCORES")
        counts = {room.decode(): -int(n) for room, n in zip(index[::2], index[1::2], strict=True)}
        return Counter(counts), await link.command("ZCARD", key(shard, "online"))

    async def _redis_has(self, truth: Counter[str]) -> bool:
        shards = await asyncio.gather(*map(self._read_shard, range(SHARDS)))
        counts = {room: viewers for rooms, _ in shards for room, viewers in rooms.items()}
        return counts == truth and sum(online for _, online in shards) == truth.total()

    def _commands(self) -> Counter[str]:
        calls: Counter[str] = Counter()
        for server in self._cluster.servers:
            for name, figures in server.info("commandstats").items():
                calls[name.removeprefix("cmdstat_")] += int(figures.split(",")[0].split("=")[1])
        return calls

    async def _read_departures(self) -> int:
        """Consume the events, which also trims them as an archiver would."""
        departures = 0
        for shard in range(SHARDS):
            while page := await self._events.take(shard, EVENTS_PER_PAGE):
                departures += sum(event.type == "viewer.left" for event in page.events)
                await self._events.ack(page)
        return departures


def _slow_commands(server: RedisServer) -> list[float]:
    """Milliseconds. The rig's own client would try to read the commands' arguments as text."""
    with Redis(HOST, server.port) as client:
        return [entry["duration"] / 1000 for entry in cast(Any, client.slowlog_get(-1))]


async def _drive(cluster: RedisCluster, arguments: argparse.Namespace) -> int:
    settings = Settings(redis=cluster.url, lease=arguments.lease)
    rooms = [f"room-{number}" for number in range(arguments.rooms)]
    viewers_rooms = assign_rooms(arguments.viewers, rooms, zipf=True)
    link = await connect(cluster.url, timeout=PATIENCE)
    hosts = Hosts(settings, viewers_rooms, arguments.nodes, arguments.processes)
    phases = []

    async def measure(name: str, action: Callable[[], Awaitable[object]]) -> None:
        phases.append(await trial.measure(name, action))
        print(phases[-1], file=sys.stderr if arguments.json else sys.stdout, flush=True)

    try:
        await hosts.start()
        trial = MillionTrial(cluster, hosts, Store(link, settings), arguments.patience)
        await measure("fill", lambda: hosts.ask("fill"))
        await measure("idle", lambda: asyncio.sleep(arguments.idle))
        primaries = await trial.primaries()
        await measure("room enters", lambda: hosts.begin_show(arguments.show))
        await measure("room leaves", hosts.end_show)
        await measure("node death", hosts.kill_one)
        await measure("flush", trial.flush)
    finally:
        await hosts.aclose()
        await link.close()

    per_viewer = sum(primary.used_bytes for primary in primaries) // arguments.viewers
    if arguments.json:
        report = {
            **{name: getattr(arguments, name) for name in ("viewers", "rooms", "nodes")},
            "phases": [asdict(phase) for phase in phases],
            "primaries": [asdict(primary) for primary in primaries],
            "redis_bytes_per_viewer": per_viewer,
        }
        print(json.dumps(report, indent=2))
    else:
        print(*primaries, f"memory      {per_viewer} bytes of Redis for each viewer", sep="\n")
    return 0 if all(phase.passed for phase in phases) else 1


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--viewers", type=count, default=1_000_000, help="default: %(default)s")
    add("--rooms", type=count, default=10_000, help="of Zipf sizes; default: %(default)s")
    add("--show", type=count, default=250_000, help="enter one more room; default: %(default)s")
    add("--nodes", type=count, default=60, help="default: %(default)s")
    add("--primaries", type=count, default=3, help="default: %(default)s")
    add(
        "--processes",
        type=count,
        default=math.ceil(usable_cores()),
        help="default: one for each core",
    )
    add("--lease", type=amount, default=Settings().lease, help="default: %(default)s")
    add("--idle", type=amount, default=20, help="seconds; default: %(default)s")
    add("--patience", type=amount, default=300, help="seconds a phase may take; default: 300")
    add("--json", action="store_true", help="print the report as JSON")


def run(arguments: argparse.Namespace) -> int:
    if arguments.nodes < 2:
        raise LoadError("--nodes must be 2 or more, since one of them dies")
    with RedisCluster(arguments.primaries, options=SLOW_LOG) as cluster:
        return uvloop.run(_drive(cluster, arguments))
