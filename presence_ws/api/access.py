"""Who may use an operator's route. One that is on an operator's router cannot forget to ask.

An API key opens every route, and a read key those that change nothing. A scoped key opens none,
unless the route says with `scoped()` which ability does.
"""

import time
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute

from presence_ws.api.audit import logged_change
from presence_ws.api.problems import PROBLEM_RESPONSES, Problem
from presence_ws.api.rejected_options import refuse_other_filters
from presence_ws.api.services import services_of
from presence_ws.core.errors import Refusal
from presence_ws.core.ids import decode_segment, room_name
from presence_ws.keys.credentials import offered_keys
from presence_ws.keys.keyring import Caller
from presence_ws.keys.scopes import Ability

# As `openapi_extra`, this opens a route that is not a GET to read keys.
ONLY_READS = {"x-access": "read"}
_SCOPE = "x-scope"


def scoped(*abilities: Ability) -> dict[str, Any]:
    """As `openapi_extra`, this opens a route to scoped keys that have one of these abilities.

    A `{room}` in the path is checked here. A route without one must take `CurrentCaller`, and keep
    to the caller's rooms by itself.
    """
    return {_SCOPE: list(abilities)}


async def _current_caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


CurrentCaller = Annotated[Caller, Depends(_current_caller)]


def require_room(caller: Caller, room: str | None) -> None:
    """None is everywhere."""
    if not caller.has_room(room):
        reason = "this key is not for that room" if room else "this key needs one of its rooms"
        raise Problem(403, "key_out_of_scope", reason, field="room")


def require_profiles(request: Request, caller: Caller) -> None:
    if not caller.sees_profiles:
        reason = "a scoped key that can `heartbeats` sees no profiles"
        raise Problem(403, "key_out_of_scope", reason, field=_header_of_key(request, caller))


def _header_of_key(request: Request, caller: Caller | None) -> str:
    """Without a caller, the header that was tried first."""
    offered = offered_keys(request.headers).items()
    headers = (header for header, key in offered if caller is None or key == caller.key)
    return next(headers, "Authorization")


async def _authenticate(request: Request) -> Caller:
    keys = offered_keys(request.headers).values()
    caller = await services_of(request).keyring.identify(keys)
    if not keys:
        code, reason = "key_required", "send 'Bearer' and an API key, or the key as X-API-Key"
    elif caller is None:
        code, reason = "key_invalid", "this is not one of the server's keys"
    elif caller.has_expired(round(time.time() * 1000)):
        code, reason = "key_expired", "this key has expired"
    else:
        return caller
    challenge = {"WWW-Authenticate": "Bearer"}
    raise Problem(401, code, reason, field=_header_of_key(request, caller), headers=challenge)


def _room_in_path(request: Request) -> str:
    try:
        return room_name(decode_segment(request.path_params["room"]))
    except Refusal as refusal:
        raise Problem(400, refusal.code, refusal.message, field="room") from None


class OperatorRoute(APIRoute):
    """Checks the key before the body is read or a parameter is looked at, and logs each change."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        declared = self.openapi_extra or {}
        only_reads = self.methods == {"GET"} or declared.get("x-access") == "read"
        abilities = declared.get(_SCOPE, ())
        takes_caller = any(each.call is _current_caller for each in self.dependant.dependencies)
        if abilities and "{room}" not in self.path and not takes_caller:
            raise TypeError(f"{self.name} takes scoped keys, so it needs {{room}} or CurrentCaller")
        options = sorted(
            {
                each.alias
                for each in get_flat_params(self.dependant)
                if isinstance(each.field_info, params.Query)
            }
        )

        async def guarded(request: Request) -> Response:
            request.state.caller = caller = await _authenticate(request)
            if caller.access == "read" and not only_reads:
                reason = "a read key cannot change anything; use an API key"
                raise Problem(403, "key_read_only", reason, field=_header_of_key(request, caller))
            if caller.scope:
                _check_scope(request, caller, abilities)
            refuse_other_filters(request, options, has_body=self.body_field is not None)
            if only_reads:
                response = await handle(request)
            else:
                async with logged_change(self.name, request, caller):
                    response = await handle(request)
            response.headers["Cache-Control"] = "no-store"
            return response

        return guarded


def _check_scope(request: Request, caller: Caller, abilities: list[Ability]) -> None:
    assert caller.scope
    if not set(abilities) & set(caller.scope.can):
        wanted = " or ".join(f"`{ability}`" for ability in abilities)
        reason = f"this needs a key that can {wanted}" if wanted else "not open to scoped keys"
        raise Problem(403, "key_out_of_scope", reason, field=_header_of_key(request, caller))
    if "room" in request.path_params:
        require_room(caller, _room_in_path(request))


def operator_router(tag: str) -> APIRouter:
    return APIRouter(route_class=OperatorRoute, tags=[tag], responses=PROBLEM_RESPONSES)
