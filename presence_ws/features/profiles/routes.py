"""Finding users by their name."""

from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import BaseModel

from presence_ws.api.access import (
    CurrentCaller,
    operator_router,
    require_profiles,
    require_room,
    scoped,
)
from presence_ws.api.filters import NamePart
from presence_ws.api.models import example
from presence_ws.api.names import Room
from presence_ws.api.paging import Page, Paging
from presence_ws.api.reports import COMPLETE_EXAMPLE, Archived, Listing
from presence_ws.api.services import NodeServices

router = operator_router("Viewers")

_PROFILES = Listing("profiles", [str])


class UserProfile(BaseModel):
    viewer: str
    profile: dict[str, Any]


class ProfilePage(Archived, Page[UserProfile]):
    model_config = example(
        items=[{"viewer": "42", "profile": {"name": "Ada"}}], next=None, **COMPLETE_EXAMPLE
    )


@router.get("/v1/profiles", response_model=ProfilePage, openapi_extra=scoped("read"))
async def list_profiles(
    node: NodeServices,
    request: Request,
    caller: CurrentCaller,
    page: Paging,
    q: NamePart = "",
    room: Annotated[Room | None, Query(description="Only those who have been in it.")] = None,
) -> Response:
    """Users whose token had a `profile`, by id. `q` looks in the id and in every value.

    A scoped key must name one of its rooms.
    """
    require_room(caller, room)
    require_profiles(request, caller)
    return await _PROFILES.answer(node, page, name=room, part=q)
