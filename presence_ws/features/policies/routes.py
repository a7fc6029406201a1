"""A room's policy, and the line that it may have."""

from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from presence_ws.api.access import CurrentCaller, operator_router, scoped
from presence_ws.api.live_reads import CurrentQuery
from presence_ws.api.models import Live, ViewerProfile, example
from presence_ws.api.names import RoomPath, Viewer
from presence_ws.api.paging import Page, Paging, Total, cursor_for
from presence_ws.api.problems import Problem
from presence_ws.api.rejected_options import refuse_options
from presence_ws.api.services import NodeServices, Services
from presence_ws.api.times import Time, format_time
from presence_ws.core.policies import NO_POLICY
from presence_ws.features.policies.store import (
    LineNeedsCapacity,
    TooManyPolicies,
    change_policy,
    policy_of,
    read_line,
    wait_for_nodes,
)
from presence_ws.features.profiles.reading import profiles_for

router = operator_router("Policies")

MAX_CAPACITY = 100_000_000
MAX_DEVICES = 100


class PolicyBody(BaseModel):
    # A misspelt `capacity` must not open the room to everybody.
    model_config = example(capacity=500, devices=1, hide_count=False) | ConfigDict(
        extra="forbid", strict=True
    )

    capacity: int | None = Field(
        default=None,
        ge=0,
        le=MAX_CAPACITY,
        description="The most viewers. Lowering it removes nobody.",
    )
    devices: int | None = Field(
        default=None,
        ge=1,
        le=MAX_DEVICES,
        description="The most devices of one user. The newest win.",
    )
    hide_count: bool = Field(default=False, description="Viewers are not told how many they are.")
    queue: bool = Field(
        default=False, description="Whoever finds no seat waits in line. Needs a `capacity`."
    )


def _without_defaults(schema: dict[str, Any]) -> None:
    """A generated client would send them, and so change fields that its user did not name."""
    schema["examples"] = [{"queue": True}]
    for field in schema["properties"].values():
        field.pop("default", None)


class PolicyChange(PolicyBody):
    model_config = ConfigDict(json_schema_extra=_without_defaults)


class RoomPolicy(Live):
    model_config = example(room="lobby", capacity=500, devices=1, hide_count=False, queue=True)

    room: str
    capacity: int | None = Field(description="Null is no limit.")
    devices: int | None = Field(description="Null is no limit.")
    hide_count: bool
    queue: bool


class QueuePlace(BaseModel):
    viewer: str
    place: int = Field(description="From 1.")
    since: Time
    profile: ViewerProfile = None


class QueuePage(Page[QueuePlace], Live):
    model_config = example(
        items=[{"viewer": "42", "place": 1, "since": "2026-05-01T12:00:00.000Z"}],
        total=1,
        next=None,
    )

    total: Total = None


@router.get("/v1/rooms/{room}/policy", openapi_extra=scoped("read", "policy"))
async def read_policy(node: NodeServices, query: CurrentQuery, room: RoomPath) -> RoomPolicy:
    """A room with no policy has no limits, and shows its count."""
    policy = await policy_of(query, room, node.policies.get(room, NO_POLICY))
    return RoomPolicy(room=room, **policy._asdict(), stale=query.stale)


@router.put("/v1/rooms/{room}/policy", openapi_extra=scoped("policy"))
async def replace_policy(
    node: NodeServices, request: Request, room: RoomPath, body: PolicyBody
) -> RoomPolicy:
    """Replace the whole policy. When this answers, every node obeys it and the database has it."""
    refuse_options(request, *request.query_params, reason="options belong in the JSON body")
    return await _change(node, room, body.model_dump())


@router.patch("/v1/rooms/{room}/policy", openapi_extra=scoped("policy"))
async def update_policy(
    node: NodeServices, request: Request, room: RoomPath, body: PolicyChange
) -> RoomPolicy:
    """Change only the fields that the body names. Null lifts a limit. Otherwise it is as PUT."""
    refuse_options(request, *request.query_params, reason="options belong in the JSON body")
    # After a loss, Redis first gets back the policy that is to be changed.
    await node.sync.catch_up(room)
    await node.sync.flush()
    return await _change(node, room, body.model_dump(exclude_unset=True))


@router.delete(
    "/v1/rooms/{room}/policy",
    status_code=204,
    response_class=Response,
    openapi_extra=scoped("policy"),
)
async def delete_policy(node: NodeServices, request: Request, room: RoomPath) -> None:
    """Safe to repeat."""
    # `?hide_count=1` must not also lift the capacity.
    refuse_options(request, *request.query_params, reason="PATCH the fields that should change")
    await _change(node, room, NO_POLICY._asdict())


@router.get("/v1/rooms/{room}/queue", openapi_extra=scoped("read"))
async def list_queue(
    caller: CurrentCaller,
    node: NodeServices,
    query: CurrentQuery,
    room: RoomPath,
    page: Paging,
    viewer: Annotated[Viewer | None, Query(description="Only the viewer with this id.")] = None,
) -> QueuePage:
    """Who waits for a seat, the first in line first."""
    after = page.after("queue", int, str)
    position: dict[str, object] = {"after": [str(after[0]), after[1]]} if after else {}
    if viewer:
        position = {"viewer": viewer}
    length, ahead, rows = await read_line(query, room, page.limit + 1, **position)
    zone, listed = node.settings.timezone, rows[: page.limit]
    profiles = await profiles_for(node, caller, (name for name, _ in listed))
    return QueuePage(
        items=[
            QueuePlace(
                viewer=name,
                place=place,
                since=format_time(stamp // 1000, zone),
                profile=profiles.get(name),
            )
            for place, (name, stamp) in enumerate(listed, ahead + 1)
        ],
        total=None if after else len(rows) if viewer else length,
        next=cursor_for("queue", listed[-1][1], listed[-1][0]) if len(rows) > page.limit else None,
        stale=query.stale,
    )


async def _change(node: Services, room: str, fields: dict[str, Any]) -> RoomPolicy:
    async with node.history.safekeeping.changing_rule(room):
        try:
            own_copy = node.policies.get(room, NO_POLICY)
            version, policy = await change_policy(node.store, room, fields, own_copy)
        except LineNeedsCapacity as error:
            field = "queue" if fields.get("queue") else "capacity"
            raise Problem(400, "bad_body", str(error), field=field) from None
        except TooManyPolicies as error:
            raise Problem(409, "too_many_policies", str(error)) from None
        await node.sync.catch_up(room)
        await wait_for_nodes(node.store, room, version)
    return RoomPolicy(room=room, **policy._asdict())
