"""`GET /v1/refusals`."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field

from presence_ws.api.access import CurrentCaller, operator_router, require_room, scoped
from presence_ws.api.models import example
from presence_ws.api.names import Room, Viewer
from presence_ws.api.paging import Page, Paging, cursor_for
from presence_ws.api.problems import bad_query
from presence_ws.api.services import NodeServices
from presence_ws.api.times import Time, format_time
from presence_ws.core.errors import CONNECTION_CODES, REFUSAL_CODES
from presence_ws.features.refusals.store import StoredRefusal, newest_refusals

router = operator_router("Refusals")

_CODES = sorted((*REFUSAL_CODES, *CONNECTION_CODES))


class RefusalItem(BaseModel):
    at: Time = Field(description="Of the latest repeat.")
    first_at: Time
    times: int = Field(description="Repeats on one node are merged.")
    code: str
    detail: str
    room: str | None
    viewer: str | None
    verified: bool = Field(
        description="False with a token that did not verify: anybody can claim an id."
    )
    node: str = Field(description="Its `id` in `/v1/health`.")


class RefusalPage(Page[RefusalItem]):
    model_config = example(
        items=[
            {
                "at": "2026-05-01T12:00:09.000Z",
                "first_at": "2026-05-01T12:00:00.000Z",
                "times": 3,
                "code": "room_forbidden",
                "detail": "the token is not for this room",
                "room": "lobby",
                "viewer": "42",
                "verified": True,
                "node": "3f9c0a1b7e52",
            }
        ],
        next=None,
        dropped=0,
    )

    dropped: int | None = Field(
        description="Refusals of the last hour that were too many to keep, whatever the filter. "
        "Null for a scoped key."
    )


def _item(entry: StoredRefusal, timezone: str) -> RefusalItem:
    code, detail, room, viewer, verified = entry.case
    return RefusalItem(
        at=format_time(entry.at, timezone),
        first_at=format_time(entry.first_at, timezone),
        times=entry.times,
        code=code,
        detail=detail,
        room=room or None,
        viewer=viewer or None,
        verified=verified,
        node=entry.node,
    )


@router.get("/v1/refusals", openapi_extra=scoped("read", "moderate"))
async def list_refusals(
    node: NodeServices,
    caller: CurrentCaller,
    page: Paging,
    viewer: Annotated[Viewer | None, Query(description="Only this viewer's.")] = None,
    room: Annotated[Room | None, Query(description="Only this room's.")] = None,
    code: Annotated[str | None, Query(description="Only those with this code.")] = None,
) -> RefusalPage:
    """Who was turned away or put out in the last hour, and why. From all nodes, newest first."""
    if room:
        require_room(caller, room)
    if code is not None and code not in _CODES:
        raise bad_query("code", f"is one of {', '.join(_CODES)}")
    given = {"viewer": viewer, "room": room, "code": code}
    filters = {name: value for name, value in given.items() if value}
    (before,) = page.after("refusals", str) or (None,)
    await node.flush_refusals()
    entries, dropped = await newest_refusals(
        node.store, filters, lambda name: caller.has_room(name or None), before, page.limit + 1
    )
    shown = entries[: page.limit]
    return RefusalPage(
        items=[_item(entry, node.settings.timezone) for entry in shown],
        next=cursor_for("refusals", shown[-1].line) if len(entries) > page.limit else None,
        dropped=None if caller.scope else dropped,
    )
