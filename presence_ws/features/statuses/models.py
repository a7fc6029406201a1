"""`GET /v1/statuses`, for the OpenAPI document."""

from typing import Annotated, Literal

from fastapi import Query
from pydantic import BaseModel, Field

from presence_ws.api.models import Live, example
from presence_ws.api.times import Time
from presence_ws.api.viewer_docs import TOKEN_OPTIONAL, Token, described_router
from presence_ws.core.statuses import ViewerStatus


class WatchedViewer(BaseModel):
    viewer: str
    status: ViewerStatus
    last_seen: Time | None = Field(description="Now for somebody present. Null if unknown.")


class ViewersMessage(Live):
    model_config = example(
        type="viewers",
        items=[{"viewer": "42", "status": "offline", "last_seen": "2026-05-01T12:00:00.000Z"}],
    )

    type: Literal["viewers"]
    items: list[WatchedViewer] = Field(description="In the order asked.")


described = described_router()


@described.get("/v1/statuses", response_model=ViewersMessage, openapi_extra=TOKEN_OPTIONAL)
def read_statuses(
    viewer: Annotated[list[str], Query(description="Once for each user.", examples=[["42"]])],
    token: Token = None,
) -> None:
    """Up to 1,000 users, as `watch_viewers` first gives them. Needs a token that may watch them."""
