"""A room's policy: its capacity, the devices of one user, and whether viewers see its count."""

from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, Field

from presence_ws.api.access import operator_router, scoped
from presence_ws.api.live_reads import CurrentQuery
from presence_ws.api.models import Live, example
from presence_ws.api.names import RoomPath
from presence_ws.api.problems import Problem
from presence_ws.api.rejected_options import refuse_options
from presence_ws.api.services import NodeServices, Services
from presence_ws.core.policies import NO_POLICY, Policy
from presence_ws.features.policies.store import (
    TooManyPolicies,
    policy_of,
    set_policy,
    wait_for_nodes,
)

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


class RoomPolicy(Live):
    model_config = example(room="lobby", capacity=500, devices=1, hide_count=False)

    room: str
    capacity: int | None = Field(description="Null is no limit.")
    devices: int | None = Field(description="Null is no limit.")
    hide_count: bool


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
    await _change(node, room, Policy(**body.model_dump()))
    return RoomPolicy(room=room, **body.model_dump())


@router.delete(
    "/v1/rooms/{room}/policy",
    status_code=204,
    response_class=Response,
    openapi_extra=scoped("policy"),
)
async def delete_policy(node: NodeServices, request: Request, room: RoomPath) -> None:
    """Safe to repeat."""
    # `?hide_count=1` must not also lift the capacity.
    refuse_options(request, *request.query_params, reason="PUT the fields that should stay")
    await _change(node, room, NO_POLICY)


async def _change(node: Services, room: str, policy: Policy) -> None:
    async with node.history.safekeeping.changing_rule(room):
        try:
            stamp = await set_policy(node.store, room, policy)
        except TooManyPolicies as error:
            raise Problem(409, "too_many_policies", str(error)) from None
        await node.sync.catch_up(room)
        await wait_for_nodes(node.store, room, stamp)
