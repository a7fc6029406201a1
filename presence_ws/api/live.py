"""What the routes that read presence from Redis have in common."""

from typing import Annotated, Literal

from fastapi import Depends, Query
from pydantic import BeforeValidator

from presence_ws.api.paging import PageRequest, cursor_for
from presence_ws.api.services import Node
from presence_ws.api.times import Bounds
from presence_ws.store.listings import Selection, Sighting
from presence_ws.store.reading import Reading

LONGEST_WINDOW = 3600
RECENT = 300

Window = Annotated[
    float, Query(ge=0, le=LONGEST_WINDOW, description="The span of `recent`, in seconds.")
]
Order = Annotated[Literal["newest", "oldest"], BeforeValidator(str.lower), Query()]


async def _reading(node: Node) -> Reading:
    await node.sync.flush()
    return Reading(node.sync)


Fresh = Annotated[Reading, Depends(_reading)]


def select(listing: str, order: str, span: Bounds, page: PageRequest) -> Selection:
    after = page.after(f"{listing} {order}", int, int, int)
    return Selection(order == "newest", *span, Sighting(*after) if after else None)


def next_cursor(listing: str, order: str, rows: list[Sighting], limit: int) -> str | None:
    """`rows` holds one more than the page if there is more."""
    return cursor_for(f"{listing} {order}", *rows[limit - 1][:3]) if len(rows) > limit else None
