"""Kicks and bans."""

from math import ceil
from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from presence_ws.api.access import operator_router
from presence_ws.api.live import CurrentQuery
from presence_ws.api.names import Room, ViewerPath
from presence_ws.api.paging import Page, Paging, cursor_for
from presence_ws.api.problems import Problem
from presence_ws.api.rejected_options import refuse_options
from presence_ws.api.schema import Live, example
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Time, format_time
from presence_ws.store.moderation import TooManyBans, bans_of, kick, lift_bans

router = operator_router("Kicks and bans")

LONGEST_BAN = 3660 * 86400


class Kick(BaseModel):
    # A misspelt `room` must not become a kick from everywhere.
    model_config = example(room="lobby", ban_seconds=600) | ConfigDict(extra="forbid")

    room: Room | None = Field(default=None, description="Without it, everywhere.")
    ban_seconds: float | None = Field(
        default=None,
        ge=0,
        le=LONGEST_BAN,
        strict=True,
        description="Keep them out this long. It replaces an earlier ban from the same place.",
    )


class KickResult(BaseModel):
    model_config = example(viewer="42", rooms=["lobby"], banned_until="2026-05-01T12:10:00.000Z")

    viewer: str
    rooms: list[str] = Field(description="The rooms that they were removed from.")
    banned_until: Time | None


class Ban(BaseModel):
    room: str | None = Field(description="Null is everywhere.")
    until: Time


class BanPage(Page[Ban], Live):
    model_config = example(
        items=[{"room": "lobby", "until": "2026-05-01T12:10:00.000Z"}], next=None
    )


@router.post("/v1/viewers/{viewer}/kick")
async def kick_viewer(
    node: NodeServices, request: Request, viewer: ViewerPath, body: Kick | None = None
) -> KickResult:
    """Remove a viewer, with no grace period, on every node within one lease renewal."""
    refuse_options(request, *request.query_params, reason="options belong in the JSON body")
    body = body or Kick()
    await node.sync.flush()
    try:
        rooms, ends = await kick(
            node.store, viewer, body.room, ceil((body.ban_seconds or 0) * 1000)
        )
    except TooManyBans as error:
        raise Problem(409, "too_many_bans", str(error), field="ban_seconds") from None
    await node.sync.catch_up(viewer)
    until = None if ends is None else format_time(ends, node.settings.timezone)
    return KickResult(viewer=viewer, rooms=rooms, banned_until=until)


@router.get("/v1/viewers/{viewer}/bans")
async def list_bans(
    node: NodeServices, query: CurrentQuery, viewer: ViewerPath, page: Paging
) -> BanPage:
    """The bans in force."""
    after = page.after("bans", str)
    rows = [row for row in await bans_of(query, viewer) if not after or row[0] > after[0]]
    return BanPage(
        items=[
            Ban(room=room or None, until=format_time(ends, node.settings.timezone))
            for room, ends in rows[: page.limit]
        ],
        next=cursor_for("bans", rows[page.limit - 1][0]) if len(rows) > page.limit else None,
        stale=query.stale,
    )


@router.delete("/v1/viewers/{viewer}/bans", status_code=204, response_class=Response)
async def lift_viewer_bans(
    node: NodeServices,
    request: Request,
    viewer: ViewerPath,
    room: Annotated[Room | None, Query(description="Only the ban from this room.")] = None,
) -> None:
    """Lift all of a viewer's bans, or one."""
    # Passing over a `room` that is misspelt, or in a body, would lift every ban.
    refuse_options(request, *request.query_params.keys() - {"room"}, reason="write ?room=")
    if (await request.body()).strip() not in (b"", b"{}", b"null"):
        raise Problem(400, "bad_body", "this route takes none; write ?room=", field="body")
    await lift_bans(node.store, viewer, room)
    await node.sync.catch_up(viewer)
