"""An open WebSocket: frames in, messages out, and limits that keep one client from harming others.

A frame parser is far larger than the rest of a connection. So connections share one spare parser,
and a connection keeps one for itself only while a message is half received.
"""

import asyncio
from time import monotonic
from typing import cast

from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import State

from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.frames import PING, FrameReader, close_frame
from presence_ws.transport.poller import Poller
from presence_ws.transport.timer_wheel import TimerWheel

MAX_MESSAGE = 4096
MESSAGES_PER_SECOND = 20
MESSAGE_BURST = 40
# What a fragment counts for against the rate limit. A largest message may come a byte at a time,
# but an endless run of empty fragments is stopped.
FRAGMENT_COST = 1 / 128
# We ask for pongs, so they count for less than a message.
PONG_COST = 1 / 8
# Parse this much at a time, so that a flood is refused before the rest of a big read is parsed.
PARSE_SLICE = 4096
MAX_UNSENT = 16 * 1024
# Seconds that a closed connection waits for the client to hang up.
LINGER = 2.0

# The answer to PING is these two bytes and a four-byte mask. It needs no parser.
_PONG_HEAD, _PONG_SIZE = b"\x8a\x80", 6


class WebSocketHandler:
    """What a connection tells the layer above. This default ignores it all."""

    __slots__ = ()

    def on_message(self, message: str | bytes) -> None:
        """A whole message arrived."""

    def on_flood(self) -> None:
        """The client sends too fast. The connection closes after this, if it is still open."""

    def on_writable(self) -> None:
        """The client has read what had piled up, so pushes are no longer skipped."""

    def on_close(self) -> None:
        """Called once, as soon as the connection is of no more use, whatever the cause."""

    def frames_before_ping(self) -> bytes:
        """Frames to send in the same packet as the next ping."""
        return b""


_NO_HANDLER = WebSocketHandler()


class WebSocketContext:
    """What all of a node's WebSocket connections share."""

    def __init__(
        self, wheel: TimerWheel, max_message: int = MAX_MESSAGE, rate: float = MESSAGES_PER_SECOND
    ) -> None:
        self.wheel = wheel
        self.poller = Poller()
        self.max_message = max_message
        self.message_gap = 1 / rate
        self.spare_reader: FrameReader | None = None
        self.open_count = 0
        # Closed connections whose descriptors wait for the client to hang up, oldest first.
        self.lingering: dict[WebSocketConnection, None] = {}

    def open_connections(self) -> list["WebSocketConnection"]:
        return cast("list[WebSocketConnection]", self.wheel.sockets())


