"""The answers of gateway/watch_routes.py, for the OpenAPI document."""

from typing import Literal

from pydantic import BaseModel, Field

from presence_ws.api.schema import Live, ShownCounts, example
from presence_ws.api.times import Time
from presence_ws.core.statuses import ViewerStatus


class RankedRoom(BaseModel):
    room: str
    count: int = Field(description="Distinct viewers now.")


class WatchedViewer(BaseModel):
    viewer: str
    status: ViewerStatus
    last_seen: Time | None = Field(description="Now for somebody present. Null if unknown.")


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


class ViewersMessage(Live):
    model_config = example(
        type="viewers",
        items=[{"viewer": "42", "status": "offline", "last_seen": "2026-05-01T12:00:00.000Z"}],
    )

    type: Literal["viewers"]
    items: list[WatchedViewer] = Field(description="In the order asked.")
