"""A connection's descriptor, with the part of asyncio's Transport that this server needs.

Only this class knows the descriptor's number, and it forgets it in the step that closes it. So
nothing is ever written to a number that the kernel has given to another connection.
"""

import asyncio
import contextlib
import logging
import os
import socket
from enum import Enum, auto
from operator import attrgetter

from presence_ws.transport.batch_writes import write_to_each
from presence_ws.transport.poller import READ, WRITE, Poller

log = logging.getLogger(__name__)

# One read. It is also the most that is held for a client who sends ahead.
READ_SIZE = 16 * 1024
# Pieces in one writev. POSIX allows no fewer.
MOST_PIECES = 16
_CLOSED = -1
# Only Linux can hold data back for the next packet.
_MORE_FOLLOWS = getattr(socket, "MSG_MORE", 0)


class BorrowedSocket:
    """A socket object for a moment, which leaves its descriptor open."""

    __slots__ = ("_socket",)

    def __init__(self, fd: int) -> None:
        # Otherwise Python asks the kernel for each of these. The family is never used.
        self._socket = socket.SocketType(socket.AF_INET, socket.SOCK_STREAM, 0, fd)

    def __enter__(self) -> socket.SocketType:
        return self._socket

    def __exit__(self, *_: object) -> None:
        self._socket.detach()


class _AfterSending(Enum):
    SHUT_DOWN = auto()
    CLOSE = auto()


