"""Rooms and viewers as parameters and body fields, in normal form by the time a route sees them."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Path
from pydantic import BeforeValidator, WithJsonSchema
from pydantic_core import PydanticCustomError

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import MAX_NAME_BYTES, decode_segment, room_name, viewer_id

_NAME = {"type": "string", "minLength": 1, "maxLength": MAX_NAME_BYTES}
_ENCODING = "The URL has it percent-encoded as one segment, which generated clients do for you."
# Browsers and proxies resolve the segments `.` and `..`, even percent-encoded. No name holds a DEL.
_ESCAPED_DOTS = {".\x7f": ".", "..\x7f": ".."}


def decode_path_name(segment: str) -> str:
    name = decode_segment(segment)
    return _ESCAPED_DOTS.get(name, name)


def _checked(normal_form: Callable[[Any], str]) -> BeforeValidator:
    """Hands a refusal to pydantic, which knows the name of the field."""

    def check(value: Any) -> str:
        try:
            return normal_form(value)
        except Refusal as refusal:
            raise PydanticCustomError(refusal.code, refusal.message) from None

    return BeforeValidator(check)


def _room(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise Refusal("bad_room", "a room name is a string")
    return room_name(str(value))


Room = Annotated[str, _checked(_room), WithJsonSchema(_NAME)]
Viewer = Annotated[str, _checked(viewer_id), WithJsonSchema(_NAME)]
JsonViewer = Annotated[
    str, _checked(viewer_id), WithJsonSchema({"anyOf": [_NAME, {"type": "integer"}]})
]

RoomPath = Annotated[
    str,
    Path(description=f"The room's name. {_ENCODING}", examples=["lobby"]),
    _checked(lambda segment: room_name(decode_segment(segment))),
]
ViewerPath = Annotated[
    str,
    Path(description=f"A user's id or `guest:ID`. {_ENCODING}", examples=["42"]),
    _checked(lambda segment: viewer_id(decode_path_name(segment))),
]
