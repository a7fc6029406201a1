"""Every error leaves as an RFC 9457 problem document with a stable `code`."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.routing import Match

from presence_ws.api.models import example
from presence_ws.core.errors import REFUSAL_CODES, NotStored, Refusal, StoreUnavailable
from presence_ws.transport.problem_document import MEDIA_TYPE, problem

_LONGEST_FIELD = 100
_HIDDEN_CAUSE = "the server's operator can see the cause in its health"
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_CONTENT = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}

PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request is at fault.", "content": _CONTENT},
    503: {"description": "A store is out of reach. Try again.", "content": _CONTENT},
}


class ProblemDocument(BaseModel):
    model_config = example(
        type="about:blank",
        title="Bad Request",
        status=400,
        code="bad_query",
        detail="until: is before `since`",
        field="until",
    )

    type: str
    title: str
    status: int
    code: str = Field(description="Stable. Branch on this, not on `detail`.")
    detail: str
    field: str | None = Field(None, description="The parameter, header or body field at fault.")


class Problem(HTTPException):
    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        *,
        field: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.code = code
        self.field = field and field[:_LONGEST_FIELD]
        super().__init__(status, f"{self.field}: {detail}" if field else detail, headers)

    def response(self) -> Response:
        extra = {"field": self.field} if self.field else {}
        document = problem(self.status_code, self.code, self.detail, **extra)
        return Response(document, self.status_code, self.headers, MEDIA_TYPE)


def bad_query(field: str, detail: str) -> Problem:
    return Problem(400, "bad_query", detail, field=field)


def _from_validation(error: RequestValidationError) -> Problem:
    first = error.errors()[0]
    where, *path = first["loc"]
    if first["type"] == "json_invalid":
        reason = f"not valid JSON: {first['ctx']['error']} at character {path[0]}"
        return Problem(400, "bad_body", reason, field="body")
    if where != "body":
        path = path[:1]
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    general = {"body": "bad_body", "header": "bad_header"}.get(where, "bad_query")
    code = first["type"] if first["type"] in REFUSAL_CODES else general
    reason = first["msg"].removeprefix("Value error, ")
    return Problem(400, code, reason, field=field.removeprefix(".") or where)


def _allowed_methods(request: Request) -> str:
    """The router names only the first route's method, and each method is a route of its own."""
    return ", ".join(
        method
        for method in _METHODS
        for route in request.app.routes
        if route.matches({**request.scope, "method": method})[0] == Match.FULL
    )


def _from_framework(request: Request, error: HTTPException) -> Problem:
    if error.status_code == 404:
        reason = "there is no such route; a '/' inside a room or viewer is written %2F"
        return Problem(404, "not_found", reason)
    if error.status_code == 405:
        allowed = _allowed_methods(request)
        reason = f"this route takes {allowed}"
        return Problem(405, "method_not_allowed", reason, headers={"Allow": allowed})
    return Problem(400, "bad_body", "not valid JSON in UTF-8", field="body")


def _as_problem(request: Request, error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case RequestValidationError():
            return _from_validation(error)
        case HTTPException():
            return _from_framework(request, error)
        case Refusal():
            wait = {"Retry-After": str(error.retry_after)} if error.retry_after else None
            return Problem(error.http_status, error.code, error.message, headers=wait)
        case NotStored():
            return Problem(503, "store_unavailable", str(error), headers={"Retry-After": "1"})
        case StoreUnavailable():
            # The cause names the stores' addresses, which are no business of a scoped key's holder.
            caller = getattr(request.state, "caller", None)
            cause = _HIDDEN_CAUSE if caller and caller.scope else str(error)
            return Problem(503, "store_unavailable", cause, headers={"Retry-After": "1"})
    return Problem(500, "internal_error", "the server failed; its log has the cause")


async def _answer(request: Request, error: Exception) -> Response:
    return _as_problem(request, error).response()


def answer_errors_with_problems(app: FastAPI) -> None:
    for kind in (HTTPException, RequestValidationError, Refusal, StoreUnavailable, Exception):
        app.add_exception_handler(kind, _answer)
