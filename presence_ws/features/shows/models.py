"""What the routes of shows take and give."""

from operator import not_
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from presence_ws.api.models import ViewerProfile, example, one_line
from presence_ws.api.paging import Page, Total
from presence_ws.api.reports import COMPLETE_EXAMPLE, Archived
from presence_ws.api.times import Time

MAX_TITLE_BYTES = 200

_NOON = "2026-05-01T12:00:00.000Z"
_EXAMPLE: dict[str, Any] = {
    "id": "1777636800000",
    "title": "Spring launch",
    "off_air": False,
    "started_at": _NOON,
    "ended_at": "2026-05-01T13:00:00.000Z",
    "total": 5678,
    "peak": 2000,
    "watch_seconds": 4_250_000,
    "counters": {"likes": 90},
}


Title = Annotated[
    str | None,
    one_line("title", MAX_TITLE_BYTES),
    Field(description=f"Up to {MAX_TITLE_BYTES} bytes on one line. Null or empty is no title."),
]


class NewShow(BaseModel):
    model_config = example(title="Spring launch") | ConfigDict(extra="forbid")

    title: Title = None


class NewTitle(BaseModel):
    model_config = NewShow.model_config

    title: Title


class Show(BaseModel):
    model_config = example(**_EXAMPLE)

    id: str
    title: str | None
    off_air: bool = Field(description="This is the time from one show's end to the next's start.")
    started_at: Time
    ended_at: Time | None = Field(description="When the next began, on air or off.")
    total: int = Field(description="Distinct viewers. An estimate above 1,000.")
    peak: int
    watch_seconds: int | None = Field(
        description="Time present, added over viewers. Null only from `end`, without a database."
    )
    counters: dict[str, int]
    partial: bool = Field(
        default=False,
        exclude_if=not_,
        description="Present if history lacks some of the show, so that figures are a minimum.",
    )


class ShowPage(Archived, Page[Show]):
    model_config = example(items=[_EXAMPLE], next=None, **COMPLETE_EXAMPLE)


class Stayed(BaseModel):
    seconds: int
    viewers: int = Field(description="How many watched at least that long in all, guests too.")


class ShowReport(Archived, Show):
    model_config = example(
        **_EXAMPLE,
        mean=1180.556,
        peak_at="2026-05-01T12:31:07.250Z",
        users=3100,
        returning=1200,
        stayed=[{"seconds": 60, "viewers": 4100}, {"seconds": 300, "viewers": 2600}],
        **COMPLETE_EXAMPLE,
    )

    mean: float = Field(description="The average `count`.")
    peak_at: Time | None = Field(description="When `peak` was first reached. Null if nobody came.")
    users: int = Field(description="Distinct viewers who are not guests. Exact.")
    returning: int = Field(description="Those of them who were in an earlier show that was on air.")
    stayed: list[Stayed] = Field(description="For 1, 5, 15, 30 and 60 minutes.")


class Attendee(BaseModel):
    viewer: str
    profile: ViewerProfile
    watch_seconds: int = Field(description="Of all their visits, within the show.")
    active_seconds: int | None = Field(
        description="The part of that in which they were not away from this room. "
        "Null if one of the visits is from before 0.3."
    )
    first_at: Time = Field(description="When they first came, or the show's start.")
    last_at: Time = Field(description="When they last left, or the show's end, or the present.")


class AttendeePage(Archived, Page[Attendee]):
    model_config = example(
        items=[
            {
                "viewer": "42",
                "profile": {"name": "Learner 7"},
                "watch_seconds": 2710,
                "active_seconds": 2400,
                "first_at": _NOON,
                "last_at": "2026-05-01T12:45:10.000Z",
            }
        ],
        total=1,
        next=None,
        **COMPLETE_EXAMPLE,
    )

    total: Total = None


class Place(BaseModel):
    rank: int = Field(description="From 1. An erased user leaves a gap.")
    viewer: str
    profile: ViewerProfile
    at: Time = Field(description="When they arrived, which may be before the show began.")


class PlacePage(Archived, Page[Place]):
    model_config = example(
        items=[{"rank": 1, "viewer": "42", "profile": {"name": "Learner 7"}, "at": _NOON}],
        next=None,
        **COMPLETE_EXAMPLE,
    )

    pending: bool = Field(
        default=False,
        exclude_if=not_,
        description="Present if the latest arrivals could not be looked up. Ask again.",
    )
