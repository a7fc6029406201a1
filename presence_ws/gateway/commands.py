"""What a viewer may ask of an open socket, parsed from JSON. Nothing here is authorised yet."""

from collections.abc import Collection
from typing import NamedTuple

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import room_name
from presence_ws.features.lobbies.leaders import LONGEST_RANKING
from presence_ws.features.members.pages import MAX_WINDOW
from presence_ws.features.members.pushes import state_text
from presence_ws.gateway.messages import Add, BadMessage, parse_add, parse_object, parse_status

# Of one socket.
MAX_ROOMS = 100
MAX_WATCHED_ROOMS = 200
MAX_RANKINGS = 10
MAX_WATCHED_VIEWERS = 1000

Fields = dict[str, object]

# Each type of message on a shared socket, and the field that an error about it repeats.
_SUBJECTS = {
    "join": "room",
    "leave": "room",
    "add": "room",
    "state": "room",
    "status": None,
    "watch_rooms": None,
    "watch_top": "glob",
    "watch_viewers": None,
    "token": None,
}


class SetStatus(NamedTuple):
    status: str


class SetState(NamedTuple):
    state: str  # as JSON


class JoinRoom(NamedTuple):
    room: str
    observe: bool
    resume: bool
    every: float
    coarse: str | None
    members: int


class LeaveRoom(NamedTuple):
    room: str


class InRoom(NamedTuple):
    room: str
    action: Add | SetState


class WatchRooms(NamedTuple):
    names: list[str]  # unchecked: a bad one does not refuse the others


class WatchViewers(NamedTuple):
    names: list[str]  # likewise


class WatchTop(NamedTuple):
    glob: str
    limit: int


class RenewToken(NamedTuple):
    token: str


WatchCommand = WatchRooms | WatchViewers | WatchTop
RoomCommand = SetStatus | Add | SetState | RenewToken
Command = JoinRoom | LeaveRoom | InRoom | SetStatus | WatchCommand | RenewToken


class Received(NamedTuple):
    """A message on a shared socket."""

    command: Command | BadMessage | Refusal  # an error is reported in its turn too
    subject: Fields  # what an error about it says
    size: int


def parse_fields(message: str | bytes) -> Fields:
    if not isinstance(message, str):
        raise BadMessage("messages are JSON text, not binary")
    return parse_object(message)


def parse_room_command(fields: Fields, counters: Collection[str]) -> RoomCommand:
    """A message on a room's own socket."""
    match fields.get("type"):
        case "status":
            return SetStatus(parse_status(fields.get("status")))
        case "add" | "state":
            return _action(fields, counters)
        case "token":
            return RenewToken(_text(fields, "token"))
    raise BadMessage("type must be one of: status, add, state, token")


def parse_received(message: str | bytes, counters: Collection[str]) -> Received:
    subject: Fields = {}
    try:
        fields = parse_fields(message)
        subject = _subject_of(fields)
        return Received(_command(fields, counters), subject, len(message))
    except (BadMessage, Refusal) as error:
        return Received(error.with_traceback(None), subject, len(message))


def _command(fields: Fields, counters: Collection[str]) -> Command:
    match fields.get("type"):
        case "join":
            return _join(fields)
        case "leave":
            return LeaveRoom(_room(fields))
        case "add" | "state":
            return InRoom(_room(fields), _action(fields, counters))
        case "status":
            return SetStatus(parse_status(fields.get("status")))
        case "watch_rooms":
            return WatchRooms(_names(fields, "rooms"))
        case "watch_viewers":
            return WatchViewers(_names(fields, "viewers"))
        case "watch_top":
            limit = _number(fields, "limit", LONGEST_RANKING, default=LONGEST_RANKING)
            return WatchTop(_text(fields, "glob"), limit)
        case "token":
            return RenewToken(_text(fields, "token"))
    raise BadMessage(f"type must be one of: {', '.join(_SUBJECTS)}")


def _subject_of(fields: Fields) -> Fields:
    """What an error says of the message that caused it, so that the sender can tell which."""
    kind = fields.get("type")
    if not isinstance(kind, str) or kind not in _SUBJECTS:
        return {}
    name = _SUBJECTS[kind]
    if name and isinstance(fields.get(name), str):
        return {"request": kind, name: fields[name]}
    return {"request": kind}


def _action(fields: Fields, counters: Collection[str]) -> Add | SetState:
    if fields["type"] == "add":
        return parse_add(fields.get("counter"), fields.get("by", 1), counters)
    if "state" not in fields:
        raise BadMessage("state is missing; null clears it")
    return SetState(state_text(fields["state"]))


def _join(fields: Fields) -> JoinRoom:
    """An option that is null is not asked for."""
    room, every = _room(fields), fields.get("every")
    if every is None:
        every = 0
    if isinstance(every, bool) or not isinstance(every, int | float) or every < 0:
        raise BadMessage("every must be a number of seconds, such as 5")
    return JoinRoom(
        room,
        _switch(fields, "observe"),
        _switch(fields, "resume"),
        every,
        None if fields.get("coarse") is None else _text(fields, "coarse").lower(),
        _number(fields, "members", MAX_WINDOW, default=0),
    )


def _room(fields: Fields) -> str:
    return room_name(_text(fields, "room"))


def _text(fields: Fields, name: str) -> str:
    value = fields.get(name)
    if not isinstance(value, str):
        raise BadMessage(f"{name} must be a string")
    return value


def _switch(fields: Fields, name: str) -> bool:
    value = fields.get(name)
    # 1 and 0 pass too, as in a query.
    if value not in (None, True, False):
        raise BadMessage(f"{name} must be true or false")
    return bool(value)


def _number(fields: Fields, name: str, most: int, default: int) -> int:
    value = fields.get(name)
    if value is None:
        return default
    if type(value) is not int or not 0 <= value <= most:
        raise BadMessage(f"{name} must be an integer from 1 to {most}, or 0 for none")
    return value


def _names(fields: Fields, name: str) -> list[str]:
    values = fields.get(name)
    if not isinstance(values, list) or not set(map(type, values)) <= {str, int}:
        raise BadMessage(f"{name} must be a list of strings")
    return list(dict.fromkeys(map(str, values)))
