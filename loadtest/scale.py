"""Hold 100,000 viewers on several workers under churn, then kill a worker.

Also compares idle Redis load at 1,500 viewers, at full size, and under the usual heartbeat design.
The workers may shed newcomers, who try again, and may mark counts stale. Exits with 1 on a failure,
a count that is wrong and unmarked, or a missed target for that load.
"""

import argparse
import asyncio
import math
import time
from dataclasses import dataclass
from functools import partial

import psutil
import uvloop

from loadtest.checks import conclude
from loadtest.crowd import CrowdOptions, Crowds, assign_rooms
from loadtest.crowd.band import BandVerdict
from loadtest.crowd.dialer import socket_allowance
from loadtest.crowd.logged import LoggedCrowd
from loadtest.deployment import Deployment, RedisLoad, add_flag_option, heartbeat_load
from loadtest.meter import Meter
from loadtest.options import amount, count
from loadtest.rig import Server
from loadtest.swarm import Plan, SwarmReport, perform, progress, room_names
from loadtest.usage import Usage

FEW_VIEWERS = 1500
LEASE_SECONDS = 10
PATIENCE = 120
FLAT = 1.2
SHARE_OF_HEARTBEATS = 0.2


@dataclass(frozen=True)
class Recovery:
    dropped: int
    reconnected_after: float
    exact_after: float
    exact_once_its_lease_has_gone: bool


@dataclass(frozen=True)
class ScaleResult:
    workers: int
    swarm: SwarmReport
    dropped_while_holding: int
    server_megabytes: float
    server_bytes_per_viewer: int
    redis_megabytes: float
    idle_server_core_share: float
    idle_commands_few: float
    idle_commands_all: float
    idle_commands_heartbeats: float
    recovery: Recovery
    # Both are of the whole run, the worker's death included.
    counts: BandVerdict
    shed: int

    def verdicts(self) -> dict[str, bool]:
        return {
            "no failure, exact counts": self.swarm.passed and not self.dropped_while_holding,
            "no count is wrong and unmarked": not self.counts.wrong,
            "idle Redis load is flat": self.idle_commands_all <= FLAT * self.idle_commands_few,
            "idle Redis load is at most a fifth of the usual design's": self.idle_commands_all
            <= SHARE_OF_HEARTBEATS * self.idle_commands_heartbeats,
            "exact after a worker's death": self.recovery.exact_once_its_lease_has_gone,
        }

    def __str__(self) -> str:
        recovery = self.recovery
        return "\n".join(
            [
                str(self.swarm),
                f"server      {self.workers} workers, {self.server_megabytes:,.0f} MB resident, "
                f"{self.server_bytes_per_viewer:,} bytes per viewer, "
                f"{self.idle_server_core_share:.0%} of a core when idle",
                f"Redis       {self.redis_megabytes:,.0f} MB; idle commands a second: "
                f"{self.idle_commands_few:,.0f} at {FEW_VIEWERS:,} viewers, "
                f"{self.idle_commands_all:,.0f} at {self.swarm.viewers:,}, "
                f"{self.idle_commands_heartbeats:,.0f} with a ZADD per heartbeat",
                f"kill -9     {recovery.dropped:,} dropped, back after "
                f"{recovery.reconnected_after} s, every count exact after {recovery.exact_after} s",
                f"whole run   {self.shed:,} refusals with overloaded; counts: {self.counts}",
            ]
        )


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--viewers", type=count, default=100_000, help="default 100000")
    add("--rooms", type=count, default=1, help="of Zipf sizes; default 1")
    add("--churn", type=amount, default=500, metavar="PER_S", help="default 500")
    add("--duration", type=amount, default=300, metavar="S", help="default 300")
    add("--workers", type=count, help="default: as many as the sockets need, and a spare")
    add_flag_option(parser)
    add("--json", action="store_true", help="print the report as JSON")


def run(arguments: argparse.Namespace) -> int:
    return conclude(uvloop.run(_scale(arguments)), arguments.json)


async def _scale(arguments: argparse.Namespace) -> ScaleResult:
    viewers = arguments.viewers
    per_worker = min(socket_allowance() * 0.9, 18_000)
    workers = arguments.workers or math.ceil(viewers / per_worker) + 1
    taken = assign_rooms(viewers, room_names(arguments.rooms), zipf=True)
    plan = Plan(taken, arguments.duration, arguments.churn, settle=PATIENCE)
    with Deployment(arguments.flag) as deployment:
        server = deployment.node(workers=workers, lease=LEASE_SECONDS)
        crowd_options = CrowdOptions([server.url], reconnect=True, patience=PATIENCE)
        kind, started = partial(LoggedCrowd, grace=deployment.grace), time.monotonic()
        async with Crowds(crowd_options, viewers, kind=kind) as crowd, progress(crowd):
            await crowd.join(["few"] * FEW_VIEWERS)
            await deployment.archived()
            few = await deployment.idle_load()
            await crowd.leave()
            meter = Meter([server.pid])
            empty = meter.resident_bytes()

            idle: list[tuple[RedisLoad, Usage]] = []

            async def rest() -> None:
                """Before the churn, since `recent` goes on changing for five minutes after it."""
                await deployment.archived()
                began = meter.read()
                idle.append((await deployment.idle_load(), meter.read() - began))

            report = await perform(crowd, plan, once_full=rest)
            [(everyone, usage)] = idle
            resident = meter.resident_bytes()
            redis_bytes = deployment.redis_bytes()
            dropped = (await crowd.totals()).setbacks.total()
            recovery = await _kill_a_worker(server, crowd)
            counts, shed = await crowd.judge_counts(started), (await crowd.totals()).shed
    return ScaleResult(
        workers=workers,
        swarm=report,
        dropped_while_holding=dropped,
        server_megabytes=round(resident / 1e6, 1),
        server_bytes_per_viewer=round((resident - empty) / viewers),
        redis_megabytes=round(redis_bytes / 1e6, 1),
        idle_server_core_share=round(usage.share, 3),
        idle_commands_few=round(few.commands_per_second, 1),
        idle_commands_all=round(everyone.commands_per_second, 1),
        idle_commands_heartbeats=round((await heartbeat_load(viewers)).commands_per_second, 1),
        recovery=recovery,
        counts=counts,
        shed=shed,
    )


async def _kill_a_worker(server: Server, crowd: Crowds) -> Recovery:
    before = await crowd.totals()
    busiest = max(server.family(), key=psutil.Process.num_fds)
    busiest.kill()
    began = time.monotonic()
    while time.monotonic() - began < PATIENCE:
        await asyncio.sleep(0.1)
        change = await crowd.totals() - before
        if change.reconnects and change.connected == 0:
            break
    reconnected = time.monotonic() - began
    await crowd.settle(PATIENCE)
    exact = time.monotonic() - began
    # Sweeping the dead worker's lease must not take away those who came back.
    await asyncio.sleep(max(1.5 * LEASE_SECONDS - exact, 0))
    verdict = await crowd.verdict()
    return Recovery(change.reconnects, round(reconnected, 1), round(exact, 1), verdict.exact)
