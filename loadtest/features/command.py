"""Load single features at a large size, each on servers of its own.

Exits with 1 if a scenario misses one of its checks.
"""

import argparse
from collections.abc import Callable, Coroutine

import httpx
import uvloop

from loadtest.checks import conclude
from loadtest.deployment import add_flag_option
from loadtest.errors import LoadError
from loadtest.features.cards import cards
from loadtest.features.line import line
from loadtest.features.listing import listing
from loadtest.features.long_line import long_line
from loadtest.features.reported import reported
from loadtest.features.seats import seats
from loadtest.features.setup import FeatureResult, FeatureSetup
from loadtest.features.webhooks import webhooks
from loadtest.options import amount, some_of

SCENARIOS: dict[str, Callable[[FeatureSetup], Coroutine[None, None, FeatureResult]]] = {
    "cards": cards,
    "line": line,
    "listing": listing,
    "long-line": long_line,
    "reported": reported,
    "seats": seats,
    "webhooks": webhooks,
}


def configure(parser: argparse.ArgumentParser) -> None:
    add, names = parser.add_argument, list(SCENARIOS)
    add("--scenarios", type=some_of(names), default=names, help=f"of {','.join(names)}")
    add("--scale", type=amount, default=1, help="of the crowds' sizes; default 1")
    add("--seconds", type=amount, default=15, metavar="S", help="of churn, or of a round (15)")
    add_flag_option(parser)


def run(arguments: argparse.Namespace) -> int:
    if not (arguments.scenarios and arguments.scale and arguments.seconds):
        raise LoadError("give a scenario, and a --scale and --seconds above 0")
    setup, status = FeatureSetup(arguments.scale, arguments.seconds, arguments.flag), 0
    for name in arguments.scenarios:
        try:
            result = uvloop.run(SCENARIOS[name](setup))
        except (LoadError, OSError, httpx.HTTPError) as error:
            result = FeatureResult(f"{name}: {error!r}", checks={"it ran to its end": False})
        status |= conclude(result, as_json=False)
        print()
    return status
