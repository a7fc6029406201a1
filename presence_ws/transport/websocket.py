"""An open WebSocket: frames in, messages out, and limits that keep one client from harming others.

A frame parser is far larger than the rest of a connection. So connections share a spare parser,
and a connection keeps one for itself only while a message is half received.
"""

import asyncio
from time import monotonic, thread_time
from typing import ClassVar, NamedTuple, cast

from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import State

from presence_ws.core.errors import Refusal
from presence_ws.transport.buffers import UNCOUNTED
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.frames import PING, FrameReader, close_frame
from presence_ws.transport.poller import SLICE, Poller
from presence_ws.transport.timer_wheel import TimerWheel

MAX_MESSAGE = 4096
MESSAGES_PER_SECOND = 20
MESSAGE_BURST = 40
# What a fragment counts for against the rate limit. A largest message may come a byte at a time,
# but an endless run of empty fragments is stopped.
FRAGMENT_COST = 1 / 128
# We ask for pongs, so they count for less than a message.
PONG_COST = 1 / 8
# Parse this much at a time. It is a few messages, after which the rest of a big read may be refused
# as a flood, or left for the next turn of the loop.
PARSE_SLICE = 256
# What may pile up for a client that does not read is this many of its own largest messages.
UNSENT_MESSAGES = 4
# Bytes that it takes to keep a waiting write, beside its own.
WRITE_OVERHEAD = 48
# Seconds that a closed connection waits for the client to hang up.
LINGER = 2.0

# The answer to PING is these two bytes and a four-byte mask. It needs no parser.
_PONG_HEAD, _PONG_SIZE = b"\x8a\x80", 6


class SocketLimits(NamedTuple):
    max_message: int
    rate: float  # messages a second
    burst: int


class WebSocketHandler:
    """What a connection tells the layer above. This default ignores it all."""

    __slots__ = ()
    limits: ClassVar[SocketLimits | None] = None  # in place of the context's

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

    def wait_for_turn(self) -> float:
        """Seconds for which the client's messages should stay unread."""
        return 0.0

    def on_work(self, seconds: float) -> None:
        """The client's messages have taken so much CPU time."""

    def waiting_size(self) -> int:
        """Bytes of the messages that it has been given, and keeps for later."""
        return 0

    def hold(self, size: int) -> None:
        """So many more bytes are kept for the client, or fewer. Only for more may this refuse."""

    def refuse(self, refusal: Refusal) -> None:
        """Tell the client why. The connection closes after this, if it is still open."""


_NO_HANDLER = WebSocketHandler()


