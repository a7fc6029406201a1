"""The `presence-ws` command."""

import argparse
import difflib
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

from presence_ws import __version__
from presence_ws.check import flags as check_flags
from presence_ws.core.errors import Refusal, StartupError
from presence_ws.core.ids import room_name, user_id, viewer_id
from presence_ws.keys import scoped_keys
from presence_ws.keys.scopes import ABILITIES, Ability, Scope
from presence_ws.settings import OPTIONS, Option, checks, sources

T = TypeVar("T")

_YEAR = 365 * 86400
_TOKEN_SETTINGS = ("jwt_key", "jwt_audience", "jwt_issuer")
_KEY_SETTINGS = ("api_key", "data_dir")
# The heading that starts at each setting, in the order in which settings are declared.
_SECTIONS = {
    "host": "server",
    "data_dir": "storage",
    "api_key": "access",
    "grace": "timers, in seconds",
    "max_connections": "limits",
    "webhook_url": "webhooks",
    "counter": "figures",
    "log_format": "logs",
}
_VARIABLES = (
    "Each flag is also a variable: --api-key is PRESENCE_API_KEY, or the contents of the file "
    "that PRESENCE_API_KEY_FILE names. A flag wins. Flags marked * may repeat; their values are "
    "comma-separated in a variable, and one to a line in a file."
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"presence-ws: {message}; see `{self.prog} --help`\n")


def _add_setting(group: argparse._ActionsContainer, option: Option) -> None:
    if isinstance(option.default, bool):
        group.add_argument(option.flag, action="store_true", default=None, help=option.help)
        return
    default = ", ".join(option.default) if option.repeats else option.default
    shown = f"{default:g}" if isinstance(default, float) else default
    group.add_argument(
        option.flag,
        action="append" if option.repeats else "store",
        metavar=option.metavar,
        help="* " * option.repeats + option.help + (f" (default: {shown})" if shown else ""),
    )


def _argument(check: Callable[[str], T]) -> Callable[[str], T]:
    def convert(text: str) -> T:
        try:
            return check(text)
        except (Refusal, ValueError) as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="presence-ws",
        description="A live-room presence server: exact viewer counts over WebSockets.",
        epilog="To try it: presence-ws serve --demo",
    )
    parser.add_argument("--version", action="version", version=f"presence-ws {__version__}")
    parser.set_defaults(command=lambda _: parser.print_help(), parser=parser)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    serve = commands.add_parser(
        "serve",
        help="run the server",
        usage="%(prog)s [flags]",
        description=f"Run the server. {_VARIABLES}",
    )
    serve.set_defaults(command=_serve, parser=serve)
    for name, option in OPTIONS.items():
        if name in _SECTIONS:
            section = serve.add_argument_group(_SECTIONS[name])
        _add_setting(section, option)

    token = commands.add_parser(
        "token",
        help="print a token for a user",
        description=f"Print a token signed with the first HS256 --jwt-key. {_VARIABLES}",
    )
    token.set_defaults(command=_token, parser=token)
    token.add_argument("--user", required=True, type=_argument(user_id), metavar="ID", help="who")
    token.add_argument(
        "--room",
        action="append",
        type=_argument(room_name),
        help="* a room that the token opens (default: all)",
    )
    for flag, check, metavar, what in (
        ("--room-glob", checks.room_glob, "GLOB", "rooms that the token opens"),
        ("--watch", user_id, "ID", "a user whose status it may watch"),
        ("--watch-glob", viewer_id, "GLOB", "users whose status it may watch"),
    ):
        token.add_argument(
            flag, action="append", type=_argument(check), metavar=metavar, help=f"* {what}"
        )
    token.add_argument(
        "--bypass-capacity", action="store_true", help="the user enters a full room at once"
    )
    for claim, reader in (("info", "other members"), ("profile", "only operators")):
        parse = _argument(partial(_description, claim))
        about = f"what {reader} see of the user"
        token.add_argument(f"--{claim}", type=parse, metavar="JSON", help=about)
    _add_ttl(token, 100 * _YEAR)
    for name in _TOKEN_SETTINGS:
        _add_setting(token, OPTIONS[name])

    key = commands.add_parser(
        "key",
        help="print a key for some rooms",
        description="Print a scoped key, made with the first --api-key or the one in the data "
        f"dir. It needs no server, and ends with that API key. {_VARIABLES}",
    )
    key.set_defaults(command=_key, parser=key)
    key.add_argument(
        "--room", action="append", type=_argument(room_name), help="* a room that the key opens"
    )
    key.add_argument(
        "--room-glob",
        action="append",
        type=_argument(checks.room_glob),
        metavar="GLOB",
        help="* rooms that the key opens",
    )
    key.add_argument(
        "--can",
        action="extend",
        required=True,
        type=_argument(_abilities),
        metavar="ABILITY",
        help=f"* what it may do there: {', '.join(ABILITIES)}",
    )
    _add_ttl(key, scoped_keys.LONGEST_TTL)
    for name in _KEY_SETTINGS:
        _add_setting(key, OPTIONS[name])

    check_command = commands.add_parser(
        "check", help="try a deployment from outside", description=check_flags.DESCRIPTION
    )
    check_command.set_defaults(command=_check, parser=check_command)
    check_flags.add_to(check_command, _argument)
    return parser


