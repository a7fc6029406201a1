"""`python -m loadtest COMMAND`. README.md, beside this file, is the manual."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from loadtest.errors import LoadError

# Each module has a docstring, `configure(parser)` and `run(arguments) -> exit status`.
COMMANDS = {
    "swarm": ("swarm.command", "load the demo, or a server of your own, and check its counts"),
    "bench": ("bench.command", "compare costs with other servers"),
    "chaos": ("chaos", "strike a deployment with one fault after another"),
    "overload": ("overload.command", "give one node too much, and check what its pages see"),
    "scale": ("scale", "hold 100,000 sockets, then kill a worker"),
    "million": ("million.command", "drive Redis with a million viewers who have no sockets"),
    "soak": ("soak", "send waves of new viewers, and see what they leave behind"),
    "features": ("features.command", "load seats, lines, webhooks and other single features"),
    "queries": ("queries.command", "time reports, erasing and retention on a large history"),
    "proxy": ("proxy", "measure nginx with TLS: memory, CPU and bytes on the wire"),
    "autobahn": ("autobahn", "run the WebSocket conformance suite"),
}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except LoadError as error:
        print(f"loadtest: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nStopped before the end, so there is no verdict.", file=sys.stderr)
        return 130


def _run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m loadtest")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for name, (_, about) in COMMANDS.items():
        commands.add_parser(name, help=about)
    # Only the chosen one is imported: the swarm must run without the development tools.
    name = argv[0] if argv and argv[0] in COMMANDS else parser.parse_args(argv).command
    try:
        module = importlib.import_module(f"loadtest.{COMMANDS[name][0]}")
    except ModuleNotFoundError as error:
        raise LoadError(f"{name} needs {error.name}; run `pip install -e '.[dev]'`") from None
    command = commands.choices[name]
    command.description = module.__doc__
    module.configure(command)
    return int(module.run(command.parse_intermixed_args(argv[1:])))


if __name__ == "__main__":
    sys.exit(main())