class Descriptor:
    __slots__ = (
        "_after",
        "_events",
        "_fd",
        "_paused",
        "_poller",
        "_ready_fd",
        "_unread",
        "_unsent",
        "protocol",
    )

    def __init__(self, fd: int, poller: Poller, protocol: asyncio.Protocol) -> None:
        """Takes over a non-blocking descriptor. Call `start` to begin reading."""
        self.protocol = protocol
        self._fd = fd
        self._ready_fd = fd  # for write_to_all: _CLOSED also while anything is unsent
        self._poller = poller
        self._events = 0  # those that the poller watches for
        self._paused = False
        self._unread = b""
        # Never joined, so that all who are sent one file share its memory.
        self._unsent: list[bytes | memoryview] | None = None
        self._after: _AfterSending | None = None

    def start(self) -> None:
        # On a busy node the request is there already, and the first poller is never needed.
        self.on_ready(READ)
        if not self._events:
            self._watch(0)

    def hand_to(self, protocol: asyncio.Protocol, poller: Poller) -> None:
        blocked = self._events & WRITE
        if self._events:
            self._set_events(0)
        self.protocol, self._poller = protocol, poller
        self._paused = False
        self._watch(blocked)

    def on_ready(self, events: int) -> None:
        try:
            if self._events & WRITE:
                self.flush()
            if events != WRITE and not self._paused and not self.is_closing():
                self._read()
        except Exception:
            log.exception("a connection failed")
            self.abort()

    # Reading.

    def _read(self) -> None:
        data, self._unread = self._unread, b""
        try:
            data = data or os.read(self._fd, READ_SIZE)
        except BlockingIOError:
            return
        except OSError:
            self.abort()
            return
        if data:
            self.protocol.data_received(data)
        elif not self.protocol.eof_received():
            self.close()

    def has_peer_left(self) -> bool:
        """Whether nothing is left to read but the connection's end. Any data is kept."""
        try:
            self._unread = self._unread or os.read(self._fd, READ_SIZE)
        except BlockingIOError:
            return False
        except OSError:
            return True
        return not self._unread

    def put_back(self, data: bytes) -> None:
        """Have received data delivered again, when it is this connection's turn."""
        self._unread = data + self._unread
        self._watch(self._events & WRITE)

    def pause_reading(self) -> None:
        self._paused = True
        self._watch(self._events & WRITE)

    def resume_reading(self) -> None:
        if self._paused:
            self._paused = False
            self._watch(self._events & WRITE)

    # Writing. The protocol is told to pause as soon as the kernel refuses a byte.

    def write(self, data: bytes) -> None:
        if self._unsent is not None:
            self._unsent.append(data)
            if not self._events & WRITE:
                self.flush()
            return
        try:
            sent = os.write(self._fd, data)
        except BlockingIOError:
            sent = 0
        except OSError:
            self.abort()
            return
        if sent < len(data):
            self._unsent, self._ready_fd = [memoryview(data)[sent:]], _CLOSED
            self._set_blocked(True)

    def write_later(self, data: bytes) -> None:
        """Keep data for the next `write` or `flush`, so that both go in one packet."""
        if self._unsent is not None:
            self._unsent.append(data)
        elif self._fd != _CLOSED:
            self._unsent, self._ready_fd = [data], _CLOSED

    def flush(self) -> None:
        if (unsent := self._unsent) is None:
            return
        try:
            sent = os.writev(self._fd, unsent[:MOST_PIECES])
        except BlockingIOError:
            sent = 0
        except OSError:
            self.abort()
            return
        while unsent and sent >= (size := len(unsent[0])):
            sent -= size
            del unsent[0]
        if unsent:
            unsent[0] = memoryview(unsent[0])[sent:]
        else:
            self._unsent, self._ready_fd = None, self._fd
            if self._after:
                self._finish(self._after)
        if unsent or self._events & WRITE:
            self._set_blocked(bool(unsent))

    def get_write_buffer_size(self) -> int:
        return sum(map(len, self._unsent)) if self._unsent else 0

    def _set_blocked(self, blocked: bool) -> None:
        if self._fd == _CLOSED or blocked == bool(self._events & WRITE):
            return
        self._watch(WRITE if blocked else 0)
        if blocked:
            self.protocol.pause_writing()
        else:
            self.protocol.resume_writing()

    # Ending.

    def is_closing(self) -> bool:
        return self._fd == _CLOSED or self._after is _AfterSending.CLOSE

    def write_eof(self) -> None:
        self._finish(_AfterSending.SHUT_DOWN)

    def write_last(self, data: bytes) -> None:
        """As `write` and then `write_eof`, but in one packet, which makes a refusal cheaper."""
        if self._unsent is None and self._fd != _CLOSED:
            # After an error the usual way meets it too, and deals with it.
            with contextlib.suppress(OSError), BorrowedSocket(self._fd) as borrowed:
                data = data[borrowed.send(data, _MORE_FOLLOWS) :]
                if not data:
                    borrowed.shutdown(socket.SHUT_WR)
                    return
        self.write(data)
        self.write_eof()

    def close(self) -> None:
        self._finish(_AfterSending.CLOSE)

    def _finish(self, step: _AfterSending) -> None:
        if self._fd == _CLOSED:
            return
        if self._unsent is not None:
            self._after = _AfterSending.CLOSE if self.is_closing() else step
            self._watch(self._events & WRITE)
            self.flush()
        elif step is _AfterSending.CLOSE:
            self.abort()
        else:
            self._after = None
            with BorrowedSocket(self._fd) as borrowed, contextlib.suppress(OSError):
                borrowed.shutdown(socket.SHUT_WR)

    def abort(self) -> None:
        if self._fd == _CLOSED:
            return
        self._set_events(0)
        fd, self._fd, self._ready_fd = self._fd, _CLOSED, _CLOSED
        self._unsent, self._unread = None, b""
        with contextlib.suppress(OSError):
            os.close(fd)
        # Later, because the caller may be going through a list that this would change.
        asyncio.get_running_loop().call_soon(self._report_loss)

    def _report_loss(self) -> None:
        # Dropping the protocol breaks the cycle between the two, so both are freed at once.
        protocol, self.protocol = self.protocol, _NO_PROTOCOL
        protocol.connection_lost(None)

    def _watch(self, writing: int) -> None:
        if self._fd == _CLOSED:
            return
        reading = not self._paused and self._after is not _AfterSending.CLOSE
        self._set_events(writing | (READ if reading else 0))
        if reading and self._unread:
            self._poller.wake(self._fd)

    def _set_events(self, events: int) -> None:
        if events == self._events:
            return
        if self._events:
            self._poller.remove(self._fd)
        if events:
            self._poller.add(self._fd, events, self)
        self._events = events


_NO_PROTOCOL = asyncio.Protocol()
_READY_FD = attrgetter("_ready_fd")


def write_to_all(descriptors: list[Descriptor], data: bytes) -> list[Descriptor]:
    """Returns those that were skipped, because they are closed or have yet to send earlier data.

    This is the hottest loop in the server, so it runs no Python code for a write that succeeds.
    """
    sizes = write_to_each(list(map(_READY_FD, descriptors)), data)
    if sum(sizes) == len(data) * len(descriptors):
        return []
    skipped = []
    for descriptor, size in zip(descriptors, sizes, strict=True):
        if size < len(data) and _READY_FD(descriptor) == _CLOSED:
            skipped.append(descriptor)
        elif size < len(data):
            descriptor.write(data[size:])
    return skipped
