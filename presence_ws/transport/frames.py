"""WebSocket frames to and from bytes. The `websockets` library does the framing."""

from websockets.frames import Close, Frame, Opcode
from websockets.protocol import Protocol as Parser
from websockets.protocol import Side, State

PING = Frame(Opcode.PING, b"").serialize(mask=False)


def text_frame(message: bytes) -> bytes:
    return Frame(Opcode.TEXT, message).serialize(mask=False)


def close_frame(code: int, reason: str) -> bytes:
    return Frame(Opcode.CLOSE, Close(code, reason).serialize()).serialize(mask=False)


class FrameReader:
    """A parser, and the fragments of the message that it is in the middle of."""

    __slots__ = ("fragments", "is_text", "parser", "unparsed")

    def __init__(self, max_message: int) -> None:
        self.parser = Parser(Side.SERVER, max_size=max_message)
        self.unparsed = 0  # bytes fed that belong to no complete frame yet
        self.fragments: bytearray | None = None
        self.is_text = False

    def feed(self, data: bytes) -> list[Frame]:
        self.parser.receive_data(data)
        frames = [event for event in self.parser.events_received() if isinstance(event, Frame)]
        # If a client spells a length with more bytes than needed, this stays above zero.
        # That is safe: the reader then never looks idle, so it is never shared.
        self.unparsed += len(data) - sum(_size_on_wire(len(frame.data)) for frame in frames)
        return frames

    @property
    def size(self) -> int:
        """Bytes that it holds of a half-received message."""
        return self.unparsed + len(self.fragments or b"")

    def is_idle(self) -> bool:
        """True between messages, when the reader holds nothing of its socket's."""
        return not self.unparsed and self.fragments is None and self.parser.state is State.OPEN

    def discard(self) -> None:
        # The parser and its generator form a cycle. Break it rather than wait for the collector.
        self.parser.parser.close()


def _size_on_wire(payload: int) -> int:
    return payload + (6 if payload < 126 else 8 if payload < 65536 else 14)
