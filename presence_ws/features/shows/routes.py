"""Shows: starting, naming and ending them, and who watched each."""

import contextlib
from typing import Annotated

from fastapi import Query, Request, Response

from presence_ws.api.access import CurrentCaller, operator_router, scoped
from presence_ws.api.audit import add_to_log_line
from presence_ws.api.filters import OnlyUsers, ShowPath, ShowQuery, chosen_show
from presence_ws.api.names import RoomPath, Viewer
from presence_ws.api.paging import Paging
from presence_ws.api.rejected_options import refuse_options
from presence_ws.api.reports import ALSO_CSV, Format, Listing, as_json, no_such_show
from presence_ws.api.services import NodeServices, Services
from presence_ws.core.days import DAY, SECOND
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import MAX_NAME_BYTES
from presence_ws.features.counts.counter_routes import IdempotencyKey, refusals
from presence_ws.features.profiles.reading import profiles_for
from presence_ws.features.shows import store
from presence_ws.features.shows.models import (
    AttendeePage,
    NewShow,
    NewTitle,
    PlacePage,
    Show,
    ShowPage,
    ShowReport,
)

router = operator_router("Shows")

# Seconds to wait for SQL where a route can do without it. An end waits longer, for its watch time.
ARCHIVE_TIMEOUT, ENDED_TIMEOUT = 1.0, 5.0
MAX_MIN_SECONDS = 36_500 * DAY // SECOND

_READS, _CHANGES = scoped("read"), scoped("shows")
# New columns go last, for programs that read by position.
_SHOW_COLUMNS = (
    *("id", "started_at", "ended_at", "total", "peak", "counters"),
    *("title", "off_air", "watch_seconds"),
)
_SHOWS = Listing("shows", (int,), _SHOW_COLUMNS)
_SHOW, _REPORT = Listing("show"), Listing("show_report")
# Each page adds up all the show's visits, so pages of CSV are large.
_ATTENDANCE = Listing(
    "attendance",
    (int, int, int, str),
    ("viewer", "watch_seconds", "first_at", "last_at", "active_seconds", "profile"),
    csv_page=25_000,
)
_FIRST = Listing("first", (int, int), ("rank", "viewer", "at", "profile"))

OneViewerId = Annotated[Viewer | None, Query(description="Only the viewer with this id.")]


async def _try_to_archive(node: Services, room: str, timeout: float = ARCHIVE_TIMEOUT) -> bool:
    """Let SQL and Redis each learn what the other has of the room. Shows go on without SQL."""
    with contextlib.suppress(StoreUnavailable):
        await node.history.archive(room, timeout)
        return node.history.enabled
    return False


async def _stored_show(node: Services, room: str, show: int | str) -> Show:
    return Show(**(await _SHOW.report(node, {"name": room, "show": show})).body)


@router.get(
    "/v1/rooms/{room}/shows", response_model=ShowPage, responses=ALSO_CSV, openapi_extra=_READS
)
async def list_shows(
    node: NodeServices,
    room: RoomPath,
    page: Paging,
    off_air: Annotated[bool, Query(description="Also list the times between shows.")] = False,
    format: Format = "json",
) -> Response:
    """A room's shows, the newest first."""
    return await _SHOWS.answer(node, page, format, name=room, off_air=off_air)


@router.post("/v1/rooms/{room}/shows", openapi_extra=_CHANGES)
async def start_show(
    node: NodeServices,
    request: Request,
    room: RoomPath,
    new: NewShow | None = None,
    key: IdempotencyKey = None,
) -> Show:
    """End the current show and start the next. Those present count in it, in order of arrival."""
    refuse_options(request, "title", reason="belongs in the JSON body")
    new = new or NewShow()
    await node.sync.flush()
    # Redis may have lost the show that is about to end.
    await _try_to_archive(node, room)
    await node.history.safekeeping.recall_key("start_show", room, key)
    with refusals():
        show, at_start = await store.start_show(node.store, room, key, new.title)
    add_to_log_line(request, id=str(show))
    await _try_to_archive(node, room)
    return Show(
        id=str(show),
        title=new.title,
        off_air=False,
        started_at=node.store.calendar.format(show),
        ended_at=None,
        watch_seconds=0,
        **at_start._asdict(),
    )


@router.get("/v1/rooms/{room}/shows/{id}", response_model=ShowReport, openapi_extra=_READS)
async def read_show(node: NodeServices, room: RoomPath, show: ShowPath) -> Response:
    """A show's report."""
    return await _REPORT.answer(node, None, name=room, show=chosen_show(show))


