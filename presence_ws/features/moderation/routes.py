"""Kicks and bans."""

from contextlib import nullcontext
from math import ceil
from typing import Annotated
from unicodedata import normalize

from fastapi import Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from presence_ws.api.access import CurrentCaller, operator_router, require_room, scoped
from presence_ws.api.audit import add_to_log_line
from presence_ws.api.live_reads import CurrentQuery
from presence_ws.api.models import Live, ViewerProfile, example, one_line
from presence_ws.api.names import Room, ViewerPath
from presence_ws.api.paging import Page, Paging, cursor_for
from presence_ws.api.problems import Problem, bad_query
from presence_ws.api.rejected_options import refuse_options
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Time, format_time
from presence_ws.core.ids import MAX_NAME_BYTES
from presence_ws.features.moderation.listing import BanPosition, lift_site_ban, newest_bans
from presence_ws.features.moderation.store import TooManyBans, bans_of, kick, lift_bans
from presence_ws.features.profiles.reading import profiles_for

router = operator_router("Kicks and bans")

LONGEST_BAN = 3660 * 86400
MAX_REASON_BYTES = 200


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
    reason: Annotated[str | None, one_line("reason", MAX_REASON_BYTES)] = Field(
        default=None, description=f"Up to {MAX_REASON_BYTES} bytes on one line, for the viewer."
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


class ViewerBan(Ban):
    viewer: str
    profile: ViewerProfile = None


class ViewerBanPage(Page[ViewerBan], Live):
    model_config = example(
        items=[{"viewer": "42", "room": "lobby", "until": "2026-05-01T12:10:00.000Z"}], next=None
    )


@router.post("/v1/viewers/{viewer}/kick", openapi_extra=scoped("moderate"))
async def kick_viewer(
    node: NodeServices,
    request: Request,
    caller: CurrentCaller,
    viewer: ViewerPath,
    body: Kick | None = None,
) -> KickResult:
    """Remove a viewer, with no grace period, on every node within one lease renewal.

    A ban is acknowledged once the database has it. After a 503 it is safe to repeat.
    """
    refuse_options(request, *request.query_params, reason="options belong in the JSON body")
    body = body or Kick()
    require_room(caller, body.room)
    await node.sync.flush()
    ban_ms = ceil((body.ban_seconds or 0) * 1000)
    async with node.history.safekeeping.changing_rule(viewer) if ban_ms else nullcontext():
        try:
            rooms, ends = await kick(node.sync, viewer, body.room, ban_ms, body.reason)
        except TooManyBans as error:
            raise Problem(409, "too_many_bans", str(error), field="ban_seconds") from None
        await node.sync.catch_up(viewer)
    until = None if ends is None else format_time(ends, node.settings.timezone)
    return KickResult(viewer=viewer, rooms=rooms, banned_until=until)


@router.get("/v1/bans", openapi_extra=scoped("read", "moderate"))
async def list_all_bans(
    node: NodeServices,
    query: CurrentQuery,
    caller: CurrentCaller,
    page: Paging,
    room: Annotated[Room | None, Query(description="Only bans from this room.")] = None,
    q: Annotated[
        str, Query(max_length=MAX_NAME_BYTES, description="Part of a viewer's id, in any case.")
    ] = "",
) -> ViewerBanPage:
    """The bans in force. The viewer whose bans changed last comes first."""
    if room:
        require_room(caller, room)
    part = normalize("NFC", q).casefold()

    def wanted(viewer: str, place: str) -> bool:
        is_there = place == room if room else caller.has_room(place or None)
        return is_there and part in viewer.casefold()

    key = page.after("all bans", int, int, str)
    rows = await newest_bans(query, wanted, BanPosition(*key) if key else None, page.limit + 1)
    timezone, has_more = node.settings.timezone, len(rows) > page.limit
    # A scoped key can ban any id, and must not learn by that who somebody elsewhere is.
    rooms = {row.position.room for row in rows}
    readable = set(filter(caller.may_read, rooms)) if caller.scope else None
    profiles = await profiles_for(node, caller, (row.viewer for row in rows), visited=readable)
    return ViewerBanPage(
        items=[
            ViewerBan(
                viewer=viewer,
                room=position.room or None,
                until=format_time(ends, timezone),
                profile=profiles.get(viewer),
            )
            for position, viewer, ends in rows[: page.limit]
        ],
        next=cursor_for("all bans", *rows[page.limit - 1].position) if has_more else None,
        stale=query.stale,
    )


@router.get("/v1/viewers/{viewer}/bans", openapi_extra=scoped("read", "moderate"))
async def list_bans(
    node: NodeServices, query: CurrentQuery, caller: CurrentCaller, viewer: ViewerPath, page: Paging
) -> BanPage:
    """The bans in force."""
    after = page.after("bans", str)
    rows = [
        (room, ends)
        for room, ends in await bans_of(query, viewer)
        if caller.has_room(room or None) and (not after or room > after[0])
    ]
    return BanPage(
        items=[
            Ban(room=room or None, until=format_time(ends, node.settings.timezone))
            for room, ends in rows[: page.limit]
        ],
        next=cursor_for("bans", rows[page.limit - 1][0]) if len(rows) > page.limit else None,
        stale=query.stale,
    )


@router.delete(
    "/v1/viewers/{viewer}/bans",
    status_code=204,
    response_class=Response,
    openapi_extra=scoped("moderate"),
)
async def lift_viewer_bans(
    node: NodeServices,
    request: Request,
    caller: CurrentCaller,
    viewer: ViewerPath,
    room: Annotated[Room | None, Query(description="Only the ban from this room.")] = None,
    # Not False by default: generated clients send a default, and that value is refused.
    everywhere: Annotated[bool | None, Query(description="Only the ban from everywhere.")] = None,
) -> None:
    """Lift all of a viewer's bans, or one."""
    # Passing over a `room` that is misspelt, or in a body, would lift every ban.
    unknown = request.query_params.keys() - {"room", "everywhere"}
    refuse_options(request, *unknown, reason="write ?room=")
    if everywhere is not None and (room or not everywhere):
        raise bad_query("everywhere", "write ?everywhere=1 or ?room=, or neither for all bans")
    if (await request.body()).strip() not in (b"", b"{}", b"null"):
        raise Problem(400, "bad_body", "this route takes none; write ?room=", field="body")
    require_room(caller, room)
    add_to_log_line(request, **{"everywhere": True} if everywhere else {"room": room})
    async with node.history.safekeeping.changing_rule(viewer):
        if everywhere:
            await lift_site_ban(node.store, viewer)
        else:
            await lift_bans(node.store, viewer, room)
        await node.sync.catch_up(viewer)
