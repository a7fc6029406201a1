"""Run the same crowd against presence-ws, its last release and its peers, and compare them.

Needs Linux and two cores. Exits with 1 if a run failed or a peer is missing. Scenarios: visits
(CPU for a visit in three shapes, and what a full room costs), flush (recovery from FLUSHALL),
latency (quiet rooms, stalls), coarse (a busy room with coarse=count, and quiet rooms beside it),
requests (CPU for a heartbeat, a poll and a change of state).
"""

import argparse
import gc
import json
import sys
import time
from pathlib import Path

import psutil
import uvloop

import presence_ws
from loadtest.bench import chart, report
from loadtest.bench.results import Results
from loadtest.bench.scenarios import SCENARIOS, one_round
from loadtest.bench.setup import OURS, RELEASE, BenchSetup
from loadtest.crowd.dialer import socket_allowance
from loadtest.deployment import add_flag_option
from loadtest.errors import LoadError
from loadtest.options import count, some_of
from loadtest.peers.install import PEERS, PeerMissing
from loadtest.rig import RELEASES, RedisServer, ReleaseNotInHistory, install_release

FEWEST_VIEWERS = 500
# The latency scenario's small rooms share a node with the large one.
EXTRA_SOCKETS = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    for flag, choices, default in (
        ("--peers", [RELEASE, *PEERS], [RELEASE, "centrifuge", "bun-redis"]),
        ("--scenarios", list(SCENARIOS), ["visits", "flush"]),
    ):
        about = f"of {','.join(choices)}; default {','.join(default)}"
        add(flag, type=some_of(choices), default=default, help=about)
    add("--rounds", type=count, default=3, help="default 3")
    add("--viewers", type=count, default=15_000, help="default 15000")
    add("--coarse-seconds", type=count, default=60, metavar="S", help="scaled to a minute (60)")
    add_flag_option(parser)
    add("--json", action="store_true", help="print JSON in place of the tables")
    add("--output", type=Path, default=Path("build/bench.json"), help="default build/bench.json")
    add("--chart", type=Path, metavar="SVG", help="also draw the chart, if every run succeeded")
    add("--replay", action="store_true", help="measure nothing: report and chart --output again")


def run(arguments: argparse.Namespace) -> int:
    document = _saved(arguments.output) if arguments.replay else _measured(arguments)
    print(_as_json(document) if arguments.json else report.text(document))
    if arguments.chart and "push_us" in document["figures"] and not document["problems"]:
        arguments.chart.write_text(chart.draw(document))
    return 1 if document["problems"] else 0


def _as_json(document: report.Document) -> str:
    return json.dumps(document, indent=1, ensure_ascii=False)


def _saved(path: Path) -> report.Document:
    try:
        document: report.Document = json.loads(path.read_text())
        report.text(document)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise LoadError(f"{path} is not what a benchmark wrote: {error}") from None
    return document


def _measured(arguments: argparse.Namespace) -> report.Document:
    if sys.platform != "linux":
        raise LoadError("the benchmark pins processes to cores, which needs Linux")
    most = socket_allowance() - EXTRA_SOCKETS
    if not FEWEST_VIEWERS <= arguments.viewers <= most:
        raise LoadError(f"--viewers must be from {FEWEST_VIEWERS} to {most} (see ulimit -Hn)")
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    # A crowd runs in this process, where a collection would read as delay in the server.
    gc.set_threshold(200_000, 50, 1_000)
    document = uvloop.run(_bench(arguments))
    arguments.output.write_text(_as_json(document) + "\n")
    return document


async def _bench(arguments: argparse.Namespace) -> report.Document:
    problems = []
    peers = {}
    for name in arguments.peers:
        try:
            if name in PEERS:
                peers[name] = PEERS[name]()
        except PeerMissing as error:
            problems.append(f"{name} is missing: {error}")
            print(problems[-1], file=sys.stderr)
    with_release = RELEASE in arguments.peers
    try:
        if with_release:
            install_release(RELEASES[-1])
    except ReleaseNotInHistory as error:
        with_release = False
        problems.append(f"{RELEASE} is missing: {error}")
        print(problems[-1], file=sys.stderr)
    with RedisServer() as redis:
        versions = {OURS: presence_ws.__version__, "redis": redis.info()["redis_version"]}
    if with_release:
        versions[RELEASE] = RELEASES[-1][:7]

    bench = BenchSetup(arguments.viewers, arguments.flag, arguments.coarse_seconds)
    results = Results()
    for number in range(arguments.rounds):
        bench.round = number
        jobs = one_round(number, arguments.scenarios, peers, with_release)
        for scenario, server, job in jobs:
            title, began = f"round {number + 1}, {scenario}, {server}", time.monotonic()
            print(title, end=": ", file=sys.stderr, flush=True)
            try:
                results.add(server, await job(bench))
                print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)
            except (LoadError, RuntimeError, TimeoutError, psutil.NoSuchProcess) as error:
                problems.append(f"{title} failed: {error}")
                print(error, file=sys.stderr)
    setup = {
        "viewers": arguments.viewers,
        "rounds": arguments.rounds,
        "coarse_seconds": arguments.coarse_seconds,
        "flags": dict(arguments.flag),
        "hardware": report.hardware(),
        "versions": versions | {name: peer.version for name, peer in peers.items()},
    }
    return report.document(results, setup, problems)
