"""The routes of heartbeats.py, for the OpenAPI document."""

from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, Field

from presence_ws.api.models import Hideable, HideableNumber, Live, example
from presence_ws.api.names import RoomPath
from presence_ws.api.viewer_docs import TOKEN_OPTIONAL, Guest, Token, described_router
from presence_ws.features.counts.models import Count

Tab = Annotated[
    str | None,
    Query(
        pattern="^[A-Za-z0-9_-]{1,64}$", description="A goodbye then ends only this tab's beats."
    ),
]
Resume = Annotated[bool, Query(description="This begins no new page view.")]


class Heartbeat(BaseModel):
    model_config = example(status="away")

    status: Literal["online", "away", "offline"] = "online"
    add: dict[str, int] = Field({}, description="For each `--counter`, 1 to 100. Only in a room.")
    sender: str | None = Field(None, description="With `sums`, it lets `add` be sent again.")
    sums: dict[str, int] = Field({}, description="All that `sender` has added, with this `add`.")
    state: dict[str, Any] | None = Field(None, description="A member's, with each of their beats.")
    age: float = Field(0, description="Seconds since the page set that `state`.")
    token_age: float = Field(0, description="Seconds since the page got its token.")


class HelloAnswer(BaseModel):
    model_config = example(type="hello", viewer="42", interval=15)

    type: Literal["hello"]
    viewer: str
    interval: float = Field(description="Seconds until the next heartbeat is due.")


class Queue(Hideable, Live):
    model_config = example(type="queue", room="drop", place=17, waiting=340, interval=15)

    type: Literal["queue"]
    room: str
    place: int = Field(description="From 1.")
    waiting: HideableNumber = Field(default=None, description="How many are in the line.")
    interval: float = Field(description="Seconds until the next heartbeat is due.")
    added: bool = Field(False, description="A heartbeat's `add` with a `sender` is counted.")


described = described_router()


@described.post(
    "/v1/rooms/{room}/heartbeat",
    response_model=Count,
    responses={202: {"model": Queue, "description": "The room is full, and the viewer waits."}},
    openapi_extra=TOKEN_OPTIONAL,
)
def send_heartbeat(
    room: RoomPath,
    guest: Guest = None,
    token: Token = None,
    tab: Tab = None,
    resume: Resume = False,
    heartbeat: Heartbeat | None = None,
) -> None:
    """Presence without a socket. Needs `guest` or a token. The body may have any content type."""


@described.post("/v1/heartbeat", response_model=HelloAnswer, openapi_extra=TOKEN_OPTIONAL)
def send_site_heartbeat(
    guest: Guest = None,
    token: Token = None,
    tab: Tab = None,
    resume: Resume = False,
    heartbeat: Heartbeat | None = None,
) -> None:
    """Online on the site, in no room and without a socket. Needs `guest` or a token."""
