"""What the routes that read presence from Redis have in common."""

from typing import Annotated, Literal

from fastapi import Depends, Query
from pydantic import BeforeValidator

from presence_ws.api.paging import PageRequest, cursor_for
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Bounds
from presence_ws.store.listings import Selection, ViewerEntry
from presence_ws.store.query import LiveQuery

LONGEST_WINDOW = 3600
RECENT = 300

Window = Annotated[
    float, Query(ge=0, le=LONGEST_WINDOW, description="The span of `recent`, in seconds.")
]
Order = Annotated[Literal["newest", "oldest"], BeforeValidator(str.lower), Query()]


async def _current_query(node: NodeServices) -> LiveQuery:
    await node.sync.flush()
    return LiveQuery(node.sync)


CurrentQuery = Annotated[LiveQuery, Depends(_current_query)]


def select(listing: str, order: str, span: Bounds, page: PageRequest) -> Selection:
    after = page.after(f"{listing} {order}", int, int, int)
    return Selection(order == "newest", *span, ViewerEntry(*after) if after else None)


def next_cursor(listing: str, order: str, rows: list[ViewerEntry], limit: int) -> str | None:
    """`rows` holds one more than the page if there is more."""
    return cursor_for(f"{listing} {order}", *rows[limit - 1][:3]) if len(rows) > limit else None
