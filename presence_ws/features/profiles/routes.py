"""Finding users by their name."""

from typing import Annotated, Any

from fastapi import Query, Response
from pydantic import BaseModel

from presence_ws.api.access import CurrentCaller, operator_router, require_room, scoped
from presence_ws.api.filters import NamePart
from presence_ws.api.models import example
from presence_ws.api.names import Room
from presence_ws.api.paging import Page, Paging
from presence_ws.api.problems import Problem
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
    caller: CurrentCaller,
    page: Paging,
    q: NamePart = "",
    room: Annotated[Room | None, Query(description="Only those who have been in it.")] = None,
) -> Response:
    """Users whose token had a `profile`, by id. `q` looks in the id and in every value.

    A scoped key must name one of its rooms.
    """
    require_room(caller, room)
    if not caller.sees_profiles:
        reason = "a scoped key that can `heartbeats` sees no profiles"
        raise Problem(403, "key_out_of_scope", reason, field="Authorization")
    return await _PROFILES.answer(node, page, name=room, part=q)
