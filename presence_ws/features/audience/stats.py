"""Audience figures by day, and the count over time."""

from dataclasses import replace
from datetime import timedelta
from operator import not_
from typing import Annotated

from fastapi import Query, Response
from pydantic import BaseModel, Field

from presence_ws.api.access import CurrentCaller, operator_router, scoped
from presence_ws.api.filters import NamePart, RoomSpan, ShowQuery
from presence_ws.api.models import example
from presence_ws.api.names import Room, RoomPath
from presence_ws.api.paging import Page, Paging, Total
from presence_ws.api.problems import bad_query
from presence_ws.api.reports import (
    ALSO_CSV,
    COMPLETE_EXAMPLE,
    LONGEST_RANGE,
    Archived,
    Day,
    Days,
    Format,
    Listing,
)
from presence_ws.api.services import NodeServices, Services
from presence_ws.api.times import Bounds, Span, Time
from presence_ws.core.days import DAY, HOUR, SECOND
from presence_ws.keys.room_filter import RoomFilter

router = operator_router("Figures")

MAX_ROOMS_MERGED = 100
DEFAULT_STEPS = 60

_NUMBERS = ("pv", "uv", "ips", "peak", "watch_seconds")
_FIGURES = (*_NUMBERS, "counters")
_STATS = Listing("stats", columns=("day", "final", *_FIGURES))
_BY_ROOM = Listing("stats_by_room", (str,), csv_page=200)
_COUNTER_NAMES = Listing("counter_names")
_SERIES = Listing("series", (int,), ("at", "mean", "peak", "joined", "left"))
_EXAMPLE = dict(zip(_FIGURES, (7100, 5678, 4900, 2000, 3_400_000, {"likes": 90}), strict=True))


class Figures(BaseModel):
    pv: int = Field(description="Page views. A reconnect is none.")
    uv: int = Field(description="Distinct viewers, estimated.")
    ips: int = Field(description="Distinct addresses, estimated.")
    peak: int = Field(description="The highest `count`. Of merged rooms, the highest of any one.")
    watch_seconds: int = Field(description="Time present, added over viewers and rooms.")
    counters: dict[str, int] = Field(description="What was added to each counter.")


class DayFigures(Figures):
    day: Day
    final: bool = Field(description="The day is over and wholly archived.")
    partial: bool = Field(
        default=False, exclude_if=not_, description="Present if one of `gaps` touches this day."
    )


class Stats(Archived, Figures):
    model_config = example(
        **{"from": "2026-05-01", "to": "2026-05-01"},
        **_EXAMPLE,
        days=[{"day": "2026-05-01", "final": True, **_EXAMPLE}],
        **COMPLETE_EXAMPLE,
    )

    first: Day = Field(alias="from")
    to: Day
    days: list[DayFigures]


class RoomStats(Figures):
    room: str


class RoomStatsPage(Archived, Page[RoomStats]):
    model_config = example(
        items=[{"room": "lobby", **_EXAMPLE}], total=1, next=None, **COMPLETE_EXAMPLE
    )

    total: Total = None


class Point(BaseModel):
    at: Time = Field(description="The start of the step, or of the `show` if that is later.")
    mean: float
    peak: int
    joined: int | None = Field(
        description="Visits that began in the step, but not by a sign-in. "
        "Null if history lacks some of the step's visits."
    )
    left: int | None = Field(description="Likewise, those that ended.")


class Series(Archived, Page[Point]):
    model_config = example(
        items=[
            {
                "at": "2026-05-01T12:00:00.000Z",
                "mean": 1180.5,
                "peak": 1234,
                "joined": 61,
                "left": 18,
            }
        ],
        next=None,
        **COMPLETE_EXAMPLE,
    )


Step = Annotated[
    int,
    Query(
        ge=60,
        le=LONGEST_RANGE * DAY // SECOND,
        multiple_of=60,
        description="Seconds. Steps of whole days are calendar days. "
        f"Without `since` or `show`, the last {DEFAULT_STEPS} steps are given.",
    ),
]


def _steps(node: Services, span: Bounds, step: int, *, any_length: bool = False) -> dict[str, int]:
    step *= SECOND
    until = node.store.now() if span.until is None else span.until
    since = span.since
    if since is None:
        length = min(DEFAULT_STEPS * step, LONGEST_RANGE * DAY)
        since = until - length
        if not step % DAY and 0 < since < node.store.now():
            calendar = node.store.calendar
            since = calendar.start_of(calendar.day_of(until - 1) - timedelta(length // DAY - 1))
    # The clocks may have gone back in between.
    elif until - since > LONGEST_RANGE * DAY + HOUR and not any_length:
        raise bad_query("since", f"a range is at most {LONGEST_RANGE} days")
    return {"since": max(since, 0), "until": max(until, 0) if since < until else 0, "step": step}


@router.get(
    "/v1/rooms/{room}/stats", response_model=Stats, responses=ALSO_CSV, openapi_extra=scoped("read")
)
async def read_room_stats(
    node: NodeServices, room: RoomPath, days: Days, format: Format = "json"
) -> Response:
    """A room's figures for a range of days, and for each day."""
    return await _STATS.answer(node, None, format, names=[room], **days._asdict())


@router.get("/v1/site/stats", response_model=Stats, responses=ALSO_CSV)
async def read_site_stats(
    node: NodeServices,
    days: Days,
    room: Annotated[
        list[Room] | None,
        Query(max_length=MAX_ROOMS_MERGED, description="Merge only these rooms. Repeats."),
    ] = None,
    format: Format = "json",
) -> Response:
    """The site's figures. A viewer of several rooms, or on several days, counts once."""
    return await _STATS.answer(node, None, format, names=room or [], **days._asdict())


@router.get(
    "/v1/site/stats/rooms",
    response_model=RoomStatsPage,
    responses=ALSO_CSV,
    openapi_extra=scoped("read"),
)
async def list_room_stats(
    node: NodeServices,
    caller: CurrentCaller,
    days: Days,
    page: Paging,
    q: NamePart = "",
    format: Format = "json",
) -> Response:
    """The figures of each room that was in use in the range, by name."""
    listing, options = _BY_ROOM, {"wanted": RoomFilter.of(q, caller.scope), **days._asdict()}
    if format != "json":
        # The header comes before the rooms are read.
        found = await _COUNTER_NAMES.report(node, options)
        counters = (f"counters.{name}" for name in found.body["names"])
        listing = replace(listing, columns=("room", *_NUMBERS, *counters))
    return await listing.answer(node, page, format, **options)


@router.get(
    "/v1/rooms/{room}/series",
    response_model=Series,
    responses=ALSO_CSV,
    openapi_extra=scoped("read"),
)
async def read_room_series(
    node: NodeServices,
    room: RoomPath,
    span: RoomSpan,
    page: Paging,
    step: Step = 60,
    show: ShowQuery = None,
    format: Format = "json",
) -> Response:
    """A room's count over time, oldest first."""
    steps = _steps(node, span, step, any_length=show is not None)
    return await _SERIES.answer(node, page, format, name=room, cut=show is not None, **steps)


@router.get("/v1/site/series", response_model=Series, responses=ALSO_CSV)
async def read_site_series(
    node: NodeServices, span: Span, page: Paging, step: Step = 60, format: Format = "json"
) -> Response:
    """The site's count over time, from a sample each second."""
    return await _SERIES.answer(node, page, format, name=None, **_steps(node, span, step))
