"""The scenarios, and the order in which a round runs them."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from loadtest.bench.coarse import our_coarse_room, peer_coarse_room
from loadtest.bench.latency import CHURN, quiet_rooms
from loadtest.bench.results import Figures
from loadtest.bench.room import (
    ROOM,
    TIMERS,
    lone_viewers,
    our_room,
    peer_room,
    token_room,
)
from loadtest.bench.setup import OURS, RELEASE, BenchSetup, require_exact
from loadtest.deployment import heartbeat_load
from loadtest.meter import Meter
from loadtest.peers.install import Peer
from loadtest.rig import ReleasedServer
from loadtest.swarm import Plan, perform

HEARTBEATS = "zadd"
CHURN_SECONDS = 60
COARSE_PEER = "bun"

Job = Callable[[BenchSetup], Awaitable[Figures]]


async def small_room(bench: BenchSetup) -> Figures:
    with bench.ours(1, **TIMERS) as (deployment, servers):
        async with bench.crowd(servers) as crowd:
            await crowd.join([ROOM] * (bench.viewers // 10))
            await require_exact(crowd)
            await deployment.archived()
            load = await deployment.idle_load()
            return {"small_redis_idle_commands": load.commands_per_second}


async def churning_room(bench: BenchSetup) -> Figures:
    with bench.ours() as (_, servers):
        async with bench.crowd(servers) as crowd:
            meter = Meter([servers[0].pid])
            empty = meter.resident_bytes()
            report = await perform(crowd, Plan([ROOM] * bench.viewers, CHURN_SECONDS, CHURN))
            return {
                "churn_faults": report.wrong_viewers + sum(report.failures.values()),
                "churn_shed": report.shed,
                "churn_p50_ms": report.push_delay_p50_ms,
                "churn_p99_ms": report.push_delay_p99_ms,
                "churn_memory_bytes": (meter.resident_bytes() - empty) / bench.viewers,
            }


async def heartbeats(bench: BenchSetup) -> Figures:
    load = await heartbeat_load(bench.viewers)
    return {
        "redis_idle_commands": load.commands_per_second,
        "redis_idle_percent": load.core_share * 100,
    }


@dataclass(frozen=True)
class Scenario:
    run: Job
    # Its targets are counts and sizes, which do not vary with the machine's mood.
    once: bool = False


SCENARIOS = {
    "room": Scenario(our_room),
    "token": Scenario(token_room),
    "latency": Scenario(quiet_rooms),
    "small": Scenario(small_room, once=True),
    "lone": Scenario(lone_viewers),
    "coarse": Scenario(our_coarse_room),
    "churn": Scenario(churning_room, once=True),
}


def one_round(
    number: int, scenarios: Sequence[str], peers: Mapping[str, Peer], others: Sequence[str]
) -> Iterator[tuple[str, str, Job]]:
    """Scenario, server and job. Rounds count from 0, and a different server opens each.

    `others` may name RELEASE and HEARTBEATS.
    """
    for name in scenarios:
        if number > 0 and SCENARIOS[name].once:
            continue
        jobs = [(OURS, SCENARIOS[name].run), *_compared(name, peers, others)]
        first = number % len(jobs)
        for server, job in jobs[first:] + jobs[:first]:
            yield name, server, job
        if name == "room" and HEARTBEATS in others and number == 0:
            yield name, HEARTBEATS, heartbeats


def _compared(
    scenario: str, peers: Mapping[str, Peer], others: Sequence[str]
) -> Iterator[tuple[str, Job]]:
    """The other servers that run a scenario."""
    if scenario == "room":
        for name, peer in peers.items():
            yield name, partial(peer_room, peer=peer)
        if RELEASE in others:
            yield RELEASE, partial(our_room, kind=ReleasedServer)
    elif scenario == "lone" and RELEASE in others:
        yield RELEASE, partial(lone_viewers, kind=ReleasedServer)
    elif scenario == "coarse" and COARSE_PEER in peers:
        yield COARSE_PEER, partial(peer_coarse_room, peer=peers[COARSE_PEER])
