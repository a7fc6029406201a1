"""Overload one default node in each of six ways, and check what its pages see.

Pages keep the browser client's timers and fallback. The node may refuse newcomers and mark counts
stale. Exits with 1 if a page inside goes unserved, a count is wrong and unmarked, memory passes its
bound, or counts are not exact within 15 s of the end.
"""

import argparse
import json
import sys
from dataclasses import asdict

import uvloop

from loadtest.crowd.dialer import socket_allowance
from loadtest.deployment import add_flag_option
from loadtest.errors import LoadError
from loadtest.options import amount, some_of
from loadtest.overload.loads import LOADS
from loadtest.overload.trial import run_trial


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--scenarios", type=some_of(LOADS), default=list(LOADS), help=f"of {','.join(LOADS)}")
    add("--scale", type=amount, default=1, help="of pages, connections and churn; default 1")
    add("--seconds", type=amount, default=30, metavar="S", help="of each load; default 30")
    add_flag_option(parser)
    add("--json", action="store_true", help="print the report as JSON")


def run(arguments: argparse.Namespace) -> int:
    if not (arguments.scenarios and arguments.scale and arguments.seconds):
        raise LoadError("give a scenario, and a --scale and --seconds above 0")
    most = max(LOADS[name].pages + LOADS[name].connections for name in arguments.scenarios)
    if most * arguments.scale > socket_allowance():
        raise LoadError(
            f"the node needs {most * arguments.scale:,.0f} descriptors for its clients: "
            "lower --scale, or raise `ulimit -Hn`"
        )
    documents = []
    for name in arguments.scenarios:
        try:
            result = uvloop.run(run_trial(name, arguments.scale, arguments.seconds, arguments.flag))
            text, document = str(result), asdict(result) | {"failed": result.failed}
        except (LoadError, RuntimeError, OSError) as error:
            text, document = f"{name}: FAILED: {error}", {"name": name, "failed": [str(error)]}
        print(text, file=sys.stderr if arguments.json else sys.stdout, flush=True)
        documents.append(document)
    if arguments.json:
        print(json.dumps(documents, indent=2))
    return 1 if any(document["failed"] for document in documents) else 0
