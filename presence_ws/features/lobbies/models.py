"""`GET /v1/counts` and `GET /v1/top`, for the OpenAPI document."""

from typing import Annotated, Literal

from fastapi import Query
from pydantic import BaseModel, Field

from presence_ws.api.models import Live, ShownCounts, example
from presence_ws.api.viewer_docs import TOKEN_OPTIONAL, Guest, Token, described_router
from presence_ws.features.lobbies.leaders import LONGEST_RANKING


class RankedRoom(BaseModel):
    room: str
    count: int = Field(description="Distinct viewers now.")


class RoomsMessage(Live):
    model_config = example(
        type="rooms",
        items=[{"room": "lobby", "count": 12, "recent": 13, "total": 56, "counters": {"likes": 9}}],
    )

    type: Literal["rooms"]
    items: list[ShownCounts] = Field(description="In the order asked.")


class TopMessage(Live):
    model_config = example(type="top", glob="live-*", items=[{"room": "live-7", "count": 1234}])

    type: Literal["top"]
    glob: str
    items: list[RankedRoom] = Field(description="Occupied rooms, busiest first and then by name.")


described = described_router()


@described.get("/v1/counts", response_model=RoomsMessage, openapi_extra=TOKEN_OPTIONAL)
def read_counts(
    room: Annotated[list[str], Query(description="Once for each room.", examples=[["lobby"]])],
    guest: Guest = None,
    token: Token = None,
) -> None:
    """The figures of up to 200 rooms, as `watch_rooms` gives them. It counts nobody."""


@described.get("/v1/top", response_model=TopMessage, openapi_extra=TOKEN_OPTIONAL)
def read_top(
    glob: Annotated[str, Query(description="One of `--top-rooms`.", examples=["live-*"])],
    limit: Annotated[int, Query(ge=1, le=LONGEST_RANKING)] = LONGEST_RANKING,
    guest: Guest = None,
    token: Token = None,
) -> None:
    """The busiest rooms that match, as `watch_top` gives them."""
