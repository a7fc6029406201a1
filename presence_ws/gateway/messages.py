"""The JSON that viewers receive and send, as far as it is no one feature's."""

from collections.abc import Iterable, Sequence

import orjson

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import room_name
from presence_ws.transport.frames import text_frame

Fields = dict[str, object]


class BadMessage(Exception):
    """The sender is told why, and keeps its socket."""


def json_to_keep(value: object) -> bytes:
    """A copy of the right size: orjson's own result takes 4 KB, however short it is."""
    return memoryview(orjson.dumps(value)).tobytes()


def hello_message(viewer: str, interval: float) -> bytes:
    return orjson.dumps({"type": "hello", "viewer": viewer, "interval": shortest(interval)})


def expiring_message(seconds: int) -> bytes:
    return orjson.dumps({"type": "token_expiring", "expires_in": seconds})


def shortest(number: float) -> float:
    return int(number) if number == int(number) else number


def error_message(code: str, message: str, details: dict[str, object] | None = None) -> bytes:
    return orjson.dumps({"type": "error", "code": code, "message": message, **(details or {})})


def error_frame(error: Refusal | BadMessage, subject: Fields) -> bytes:
    """An error after which the socket stays open. `OpenPage.noted_error` also notes a refusal."""
    if isinstance(error, BadMessage):
        return text_frame(error_message("bad_message", str(error), subject))
    details = error.subject | subject
    if error.retry_after:
        details["retry_after"] = error.retry_after
    return text_frame(error_message(error.code, error.message, details))


def items_message(head: bytes, items: Iterable[bytes], stale: bool) -> bytes:
    """Items come encoded, since many messages share each one."""
    return b'{%b,"items":[%b]%b}' % (head, b",".join(items), b',"stale":true' if stale else b"")


def compact_object(value: object, max_bytes: int) -> str | None:
    """A user's JSON object, with no spaces. None if it is something else, or too large."""
    try:
        encoded = orjson.dumps(value)
    except orjson.JSONEncodeError:  # nested too deeply
        return None
    return encoded.decode() if isinstance(value, dict) and len(encoded) <= max_bytes else None


def parse_object(data: bytes | str) -> Fields:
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


def room_in(fields: Fields) -> str:
    return room_name(text_in(fields, "room"))


def text_in(fields: Fields, name: str) -> str:
    value = fields.get(name)
    if not isinstance(value, str):
        raise BadMessage(f"{name} must be a string")
    return value


def switch_in(fields: Fields, name: str) -> bool:
    value = fields.get(name)
    # 1 and 0 pass too, as in a query.
    if value not in (None, True, False):
        raise BadMessage(f"{name} must be true or false")
    return bool(value)


def number_in(fields: Fields, name: str, most: int, default: int) -> int:
    value = fields.get(name)
    if value is None:
        return default
    if type(value) is not int or not 0 <= value <= most:
        raise BadMessage(f"{name} must be an integer from 1 to {most}, or 0 for none")
    return value
