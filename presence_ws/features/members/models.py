"""For the OpenAPI document: what the gateway answers about members, and to a site's heartbeat."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from presence_ws.api.schema import Hideable, HideableNumber, Live, example
from presence_ws.api.times import Time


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


class HelloAnswer(BaseModel):
    model_config = example(type="hello", viewer="42", interval=15)

    type: Literal["hello"]
    viewer: str
    interval: float = Field(description="Seconds until the next heartbeat is due.")
