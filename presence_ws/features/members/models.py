"""`GET /v1/rooms/{room}/members`, for the OpenAPI document."""

from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, Field

from presence_ws.api.models import Hideable, HideableNumber, Live, example
from presence_ws.api.names import RoomPath
from presence_ws.api.times import Time
from presence_ws.api.viewer_docs import TOKEN_OPTIONAL, Guest, Token, described_router


class ListedMember(BaseModel):
    viewer: str
    info: dict[str, Any] | None = Field(description="From the user's token.")
    state: dict[str, Any] | None = Field(description="As the user last set it.")
    status: Literal["online", "away"]
    since: Time


class MembersAnswer(Hideable, Live):
    model_config = example(
        type="members",
        room="doc:1",
        users=1,
        items=[
            {
                "viewer": "42",
                "info": {"name": "Ann"},
                "state": None,
                "status": "online",
                "since": "2026-05-01T12:00:00.000Z",
            }
        ],
        next=None,
    )

    type: Literal["members"]
    room: str
    users: HideableNumber = Field(default=None, description="How many members there are in all.")
    items: list[ListedMember]
    next: str | None = Field(description="The `cursor` of the next page, or null at the end.")


described = described_router()


@described.get(
    "/v1/rooms/{room}/members", response_model=MembersAnswer, openapi_extra=TOKEN_OPTIONAL
)
def list_members(
    room: RoomPath,
    guest: Guest = None,
    token: Token = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
) -> None:
    """The users in a `--members-room`, newest first, for whoever may enter it."""
