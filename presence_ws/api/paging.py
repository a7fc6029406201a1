"""Lists come a page at a time. A cursor is the sort key of the last item, made opaque."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

import orjson
from fastapi import Depends, Query
from pydantic import BaseModel, Field

from presence_ws.api.problems import bad_query

Item = TypeVar("Item")
MAX_LIMIT = 1000


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The `cursor` of the next page, or null at the end.")


# As a field of a page.
Total = Annotated[
    int | None,
    Field(exclude_if=lambda total: total is None, description="Of all pages. On the first only."),
]


@dataclass
class PageRequest:
    limit: int
    cursor: str | None

    def after(self, listing: str, *types: type[int] | type[str]) -> tuple[Any, ...] | None:
        """The sort key in the cursor, which this same listing must have made."""
        if not self.cursor:
            return None
        try:
            parts = orjson.loads(base64.urlsafe_b64decode(self.cursor + "=="))
        except ValueError:
            parts = None
        match parts:
            case [maker, *key] if maker == listing and _fits(key, types):
                return tuple(key)
        raise bad_query("cursor", "pass the `next` of the page before, with the same options")


def _fits(key: Sequence[Any], types: Sequence[type]) -> bool:
    return list(map(type, key)) == list(types) and all(
        abs(part) < 2**63 if isinstance(part, int) else "\0" not in part for part in key
    )


def cursor_for(listing: str, *key: int | str) -> str:
    return base64.urlsafe_b64encode(orjson.dumps([listing, *key])).rstrip(b"=").decode()


async def _page_request(
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = 100,
    cursor: Annotated[
        str | None, Query(max_length=2000, description="The `next` of the page before.")
    ] = None,
) -> PageRequest:
    return PageRequest(limit, cursor)


Paging = Annotated[PageRequest, Depends(_page_request)]
