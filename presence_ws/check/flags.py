"""The command line of `presence-ws check`. Every command imports this, so it loads no client."""

import argparse
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any

from presence_ws.check.urls import BaseUrl, base_url
from presence_ws.core.errors import StartupError
from presence_ws.core.ids import room_name
from presence_ws.settings import checks, sources

DESCRIPTION = (
    "Try a deployment from outside, as a viewer and with a key, without being counted. It prints "
    "a line for each check and a remedy for each fault, and exits with 1 if there is a fault."
)
TOKEN_VARIABLE = "PRESENCE_CHECK_TOKEN"
_KEY_SETTINGS = ("read_key", "api_key")

_Check = Callable[[str], Any]


@dataclass(frozen=True)
class CheckOptions:
    url: BaseUrl
    admin_url: BaseUrl | None
    key: str | None = field(repr=False)
    token: str | None = field(repr=False)
    room: str | None
    origins: list[str]
    my_address: str | None
    ca_file: str | None
    timeout: float


def add_to(parser: argparse.ArgumentParser, as_type: Callable[[_Check], _Check]) -> None:
    """`as_type` makes an argparse type of a check."""

    def add(name: str, check: _Check, metavar: str, help: str, **more: Any) -> None:
        parser.add_argument(name, type=as_type(check), metavar=metavar, help=help, **more)

    add("url", base_url, "URL", "where viewers connect, such as https://presence.example.com")
    add("--admin-url", base_url, "URL", "where the operator's routes are (default: URL)")
    add("--api-key", _key, "KEY", "an API or read key; or set PRESENCE_API_KEY, or its _FILE")
    add("--read-key", _key, "KEY", "the same, and used first; or set PRESENCE_READ_KEY")
    add("--origin", _origins, "ORIGIN", "a site whose pages must get in; repeats", action="extend")
    add("--token", _token, "JWT", f"a user's, where guests are refused; or set {TOKEN_VARIABLE}")
    add("--room", room_name, "ROOM", "a room that the guest or the token may enter")
    add("--ca-file", str, "FILE", "a private authority's certificate, to trust beside the system's")
    add("--my-address", _address, "ADDRESS", "this machine's outside address, if it is behind NAT")
    add("--timeout", checks.seconds(0.01, 600), "S", "for each request (default: 10)", default=10)


def options_from(arguments: argparse.Namespace, environment: Mapping[str, str]) -> CheckOptions:
    token = arguments.token
    if token is None and (text := environment.get(TOKEN_VARIABLE, "").strip()):
        try:
            token = _token(text)
        except ValueError as error:
            raise StartupError(f"{TOKEN_VARIABLE} {error}") from None
    return CheckOptions(
        arguments.url,
        arguments.admin_url,
        arguments.read_key or arguments.api_key or _key_from(environment),
        token,
        arguments.room,
        arguments.origin or [],
        arguments.my_address,
        arguments.ca_file,
        arguments.timeout,
    )


def _key_from(environment: Mapping[str, str]) -> str | None:
    """Read as the server reads it, so that the server's own variables work here."""
    settings = sources.load({}, environment, _KEY_SETTINGS)
    return next(iter((*settings.read_key, *settings.api_key)), None)


def _key(text: str) -> str:
    # The server says what else is wrong with it.
    if re.fullmatch(r"[!-~]+", key := text.strip()):
        return key
    raise ValueError("must be ASCII characters with no space")


def _token(text: str) -> str:
    if not re.fullmatch(r"[\w-]+\.[\w-]+\.[\w-]*", token := text.strip(), re.ASCII):
        raise ValueError("must be a JWT, such as `presence-ws token` prints")
    return token


def _origins(text: str) -> list[str]:
    if "*" in text:
        raise ValueError("must be one site, such as https://www.example.com, and not a pattern")
    try:
        return [checks.origin(each) for each in text.strip(", ").split(",")]
    except ValueError:
        # The server's own complaint suggests a pattern.
        raise ValueError(
            "must be a page's scheme and host with no path, such as https://www.example.com"
        ) from None


def _address(text: str) -> str:
    try:
        return str(ip_address(text.strip()))
    except ValueError:
        raise ValueError("must be an IPv4 or IPv6 address") from None
