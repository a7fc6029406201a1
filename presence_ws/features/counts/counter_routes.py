"""Counters and page views that the operator's backend reports."""

from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv6Address, ip_address
from typing import Annotated

from fastapi import Header, Path, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from presence_ws.api.access import operator_router, scoped
from presence_ws.api.models import example
from presence_ws.api.names import JsonViewer, RoomPath
from presence_ws.api.problems import Problem
from presence_ws.api.rejected_options import refuse_options
from presence_ws.api.services import NodeServices
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import decode_segment, is_counter_name
from presence_ws.features.counts import store
from presence_ws.features.counts.store import LARGEST_COUNTER, MAX_COUNTERS
from presence_ws.presence.figures import ChangeRefused

router = operator_router("Counters and views")

IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="For 24 hours, a repeat with this key gets the first answer and does nothing.",
    ),
]
_REFUSALS = {
    "overflow": (409, "counter_overflow", "by", f"a counter stays within ±{LARGEST_COUNTER}"),
    "full": (409, "too_many_counters", "name", f"a show has at most {MAX_COUNTERS} counters"),
    "key_reused": (422, "idempotency_key_reused", "Idempotency-Key", "was sent with another body"),
}


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except ChangeRefused as refusal:
        status, code, field, reason = _REFUSALS[refusal.reason]
        raise Problem(status, code, reason, field=field) from None


class Addition(BaseModel):
    model_config = example(by=5) | ConfigDict(extra="forbid")

    by: int = Field(default=1, ge=-LARGEST_COUNTER, le=LARGEST_COUNTER, strict=True)


class Counter(BaseModel):
    model_config = example(room="lobby", counter="sales", value=95)

    room: str
    counter: str
    value: int = Field(description="For the current show.")


class View(BaseModel):
    model_config = example(viewer="42", ip="203.0.113.7") | ConfigDict(extra="forbid")

    viewer: JsonViewer = Field(description="A user's id, or `guest:` and any id.")
    ip: str | None = Field(default=None, description="IPv4 or IPv6. Counted, and not stored.")


@router.post("/v1/rooms/{room}/counters/{name}", openapi_extra=scoped("counters"))
async def add_to_counter(
    node: NodeServices,
    request: Request,
    room: RoomPath,
    name: Annotated[str, Path(description="`[a-z][a-z0-9_]{0,31}`", examples=["sales"])],
    addition: Addition | None = None,
    key: IdempotencyKey = None,
) -> Counter:
    """Add to a counter of the current show, or take from it."""
    refuse_options(request, "by", reason="belongs in the JSON body")
    if not is_counter_name(name := decode_segment(name)):
        reason = "a counter's name matches [a-z][a-z0-9_]{0,31} and is not count, recent or total"
        raise Problem(400, "bad_counter", reason, field="name")
    await node.sync.flush()
    await node.history.safekeeping.recall_key("add", room, key, name)
    with refusals():
        value = await store.add_to_counter(node.store, room, name, (addition or Addition()).by, key)
    return Counter(room=room, counter=name, value=value)


@router.post("/v1/rooms/{room}/views", status_code=204, response_class=Response)
async def record_view(
    node: NodeServices, room: RoomPath, view: View, key: IdempotencyKey = None
) -> None:
    """A page view with no presence. It counts in `pv`, `uv`, `ips` and the user's days."""
    digest = "" if view.ip is None else node.history.addresses.of(_address(view.ip))
    if not node.history.enabled:
        raise StoreUnavailable(node.history.OFF)
    await node.history.safekeeping.recall_key("view", room, key)
    with refusals():
        await store.record_view(node.store, room, view.viewer, digest, key)


def _address(text: str) -> str:
    """As the gateway writes it, so that one address counts once."""
    try:
        address = ip_address(text.strip().partition("%")[0])
    except ValueError:
        raise Problem(400, "bad_body", "not an IPv4 or IPv6 address", field="ip") from None
    return str((isinstance(address, IPv6Address) and address.ipv4_mapped) or address)
