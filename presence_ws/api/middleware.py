"""Prepares a request for routing, and bounds its body."""

from string import punctuation
from urllib.parse import quote, unquote_to_bytes

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from presence_ws.api.problems import Problem, bad_query

MAX_BODY = 256 * 1024


def _too_large() -> Problem:
    reason = f"at most {MAX_BODY // 1024} KiB"
    return Problem(413, "body_too_large", reason, field="body")


def _check_query(query: str) -> None:
    """Starlette would read bytes that are not UTF-8 as U+FFFD, which is another name."""
    for pair in query.split("&"):
        try:
            unquote_to_bytes(pair).decode()
        except UnicodeDecodeError:
            raise bad_query(pair.partition("=")[0], "not valid UTF-8") from None


def _bounded(receive: Receive) -> Receive:
    received = 0

    async def bounded() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > MAX_BODY:
            raise _too_large()
        return message

    return bounded


class PrepareRequest:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        query = quote(scope["query_string"], safe=punctuation)
        # The decoded path would split a room named a/b, so each parameter decodes its own segment.
        path = quote(scope["raw_path"], safe=punctuation)
        scope = {**scope, "path": path, "query_string": query.encode()}
        if scope["method"] == "HEAD":
            # The server still knows the real method, and leaves the body out.
            scope["method"] = "GET"
        headers = MutableHeaders(scope=scope)
        # Every body is JSON, and `curl -d` calls it a form.
        headers["content-type"] = "application/json"
        try:
            _check_query(query)
            if int(headers.get("content-length", 0)) > MAX_BODY:
                raise _too_large()
        except Problem as problem:
            await problem.response()(scope, receive, send)
        else:
            await self._app(scope, _bounded(receive), send)
