"""`python -m loadtest COMMAND`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from loadtest.errors import LoadError

# Each module has a docstring, `configure(parser)` and `run(arguments) -> exit status`.
COMMANDS = {
    "swarm": "loadtest.swarm",
    "pages": "loadtest.pages.command",
    "events": "loadtest.events",
    "history": "loadtest.history.command",
    "queries": "loadtest.queries",
    "chaos": "loadtest.chaos",
    "bench": "loadtest.bench.command",
    "chart": "loadtest.bench.chart",
    "scale": "loadtest.scale",
    "overload": "loadtest.overload.command",
    "seats": "loadtest.seats",
    "reported": "loadtest.reported",
    "line": "loadtest.line",
    "soak": "loadtest.soak",
    "million": "loadtest.million.command",
    "autobahn": "loadtest.autobahn",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m loadtest")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, path in COMMANDS.items():
        module = importlib.import_module(path)
        about = module.__doc__ or ""
        command = commands.add_parser(name, help=about.partition("\n")[0], description=about)
        module.configure(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except LoadError as error:
        print(f"loadtest: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