@router.patch("/v1/rooms/{room}/shows/{id}", openapi_extra=_CHANGES)
async def rename_show(
    node: NodeServices, request: Request, room: RoomPath, show: ShowPath, new: NewTitle
) -> Show:
    """Change the title of a show, past or current."""
    await node.sync.flush()
    show_id = None if show == "current" else int(show)
    renamed = await node.history.rename_show(room, show_id, new.title or "")
    if renamed is None:
        raise no_such_show()
    add_to_log_line(request, id=str(renamed))
    return await _stored_show(node, room, renamed)


@router.post("/v1/rooms/{room}/shows/{id}/end", openapi_extra=_CHANGES)
async def end_show(node: NodeServices, request: Request, room: RoomPath, show: ShowPath) -> Show:
    """End a show. The room is then off air until the next, and nobody is disconnected.

    It is safe to repeat, and answers with the show that has ended.
    """
    show_id = None if show == "current" else int(show)
    await node.sync.flush()
    await _try_to_archive(node, room)
    with refusals():
        ended = await store.end_show(node.store, room, show_id)
    if ended is None:
        return await _ended_earlier(node, room, show_id)
    add_to_log_line(request, id=str(ended.id))
    if await _try_to_archive(node, room, ENDED_TIMEOUT):
        with contextlib.suppress(StoreUnavailable):
            return await _stored_show(node, room, ended.id)
    return Show(
        id=str(ended.id),
        title=ended.title,
        off_air=False,
        started_at=node.store.calendar.format(ended.id),
        ended_at=node.store.calendar.format(ended.ended_at),
        watch_seconds=None,
        **ended.figures._asdict(),
    )


async def _ended_earlier(node: Services, room: str, show_id: int | None) -> Show:
    """Redis found nothing to end. SQL knows whether that is right."""
    await node.history.archive(room)
    stored = await _stored_show(node, room, "last_on_air" if show_id is None else show_id)
    if stored.ended_at is None and not stored.off_air:
        raise StoreUnavailable("Redis had lost this show and is getting it back; repeat this")
    return stored


@router.get(
    "/v1/rooms/{room}/shows/{id}/viewers",
    response_model=AttendeePage,
    responses=ALSO_CSV,
    openapi_extra=_READS,
)
async def list_attendance(
    caller: CurrentCaller,
    node: NodeServices,
    room: RoomPath,
    show: ShowPath,
    page: Paging,
    min_seconds: Annotated[
        int, Query(ge=0, le=MAX_MIN_SECONDS, description="Only those who watched this long.")
    ] = 0,
    min_active_seconds: Annotated[
        int, Query(ge=0, le=MAX_MIN_SECONDS, description="Only those who were active this long.")
    ] = 0,
    q: Annotated[
        str,
        Query(
            max_length=MAX_NAME_BYTES,
            description="Part of an id or of a profile's values, in any letter case.",
        ),
    ] = "",
    viewer: OneViewerId = None,
    users: OnlyUsers = False,
    format: Format = "json",
) -> Response:
    """Who watched a show and for how long, the longest first."""
    filters = {"min_ms": min_seconds * SECOND, "viewer": viewer, "users": users}
    filters |= {"min_active_ms": min_active_seconds * SECOND, "part": q}
    filters |= {"with_profiles": caller.sees_profiles}
    return await _ATTENDANCE.answer(
        node, page, format, name=room, show=chosen_show(show), **filters
    )


@router.get(
    "/v1/rooms/{room}/first", response_model=PlacePage, responses=ALSO_CSV, openapi_extra=_READS
)
async def list_first_users(
    caller: CurrentCaller,
    node: NodeServices,
    room: RoomPath,
    page: Paging,
    show: ShowQuery = None,
    viewer: OneViewerId = None,
    format: Format = "json",
) -> Response:
    """The first 1,000 users of a show, by default the current. Guests take no place."""
    options = {"name": room, "show": chosen_show(show or "current"), "viewer": viewer}
    options |= {"with_profiles": caller.sees_profiles}
    paging = {"after": page.after(_FIRST.kind, *_FIRST.key), "limit": page.limit}
    known = await _FIRST.report(node, options | paging | {"is_fresh": False})
    is_fresh = format == "json" and "pending" not in known.body
    if not is_fresh:
        with contextlib.suppress(StoreUnavailable):
            await node.sync.flush()
            await node.history.drain(room, ARCHIVE_TIMEOUT)
            is_fresh = True
    if format != "json":
        return await _FIRST.answer(node, page, format, is_fresh=is_fresh, **options)
    fields = await _FIRST.fields(node, page, is_fresh=is_fresh, **options)
    # A profile travels in its user's shard, so it can reach SQL later than their rank.
    unnamed = {item["viewer"]: item for item in fields["items"] if item["profile"] is None}
    for user, profile in (await profiles_for(node, caller, unnamed)).items():
        unnamed[user]["profile"] = profile
    return as_json(fields)
