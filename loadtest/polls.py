"""Measure heartbeats and polls a second, Redis bytes per viewer, and the cost of a page.

One node with every feature on is pinned to one core. Redis and wrk share the other cores. The run
fails if a request does, or if the site's count afterwards is not the number of viewers who beat.
A refusal with `overloaded` is reported, and is left out of the rate.
"""

import argparse
import asyncio
import json
import os
import shutil
import statistics
import subprocess
import time

import httpx

from loadtest.crowd import Crowd, CrowdOptions, assign_rooms
from loadtest.deployment import Deployment, add_flag_option
from loadtest.errors import LoadError
from loadtest.meter import Meter
from loadtest.options import count, some_of
from loadtest.rig import Server
from presence_ws.core.ids import shard_of
from presence_ws.presence.keys import shard_key

CONNECTIONS = 256
SOCKETS = 15_000
PAGE_READS = 200

# wrk has one thread, so that viewers take turns, and prints its totals as the last line.
_WRK_SCRIPT = """
local method, path, rooms, viewers, sent
function init(args)
  method, path, rooms, viewers, sent = args[1], args[2], tonumber(args[3]), tonumber(args[4]), 0
end
function request()
  sent = sent + 1
  local viewer = sent % viewers
  return wrk.format(method, string.format(path, viewer % rooms, viewer))
end
function done(run, latency)
  local e = run.errors
  print(string.format('[%d, %d, %d, %d]', run.requests, run.duration, latency:percentile(99),
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""
_FILL_ROOM = """
for n = ARGV[1], ARGV[2] do
  redis.call('ZADD', KEYS[1], string.format('%d', ARGV[3] + n), 'viewer-' .. n)
end
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--parts", type=some_of(_PARTS), default=list(_PARTS), metavar="NAMES")
    parser.add_argument("--viewers", type=count, default=50_000, help="who send heartbeats")
    parser.add_argument("--rooms", type=count, default=100)
    parser.add_argument("--seconds", type=count, default=10, help="of each run of wrk")
    add_flag_option(parser)


def _operator(node: Server) -> httpx.Client:
    key = {"Authorization": f"Bearer {node.api_key}"}
    return httpx.Client(base_url=node.url, headers=key, trust_env=False)


def _shed(node: Server) -> int:
    return round(node.metric("presence_refusals_total", code="overloaded"))


def _wrk(node: Server, method: str, path: str, arguments: argparse.Namespace, label: str) -> int:
    """Print the rate, and return how many requests were answered."""
    script = node.folder / "wrk.lua"
    script.write_text(_WRK_SCRIPT)
    command = [
        *("wrk", "-t1", f"-c{CONNECTIONS}", f"-d{arguments.seconds}", f"-s{script}", node.url),
        *("--", method, path, str(arguments.rooms), str(arguments.viewers)),
    ]
    meter, shed_before = Meter([node.pid]), _shed(node)
    began = meter.read()
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    used = meter.read() - began
    requests, microseconds, p99, failures = json.loads(output.splitlines()[-1])
    shed = min(failures, _shed(node) - shed_before)
    print(
        f"{label:<24}{(requests - shed) / microseconds * 1e6:8,.0f} a second, "
        f"p99 {p99 / 1000:.0f} ms, {used.share:.0%} of the node's core, {shed:,} overloaded"
    )
    if failures > shed:
        raise LoadError(f"{failures - shed:,} requests failed:\n{output}")
    return int(requests)


async def _report_bytes(deployment: Deployment, before: int, viewers: int, label: str) -> None:
    await deployment.archived()
    print(f"{label:<24}{(deployment.redis_bytes() - before) // viewers:8,} bytes of Redis each")


async def _polls(deployment: Deployment, node: Server, arguments: argparse.Namespace) -> None:
    _wrk(node, "GET", "/v1/rooms/room-%d/count", arguments, "polls")


async def _heartbeats(deployment: Deployment, node: Server, arguments: argparse.Namespace) -> None:
    before = deployment.redis_bytes()
    path = "/v1/rooms/room-%d/heartbeat?guest=%016d"
    sent = _wrk(node, "POST", path, arguments, "heartbeats, arriving")
    sent = max(sent, _wrk(node, "POST", path, arguments, "heartbeats, staying"))
    with _operator(node) as api:
        present = api.get("/v1/site").json()["count"]
    # wrk does not count the requests that were on their way when it stopped.
    fewest = min(sent, arguments.viewers) - _shed(node)
    if not fewest <= present <= min(sent + CONNECTIONS, arguments.viewers):
        raise LoadError(f"the site counts {present:,} viewers after {sent:,} heartbeats")
    await _report_bytes(deployment, before, present, f"{present:,} by heartbeat")


async def _sockets(deployment: Deployment, node: Server, arguments: argparse.Namespace) -> None:
    before = deployment.redis_bytes()
    async with Crowd(CrowdOptions([node.url])) as crowd:
        await crowd.join(assign_rooms(SOCKETS, [f"room-{n}" for n in range(arguments.rooms)]))
        if not (await crowd.settle(30)).exact:
            raise LoadError("the sockets' counts did not become exact")
        await _report_bytes(deployment, before, SOCKETS, f"{SOCKETS:,} by socket")


async def _pages(deployment: Deployment, node: Server, arguments: argparse.Namespace) -> None:
    """Ten viewers from the middle of a room, which is written straight into Redis."""
    for size in (10, 1_000_000):
        room = f"room-of-{size}"
        key = shard_key("presence", shard_of(room), f"room:{room}")
        # A viewer arrives each microsecond, and the middle one at the start of 2026.
        first = 1_767_225_600_000_000 - (size - 10) // 2
        for start in range(0, size, 10_000):
            last = min(size, start + 10_000) - 1
            deployment.redis.call("EVAL", _FILL_ROOM, 1, key, start, last, first)
        path = f"/v1/rooms/{room}/viewers?order=oldest&since=2026-01-01T00:00:00Z&limit=10"
        times = []
        with _operator(node) as api:
            for _ in range(PAGE_READS):
                began = time.perf_counter()
                page = api.get(path).json()
                times.append(time.perf_counter() - began)
                if len(page["items"]) != 10:
                    raise LoadError(f"a page was short: {page}")
        print(f"{f'page of {size:,}':<24}{statistics.median(times) * 1000:8.2f} ms, median")


_PARTS = {"polls": _polls, "heartbeats": _heartbeats, "sockets": _sockets, "pages": _pages}


def run(arguments: argparse.Namespace) -> int:
    for program in ("wrk", "taskset"):
        if not shutil.which(program):
            raise LoadError(f"needs {program} on PATH")
    own, *others = os.sched_getaffinity(0)
    if not others:
        raise LoadError("needs two cores")
    os.sched_setaffinity(0, others)
    for part in arguments.parts:
        with Deployment(arguments.flag) as deployment:
            node = deployment.node(wrapper=("taskset", "-c", str(own)), timeout=600)
            asyncio.run(_PARTS[part](deployment, node, arguments))
    return 0