class WebSocketContext:
    """What all of a node's WebSocket connections share."""

    def __init__(
        self, wheel: TimerWheel, max_message: int = MAX_MESSAGE, rate: float = MESSAGES_PER_SECOND
    ) -> None:
        self.wheel = wheel
        self.poller = Poller()
        self.limits = SocketLimits(max_message, rate, MESSAGE_BURST)
        self.spare_readers: dict[int, FrameReader] = {}  # by their largest message
        # For each connection whose buffer is full, the bytes that it has been sent since.
        self.piled_up: dict[WebSocketConnection, int] = {}
        # Bytes that each connection holds for itself alone: received, and yet to be sent.
        self.held_input: dict[WebSocketConnection, int] = {}
        self.held_output: dict[WebSocketConnection, int] = {}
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

    @property
    def limits(self) -> SocketLimits:
        return self.handler.limits or self._context.limits

    def send(self, frames: bytes) -> None:
        """A writable socket takes frames of any size. Too many behind those end it."""
        if self.writable:
            self.transport.write(frames)
        elif self._slot is not None:
            piled_up = self._context.piled_up
            piled_up[self] = piled_up.get(self, 0) + len(frames) + WRITE_OVERHEAD
            if piled_up[self] <= UNSENT_MESSAGES * self.limits.max_message:
                self.transport.write(frames)
            else:
                self._drop()
        if not self.writable and self._slot is not None:
            held = self._context.held_output
            try:
                self._hold(held, held.get(self, 0) + len(frames) + WRITE_OVERHEAD)
            except Refusal:
                self._drop()

    def _drop(self) -> None:
        # The sender may be halfway through subscribing this socket to something.
        self._end(tell_later=True)
        self.transport.abort()

    def count_input(self) -> None:
        """Charge the client for a half-received message, and for those that the handler keeps."""
        size = self.handler.waiting_size() + (self._reader.size if self._reader else 0)
        try:
            self._hold(self._context.held_input, size)
        except Refusal as refusal:
            self.handler.refuse(refusal)
            self.close(CloseCode.POLICY_VIOLATION)

    def _hold(self, held: dict["WebSocketConnection", int], size: int) -> None:
        if not size and self not in held:
            return
        if change := max(size, UNCOUNTED) - max(held.get(self, 0), UNCOUNTED):
            self.handler.hold(change)
        if size:
            held[self] = size
        else:
            held.pop(self, None)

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

    def _end(self, *, tell_later: bool = False) -> None:
        if self._slot is None:
            return
        if not self.writable:
            self._context.piled_up.pop(self, None)
        self._hold(self._context.held_input, 0)
        self._hold(self._context.held_output, 0)
        self._context.wheel.remove(self, self._slot)
        self._slot, self.writable = None, False
        self._context.open_count -= 1
        if self._reader:
            self._reader.discard()
            self._reader = None
        # Dropping the handler breaks the cycle between the two, so both are freed at once.
        handler, self.handler = self.handler, _NO_HANDLER
        if tell_later:
            asyncio.get_running_loop().call_soon(handler.on_close)
        else:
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
                self.spend(PONG_COST)
            return
        handler = self.handler
        if wait := handler.wait_for_turn():
            self.transport.pause_reading()
            self.transport.put_back(data)
            asyncio.get_running_loop().call_later(wait, self.transport.resume_reading)
            return
        began = thread_time()
        self._take(data)
        handler.on_work(thread_time() - began)
        self.count_input()

    def _take(self, data: bytes) -> None:
        ends = monotonic() + SLICE
        spares, size = self._context.spare_readers, self.limits.max_message
        reader = self._reader = self._reader or spares.pop(size, None) or FrameReader(size)
        for start in range(0, len(data), PARSE_SLICE):
            if start and monotonic() > ends:
                self.transport.put_back(data[start:])
                break
            self._parse(reader, data[start : start + PARSE_SLICE])
            if not self.is_open:
                return
        if reader.is_idle():
            if size in spares:
                spares[size].discard()
            self._reader, spares[size] = None, reader

    def _parse(self, reader: FrameReader, data: bytes) -> None:
        frames = reader.feed(data)
        # The parser has queued a pong for each ping, then perhaps a close. Keep them in step with
        # the messages, since a bad message ends the socket before a later ping is answered.
        replies = iter(reader.parser.data_to_send())
        for frame in frames:
            if frame.opcode is Opcode.CLOSE:
                break
            self.spend(1 if frame.fin else FRAGMENT_COST)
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

    def spend(self, messages: float) -> None:
        """A token bucket, kept as the time at which it will be full again."""
        _, rate, burst = self.limits
        now, gap = monotonic(), 1 / rate
        self._bucket_full_at = max(self._bucket_full_at, now) + messages * gap
        if self._bucket_full_at - now > (burst + 0.5) * gap:
            self.handler.on_flood()
            self.close(CloseCode.POLICY_VIOLATION)

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self._context.piled_up.pop(self, None)
        self._hold(self._context.held_output, 0)
        self.writable = self.is_open
        if self.writable:
            self.handler.on_writable()

    def eof_received(self) -> None:
        # A plain close would wait, perhaps for ever, for the client to read what is buffered.
        self.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()
        self._context.lingering.pop(self, None)
