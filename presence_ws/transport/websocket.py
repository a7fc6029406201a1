"""An open WebSocket: frames in, messages out, and limits that keep one client from harming others.

A connection keeps a frame reader only while a message is half received.
"""

import asyncio
from time import monotonic, thread_time
from typing import ClassVar, NamedTuple, cast

from websockets.exceptions import PayloadTooBig, ProtocolError
from websockets.frames import BINARY, CLOSE, PONG, TEXT, Close, CloseCode, Frame

from presence_ws.core.errors import Refusal
from presence_ws.transport.buffers import UNCOUNTED
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.frames import PING, FrameReader, close_frame, frame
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

    def on_put_out(self, code: str, detail: str) -> None:
        """The connection is about to be closed, for a fault of the client's."""


_NO_HANDLER = WebSocketHandler()


class WebSocketContext:
    """What all of a node's WebSocket connections share."""

    def __init__(
        self, wheel: TimerWheel, max_message: int = MAX_MESSAGE, rate: float = MESSAGES_PER_SECOND
    ) -> None:
        self.wheel = wheel
        self.poller = Poller()
        self.limits = SocketLimits(max_message, rate, MESSAGE_BURST)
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
        "movable_since",
        "transport",
        "writable",
    )

    def __init__(self, context: WebSocketContext, transport: Descriptor) -> None:
        self.transport = transport
        self.handler = _NO_HANDLER
        self.writable = True
        self.last_heard_tick = context.wheel.tick
        self.movable_since: int | None = None  # a tick, if its client would come back after a close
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
        self.handler.on_put_out("slow_reader", "the client did not read what it was sent")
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
        context = self._context
        if not self.writable:
            context.piled_up.pop(self, None)
        for held in (context.held_input, context.held_output):
            if self in held:
                self._hold(held, 0)
        context.wheel.remove(self, self._slot)
        self._slot, self.writable = None, False
        context.open_count -= 1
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
        if self._reader or self in self._context.held_input or handler.waiting_size():
            self.count_input()

    def _take(self, data: bytes) -> None:
        ends, max_message = monotonic() + SLICE, self.limits.max_message
        reader = self._reader = self._reader or FrameReader()
        reader.buffer += data
        while self._reader:
            try:
                received = reader.next_frame(max_message)
                if received is None:
                    return
                is_close = received.opcode is CLOSE and Close.parse(received.data)
                is_text = received.opcode is TEXT and received.fin
                text = str(received.data, "utf-8") if is_text else None
            except ProtocolError as error:
                self._fail(CloseCode.PROTOCOL_ERROR, "bad_frame", str(error))
            except PayloadTooBig:
                reason = f"a message may take {max_message} bytes"
                self._fail(CloseCode.MESSAGE_TOO_BIG, "body_too_large", reason)
            except UnicodeDecodeError:
                self._fail(CloseCode.INVALID_DATA, "bad_frame", "text must be UTF-8")
            else:
                if is_close:
                    self._answer_close(received)
                    return
                self._on_frame(received, text)
            if reader.buffer and monotonic() > ends:
                self.transport.put_back(bytes(reader.buffer))
                reader.buffer.clear()
            if reader.is_idle():
                self._reader = None

    def _fail(self, close_code: int, code: str, reason: str) -> None:
        self.handler.on_put_out(code, reason)
        self.close(close_code, reason)

    def _on_frame(self, received: Frame, text: str | None) -> None:
        self.spend(1 if received.fin else FRAGMENT_COST)
        if self._slot is None or not received.fin or received.opcode is PONG:
            return
        if text is not None:
            self.handler.on_message(text)
        elif received.opcode is BINARY:
            self.handler.on_message(bytes(received.data))
        else:
            self.send(frame(PONG, received.data))

    def _answer_close(self, received: Frame) -> None:
        self.send(frame(CLOSE, received.data))
        # The client has said its last, so there is nothing to wait for once the answer is out.
        if self.writable:
            self._end()
            self.transport.close()
        else:
            self._hang_up()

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
