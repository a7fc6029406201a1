"""Argument types that the commands share."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable, Collection


def count(text: str) -> int:
    value = int(text)
    if value < 1:
        raise ArgumentTypeError(f"must be 1 or more, not {text}")
    return value


def port(text: str) -> int:
    value = int(text)
    if not 0 < value < 65_536:
        raise ArgumentTypeError(f"must be from 1 to 65535, not {text}")
    return value


def amount(text: str) -> float:
    value = float(text)
    if not 0 <= value < math.inf:
        raise ArgumentTypeError(f"must be a number from 0 up, not {text}")
    return value


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    """A comma-separated pick from `choices`, returned in their order."""

    def pick(text: str) -> list[str]:
        names = {name.strip().lower() for name in text.split(",")} - {"", "none"}
        if unknown := names.difference(choices):
            raise ArgumentTypeError(
                f"unknown: {', '.join(sorted(unknown))} (choose from {', '.join(choices)}, none)"
            )
        return [name for name in choices if name in names]

    return pick
