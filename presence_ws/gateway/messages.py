"""The JSON that viewers receive and send."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import orjson

from presence_ws.features.counts.topics import RoomState

MAX_ADD = 100
FIGURES = ("count", "recent", "total")


class Add(NamedTuple):
    counter: str
    by: int


class BadMessage(Exception):
    """The sender is told why, and keeps its socket."""


def json_to_keep(value: object) -> bytes:
    """A copy of the right size: orjson's own result takes 4 KB, however short it is."""
    return memoryview(orjson.dumps(value)).tobytes()


def figure_of(state: RoomState, name: str) -> int:
    """One of FIGURES, or a counter."""
    figures = state.figures
    match name:
        case "count":
            return figures.viewers
        case "recent":
            return figures.recent
        case "total":
            return max(figures.total, figures.viewers)
    return figures.counters.get(name, 0)


def shown_figures(state: RoomState) -> dict[str, int]:
    """FIGURES, or what stands in their place."""
    if state.hidden:
        return {"hidden": True}
    figures = state.figures
    return {"count": figures.viewers, "recent": figures.recent, "total": figure_of(state, "total")}


def count_message(state: RoomState, counters: Sequence[str], interval: float) -> bytes:
    room, figures, stale, _ = state
    message = {
        "type": "count",
        "room": room,
        **shown_figures(state),
        "counters": {name: figures.counters.get(name, 0) for name in counters},
        "interval": _shortest(interval),
    }
    if stale:
        message["stale"] = True
    return orjson.dumps(message)


def hello_message(viewer: str, interval: float) -> bytes:
    return orjson.dumps({"type": "hello", "viewer": viewer, "interval": _shortest(interval)})


def expiring_message(seconds: int) -> bytes:
    return orjson.dumps({"type": "token_expiring", "expires_in": seconds})


def _shortest(number: float) -> float:
    return int(number) if number == int(number) else number


def error_message(code: str, message: str, details: dict[str, object] | None = None) -> bytes:
    return orjson.dumps({"type": "error", "code": code, "message": message, **(details or {})})


def compact_object(value: object, max_bytes: int) -> str | None:
    """A user's JSON object, with no spaces. None if it is something else, or too large."""
    try:
        encoded = orjson.dumps(value)
    except orjson.JSONEncodeError:  # nested too deeply
        return None
    return encoded.decode() if isinstance(value, dict) and len(encoded) <= max_bytes else None


def parse_object(data: bytes | str) -> dict[str, object]:
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise BadMessage(f"not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadMessage("expected a JSON object")
    return value


def parse_status(value: object, allowed: Sequence[str] = ("online", "away")) -> str:
    for status in allowed:
        if isinstance(value, str) and value.lower() == status:
            return status
    raise BadMessage(f"status must be one of: {', '.join(allowed)}")


def parse_add(counter: object, by: object, counters: Collection[str]) -> Add:
    if not isinstance(counter, str) or counter not in counters:
        allowed = ", ".join(counters) or "there are none"
        raise BadMessage(f"counter must be one that viewers may add to ({allowed})")
    if type(by) is not int or not 1 <= by <= MAX_ADD:
        raise BadMessage(f"by must be an integer from 1 to {MAX_ADD}")
    return Add(counter, by)