class WebSocketConnection(asyncio.Protocol):
    __slots__ = (
        "_bucket_full_at",
        "_context",
        "_reader",
        "_slot",
        "handler",
        "last_heard_tick",
        "transport",
        "writable",
    )

    def __init__(self, context: WebSocketContext, transport: Descriptor) -> None:
        self.transport = transport
        self.handler = _NO_HANDLER
        self.writable = True
        self.last_heard_tick = context.wheel.tick
        self._context = context
        self._slot: int | None = context.wheel.add(self)  # None once closed
        self._reader: FrameReader | None = None
        self._bucket_full_at = 0.0
        context.open_count += 1
        transport.hand_to(self, context.poller)

    @property
    def is_open(self) -> bool:
        return self._slot is not None

    def send(self, frames: bytes) -> None:
        if self._slot is None:
            return
        self.transport.write(frames)
        if not self.writable and self.transport.get_write_buffer_size() > MAX_UNSENT:
            self.abort()

    def ping(self) -> None:
        if self.writable:
            self.send(self.handler.frames_before_ping() + PING)

    def close(self, code: int, reason: str = "") -> None:
        self.close_with(close_frame(code, reason))

    def close_with(self, frames: bytes) -> None:
        """The last of `frames` is a close frame."""
        self.send(frames)
        self._hang_up()

    def abort(self) -> None:
        self._end()
        self.transport.abort()

    def _hang_up(self) -> None:
        # Closing with input unread would send a reset, which can overtake the close frame.
        if self.is_open and not self.transport.is_closing():
            self.transport.write_eof()
            self._context.lingering[self] = None
            self._context.wheel.set_deadline(self, LINGER)
        self._end()

    def _end(self) -> None:
        if self._slot is None:
            return
        self._context.wheel.remove(self, self._slot)
        self._slot, self.writable = None, False
        self._context.open_count -= 1
        if self._reader:
            self._reader.discard()
            self._reader = None
        # Dropping the handler breaks the cycle between the two, so both are freed at once.
        handler, self.handler = self.handler, _NO_HANDLER
        handler.on_close()

    def on_deadline(self) -> None:
        wheel = self._context.wheel
        if not self.is_open or wheel.tick >= self.last_heard_tick + wheel.timeout:
            self.abort()

    def data_received(self, data: bytes) -> None:
        if self._slot is None:
            return
        previous_tick, self.last_heard_tick = self.last_heard_tick, self._context.wheel.tick
        if len(data) == _PONG_SIZE and data.startswith(_PONG_HEAD) and not self._reader:
            # A lone pong is free, so a client that only answers pings needs no token bucket.
            if previous_tick == self.last_heard_tick:
                self._spend(PONG_COST)
            return
        reader = (
            self._reader or self._context.spare_reader or FrameReader(self._context.max_message)
        )
        if reader is self._context.spare_reader:
            self._context.spare_reader = None
        self._reader = reader
        for start in range(0, len(data), PARSE_SLICE):
            self._parse(reader, data[start : start + PARSE_SLICE])
            if not self.is_open:
                return
        if reader.is_idle():
            if self._context.spare_reader:
                self._context.spare_reader.discard()
            self._reader, self._context.spare_reader = None, reader

    def _parse(self, reader: FrameReader, data: bytes) -> None:
        frames = reader.feed(data)
        # The parser has queued a pong for each ping, then perhaps a close. Keep them in step with
        # the messages, since a bad message ends the socket before a later ping is answered.
        replies = iter(reader.parser.data_to_send())
        for frame in frames:
            if frame.opcode is Opcode.CLOSE:
                break
            self._spend(1 if frame.fin else FRAGMENT_COST)
            if frame.opcode is Opcode.PING:
                self.send(next(replies))
            elif frame.opcode is not Opcode.PONG and self.is_open:
                self._collect(reader, frame)
            if not self.is_open:
                return
        if reader.parser.close_rcvd and reader.parser.parser_exc:
            # The parser takes a close between fragments for an error, but RFC 6455 allows it.
            self.close(CloseCode.NORMAL_CLOSURE)
        elif reader.parser.state is not State.OPEN:
            self.send(b"".join(replies))
            self._hang_up()

    def _collect(self, reader: FrameReader, frame: Frame) -> None:
        if reader.fragments is None:
            reader.fragments, reader.is_text = bytearray(), frame.opcode is Opcode.TEXT
        reader.fragments += frame.data
        if not frame.fin:
            return
        data, reader.fragments = bytes(reader.fragments), None
        try:
            message = data.decode() if reader.is_text else data
        except UnicodeDecodeError:
            self.close(CloseCode.INVALID_DATA, "text must be UTF-8")
        else:
            self.handler.on_message(message)

    def _spend(self, messages: float) -> None:
        """A token bucket, kept as the time at which it will be full again."""
        now, gap = monotonic(), self._context.message_gap
        self._bucket_full_at = max(self._bucket_full_at, now) + messages * gap
        if self._bucket_full_at - now > (MESSAGE_BURST + 0.5) * gap:
            self.handler.on_flood()
            self.close(CloseCode.POLICY_VIOLATION)

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = self.is_open
        if self.writable:
            self.handler.on_writable()

    def eof_received(self) -> None:
        # A plain close would wait, perhaps for ever, for the client to read what is buffered.
        self.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()
        self._context.lingering.pop(self, None)
