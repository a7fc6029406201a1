"""Options that narrow a list: to one show, to users, or to some rooms."""

from typing import Annotated, Literal

from fastapi import Depends, Path, Query

from presence_ws.api.names import RoomPath
from presence_ws.api.reports import Listing
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Bounds, Span
from presence_ws.core.ids import MAX_NAME_BYTES

_SHOW_ID = "^([0-9]{1,18}|current)$"
_SPAN = Listing("show_span")

ShowPath = Annotated[
    str, Path(alias="id", pattern=_SHOW_ID, description="Or `current`.", examples=["current"])
]
ShowQuery = Annotated[str | None, Query(pattern=_SHOW_ID, description="An id, or `current`.")]
OnlyUsers = Annotated[bool, Query(description="Leave guests out.")]
NamePart = Annotated[
    str, Query(max_length=MAX_NAME_BYTES, description="Part of a name, in any letter case.")
]


def chosen_show(text: str) -> int | Literal["current"]:
    return "current" if text == "current" else int(text)


async def _room_span(
    node: NodeServices, room: RoomPath, span: Span, show: ShowQuery = None
) -> Bounds:
    """With `show`, what `since` and `until` leave of that show's time."""
    if show is None:
        return span
    edges = (await _SPAN.report(node, {"name": room, "show": chosen_show(show)})).body
    since = max(edges["since"], span.since or 0)
    ends = [end for end in (edges["until"], span.until) if end is not None]
    return Bounds(since, max(since, min(ends)) if ends else None)


RoomSpan = Annotated[Bounds, Depends(_room_span)]
