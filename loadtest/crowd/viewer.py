"""One viewer's socket.

The crowd shares a machine with the server that it measures, so this is the least WebSocket client
that works. A room's viewers all get the same bytes: the first to get them parses them, and the
others only compare.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, cast
from urllib.parse import quote

import orjson

from loadtest.crowd.delay import Timing
from loadtest.crowd.options import SocketTarget
from loadtest.crowd.totals import CrowdTotals

TEXT, CLOSE, PING, PONG = 0x81, 0x88, 0x89, 0x8A
OVERLOADED = "close 1013 overloaded"
# Ends of an attempt that say that the server did not count it, even for a moment.
NEVER_COUNTED = (OVERLOADED, "close 1013 node_full", "ConnectionRefusedError")


def client_frame(first_byte: int, payload: bytes) -> bytes:
    """A frame under 64 KiB. A mask of zeros leaves the payload as it is."""
    size = len(payload)
    length = bytes((0x80 | size,)) if size < 126 else b"\xfe" + size.to_bytes(2)
    return bytes((first_byte,)) + length + bytes(4) + payload


def message_frame(message: dict[str, Any]) -> bytes:
    return client_frame(TEXT, orjson.dumps(message))


GOODBYE = client_frame(CLOSE, (1001).to_bytes(2))
LIKE = client_frame(TEXT, b'{"type":"add","counter":"likes","by":1}')


@dataclass(frozen=True, slots=True)
class ReceivedCount:
    count: int
    recent: int
    likes: int
    stale: bool
    interval: float = 0

    @classmethod
    def parse(cls, message: dict[str, Any]) -> "ReceivedCount":
        return cls(
            message["count"],
            message.get("recent", 0),
            message.get("counters", {}).get("likes", 0),
            message.get("stale", False),
            message.get("interval", 0),
        )


@dataclass(slots=True)
class RoomView:
    name: str
    on_count: Callable[[str, ReceivedCount], None]
    timing: Timing = field(default_factory=Timing)
    # The last frame parsed here, and what it said.
    frame: bytes = b""
    said: ReceivedCount = ReceivedCount(0, 0, 0, stale=True)


class CrowdConnection(asyncio.Protocol):
    __slots__ = (
        "admitted",
        "answered",
        "ended",
        "last",
        "on_end",
        "pushes",
        "request",
        "room",
        "sent_at",
        "socket",
        "totals",
        "transport",
        "unread",
    )

    def __init__(
        self, room: RoomView, totals: CrowdTotals, target: SocketTarget, query: str
    ) -> None:
        loop = asyncio.get_running_loop()
        self.room = room
        self.totals = totals
        self.request = (
            f"GET {target.base_path}{self.path(quote(room.name, safe=''), query)} HTTP/1.1\r\n"
            f"Host: {target.authority}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            "Sec-WebSocket-Key: cHJlc2VuY2Utd3MgbG9hZA==\r\nSec-WebSocket-Version: 13\r\n"
            f"{self.headers()}\r\n"
        ).encode()
        # Both are also set when the connection ends; `ended` then says why.
        self.answered: asyncio.Future[None] = loop.create_future()
        self.admitted: asyncio.Future[None] = loop.create_future()
        self.ended: str | None = None
        self.on_end: Callable[[str], None] | None = None
        self.transport: asyncio.Transport | None = None
        self.socket: socket.socket | None = None
        self.last: ReceivedCount | None = None
        self.pushes = 0
        self.sent_at = 0.0
        self.unread = b""

    def path(self, room: str, query: str) -> str:
        return f"/v1/rooms/{room}/ws?{query}"

    def headers(self) -> str:
        """Lines of the request beyond those that every WebSocket needs."""
        return ""

    def send(self, frame: bytes) -> None:
        if self.transport is not None and not self.transport.is_closing():
            self.transport.write(frame)

    def like(self) -> None:
        self.send(LIKE)

    def leave(self) -> None:
        self.on_end = None
        if self.answered.done():
            # uvloop closes a transport whose opening is cancelled, but does not say so.
            with suppress(RuntimeError):
                self.send(GOODBYE)
        self._end("left")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.sent_at = monotonic()
        self.send(self.request)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end("connection lost")

    def data_received(self, data: bytes) -> None:
        if data == self.room.frame and not self.unread:
            self._count(self.room.said)
            return
        data = self.unread + data
        if not self.answered.done():
            head, complete, rest = data.partition(b"\r\n\r\n")
            if not complete:
                self.unread = data
                return
            if not head.startswith(b"HTTP/1.1 101"):
                self._end(head[:12].decode("latin-1"))
                return
            self.answered.set_result(None)
            self._opened()
            data = rest
        self.unread = self._frames(data)

    def _opened(self) -> None:
        """The handshake is done."""

    def _frames(self, data: bytes) -> bytes:
        """Handle every whole frame and return what is left."""
        while len(data) >= 2 and self.ended is None:
            start, size = 2, data[1]
            if size >= 126:
                start = 4 if size == 126 else 10
                size = int.from_bytes(data[2:start])
            if len(data) < start + size:
                break
            frame, data = data[: start + size], data[start + size :]
            if frame == self.room.frame:
                self._count(self.room.said)
            elif frame[0] == TEXT:
                self._text(frame, frame[start:])
            elif frame[0] == PING:
                self.totals.pings += 1
                self.send(client_frame(PONG, frame[start:]))
            elif frame[0] == CLOSE:
                self.send(client_frame(CLOSE, frame[2:4]))
                reason = frame[4:].decode(errors="replace")
                self._end(f"close {int.from_bytes(frame[2:4])} {reason}".strip())
        return data

    def _text(self, frame: bytes, payload: bytes) -> None:
        try:
            self._message(frame, orjson.loads(payload))
        except (ValueError, KeyError, TypeError):
            self._end("unreadable message")

    def _message(self, frame: bytes, message: dict[str, Any]) -> None:
        if message["type"] == "count":
            room = self.room
            room.said = ReceivedCount.parse(message)
            room.frame = frame
            room.on_count(room.name, room.said)
            self._count(room.said)
        elif message["type"] == "error" and message["code"] == "bad_message":
            # Other errors are counted by the close that follows them.
            self.totals.failures["bad_message"] += 1

    def _count(self, count: ReceivedCount) -> None:
        last, self.last = self.last, count
        if count.stale:
            self.totals.stale += 1
        if last is None:
            if not self.admitted.done():
                self.admitted.set_result(None)
            return
        self.pushes += 1
        self.totals.pushes += 1
        if count.recent > last.recent and not last.stale:
            self.room.timing.steps[last.recent, count.recent] = monotonic()

    def _end(self, why: str) -> None:
        if self.ended is not None:
            return
        self.ended = why
        if self.transport is not None:
            self.transport.close()
        for waiter in (self.answered, self.admitted):
            if not waiter.done():
                waiter.set_result(None)
        if self.on_end is not None:
            self.on_end(why)


class SharedConnection(CrowdConnection):
    """The same viewer on the socket that a whole page shares. The room's name may be empty."""

    __slots__ = ()

    def path(self, room: str, query: str) -> str:
        return f"/v1/ws?room={room}&{query}" if room else f"/v1/ws?{query}"

    def like(self) -> None:
        self.send(message_frame({"type": "add", "room": self.room.name, "counter": "likes"}))

    def _message(self, frame: bytes, message: dict[str, Any]) -> None:
        if message["type"] == "error" and {"request", "room"} & message.keys():
            # No close follows the refusal of one thing, and the viewer is no use without it.
            why = f"error {message['code']}"
            self.send(GOODBYE)
            self._end(OVERLOADED if message["code"] == "overloaded" else why)
        else:
            super()._message(frame, message)
