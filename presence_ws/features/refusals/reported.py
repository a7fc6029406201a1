"""Notes the viewers who are refused in a backend's list of heartbeats."""

from collections.abc import Awaitable, Callable

from presence_ws.gateway.refusal_notes import Case, RefusalNotes

TakeHeartbeats = Callable[[str, list[str], int], Awaitable[dict[str, str]]]

_CAUSES = {
    "banned": "they are banned",
    "room_full": "the room is full",
    "store_unavailable": "Redis is full, or cannot tell just now whether the room has a free seat",
    "node_full": "this node has all the reported viewers that it can hold",
}


async def take_and_note(
    take: TakeHeartbeats, notes: RefusalNotes, room: str, viewers: list[str], ttl: int
) -> dict[str, str]:
    """`take` has counted its refusals."""
    codes = await take(room, viewers, ttl)
    details = {
        code: f"reported by a backend: {_CAUSES.get(code, code)}" for code in {*codes.values()}
    }
    for viewer, code in codes.items():
        notes.keep(Case(code, details[code], room, viewer, True))
    return codes
