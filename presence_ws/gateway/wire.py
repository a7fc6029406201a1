"""An open WebSocket: frames in, messages out, and the limits that keep one client from harming
the rest. It knows nothing of rooms.

`websockets` does the framing. Its parser is far larger than the rest of a socket, so sockets share
one, and a socket keeps a parser of its own only while a message of its is incomplete.
"""

import asyncio
from time import monotonic

from websockets.frames import Close, CloseCode, Frame, Opcode
from websockets.protocol import Protocol as Parser
from websockets.protocol import Side, State

from presence_ws.gateway.wheel import Wheel

MAX_MESSAGE = 4096
MESSAGES_PER_SECOND = 20
MESSAGE_BURST = 40
# Enough for a largest message sent a byte at a time, yet no endless run of empty fragments.
FRAGMENT_COST = 1 / 128
# Parse this much at a time, so that a flood is refused before the rest of a big read is parsed.
PARSE_SLICE = 4096
MAX_UNSENT = 16 * 1024
LINGER = 2.0

PING = Frame(Opcode.PING, b"").serialize(mask=False)
# The answer to PING is these two bytes and a four-byte mask. It needs no parser.
_PONG_HEAD, _PONG_SIZE = b"\x8a\x80", 6
_HEAD_SIZES = {b"\x7e": 4, b"\x7f": 10}


def text_frame(message: bytes) -> bytes:
    return Frame(Opcode.TEXT, message).serialize(mask=False)


def payload_of(frame: bytes) -> bytes:
    """The message in a `text_frame`, which spares each room from keeping both."""
    return frame[_HEAD_SIZES.get(frame[1:2], 2) :]


def close_frame(code: int, reason: str) -> bytes:
    return Frame(Opcode.CLOSE, Close(code, reason).serialize()).serialize(mask=False)


class Reading:
    """A parser, and the part of a message that it has seen."""

    __slots__ = ("fragments", "is_text", "parser", "unparsed")

    def __init__(self, max_message: int) -> None:
        self.parser = Parser(Side.SERVER, max_size=max_message)
        self.unparsed = 0
        self.fragments: bytearray | None = None
        self.is_text = False

    def feed(self, data: bytes) -> list[Frame]:
        self.parser.receive_data(data)
        frames = [event for event in self.parser.events_received() if isinstance(event, Frame)]
        # A length that was not sent in its shortest form leaves this above zero, which is safe.
        self.unparsed += len(data) - sum(_size_on_wire(len(frame.data)) for frame in frames)
        return frames

    def is_blank(self) -> bool:
        return not self.unparsed and self.fragments is None and self.parser.state is State.OPEN

    def discard(self) -> None:
        # The parser and its generator refer to each other. Do not wait for the collector.
        self.parser.parser.close()


def _size_on_wire(payload: int) -> int:
    return payload + (6 if payload < 126 else 8 if payload < 65536 else 14)


class Wiring:
    """What a node's sockets share."""

    def __init__(
        self, wheel: Wheel, max_message: int = MAX_MESSAGE, rate: float = MESSAGES_PER_SECOND
    ) -> None:
        self.wheel = wheel
        self.max_message = max_message
        self.message_gap = 1 / rate
        self.spare: Reading | None = None
        # Sockets that were closed, but whose descriptors wait for the client to hang up.
        self.lingering: dict[Wire, None] = {}


