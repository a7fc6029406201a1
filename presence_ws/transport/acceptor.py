"""Accepts connections for a slice of each turn of the loop, and knows how long they had to wait.

A quiet node accepts at once. A busy one lets connections gather for a moment, since joins in a
row cost far less than one at each wake-up.
"""

import asyncio
import errno
import os
import socket
import struct
import sys
from collections.abc import Callable
from time import monotonic

from presence_ws.transport.descriptor import BorrowedSocket
from presence_ws.transport.poller import SLICE

BACKLOG = 16_384
# The kernel would buffer megabytes for a client that does not read.
KERNEL_UNSENT = 16 * 1024
# Seconds for which connections gather: what a join in a busy room would wait for Redis anyway.
GATHERING = 0.01
# Seconds without accepting, after the system ran out of descriptors or memory.
RETRY_AFTER = 0.1
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
# The kernels' own numbers. A Python built on old headers, as conda-forge's is, lacks the name.
_TCP_NOTSENT_LOWAT = 0x201 if sys.platform == "darwin" else 25
# Linux's struct tcp_info, as far as tcpi_last_data_recv.
_IDLE_MILLISECONDS = struct.Struct("52xI")


class Acceptor:
    def __init__(self, on_connection: Callable[[int, str], None]) -> None:
        """`on_connection` is given a non-blocking descriptor to own, and the peer's address."""
        # Seconds that the connections now being accepted have waited in the kernel's queue.
        self.delay = 0.0
        self._on_connection = on_connection
        self._loop = asyncio.get_running_loop()
        self._accepted_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def listen(self, listening_socket: socket.socket) -> None:
        self._socket = listening_socket
        # Accepted sockets inherit these.
        self._socket.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, KERNEL_UNSENT)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket.setblocking(False)
        self._socket.listen(BACKLOG)
        self._watch()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()

    def _watch(self) -> None:
        self._loop.add_reader(self._socket.fileno(), self._on_readable)

    def _on_readable(self) -> None:
        is_busy = monotonic() - self._accepted_at < GATHERING / 2
        wait = self._accept_some()
        if wait is not None and (is_busy or wait != GATHERING):
            self._loop.remove_reader(self._socket.fileno())
            self._timer = self._loop.call_later(wait, self._on_timer)

    def _on_timer(self) -> None:
        wait = self._accept_some()
        if wait is None:
            self._watch()
        else:
            self._timer = self._loop.call_later(wait, self._on_timer)

    def _accept_some(self) -> float | None:
        """Returns the seconds until it is worth trying again, or None if nobody was waiting."""
        ends, accepted = monotonic() + SLICE, 0
        while not accepted or monotonic() < ends:
            try:
                # accept() is this and a socket object around it, which is a tenth of a join's cost.
                fd, address = self._socket._accept()  # type: ignore[attr-defined]
            except OSError as error:
                self.delay = 0.0
                if error.errno in _EXHAUSTED:
                    return RETRY_AFTER
                return GATHERING if accepted else None
            if not accepted:
                self.delay, self._accepted_at = _time_in_queue(fd), monotonic()
            accepted += 1
            os.set_blocking(fd, False)
            self._on_connection(fd, address[0])
        return 0


def _time_in_queue(fd: int) -> float:
    """Other systems do not say, so there only the backlog for Redis shows an overload."""
    if sys.platform != "linux":
        return 0.0
    with BorrowedSocket(fd) as connection:
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _IDLE_MILLISECONDS.size)
    milliseconds: int = _IDLE_MILLISECONDS.unpack(info)[0]
    return milliseconds / 1000
