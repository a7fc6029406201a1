"""Who came: visits, returning users, and the days of one user."""

from typing import Annotated, Any

from fastapi import Depends, Query, Response
from pydantic import BaseModel, Field

from presence_ws.api.access import CurrentCaller, operator_router, scoped
from presence_ws.api.filters import OnlyUsers, RoomSpan
from presence_ws.api.live_reads import Order
from presence_ws.api.models import ViewerProfile, example
from presence_ws.api.names import RoomPath, Viewer, ViewerPath
from presence_ws.api.paging import Page, Paging
from presence_ws.api.reports import (
    ALSO_CSV,
    COMPLETE_EXAMPLE,
    LONGEST_RANGE,
    Archived,
    Day,
    Format,
    Listing,
    parse_day,
    today,
)
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Span, Time

router = operator_router("Visits")

_VISIT_COLUMNS = ("viewer", "room", "joined_at", "left_at", "profile")
_VISITS = Listing("visits", (int, int), _VISIT_COLUMNS, sizer="more_visits_than")
_RETURNING = Listing("returning", (str,))
_DAYS = Listing("days")


class Visit(BaseModel):
    viewer: str
    profile: ViewerProfile
    room: str
    joined_at: Time
    left_at: Time | None = Field(description="Null while they are present.")


class VisitPage(Archived, Page[Visit]):
    model_config = example(
        items=[
            {
                "viewer": "42",
                "profile": {"name": "Learner 7"},
                "room": "lobby",
                "joined_at": "2026-05-01T12:00:00.000Z",
                "left_at": "2026-05-01T12:45:10.000Z",
            }
        ],
        distinct=1,
        next=None,
        **COMPLETE_EXAMPLE,
    )

    distinct: int | None = Field(
        description="How many viewers made the visits of all the pages. Exact. "
        "Null above 100,000 visits, unless asked for."
    )


class User(BaseModel):
    viewer: str


class Returning(Archived, Page[User]):
    model_config = example(count=1, items=[{"viewer": "42"}], next=None, **COMPLETE_EXAMPLE)

    count: int


class UserDays(Archived):
    model_config = example(
        viewer="42", month="2026-05", days=["2026-05-01", "2026-05-03"], **COMPLETE_EXAMPLE
    )

    viewer: str
    month: str
    days: list[Day]


async def _search(
    caller: CurrentCaller,
    viewer: Annotated[Viewer | None, Query(description="Only this viewer's visits.")] = None,
    users: OnlyUsers = False,
    order: Order = "oldest",
    distinct: Annotated[
        bool, Query(description="Count `distinct` among any number of visits. It may take seconds.")
    ] = False,
    format: Format = "json",
) -> dict[str, Any]:
    options = {"viewer": viewer, "users": users, "newest": order == "newest"}
    options |= {"with_profiles": caller.sees_profiles}
    return options | {"distinct": format == "json", "at_any_cost": distinct, "format": format}


Search = Annotated[dict[str, Any], Depends(_search)]


@router.get(
    "/v1/rooms/{room}/visits",
    response_model=VisitPage,
    responses=ALSO_CSV,
    openapi_extra=scoped("read"),
)
async def list_room_visits(
    node: NodeServices, room: RoomPath, span: RoomSpan, search: Search, page: Paging
) -> Response:
    """The visits to a room that overlap the span or the show, by time of arrival."""
    return await _VISITS.answer(node, page, name=room, **span._asdict(), **search)


@router.get("/v1/site/visits", response_model=VisitPage, responses=ALSO_CSV)
async def list_site_visits(
    node: NodeServices, span: Span, search: Search, page: Paging
) -> Response:
    """The visits to any room that overlap the span, by time of arrival."""
    return await _VISITS.answer(node, page, name=None, **span._asdict(), **search)


@router.get("/v1/site/returning", response_model=Returning)
async def list_returning_users(
    node: NodeServices,
    page: Paging,
    day: Annotated[
        list[Day], Query(min_length=1, max_length=LONGEST_RANGE, description="Repeats.")
    ],
) -> Response:
    """The users who were seen on every one of the days. Exact, unless `partial`."""
    return await _RETURNING.answer(node, page, days=[parse_day(each, "day") for each in day])


@router.get("/v1/viewers/{viewer}/days", response_model=UserDays)
async def read_user_days(
    node: NodeServices,
    viewer: ViewerPath,
    month: Annotated[
        str | None, Query(description="YYYY-MM. This month by default.", examples=["2026-05"])
    ] = None,
) -> Response:
    """The dates on which a user was seen. A guest has none."""
    first = today(node).replace(day=1)
    if month is not None:
        first = parse_day(f"{month.strip()}-01", "month", "a month such as 2026-05")
    return await _DAYS.answer(node, None, viewer=viewer, month=first)
