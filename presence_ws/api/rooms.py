"""Rooms, and who is in them."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field

from presence_ws.api.access import operator_router
from presence_ws.api.live import RECENT, CurrentQuery, Order, Window, next_cursor, select
from presence_ws.api.names import Room, RoomPath, Viewer
from presence_ws.api.paging import MAX_LIMIT, Page, Paging, cursor_for
from presence_ws.api.schema import Live, example
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Span, Time, format_time
from presence_ws.store.figures import room_figures
from presence_ws.store.listings import RoomRank, busiest_rooms, room_viewer, room_viewers
from presence_ws.store.live import room_counts, room_viewer_counts

router = operator_router("Rooms")


class RoomCount(BaseModel):
    room: str
    count: int


class RoomPage(Page[RoomCount], Live):
    model_config = example(items=[{"room": "lobby", "count": 1234}], next=None)


class RoomFigures(Live):
    model_config = example(
        room="lobby",
        count=1234,
        recent=1300,
        connections=1410,
        total=5678,
        peak=2000,
        counters={"likes": 90},
    )

    room: str
    count: int = Field(description="Distinct viewers now, away ones too.")
    recent: int = Field(description="Distinct viewers present at any time in the window.")
    connections: int = Field(description="Counted sockets.")
    total: int = Field(description="Distinct viewers of this show. An estimate above 1,000.")
    peak: int = Field(description="The highest `count` of this show.")
    counters: dict[str, int]


class Arrival(BaseModel):
    viewer: str
    since: Time


class ArrivalPage(Page[Arrival], Live):
    model_config = example(items=[{"viewer": "42", "since": "2026-05-01T12:00:00.000Z"}], next=None)


@router.get("/v1/rooms")
async def list_rooms(
    query: CurrentQuery,
    page: Paging,
    room: Annotated[
        list[Room] | None,
        Query(max_length=MAX_LIMIT, description="Only these rooms, empty ones too. Repeats."),
    ] = None,
) -> RoomPage:
    """Rooms with somebody in them, busiest first and then by name."""
    key = page.after("rooms", int, str)
    after = RoomRank(*key) if key else None
    if room:
        counts = await room_counts(query, room)
        ranks = sorted(RoomRank(-count, name) for name, count in counts.items())
        rows = [rank for rank in ranks if after is None or rank > after]
    else:
        rows = await busiest_rooms(query, after, page.limit + 1)
    # A room whose count fell while the page was being read may have been met twice.
    counts = {name: -minus_count for minus_count, name in rows[: page.limit]}
    return RoomPage(
        items=[RoomCount(room=name, count=count) for name, count in counts.items()],
        next=cursor_for("rooms", *rows[page.limit - 1]) if len(rows) > page.limit else None,
        stale=query.stale,
    )


@router.get("/v1/rooms/{room}")
async def read_room(
    node: NodeServices, query: CurrentQuery, room: RoomPath, window: Window = RECENT
) -> RoomFigures:
    """A room's figures now. One that nobody has entered is all zeros."""
    counts = await room_viewer_counts(query, room, round(window * 1000))
    total, peak, counters = await room_figures(node.store, room)
    shown = node.settings.counter + node.settings.public_counter
    return RoomFigures(
        room=room,
        count=counts.viewers,
        recent=counts.recent,
        connections=counts.connections,
        total=max(total, counts.viewers),
        peak=max(peak, counts.viewers),
        counters=dict.fromkeys(shown, 0) | counters,
        stale=query.stale,
    )


@router.get("/v1/rooms/{room}/viewers")
async def list_room_viewers(
    node: NodeServices,
    query: CurrentQuery,
    room: RoomPath,
    span: Span,
    page: Paging,
    order: Order = "newest",
    viewer: Annotated[Viewer | None, Query(description="Only the viewer with this id.")] = None,
) -> ArrivalPage:
    """Who is in a room, by time of arrival. `since` and `until` filter on that time."""
    selection = select("room", order, span, page)
    if viewer:
        rows = await room_viewer(query, room, selection, viewer)
    else:
        rows = await room_viewers(query, room, selection, page.limit + 1)
    return ArrivalPage(
        items=[
            Arrival(viewer=row.viewer, since=format_time(row.stamp // 1000, node.settings.timezone))
            for row in rows[: page.limit]
        ],
        next=next_cursor("room", order, rows, page.limit),
        stale=query.stale,
    )
