"""Options that other routes take. Passed over, they would give a wrong answer that looks right."""

from collections.abc import Sequence
from typing import Any

from fastapi import Depends, Request

from presence_ws.api.problems import Problem, bad_query

# Each narrows the answer of some route. Other unknown options, such as a cache buster, do no harm.
FILTERS = frozenset(
    ("room", "show", "viewer", "users", "q", "min_seconds", "since", "until", "from", "to")
)
_SHOW_HINT = "; a show's figures are at /v1/rooms/{room}/shows/{id}"


def refuse_options(request: Request, *names: str, reason: str) -> None:
    for name in names:
        if name in request.query_params:
            raise bad_query(name, reason)


def refuse_other_filters(request: Request, taken: Sequence[str], has_body: bool) -> None:
    """`taken` is the options of the request's route."""
    for name in request.query_params:
        if name in FILTERS and name not in taken:
            if has_body:
                raise bad_query(name, "options belong in the JSON body")
            reason = f"not an option of this route, which takes {', '.join(taken) or 'none'}"
            raise bad_query(name, reason + (_SHOW_HINT if name == "show" else ""))


async def _no_options(request: Request) -> None:
    reason = "this route erases everything, and takes no options"
    refuse_options(request, *request.query_params, reason=reason)
    if (await request.body()).strip() not in (b"", b"{}", b"null"):
        raise Problem(400, "bad_body", reason, field="body")


# As `dependencies` of a route.
ERASES_ALL: list[Any] = [Depends(_no_options)]
