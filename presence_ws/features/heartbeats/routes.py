"""Heartbeats in lists, from the operator's backend."""

from typing import Annotated, Literal

from fastapi import Request
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from presence_ws.api.access import CurrentCaller, operator_router, scoped
from presence_ws.api.audit import leave_out_of_log
from presence_ws.api.models import example
from presence_ws.api.names import JsonViewer, RoomPath
from presence_ws.api.problems import Problem
from presence_ws.api.rejected_options import refuse_options
from presence_ws.api.services import NodeServices, Services
from presence_ws.core.ids import GUEST_PREFIX, NO_ROOM

router = operator_router("Heartbeats")

MAX_VIEWERS = 5000
LONGEST_TTL = 600


def _check_ttl(ttl: float | None) -> float | None:
    if ttl and ttl < 1:
        raise ValueError(f"is 1 to {LONGEST_TTL} seconds, or 0 for a goodbye")
    return ttl


class HeartbeatList(BaseModel):
    model_config = example(viewers=["42", "guest:tv-7"], ttl=30) | ConfigDict(extra="forbid")

    viewers: list[JsonViewer] = Field(
        max_length=MAX_VIEWERS, fail_fast=True, description="A user's id, or `guest:` and any id."
    )
    ttl: Annotated[float | None, AfterValidator(_check_ttl)] = Field(
        default=None,
        ge=0,
        le=LONGEST_TTL,
        strict=True,
        description="Seconds for which they are present, from 1; by default the server's "
        "`--timeout`. 0 is their goodbye.",
    )


class RefusedViewer(BaseModel):
    viewer: str
    code: Literal["banned", "room_full", "store_unavailable", "node_full"]


class HeartbeatResult(BaseModel):
    model_config = example(accepted=1, refused=[{"viewer": "42", "code": "banned"}])

    accepted: int = Field(description="An id that is repeated counts once.")
    refused: list[RefusedViewer]


async def _take(
    node: Services, request: Request, room: str, body: HeartbeatList
) -> HeartbeatResult:
    refuse_options(request, "ttl", "viewers", reason="belongs in the JSON body")
    if GUEST_PREFIX in body.viewers:
        # A backend that has lost its guests' ids would count them all as one.
        field = f"viewers[{body.viewers.index(GUEST_PREFIX)}]"
        raise Problem(400, "bad_viewer", f"needs an id after '{GUEST_PREFIX}'", field=field)
    leave_out_of_log(request)
    viewers = list(dict.fromkeys(body.viewers))
    ttl = node.settings.timeout if body.ttl is None else body.ttl
    codes = await node.take_heartbeats(room, viewers, round(1000 * ttl))
    refused = [{"viewer": viewer, "code": codes[viewer]} for viewer in viewers if viewer in codes]
    return HeartbeatResult.model_validate(
        {"accepted": len(viewers) - len(refused), "refused": refused}
    )


@router.post("/v1/rooms/{room}/heartbeats", openapi_extra=scoped("heartbeats"))
async def send_heartbeats(
    node: NodeServices, request: Request, room: RoomPath, body: HeartbeatList
) -> HeartbeatResult:
    """Keep viewers in a room who run no script. It is safe to repeat."""
    return await _take(node, request, room, body)


@router.post("/v1/heartbeats", openapi_extra=scoped("heartbeats"))
async def send_site_heartbeats(
    node: NodeServices, request: Request, caller: CurrentCaller, body: HeartbeatList
) -> HeartbeatResult:
    """Keep viewers online on the site, in no room. It is safe to repeat."""
    if caller.scope and "*" not in caller.scope.room_globs:
        reason = "the site needs a key for all rooms, with the glob *"
        raise Problem(403, "key_out_of_scope", reason, field="Authorization")
    return await _take(node, request, NO_ROOM, body)
