"""Random faults against a deployment that this starts itself, with every count checked.

Nodes run at default timers. The exit status is 1 if any fault was not survived (a wrong count,
window of members or watched status, a stranger in a full room, somebody passed in a line or lost
from it, a wrong device left, a socket closed without need, health that missed it, or a limit on
time or memory passed), or if visits and watch time in history differ from the crowd's record.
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

import httpx
import uvloop

from loadtest import options
from loadtest.chaos import faults, history_faults  # noqa: F401 (they fill FAULTS)
from loadtest.chaos.audience import FEWEST_VIEWERS
from loadtest.chaos.audit import Compared, audit, end_all_visits, wait_for_arrivals
from loadtest.chaos.deployment import DATABASES, TOPOLOGIES, ChaosDeployment, deployed
from loadtest.chaos.fault import FAULTS, Fault
from loadtest.chaos.record import DateAccuracy
from loadtest.chaos.scale import Scale
from loadtest.chaos.trial import TrialResult, trial
from loadtest.errors import LoadError

_MOST_VIEWERS = 15_000
_NAMES = [fault.name for fault in FAULTS]


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=int, default=0, help="picks the faults, their order and their victims")
    add("--duration", type=options.amount, default=600, help="seconds in which faults begin")
    add("--topology", type=str.lower, choices=TOPOLOGIES, default="standalone")
    add("--database", type=str.lower, choices=DATABASES, default="sqlite")
    add("--viewers", type=options.count, default=1500)
    add("--churn", type=options.amount, default=20, help="joins, and leaves, a second")
    add("--faults", type=options.some_of(_NAMES), default=_NAMES, help=", ".join(_NAMES))
    add("--logs", type=Path, help="a folder to keep the nodes' logs in")
    add("--json", action="store_true", help="print the report as JSON")


def run(arguments: Namespace) -> int:
    if not FEWEST_VIEWERS <= arguments.viewers <= _MOST_VIEWERS:
        raise LoadError(f"--viewers is from {FEWEST_VIEWERS} to {_MOST_VIEWERS}")
    topology, database = arguments.topology, arguments.database
    chosen = [
        fault
        for fault in FAULTS
        if fault.name in arguments.faults
        and topology in fault.topologies
        and database in fault.databases
    ]
    if not chosen:
        raise LoadError(f"none of those faults applies to the {topology} topology with {database}")
    try:
        if arguments.logs:
            arguments.logs.mkdir(parents=True, exist_ok=True)
        report = uvloop.run(_chaos(arguments, chosen))
    except OSError as error:
        raise LoadError(str(error)) from error
    print(json.dumps(report, indent=2) if arguments.json else _summary(report))
    return int(report["survived"] < report["faults"] or bool(report["history"]["problems"]))


def _shuffled_rounds(chosen: list[Fault], chance: random.Random) -> Iterator[Fault]:
    """Every fault comes once before any comes again."""
    while True:
        yield from chance.sample(chosen, len(chosen))


async def _chaos(arguments: Namespace, chosen: list[Fault]) -> dict[str, Any]:
    scale = Scale(arguments.viewers, arguments.churn)
    chance = random.Random(arguments.seed)
    outcomes: list[TrialResult] = []
    async with deployed(
        arguments.topology, scale, arguments.seed, arguments.database
    ) as deployment:
        if any(fault.date_accuracy is DateAccuracy.LOST for fault in chosen):
            await wait_for_arrivals(deployment)
        began = time.monotonic()
        try:
            for fault in _shuffled_rounds(chosen, chance):
                # Often short, so that a fault also meets the remains of the one before.
                linger = chance.choice((0, 0, scale.lease))
                outcome, can_go_on = await _attempt(deployment, fault, linger)
                outcomes.append(outcome)
                print(f"{time.monotonic() - began:5.0f} s  {_line(outcome)}", file=sys.stderr)
                if not can_go_on or time.monotonic() - began >= arguments.duration:
                    break
            history = await _history(deployment) if can_go_on else {"problems": ["not checked"]}
        finally:
            for index, node in enumerate(deployment.nodes if arguments.logs else ()):
                (arguments.logs / f"node-{index}.log").write_text(node.log)
        slowest = max(outcomes, key=lambda outcome: outcome.seconds)
        return {
            "topology": arguments.topology,
            "database": arguments.database,
            "seed": arguments.seed,
            "viewers": arguments.viewers,
            "seconds": round(time.monotonic() - began),
            "faults": len(outcomes),
            "survived": sum(outcome.survived for outcome in outcomes),
            "slowest_recovery": slowest.seconds,
            "slowest_fault": slowest.fault,
            "counts_checked": deployment.audience.checked,
            "wrong_counts": sum(outcome.wrong_counts for outcome in outcomes),
            "member_messages_checked": sum(each.member_messages_checked for each in outcomes),
            "wrong_member_messages": sum(each.wrong_member_messages for each in outcomes),
            "strangers_refused": sum(each.strangers_refused for each in outcomes),
            "line_moves": sum(each.line_moves for each in outcomes),
            "device_changes": sum(each.device_changes for each in outcomes),
            "history_answers_checked": sum(each.history_answers_checked for each in outcomes),
            "slowest_script_ms": max(each.slowest_script_ms for each in outcomes),
            "slowest_script_cpu_ms": max(each.slowest_script_cpu_ms for each in outcomes),
            "most_growth_mb": max((mb for each in outcomes for mb in each.growth_mb), default=0),
            "history": history,
            "outcomes": [asdict(outcome) for outcome in outcomes],
        }


async def _attempt(
    deployment: ChaosDeployment, fault: Fault, linger: float
) -> tuple[TrialResult, bool]:
    """Also says whether there is still a deployment to strike."""
    try:
        await asyncio.to_thread(deployment.redis.wait_healthy)
        return await trial(deployment, fault, linger=linger), True
    except (RuntimeError, TimeoutError, httpx.TransportError) as error:
        last_line = str(error).strip().rpartition("\n")[2] or type(error).__name__
        problem = f"the deployment did not come back: {last_line}"
        return TrialResult(fault.name, fault.limit, problems=[problem]), False


async def _history(deployment: ChaosDeployment) -> dict[str, Any]:
    try:
        await end_all_visits(deployment)
        return asdict(await audit(deployment))
    except (LoadError, httpx.TransportError) as error:
        return {"problems": [str(error) or type(error).__name__]}


def _line(outcome: TrialResult) -> str:
    verdict = "ok" if outcome.survived else "FAILED"
    timing = f"{outcome.seconds:5.1f} s of {outcome.limit:<2g}"
    costs = f"{outcome.slowest_script_ms:5.1f} ms {max(outcome.growth_mb, default=0):+5.1f} MB"
    why = "; ".join(outcome.problems + outcome.excesses)
    return f"{outcome.fault:34} {timing} {costs}  {verdict} {why}".rstrip()


def _summary(report: dict[str, Any]) -> str:
    lines = (
        (
            "{topology}, {database}, seed {seed}, {viewers:,} viewers, {seconds} s\n"
            "faults survived   {survived} of {faults}\n"
            "slowest recovery  {slowest_recovery:.1f} s ({slowest_fault})\n"
            "wrong counts      {wrong_counts} ({counts_checked:,} checked on arrival)\n"
            "wrong members     {wrong_member_messages} ({member_messages_checked:,} checked)\n"
            "full rooms        {strangers_refused:,} strangers refused\n"
            "line and devices  {line_moves:,} moves, {device_changes:,} changes\n"
            "slowest script    {slowest_script_ms:g} ms ({slowest_script_cpu_ms:g} surely CPU)\n"
            "a node's growth   {most_growth_mb:g} MB at most\n"
            "history answers   {history_answers_checked:,} checked during its faults"
        )
        .format_map(report)
        .splitlines()
    )
    history = report["history"]
    if "visits" in history:
        lines += [
            f"visits            {Compared(**history['visits'])}, {history['split_visits']} split",
            f"watch seconds     {Compared(**history['watch_seconds'])}",
            f"  in still rooms  {Compared(**history['still_watch_seconds'])}",
        ]
    return "\n".join(lines + [f"history FAILED    {problem}" for problem in history["problems"]])
