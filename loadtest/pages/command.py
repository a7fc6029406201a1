"""Measure lobbies, members, friends and the shared socket against their targets.

Each figure has servers of its own, at default timers. Exits with 1 if any page was sent something
wrong. A missed target is only reported, since it depends on the machine.
"""

import argparse
import json
from collections.abc import Callable, Coroutine
from dataclasses import asdict

import uvloop

from loadtest.deployment import add_flag_option
from loadtest.errors import LoadError
from loadtest.options import amount, count, some_of
from loadtest.pages.crowds import friends, lobby, members
from loadtest.pages.one_room import one_room
from loadtest.pages.result import PagesResult, PagesSetup


async def cards(setup: PagesSetup) -> PagesResult:
    # Playwright is slow to import, and every crowd's process imports this module.
    from loadtest.pages import cards

    return await cards.cards(setup)


FIGURES: dict[str, Callable[[PagesSetup], Coroutine[None, None, PagesResult]]] = {
    each.__name__: each for each in (cards, lobby, members, friends, one_room)
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--figures", type=some_of(FIGURES), default=list(FIGURES), help=", ".join(FIGURES))
    add("--scale", type=amount, default=1, help="of the crowds' sizes and rates (1)")
    add("--seconds", type=amount, default=20, metavar="S", help="of churn, for each figure (20)")
    add("--rounds", type=count, default=3, help="of the cards, and of the one-room page (3)")
    add("--json", action="store_true", help="print the results as JSON")
    add_flag_option(parser)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.figures or not arguments.seconds:
        raise LoadError("there is nothing to measure: give some --figures and some --seconds")
    setup = PagesSetup(arguments.scale, arguments.seconds, arguments.rounds, arguments.flag)
    results = {}
    for name in arguments.figures:
        results[name] = uvloop.run(FIGURES[name](setup))
        if not arguments.json:
            print(results[name], end="\n\n", flush=True)
    if arguments.json:
        print(json.dumps({name: _as_json(result) for name, result in results.items()}, indent=2))
    return int(any(result.wrong for result in results.values()))


def _as_json(result: PagesResult) -> dict[str, object]:
    measured = [{**asdict(each), "met": each.is_met} for each in result.measured]
    return {**asdict(result), "measured": measured}
