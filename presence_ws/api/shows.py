"""Shows, and the first users of each."""

import contextlib
from typing import Annotated

from fastapi import Query, Response
from pydantic import BaseModel, Field

from presence_ws.api.access import operator_router
from presence_ws.api.counters import IdempotencyKey, refusals
from presence_ws.api.names import RoomPath
from presence_ws.api.paging import Page, Paging
from presence_ws.api.reports import ALSO_CSV, COMPLETE_EXAMPLE, Archived, Format, Listing
from presence_ws.api.schema import example
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Time
from presence_ws.core.errors import StoreUnavailable
from presence_ws.store import figures

router = operator_router("Shows")

ARCHIVE_TIMEOUT = 1.0

_SHOW_COLUMNS = ("id", "started_at", "ended_at", "total", "peak", "counters")
# In one page, because which counters there are decides the columns.
_SHOWS = Listing("shows", (int,), _SHOW_COLUMNS, csv_page=2**31 - 2)
_FIRST = Listing("first", (int, int), ("rank", "viewer", "at"))
_EXAMPLE = {
    "id": "1777636800000",
    "started_at": "2026-05-01T12:00:00.000Z",
    "ended_at": None,
    "total": 5678,
    "peak": 2000,
    "counters": {"likes": 90},
}


class Show(BaseModel):
    model_config = example(**_EXAMPLE)

    id: str
    started_at: Time
    ended_at: Time | None = Field(description="When the next began.")
    total: int = Field(description="Distinct viewers. An estimate above 1,000.")
    peak: int
    counters: dict[str, int]


class ShowPage(Archived, Page[Show]):
    model_config = example(items=[_EXAMPLE], next=None, **COMPLETE_EXAMPLE)


class Place(BaseModel):
    rank: int = Field(description="From 1. An erased user leaves a gap.")
    viewer: str
    at: Time = Field(description="When they arrived, which may be before the show began.")


class PlacePage(Archived, Page[Place]):
    model_config = example(
        items=[{"rank": 1, "viewer": "42", "at": "2026-05-01T12:00:00.000Z"}],
        next=None,
        **COMPLETE_EXAMPLE,
    )


@router.get("/v1/rooms/{room}/shows", response_model=ShowPage, responses=ALSO_CSV)
async def list_shows(
    node: NodeServices, room: RoomPath, page: Paging, format: Format = "json"
) -> Response:
    """A room's shows, the newest first."""
    return await _SHOWS.answer(node, page, format, name=room)


@router.post("/v1/rooms/{room}/shows")
async def start_show(node: NodeServices, room: RoomPath, key: IdempotencyKey = None) -> Show:
    """End the current show and start the next. Those present count in it, in order of arrival."""
    await node.sync.flush()
    with refusals():
        show, at_start = await figures.start_show(node.store, room, key)
    # The show has begun either way. This only spares the list of shows an archive interval.
    with contextlib.suppress(StoreUnavailable):
        await node.history.archive(room, ARCHIVE_TIMEOUT)
    started_at = node.store.calendar.format(show)
    return Show(id=str(show), started_at=started_at, ended_at=None, **at_start._asdict())


@router.get("/v1/rooms/{room}/first", response_model=PlacePage, responses=ALSO_CSV)
async def list_first_users(
    node: NodeServices,
    room: RoomPath,
    page: Paging,
    show: Annotated[
        str | None, Query(pattern="^[0-9]{1,18}$", description="An id. By default the current.")
    ] = None,
    format: Format = "json",
) -> Response:
    """The first 1,000 users of a show. Guests take no place."""
    return await _FIRST.answer(node, page, format, name=room, show=int(show) if show else None)
