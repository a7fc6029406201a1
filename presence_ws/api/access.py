"""API keys and read keys. A route on an operator's router cannot forget to ask for one."""

from collections.abc import Callable, Coroutine
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from presence_ws.api.problems import PROBLEM_RESPONSES, Problem
from presence_ws.api.services import services_of
from presence_ws.core.credentials import bearer, is_among

Access = Literal["read", "write"]

# As `openapi_extra`, this opens a route that is not a GET to read keys.
ONLY_READS = {"x-access": "read"}


def access_of(request: Request) -> Access:
    settings = services_of(request).settings
    key = bearer(request.headers.get("authorization"))
    if key is None:
        code, reason = "key_required", "send 'Bearer' and an API key"
    elif is_among(key, settings.api_key):
        return "write"
    elif is_among(key, settings.read_key):
        return "read"
    else:
        code, reason = "key_invalid", "this is not one of the server's keys"
    raise Problem(401, code, reason, field="Authorization", headers={"WWW-Authenticate": "Bearer"})


class OperatorRoute(APIRoute):
    """Checks the key before the body is read or a parameter is looked at."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        only_reads = self.methods == {"GET"} or (self.openapi_extra or {}).get("x-access") == "read"

        async def guarded(request: Request) -> Response:
            if access_of(request) == "read" and not only_reads:
                reason = "a read key cannot change anything; use an API key"
                raise Problem(403, "key_read_only", reason, field="Authorization")
            response = await handle(request)
            response.headers["Cache-Control"] = "no-store"
            return response

        return guarded


def operator_router(tag: str) -> APIRouter:
    """Its GETs take either kind of key, and its other methods an API key."""
    return APIRouter(route_class=OperatorRoute, tags=[tag], responses=PROBLEM_RESPONSES)
