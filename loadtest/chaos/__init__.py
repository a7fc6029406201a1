"""Random faults against a deployment that this starts itself, with every count checked.

Nodes run at default timers. The exit status is 1 if any fault was not survived: a wrong count, a
socket closed without need, or a recovery slower than the documented limit.
"""

import asyncio
import json
import random
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import uvloop

from loadtest import options
from loadtest.chaos.audience import FEWEST_VIEWERS
from loadtest.chaos.faults import FAULTS, Fault
from loadtest.chaos.stage import TOPOLOGIES, Scale, staged
from loadtest.chaos.trial import TrialResult, trial
from loadtest.errors import LoadError

_MOST_VIEWERS = 15_000
_NAMES = [fault.name for fault in FAULTS]


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=int, default=0, help="picks the faults, their order and their victims")
    add("--duration", type=options.amount, default=600, help="seconds in which faults begin")
    add("--topology", type=str.lower, choices=TOPOLOGIES, default="standalone")
    add("--viewers", type=options.count, default=1500)
    add("--churn", type=options.amount, default=20, help="joins, and leaves, a second")
    add("--faults", type=options.some_of(_NAMES), default=_NAMES, help=", ".join(_NAMES))
    add("--logs", type=Path, help="a folder to keep the nodes' logs in")
    add("--json", action="store_true", help="print the report as JSON")


def run(arguments: Namespace) -> int:
    if not FEWEST_VIEWERS <= arguments.viewers <= _MOST_VIEWERS:
        raise LoadError(f"--viewers is from {FEWEST_VIEWERS} to {_MOST_VIEWERS}")
    faults = [
        f for f in FAULTS if f.name in arguments.faults and arguments.topology in f.topologies
    ]
    if not faults:
        raise LoadError(f"none of those faults applies to the {arguments.topology} topology")
    try:
        if arguments.logs:
            arguments.logs.mkdir(parents=True, exist_ok=True)
        report = uvloop.run(_chaos(arguments, faults))
    except OSError as error:
        raise LoadError(str(error)) from error
    print(json.dumps(report, indent=2) if arguments.json else _summary(report))
    return int(report["survived"] < report["faults"])


def _shuffled_rounds(faults: list[Fault], chance: random.Random) -> Iterator[Fault]:
    """Every fault comes once before any comes again."""
    while True:
        yield from chance.sample(faults, len(faults))


async def _chaos(arguments: Namespace, faults: list[Fault]) -> dict[str, Any]:
    scale = Scale(arguments.viewers, arguments.churn)
    chance = random.Random(arguments.seed)
    outcomes: list[TrialResult] = []
    async with staged(arguments.topology, scale, arguments.seed) as stage:
        began = time.monotonic()
        try:
            for fault in _shuffled_rounds(faults, chance):
                await asyncio.to_thread(stage.redis.wait_healthy)
                # Often short, so that a fault also meets the remains of the one before.
                outcome = await trial(stage, fault, linger=chance.choice((0, 0, scale.lease)))
                outcomes.append(outcome)
                print(f"{time.monotonic() - began:5.0f} s  {_line(outcome)}", file=sys.stderr)
                if time.monotonic() - began >= arguments.duration:
                    break
        finally:
            for index, node in enumerate(stage.nodes if arguments.logs else ()):
                (arguments.logs / f"node-{index}.log").write_text(node.log)
        slowest = max(outcomes, key=lambda outcome: outcome.seconds)
        return {
            "topology": arguments.topology,
            "seed": arguments.seed,
            "viewers": arguments.viewers,
            "seconds": round(time.monotonic() - began),
            "faults": len(outcomes),
            "survived": sum(outcome.survived for outcome in outcomes),
            "slowest_recovery": slowest.seconds,
            "slowest_fault": slowest.fault,
            "counts_checked": stage.audience.checked,
            "wrong_counts": sum(outcome.wrong_counts for outcome in outcomes),
            "outcomes": [asdict(outcome) for outcome in outcomes],
        }


def _line(outcome: TrialResult) -> str:
    verdict = "ok" if outcome.survived else "FAILED"
    timing = f"{outcome.seconds:5.1f} s of {outcome.limit:<2g}"
    return f"{outcome.fault:34} {timing}  {verdict} {'; '.join(outcome.problems)}".rstrip()


def _summary(report: dict[str, Any]) -> str:
    return (
        "{topology}, seed {seed}, {viewers:,} viewers, {seconds} s\n"
        "faults survived   {survived} of {faults}\n"
        "slowest recovery  {slowest_recovery:.1f} s ({slowest_fault})\n"
        "wrong counts      {wrong_counts} ({counts_checked:,} checked on arrival)"
    ).format_map(report)
