"""The `members` message to viewers, and their `state`."""

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from presence_ws.core.days import format_time
from presence_ws.core.errors import Refusal
from presence_ws.features.members.holding import Memberships
from presence_ws.features.members.windows import Member, MemberPage
from presence_ws.gateway.auth import Authorizer
from presence_ws.gateway.message_types import MessageType, OpenPage
from presence_ws.gateway.messages import BadMessage, Fields, compact_object, json_to_keep, room_in

MAX_STATE = 256


def encode_member(member: Member, timezone: str) -> orjson.Fragment:
    item = {
        "viewer": member.viewer,
        "info": orjson.Fragment(member.info or "null"),
        "state": orjson.Fragment(member.state or "null"),
        "status": member.status,
        "since": format_time(member.since // 1000, timezone),
    }
    return orjson.Fragment(json_to_keep(item))


def members_message(
    room: str, page: MemberPage, items: Sequence[orjson.Fragment], hidden: bool, **extra: object
) -> bytes:
    # A page must know whether the window is whole, to tell who left from who slid out of it.
    size = {"hidden": True, "more": page.has_more} if hidden else {"users": page.users}
    message = {"type": "members", "room": room, **size, "items": items, **extra}
    if page.stale:
        message["stale"] = True
    return orjson.dumps(message)


class SetState(NamedTuple):
    room: str
    state: str  # as JSON
    age: float  # seconds since the page set it


def parse_state(room: str, fields: Fields) -> SetState:
    if "state" not in fields:
        raise BadMessage("state is missing; null clears it")
    text = "null" if fields["state"] is None else compact_object(fields["state"], MAX_STATE)
    if text is None:
        raise BadMessage(f"state must be a JSON object of up to {MAX_STATE} bytes, or null")
    age = fields.get("age") or 0
    if isinstance(age, bool) or not isinstance(age, int | float) or age < 0:
        raise BadMessage("age must be the number of seconds since the state was set")
    return SetState(room, text, age)


def no_member() -> Refusal:
    reason = "only a member has a state, and guests and observers are not members"
    return Refusal("members_forbidden", reason)


def state_type(memberships: Memberships, authorizer: Authorizer) -> MessageType[OpenPage, SetState]:
    def handle(page: OpenPage, command: SetState) -> None:
        connection = page.joined(command.room).connection
        authorizer.authorize_members(command.room)
        if not (connection and memberships.set_state(connection, command.state, command.age)):
            raise no_member()

    return MessageType(
        "state", lambda fields: parse_state(room_in(fields), fields), handle, ("room",)
    )
