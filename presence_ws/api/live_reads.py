"""What the routes that read presence from Redis have in common."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from fastapi import Depends, Query
from pydantic import BeforeValidator

from presence_ws.api.paging import MAX_LIMIT, PageRequest, cursor_for
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Bounds
from presence_ws.core.ids import is_guest
from presence_ws.presence.listings import Selection, ViewerEntry
from presence_ws.presence.query import LiveQuery

LONGEST_WINDOW = 3600
RECENT = 300
MOST_READS = 50  # for one page of viewers

Window = Annotated[
    float, Query(ge=0, le=LONGEST_WINDOW, description="The span of `recent`, in seconds.")
]
Order = Annotated[Literal["newest", "oldest"], BeforeValidator(str.lower), Query()]


async def _current_query(node: NodeServices) -> LiveQuery:
    await node.sync.flush()
    return LiveQuery(node.sync)


CurrentQuery = Annotated[LiveQuery, Depends(_current_query)]


async def viewer_page(
    read: Callable[[Selection, int], Awaitable[list[ViewerEntry]]],
    listing: str,
    order: str,
    span: Bounds,
    page: PageRequest,
    *,
    users: bool,
) -> tuple[list[ViewerEntry], str | None]:
    """A page and the next cursor. Among very many guests, a page of users may be short."""
    name = f"{listing} {order}"
    key = page.after(name, int, int, str)
    after = ViewerEntry(*key) if key else None
    size = MAX_LIMIT + 1 if users else page.limit + 1
    rows: list[ViewerEntry] = []
    for _ in range(MOST_READS):
        found = await read(Selection(order == "newest", *span, after), size)
        rows += [row for row in found if not (users and is_guest(row.viewer))]
        if len(rows) > page.limit:
            return rows[: page.limit], cursor_for(name, *rows[page.limit - 1])
        if len(found) < size:
            return rows, None
        after = found[-1]
    return rows, cursor_for(name, *found[-1])
