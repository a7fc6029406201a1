"""`GET /v1/rooms/{room}/count`, for the OpenAPI document."""

from typing import Literal

from pydantic import Field

from presence_ws.api.models import Live, ShownCounts, example
from presence_ws.api.names import RoomPath
from presence_ws.api.viewer_docs import TOKEN_OPTIONAL, Guest, Token, described_router


class Count(ShownCounts, Live):
    model_config = example(
        type="count",
        room="lobby",
        count=1234,
        recent=1300,
        total=5678,
        counters={"likes": 90},
        interval=15,
    )

    type: Literal["count"]
    interval: float = Field(description="Seconds until the next heartbeat is due.")
    added: bool = Field(False, description="A heartbeat's `add` with a `sender` is counted.")
    error: dict[str, str] | None = Field(
        None, description="Why a heartbeat's `state` was not taken."
    )


described = described_router()


@described.get("/v1/rooms/{room}/count", response_model=Count, openapi_extra=TOKEN_OPTIONAL)
def read_count(room: RoomPath, guest: Guest = None, token: Token = None) -> None:
    """The socket's message, at most a second old or marked stale. It counts nobody."""
