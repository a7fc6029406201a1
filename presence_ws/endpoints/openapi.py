"""The OpenAPI document: what FastAPI derives, plus the viewers' routes, which bypass it."""

import json
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from presence_ws import __version__
from presence_ws.api.models import EXAMPLE_TEXT
from presence_ws.api.problems import ProblemDocument
from presence_ws.endpoints import heartbeat_models
from presence_ws.features.counts import models as counts
from presence_ws.features.lobbies import models as lobbies
from presence_ws.features.members import models as members
from presence_ws.features.statuses import models as statuses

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
_DESCRIBED = (counts, heartbeat_models, members, lobbies, statuses)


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
        routes=[*(route for part in _DESCRIBED for route in part.described.routes), *app.routes],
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