class Wire(asyncio.Protocol):
    __slots__ = ("_paid_until", "_reading", "_slot", "heard", "transport", "wiring", "writable")

    def __init__(self, wiring: Wiring, transport: asyncio.Transport) -> None:
        self.wiring = wiring
        self.transport = transport
        self.writable = True
        self.heard = wiring.wheel.tick
        self._slot: int | None = wiring.wheel.add(self)
        self._reading: Reading | None = None
        self._paid_until = 0.0
        transport.set_protocol(self)
        # Hear of a slow reader as soon as the kernel refuses a byte.
        transport.set_write_buffer_limits(0)

    def on_message(self, message: str | bytes) -> None:
        """A whole message arrived."""

    def on_flood(self) -> None:
        self.close(CloseCode.POLICY_VIOLATION)

    def on_close(self) -> None:
        """Called once, as soon as the socket is of no more use, whatever the cause."""

    @property
    def is_open(self) -> bool:
        return self._slot is not None

    def send(self, frames: bytes) -> None:
        if not self.is_open or self.transport.is_closing():
            return
        self.transport.write(frames)
        if not self.writable and self.transport.get_write_buffer_size() > MAX_UNSENT:
            self.abort()

    def ping(self) -> None:
        if self.writable:
            self.send(PING)

    def close(self, code: int, reason: str = "") -> None:
        self.send(close_frame(code, reason))
        self._hang_up()

    def abort(self) -> None:
        self._end()
        self.transport.abort()

    def _hang_up(self) -> None:
        # Closing with input unread would send a reset, which can overtake the close frame.
        if self.is_open and not self.transport.is_closing():
            self.transport.write_eof()
            self.wiring.lingering[self] = None
            self.wiring.wheel.set_deadline(self, LINGER)
        self._end()

    def _end(self) -> None:
        if self._slot is None:
            return
        self.wiring.wheel.remove(self, self._slot)
        self._slot, self.writable = None, False
        if self._reading:
            self._reading.discard()
            self._reading = None
        self.on_close()

    def on_deadline(self) -> None:
        wheel = self.wiring.wheel
        if not self.is_open or wheel.tick >= self.heard + wheel.timeout:
            self.abort()

    def data_received(self, data: bytes) -> None:
        if self._slot is None:
            return
        self.heard = self.wiring.wheel.tick
        if len(data) == _PONG_SIZE and data.startswith(_PONG_HEAD) and not self._reading:
            # One answer to each ping is due, so these are cheaper than other messages.
            self._spend(0.125)
            return
        reading = self._reading or self.wiring.spare or Reading(self.wiring.max_message)
        if reading is self.wiring.spare:
            self.wiring.spare = None
        self._reading = reading
        for start in range(0, len(data), PARSE_SLICE):
            self._parse(reading, data[start : start + PARSE_SLICE])
            if not self.is_open:
                return
        if reading.is_blank():
            if self.wiring.spare:
                self.wiring.spare.discard()
            self._reading, self.wiring.spare = None, reading

    def _parse(self, reading: Reading, data: bytes) -> None:
        frames = reading.feed(data)
        # The parser has queued a pong for each ping, then perhaps a close. Keep them in step with
        # the messages, since a bad message ends the socket before a later ping is answered.
        replies = iter(reading.parser.data_to_send())
        for frame in frames:
            if frame.opcode is Opcode.CLOSE:
                break
            self._spend(1 if frame.fin else FRAGMENT_COST)
            if frame.opcode is Opcode.PING:
                self.send(next(replies))
            elif frame.opcode is not Opcode.PONG and self.is_open:
                self._collect(reading, frame)
            if not self.is_open:
                return
        if reading.parser.close_rcvd and reading.parser.parser_exc:
            # The parser takes a close between fragments for an error, but RFC 6455 allows it.
            self.close(CloseCode.NORMAL_CLOSURE)
        elif reading.parser.state is not State.OPEN:
            self.send(b"".join(replies))
            self._hang_up()

    def _collect(self, reading: Reading, frame: Frame) -> None:
        if reading.fragments is None:
            reading.fragments, reading.is_text = bytearray(), frame.opcode is Opcode.TEXT
        reading.fragments += frame.data
        if not frame.fin:
            return
        data, reading.fragments = bytes(reading.fragments), None
        try:
            message = data.decode() if reading.is_text else data
        except UnicodeDecodeError:
            self.close(CloseCode.INVALID_DATA, "text must be UTF-8")
        else:
            self.on_message(message)

    def _spend(self, messages: float) -> None:
        now, gap = monotonic(), self.wiring.message_gap
        self._paid_until = max(self._paid_until, now) + messages * gap
        if self._paid_until - now > (MESSAGE_BURST + 0.5) * gap:
            self.on_flood()

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = self.is_open

    def eof_received(self) -> None:
        # A close would wait, perhaps for ever, for the client to read what is buffered.
        self.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()
        self.wiring.lingering.pop(self, None)
