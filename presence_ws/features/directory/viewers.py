"""Viewers across the site: who is online, and where."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from presence_ws.api.access import ONLY_READS, CurrentCaller, operator_router
from presence_ws.api.filters import OnlyUsers
from presence_ws.api.live_reads import LONGEST_WINDOW, CurrentQuery, Order, viewer_page
from presence_ws.api.models import Live, ViewerProfile, example
from presence_ws.api.names import JsonViewer, ViewerPath
from presence_ws.api.paging import MAX_LIMIT, Page, Paging
from presence_ws.api.services import NodeServices, Services
from presence_ws.api.times import Span, Time, format_time
from presence_ws.core.ids import is_guest
from presence_ws.core.statuses import ViewerStatus
from presence_ws.features.profiles.reading import profiles_for
from presence_ws.keys.keyring import Caller
from presence_ws.presence.listings import Selection, ViewerEntry, site_viewers
from presence_ws.presence.live import viewer_presence
from presence_ws.presence.query import LiveQuery

router = operator_router("Viewers")

_NOON = "2026-05-01T12:00:00.000Z"
_EXAMPLE = {"viewer": "42", "status": "online", "rooms": ["lobby"], "last_seen": _NOON}


class Visitor(BaseModel):
    viewer: str
    since: Time | None = Field(description="When they arrived, or null if they have left.")
    last_seen: Time
    profile: ViewerProfile = None


class VisitorPage(Page[Visitor], Live):
    model_config = example(items=[{"viewer": "42", "since": _NOON, "last_seen": _NOON}], next=None)


class ViewerState(BaseModel):
    viewer: str
    status: ViewerStatus = Field(
        description="`online` if any connection is, else `away`, or `offline`."
    )
    rooms: list[str]
    last_seen: Time | None = Field(description="Null if unknown. A guest's is kept for an hour.")
    profile: ViewerProfile = None


class OneViewer(ViewerState, Live):
    model_config = example(**_EXAMPLE)


class ViewerStates(Page[ViewerState], Live):
    model_config = example(items=[_EXAMPLE], next=None)


class Lookup(BaseModel):
    model_config = example(ids=["42", 43, "guest:a1"]) | ConfigDict(extra="forbid")

    ids: list[JsonViewer] = Field(max_length=MAX_LIMIT, fail_fast=True)


async def _states(
    node: Services, caller: Caller, query: LiveQuery, viewers: list[str]
) -> list[ViewerState]:
    found = await viewer_presence(query, viewers)
    unknown = [viewer for viewer in found if not (found[viewer].last_seen or is_guest(viewer))]
    last_visits = await node.history.safekeeping.last_visits(unknown)
    profiles, states = await profiles_for(node, caller, viewers), []
    for viewer in viewers:
        status, rooms, seen = found[viewer]
        seen = seen or last_visits.get(viewer)
        last_seen = None if seen is None else format_time(seen, node.settings.timezone)
        states.append(
            ViewerState(
                viewer=viewer,
                status=status,
                rooms=rooms,
                last_seen=last_seen,
                profile=profiles.get(viewer),
            )
        )
    return states


@router.get("/v1/viewers")
async def list_viewers(
    caller: CurrentCaller,
    node: NodeServices,
    query: CurrentQuery,
    span: Span,
    page: Paging,
    order: Order = "newest",
    window: Annotated[
        float,
        Query(ge=0, le=LONGEST_WINDOW, description="Add those who left in this many seconds past."),
    ] = 0,
    users: OnlyUsers = False,
) -> VisitorPage:
    """Who is on the site, by time of arrival; then, with `window`, who left, by time of leaving.

    `since` and `until` filter on those same times, and `order=oldest` reverses the whole list.
    """

    async def read(selection: Selection, limit: int) -> list[ViewerEntry]:
        return await site_viewers(query, selection, round(window * 1000), limit)

    rows, cursor = await viewer_page(read, "site", order, span, page, users=users)
    now = format_time(query.now, node.settings.timezone)
    # Somebody who left or came back while the page was being read may have been met twice.
    items, profiles = {}, await profiles_for(node, caller, (row.viewer for row in rows))
    for present, stamp, viewer in rows:
        at = format_time(stamp // 1000, node.settings.timezone)
        since, last_seen = (at, now) if present else (None, at)
        items[viewer] = Visitor(
            viewer=viewer, since=since, last_seen=last_seen, profile=profiles.get(viewer)
        )
    return VisitorPage(items=list(items.values()), next=cursor, stale=query.stale)


@router.post("/v1/viewers/lookup", openapi_extra=ONLY_READS)
async def look_up_viewers(
    caller: CurrentCaller, node: NodeServices, query: CurrentQuery, lookup: Lookup
) -> ViewerStates:
    """The status of up to 1,000 viewers, in the order asked. A read key will do."""
    items = await _states(node, caller, query, lookup.ids)
    return ViewerStates(items=items, next=None, stale=query.stale)


@router.get("/v1/viewers/{viewer}")
async def read_viewer(
    caller: CurrentCaller, node: NodeServices, query: CurrentQuery, viewer: ViewerPath
) -> OneViewer:
    """A viewer's status and rooms. One who was never seen is offline."""
    [state] = await _states(node, caller, query, [viewer])
    return OneViewer(**dict(state), stale=query.stale)
