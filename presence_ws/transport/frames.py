"""WebSocket frames to and from bytes. The `websockets` library does the framing."""

from collections.abc import Generator
from functools import lru_cache

from websockets.exceptions import ProtocolError
from websockets.frames import BINARY, CONT, TEXT, Close, Frame, Opcode
from websockets.streams import StreamReader
from websockets.typing import BytesLike

HEADS_CACHED = 1024

PING = Frame(Opcode.PING, b"").serialize(mask=False)


@lru_cache(HEADS_CACHED)
def _head(opcode: Opcode, size: int) -> bytes:
    """A server's frames have no mask, so all of one kind and size begin alike."""
    return Frame(opcode, bytes(size)).serialize(mask=False)[: -size or None]


def frame(opcode: Opcode, payload: BytesLike) -> bytes:
    return _head(opcode, len(payload)) + payload


def text_frame(message: bytes) -> bytes:
    return _head(TEXT, len(message)) + message


def close_frame(code: int, reason: str) -> bytes:
    return frame(Opcode.CLOSE, Close(code, reason).serialize())


class FrameReader(StreamReader):
    """Reads a client's frames from the bytes in its `buffer`, and joins fragments."""

    _parser: Generator[None, None, Frame] | None = None  # of a frame that has come in part
    _fragments: Frame | None = None  # the first, with the data of all so far

    def next_frame(self, max_message: int) -> Frame | None:
        """None until there is a whole one. The last fragment of a message comes as all of it.

        Raises ProtocolError or PayloadTooBig.
        """
        first = self._fragments
        if self._parser is None:
            if not self.buffer:
                return None
            room = max_message - len(first.data) if first else max_message
            self._parser = Frame.parse(self.read_exact, mask=True, max_size=room)
        try:
            next(self._parser)
        except StopIteration as parsed:
            found: Frame = parsed.value
        else:
            return None
        self._parser = None
        if found.opcode is CONT:
            return self._continue(found)
        if found.opcode is TEXT or found.opcode is BINARY:
            if first:
                raise ProtocolError("expected a continuation frame")
            if not found.fin:
                self._fragments = Frame(found.opcode, bytearray(found.data))
        return found

    def _continue(self, fragment: Frame) -> Frame:
        message = self._fragments
        if message is None:
            raise ProtocolError("unexpected continuation frame")
        assert isinstance(message.data, bytearray)
        message.data += fragment.data
        if not fragment.fin:
            return fragment
        self._fragments = None
        return message

    @property
    def size(self) -> int:
        """Bytes that it holds of a half-received message."""
        return len(self.buffer) + (len(self._fragments.data) if self._fragments else 0)

    def is_idle(self) -> bool:
        """True between messages, when it holds nothing."""
        return not (self.buffer or self._parser or self._fragments)

    def discard(self) -> None:
        # A parser refers back to its reader. Break that cycle rather than wait for the collector.
        self._parser = None
