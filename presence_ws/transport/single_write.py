"""Sends a response's head and body in one write, not uvicorn's two. It makes polls cheaper."""

from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle


class SingleWrite:
    """Stands in for one request's transport, and keeps a head back if its body must follow."""

    __slots__ = ("_cycle", "_head", "_transport", "close", "is_closing")

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle = cycle
        self._head = b""
        self._transport = cycle.transport
        self.close, self.is_closing = cycle.transport.close, cycle.transport.is_closing
        cycle.transport = cast(Any, self)

    def write(self, data: bytes) -> None:
        cycle = self._cycle
        if not self._head and cycle.expected_content_length and cycle.scope["method"] != "HEAD":
            self._head = data
        else:
            cycle.transport = self._transport
            self._transport.write(self._head + data)