def _add_ttl(command: argparse.ArgumentParser, longest: float) -> None:
    command.add_argument(
        "--ttl",
        type=_argument(checks.seconds(0.001, longest)),
        default=3600,
        metavar="S",
        help="seconds until it expires (default: 3600)",
    )


def _description(claim: str, text: str) -> object:
    from presence_ws.gateway.info import info_rule, profile_rule

    try:
        value = json.loads(text)
    except ValueError:
        raise ValueError('must be JSON, such as {"name":"Ann"}') from None
    description = info_rule() if claim == "info" else profile_rule()
    if not description.whole(value):
        raise ValueError(description.rule)
    return value


def _abilities(text: str) -> list[Ability]:
    check = checks.choice(*ABILITIES)
    return [cast(Ability, check(word.strip())) for word in text.split(",")]


def _serve(arguments: argparse.Namespace) -> None:
    from presence_ws.launch.serve import serve

    serve(sources.load(vars(arguments), os.environ))


def _token(arguments: argparse.Namespace) -> None:
    from presence_ws.gateway.tokens import mint

    settings = sources.load(vars(arguments), os.environ, _TOKEN_SETTINGS)
    secret = next((key for key in settings.jwt_key if checks.PEM_START not in key), None)
    if secret is None:
        raise StartupError(
            "there is no HS256 secret to sign with; give the server's as --jwt-key or "
            "PRESENCE_JWT_KEY"
        )
    wanted = {
        "aud": settings.jwt_audience,
        "iss": settings.jwt_issuer,
        "room_globs": arguments.room_glob or (None if arguments.room else ["*"]),
        "info": arguments.info,
        "profile": arguments.profile,
        "watch": arguments.watch,
        "watch_globs": arguments.watch_glob,
        "bypass_capacity": arguments.bypass_capacity,
    }
    claims = {name: value for name, value in wanted.items() if value}
    print(mint(secret, arguments.user, arguments.room, arguments.ttl, **claims))


def _key(arguments: argparse.Namespace) -> None:
    from presence_ws.launch.resources import API_KEY_FILE, stored_api_key

    if not (arguments.room or arguments.room_glob):
        arguments.parser.error("give at least one --room or --room-glob ('*' is every room)")
    settings = sources.load(vars(arguments), os.environ, _KEY_SETTINGS)
    if not settings.api_key and not os.path.exists(settings.data_dir / API_KEY_FILE):
        raise StartupError(
            "there is no API key to sign with; give the server's as --api-key or "
            "PRESENCE_API_KEY, or its --data-dir"
        )
    api_key = settings.api_key[0] if settings.api_key else stored_api_key(settings.data_dir)
    scope = Scope.of(arguments.room or (), arguments.room_glob or (), arguments.can)
    key = scoped_keys.ScopedKey(scope, round((time.time() + arguments.ttl) * 1000))
    try:
        print(scoped_keys.sign(scoped_keys.derive_secret(api_key), key))
    except scoped_keys.ScopeTooLarge as error:
        arguments.parser.error(str(error))


def _check(arguments: argparse.Namespace) -> None:
    from presence_ws.check.run import check_deployment

    try:
        is_sound = check_deployment(check_flags.options_from(arguments, os.environ))
    except KeyboardInterrupt:
        sys.exit(130)
    if not is_sound:
        sys.exit(1)


def _stray(word: str) -> str:
    """Describe an argument that nothing took, without repeating what may be a secret."""
    if not word.startswith("--"):
        return "a value has no flag before it (repeat the flag for each value, and quote globs)"
    flag = word.partition("=")[0]
    known = [option.flag for option in OPTIONS.values() if option.flag != flag]
    close = difflib.get_close_matches(flag, known, n=1, cutoff=0.75)
    return f"unknown flag {flag}" + "".join(f" (did you mean {match}?)" for match in close)


def main(argv: Sequence[str] | None = None) -> None:
    arguments, strays = _parser().parse_known_args(argv)
    if strays:
        arguments.parser.error(_stray(strays[0]))
    try:
        arguments.command(arguments)
    except StartupError as error:
        sys.exit("presence-ws: " + " ".join(str(error).splitlines()))
