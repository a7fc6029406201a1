"""Options that other routes take. Passed over, they would give a wrong answer that looks right."""

from typing import Any

from fastapi import Depends, Request

from presence_ws.api.problems import Problem, bad_query


def refuse_options(request: Request, *names: str, reason: str) -> None:
    for name in names:
        if name in request.query_params:
            raise bad_query(name, reason)


async def _no_room(request: Request) -> None:
    refuse_options(request, "room", reason="this route is about the whole site")


async def _no_options(request: Request) -> None:
    reason = "this route erases everything, and takes no options"
    refuse_options(request, *request.query_params, reason=reason)
    if (await request.body()).strip() not in (b"", b"{}", b"null"):
        raise Problem(400, "bad_body", reason, field="body")


# As `dependencies` of a route.
WHOLE_SITE: list[Any] = [Depends(_no_room)]
ERASES_ALL: list[Any] = [Depends(_no_options)]
