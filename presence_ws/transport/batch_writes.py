"""Writes the same bytes to many non-blocking sockets, with two system calls where Linux allows.

`io_submit` is meant for files, but on a socket it is an ordinary write that is over when the call
returns. So the kernel never keeps a descriptor's number or our bytes for later. `io_uring` is
hardly cheaper, and Docker's default profile blocks it.
"""

import ctypes
import functools
import logging
import os
import platform
import socket
import struct
import sys
from array import array
from itertools import repeat
from typing import NamedTuple

log = logging.getLogger(__name__)

# Requests in one call. They count against `fs.aio-max-nr`, which the whole machine shares.
BATCH = 128
# For fewer sockets, a batch costs more to set up than it saves.
SMALLEST_BATCH = 12


class _Calls(NamedTuple):
    setup: int
    destroy: int
    submit: int
    get_events: int


# The C library has no functions for these. Both machines are little-endian, as the layouts assume.
SYSTEM_CALLS = {"x86_64": _Calls(206, 207, 209, 208), "aarch64": _Calls(0, 1, 2, 4)}

# `struct iocb` of linux/aio_abi.h: our tag, the command, the descriptor, the buffer and its size.
_REQUEST = struct.Struct("<Q8xH2xiQQ24x")
_WRITE_COMMAND = 1
# `struct io_event`: the request's tag, and the bytes written or a negative errno.
_EVENT = struct.Struct("<Q8xq8x")


class BatchWriter:
    """One context of the kernel's. It is for one thread, and a forked child cannot use it."""

    def __init__(self) -> None:
        """Raises OSError where batches do not work."""
        calls = SYSTEM_CALLS.get(platform.machine())
        if sys.platform != "linux" or sys.maxsize < 2**32 or calls is None:
            raise OSError("they need 64-bit Linux on x86 or ARM")
        self._calls = calls
        self._syscall = ctypes.CDLL(None, use_errno=True).syscall
        self._syscall.argtypes, self._syscall.restype = [ctypes.c_long] * 6, ctypes.c_long

        blank = (_REQUEST.pack(tag, _WRITE_COMMAND, -1, 0, 0) for tag in range(BATCH))
        self._requests = array("B", b"".join(blank))
        first = _address(self._requests)
        self._pointers = array("Q", range(first, first + len(self._requests), _REQUEST.size))
        self._events = array("B", bytes(BATCH * _EVENT.size))
        # Each of these is one field of every request or event, so no Python code runs for each.
        self._fds = memoryview(self._requests).cast("i")[5::16]
        self._buffers = memoryview(self._requests).cast("Q")[3::8]
        self._sizes = memoryview(self._requests).cast("Q")[4::8]
        self._results = memoryview(self._events).cast("q")[2::4]

        context = array("Q", [0])
        if self._syscall(calls.setup, BATCH, _address(context), 0, 0, 0) < 0:
            raise OSError(f"io_setup: {os.strerror(ctypes.get_errno())}")
        self._context = context[0]
        if not self._can_write_to_sockets():
            self.close()
            raise OSError("io_submit does not write to sockets here")

    def _can_write_to_sockets(self) -> bool:
        """A sandbox may grant a context, and still refuse its use or take only files."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._set_data(probe := b"?", 1)
            try:
                return self._submit([ours.fileno()]) == 1 and self._collect(1, len(probe)) == [1]
            except OSError:
                return False

    def close(self) -> None:
        self._syscall(self._calls.destroy, self._context, 0, 0, 0, 0)

    def write(self, fds: list[int], data: bytes) -> list[int]:
        """As `write_plainly`."""
        self._set_data(data, min(BATCH, len(fds)))
        sizes: list[int] = []
        while batch := fds[len(sizes) : len(sizes) + BATCH]:
            # The kernel stops before a request that it cannot take, and fails if that is the first.
            taken = self._submit(batch)
            if taken > 0:
                sizes += self._collect(taken, len(data))
            else:
                sizes += write_plainly(batch[:1], data)
        return sizes

    def _set_data(self, data: bytes, count: int) -> None:
        """Nothing is copied, so the caller must keep `data` until it has been submitted."""
        buffer = ctypes.c_void_p.from_buffer(ctypes.c_char_p(data)).value or 0
        self._buffers[:count] = array("Q", [buffer]) * count
        self._sizes[:count] = array("Q", [len(data)]) * count

    def _submit(self, fds: list[int]) -> int:
        self._fds[: len(fds)] = array("i", fds)
        pointers = _address(self._pointers)
        return int(self._syscall(self._calls.submit, self._context, len(fds), pointers, 0, 0))

    def _collect(self, count: int, size: int) -> list[int]:
        """The results are all there already, so this does not wait."""
        events = _address(self._events)
        if self._syscall(self._calls.get_events, self._context, count, count, events, 0) != count:
            raise OSError(f"io_getevents: {os.strerror(ctypes.get_errno())}")
        sizes = [size] * count
        if self._results[:count].tolist() != sizes:
            for tag, result in _EVENT.iter_unpack(self._events[: count * _EVENT.size]):
                sizes[tag] = max(0, result)
        return sizes


def _address(memory: "array[int]") -> int:
    return memory.buffer_info()[0]


def write_plainly(fds: list[int], data: bytes) -> list[int]:
    """Returns the bytes that each took, which is 0 after any error."""
    # `map` goes on after an exception, and runs no Python code for each write.
    writes = map(os.write, fds, repeat(data))
    sizes: list[int] = []
    while len(sizes) < len(fds):
        try:
            sizes.extend(writes)
        except OSError:
            sizes.append(0)
    return sizes


@functools.cache
def batch_writer() -> BatchWriter | None:
    """The process's own, made at first use."""
    try:
        return BatchWriter()
    except OSError as error:
        log.info("pushes use plain writes, which cost a little more than batches: %s", error)
        return None


def write_to_each(fds: list[int], data: bytes) -> list[int]:
    """As `write_plainly`, in the cheaper way."""
    if len(fds) >= SMALLEST_BATCH and (writer := batch_writer()):
        return writer.write(fds, data)
    return write_plainly(fds, data)
