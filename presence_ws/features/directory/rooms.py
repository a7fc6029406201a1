"""Rooms, and who is in them."""

from collections.abc import Iterable
from operator import not_
from typing import Annotated, Any

import orjson
from fastapi import Query
from pydantic import BaseModel, Field

from presence_ws.api.access import CurrentCaller, operator_router, require_room, scoped
from presence_ws.api.filters import NamePart, OnlyUsers
from presence_ws.api.live_reads import RECENT, CurrentQuery, Order, Window, viewer_page
from presence_ws.api.models import Live, ViewerProfile, example
from presence_ws.api.names import Room, RoomPath, Viewer
from presence_ws.api.paging import MAX_LIMIT, Page, Paging, Total, cursor_for
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Span, Time, format_time
from presence_ws.core.policies import NO_POLICY
from presence_ws.features.members.store import infos
from presence_ws.features.policies.store import read_line
from presence_ws.features.profiles.reading import profiles_for
from presence_ws.keys.room_filter import RoomFilter
from presence_ws.presence.figures import current_show
from presence_ws.presence.listings import (
    RoomRank,
    Selection,
    ViewerEntry,
    busiest_rooms,
    matching_rooms,
    room_viewer,
    room_viewers,
)
from presence_ws.presence.live import room_counts, room_viewer_counts, site_counts
from presence_ws.presence.query import LiveQuery

router = operator_router("Rooms")


class RoomCount(BaseModel):
    room: str
    count: int
    capacity: int | None = Field(
        default=None,
        exclude_if=lambda capacity: capacity is None,
        description="Present if the room's policy has one.",
    )


class RoomPage(Page[RoomCount], Live):
    model_config = example(items=[{"room": "lobby", "count": 1234}], total=1, next=None)

    total: Total = None


class RoomFigures(Live):
    model_config = example(
        room="lobby",
        count=1234,
        recent=1300,
        connections=1410,
        waiting=0,
        total=5678,
        peak=2000,
        counters={"likes": 90},
    )

    room: str
    count: int = Field(description="Distinct viewers now, away ones too.")
    recent: int = Field(description="Distinct viewers present at any time in the window.")
    connections: int = Field(description="Counted sockets.")
    waiting: int = Field(description="Viewers in the room's line, who are in no other figure.")
    total: int = Field(description="Distinct viewers of this show. An estimate above 1,000.")
    peak: int = Field(description="The highest `count` of this show.")
    counters: dict[str, int]
    off_air: bool = Field(
        default=False,
        exclude_if=not_,
        description="Present from a show's end to the next start. The figures are of that time.",
    )


class Arrival(BaseModel):
    viewer: str
    since: Time
    profile: ViewerProfile = None
    info: dict[str, Any] | None = Field(
        default=None,
        exclude_if=lambda info: info is None,
        description="From the user's token. Present only in a `--members-room`.",
    )


class ArrivalPage(Page[Arrival], Live):
    model_config = example(items=[{"viewer": "42", "since": "2026-05-01T12:00:00.000Z"}], next=None)


async def _named_rooms(query: LiveQuery, names: Iterable[str]) -> list[RoomRank]:
    counts = await room_counts(query, names)
    return sorted(RoomRank(-count, name) for name, count in counts.items())


async def _occupied_rooms(
    query: LiveQuery, wanted: RoomFilter, after: RoomRank | None, limit: int
) -> tuple[list[RoomRank], int]:
    """At least `limit` if there are so many, and for a first page how many there are in all."""
    if wanted.keeps_all:
        rows = await busiest_rooms(query, after, limit)
        if after or len(rows) < limit:
            return rows, len(rows)
        return rows, (await site_counts(query, 0))[1]
    if (names := wanted.exact_names) is not None:
        ranks = await _named_rooms(query, names)
        rows = [rank for rank in ranks if rank.minus_count]
        return rows, len(rows)
    # Unlike a page of users this never ends short, since its cursor would name another's room.
    return await matching_rooms(query, wanted.keeps, after, limit)


@router.get("/v1/rooms", openapi_extra=scoped("read"))
async def list_rooms(
    node: NodeServices,
    caller: CurrentCaller,
    query: CurrentQuery,
    page: Paging,
    room: Annotated[
        list[Room] | None,
        Query(max_length=MAX_LIMIT, description="Only these rooms, empty ones too. Repeats."),
    ] = None,
    q: NamePart = "",
) -> RoomPage:
    """Rooms with somebody in them, busiest first and then by name."""
    key = page.after("rooms", int, str)
    after = RoomRank(*key) if key else None
    wanted = RoomFilter.of(q, caller.scope)
    if room:
        for name in room:
            require_room(caller, name)
        rows = await _named_rooms(query, filter(wanted.keeps, room))
        total = len(rows)
    else:
        rows, total = await _occupied_rooms(query, wanted, after, page.limit + 1)
    rows = [rank for rank in rows if after is None or rank > after]
    # A room whose count fell while the page was being read may have been met twice.
    counts = {name: -minus_count for minus_count, name in rows[: page.limit]}
    return RoomPage(
        items=[
            RoomCount(room=name, count=count, capacity=node.policies.get(name, NO_POLICY).capacity)
            for name, count in counts.items()
        ],
        total=None if after else total,
        next=cursor_for("rooms", *rows[page.limit - 1]) if len(rows) > page.limit else None,
        stale=query.stale,
    )


@router.get("/v1/rooms/{room}", openapi_extra=scoped("read"))
async def read_room(
    node: NodeServices, query: CurrentQuery, room: RoomPath, window: Window = RECENT
) -> RoomFigures:
    """A room's figures now. One that nobody has entered is all zeros."""
    counts = await room_viewer_counts(query, room, round(window * 1000))
    off_air, (total, peak, counters) = await current_show(node.store, room)
    shown = node.settings.counter + node.settings.public_counter
    return RoomFigures(
        room=room,
        count=counts.viewers,
        recent=counts.recent,
        connections=counts.connections,
        waiting=(await read_line(query, room)).length,
        total=max(total, counts.viewers),
        peak=max(peak, counts.viewers),
        counters=dict.fromkeys(shown, 0) | counters,
        off_air=off_air,
        stale=query.stale,
    )


@router.get("/v1/rooms/{room}/viewers", openapi_extra=scoped("read"))
async def list_room_viewers(
    caller: CurrentCaller,
    node: NodeServices,
    query: CurrentQuery,
    room: RoomPath,
    span: Span,
    page: Paging,
    order: Order = "newest",
    viewer: Annotated[Viewer | None, Query(description="Only the viewer with this id.")] = None,
    users: OnlyUsers = False,
) -> ArrivalPage:
    """Who is in a room, by time of arrival. `since` and `until` filter on that time."""

    async def read(selection: Selection, limit: int) -> list[ViewerEntry]:
        if viewer:
            return await room_viewer(query, room, selection, viewer)
        return await room_viewers(query, room, selection, limit)

    rows, cursor = await viewer_page(read, "room", order, span, page, users=users)
    names = [row.viewer for row in rows]
    found, profiles = await infos(query, room, names), await profiles_for(node, caller, names)
    return ArrivalPage(
        items=[
            Arrival(
                viewer=row.viewer,
                since=format_time(row.stamp // 1000, node.settings.timezone),
                profile=profiles.get(row.viewer),
                info=orjson.loads(found.get(row.viewer, "null")),
            )
            for row in rows
        ],
        next=cursor,
        stale=query.stale,
    )
