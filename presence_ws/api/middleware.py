"""Prepares a request for routing, and bounds its body."""

import json
from string import punctuation
from urllib.parse import quote, unquote_to_bytes

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from presence_ws.api.paging import MAX_LIMIT
from presence_ws.api.problems import Problem, bad_query

MAX_BODY = 256 * 1024
# Of a list of heartbeats, which has room for 5,000 of the longest ids.
MAX_HEARTBEATS_BODY = 1024 * 1024
# Of a body's object, or of a query beside a list of names. No route takes as many.
MAX_FIELDS = 64


def _too_large(limit: int) -> Problem:
    reason = f"at most {limit // 1024} KiB"
    return Problem(413, "body_too_large", reason, field="body")


def _check_query(query: str) -> None:
    if query.count("&") >= MAX_LIMIT + MAX_FIELDS:
        raise bad_query("query", f"a list in it may have {MAX_LIMIT} items")
    # Starlette would read bytes that are not UTF-8 as U+FFFD, which is another name.
    for pair in query.split("&"):
        try:
            unquote_to_bytes(pair).decode()
        except UnicodeDecodeError:
            raise bad_query(pair.partition("=")[0], "not valid UTF-8") from None


def _check_fields(body: bytearray) -> None:
    """Validation makes an error of each unknown field, which costs far more than parsing."""
    if body.count(b":") <= MAX_FIELDS:
        return
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return  # The route says what is wrong with it.
    if isinstance(value, dict) and len(value) > MAX_FIELDS:
        raise Problem(400, "bad_body", f"at most {MAX_FIELDS} fields", field="body")


def _bounded(receive: Receive, limit: int) -> Receive:
    body = bytearray()

    async def bounded() -> Message:
        message = await receive()
        body.extend(message.get("body", b""))
        if len(body) > limit:
            raise _too_large(limit)
        if message["type"] == "http.request" and not message.get("more_body"):
            _check_fields(body)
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
        is_list = scope["method"] == "POST" and path.endswith("/heartbeats")
        limit = MAX_HEARTBEATS_BODY if is_list else MAX_BODY
        try:
            _check_query(query)
            if int(headers.get("content-length", 0)) > limit:
                raise _too_large(limit)
        except Problem as problem:
            await problem.response()(scope, receive, send)
        else:
            await self._app(scope, _bounded(receive, limit), send)
