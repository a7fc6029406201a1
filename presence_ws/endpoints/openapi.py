"""The OpenAPI document: what FastAPI derives, plus the two routes that the gateway answers."""

import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, FastAPI, Query
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, Field

from presence_ws import __version__
from presence_ws.api.names import RoomPath
from presence_ws.api.problems import PROBLEM_RESPONSES, ProblemDocument
from presence_ws.api.schema import EXAMPLE_TEXT, Live, ShownCounts, example
from presence_ws.features.lobbies.leaders import LONGEST_RANKING
from presence_ws.features.lobbies.models import RoomsMessage, TopMessage, ViewersMessage
from presence_ws.features.members.models import HelloAnswer, MembersAnswer

_DESCRIPTION = """\
Live counts, who is online, and audience history.

Viewers normally connect to the WebSocket at `/v1/rooms/{room}/ws`, which OpenAPI cannot describe.
A scoped key opens only routes with `x-scope`, which names the abilities that do.
Errors are RFC 9457 problem documents with a stable `code`. Ignore fields that you do not know.
"""
_SCHEMES = {
    "key": {"type": "http", "scheme": "bearer", "description": "An API, read or scoped key."},
    "key_header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
    "token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
}
_TOKEN_OPTIONAL: dict[str, Any] = {"security": [{}, {"token": []}]}

Guest = Annotated[str | None, Query(pattern="^[A-Za-z0-9_-]{1,64}$", examples=["a1"])]
Token = Annotated[str | None, Query(description="A JWT. Or send it as a bearer token.")]
Tab = Annotated[
    str | None,
    Query(
        pattern="^[A-Za-z0-9_-]{1,64}$", description="A goodbye then ends only this tab's beats."
    ),
]
Resume = Annotated[bool, Query(description="This begins no new page view.")]


class Count(ShownCounts, Live):
    model_config = example(
        type="count",
        room="lobby",
        count=1234,
        recent=1300,
        total=5678,
        counters={"likes": 90},
        interval=15,
    )

    type: Literal["count"]
    interval: float = Field(description="Seconds until the next heartbeat is due.")


class Heartbeat(BaseModel):
    model_config = example(status="away")

    status: Literal["online", "away", "offline"] = "online"
    add: dict[str, int] = Field({}, description="For each `--counter`, 1 to 100. Only in a room.")


# Never mounted: these signatures are only read for the document.
_gateway = APIRouter(
    tags=["For viewers"],
    responses=PROBLEM_RESPONSES,
    generate_unique_id_function=lambda route: route.name,
)


@_gateway.get("/v1/rooms/{room}/count", response_model=Count, openapi_extra=_TOKEN_OPTIONAL)
def read_count(room: RoomPath, guest: Guest = None, token: Token = None) -> None:
    """The socket's message, at most a second old or marked stale. It counts nobody."""


@_gateway.post("/v1/rooms/{room}/heartbeat", response_model=Count, openapi_extra=_TOKEN_OPTIONAL)
def send_heartbeat(
    room: RoomPath,
    guest: Guest = None,
    token: Token = None,
    tab: Tab = None,
    resume: Resume = False,
    heartbeat: Heartbeat | None = None,
) -> None:
    """Presence without a socket. Needs `guest` or a token. The body may have any content type."""


@_gateway.post("/v1/heartbeat", response_model=HelloAnswer, openapi_extra=_TOKEN_OPTIONAL)
def send_site_heartbeat(
    guest: Guest = None,
    token: Token = None,
    tab: Tab = None,
    resume: Resume = False,
    heartbeat: Heartbeat | None = None,
) -> None:
    """Online on the site, in no room and without a socket. Needs `guest` or a token."""


@_gateway.get(
    "/v1/rooms/{room}/members", response_model=MembersAnswer, openapi_extra=_TOKEN_OPTIONAL
)
def list_members(
    room: RoomPath,
    guest: Guest = None,
    token: Token = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
) -> None:
    """The users in a `--members-room`, newest first, for whoever may enter it."""


@_gateway.get("/v1/counts", response_model=RoomsMessage, openapi_extra=_TOKEN_OPTIONAL)
def read_counts(
    room: Annotated[list[str], Query(description="Once for each room.", examples=[["lobby"]])],
    guest: Guest = None,
    token: Token = None,
) -> None:
    """The figures of up to 200 rooms, as `watch_rooms` gives them. It counts nobody."""


@_gateway.get("/v1/top", response_model=TopMessage, openapi_extra=_TOKEN_OPTIONAL)
def read_top(
    glob: Annotated[str, Query(description="One of `--top-rooms`.", examples=["live-*"])],
    limit: Annotated[int, Query(ge=1, le=LONGEST_RANKING)] = LONGEST_RANKING,
    guest: Guest = None,
    token: Token = None,
) -> None:
    """The busiest rooms that match, as `watch_top` gives them."""


@_gateway.get("/v1/statuses", response_model=ViewersMessage, openapi_extra=_TOKEN_OPTIONAL)
def read_statuses(
    viewer: Annotated[list[str], Query(description="Once for each user.", examples=[["42"]])],
    token: Token = None,
) -> None:
    """Up to 1,000 users, as `watch_viewers` first gives them. Needs a token that may watch them."""


def _drop_null(schema: dict[str, Any]) -> None:
    """Where FastAPI says "this or null" of a body or a header, it means "or leave it out".

    Generators take it literally, and their clients then fail on a call without a body.
    """
    match schema.get("anyOf"):
        case [kind, {"type": "null"}]:
            del schema["anyOf"]
            schema.update(kind)


def describe(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(
        title="presence-ws",
        version=__version__,
        description=_DESCRIPTION,
        routes=[*_gateway.routes, *app.routes],
    )
    document["security"] = [{"key": []}, {"key_header": []}]
    document["components"]["securitySchemes"] = _SCHEMES
    schemas = document["components"]["schemas"]
    schemas["ProblemDocument"] = ProblemDocument.model_json_schema()
    for schema in schemas.values():
        if EXAMPLE_TEXT in schema:
            schema["examples"] = [json.loads(schema.pop(EXAMPLE_TEXT))]
    for operations in document["paths"].values():
        for operation in operations.values():
            bodies = operation.get("requestBody", {}).get("content", {}).values()
            headers = [each for each in operation.get("parameters", ()) if each["in"] == "header"]
            for part in (*bodies, *headers):
                _drop_null(part["schema"])
    return document
