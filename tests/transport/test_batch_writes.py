"""Batched writes do just what plain ones do, and give way to them where they cannot work."""

import contextlib
import errno
import logging
import os
import platform
import random
import select
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from presence_ws.transport import batch_writes
from presence_ws.transport.batch_writes import BATCH, SYSTEM_CALLS, batch_writer, write_to_each

needs_batches = pytest.mark.skipif(not batch_writer(), reason="this system has no io_submit")

# Makes one system call fail as a container's seccomp profile does, then writes to 20 sockets.
IN_A_SANDBOX = """
import ctypes, logging, socket, struct, sys
from presence_ws.transport.batch_writes import batch_writer, write_to_each

call, error, when = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
logging.basicConfig(level="INFO")
if when == "later":
    assert batch_writer()

LOAD_NUMBER, IF_EQUAL, RETURN, FAIL, ALLOW = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER = 38, 22, 2
steps = [
    (LOAD_NUMBER, 0, 0, 0),
    (IF_EQUAL, 0, 1, call),
    (RETURN, 0, 0, FAIL | error),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
prctl = ctypes.CDLL(None).prctl
prctl.argtypes = [ctypes.c_ulong] * 5
assert prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
assert prctl(SET_SECCOMP, FILTER, ctypes.addressof(program), 0, 0) == 0

pairs = [socket.socketpair() for _ in range(20)]
for _ in range(2):
    assert write_to_each([ours.fileno() for ours, _ in pairs], b"frame") == [5] * 20
assert {theirs.recv(100) for _, theirs in pairs} == {b"frameframe"}
"""


@pytest.fixture
def connect():
    """Gives both ends of a TCP connection with small buffers."""
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as ends:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)

        def connect():
            theirs = ends.enter_context(socket.socket())
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            theirs.settimeout(10)
            theirs.connect(listener.getsockname())
            ours = ends.enter_context(listener.accept()[0])
            ours.setblocking(False)
            return ours, theirs

        yield connect


def read_all(ours, theirs):
    ours.close()
    return b"".join(iter(lambda: theirs.recv(1 << 16), b""))


@pytest.mark.usefixtures("both_ways")
@pytest.mark.parametrize("seed", range(3))
def test_each_size_is_what_that_socket_took_whatever_happens_to_its_neighbours(connect, seed):
    chance = random.Random(seed)
    kinds = chance.choices(["sound", "closed", "shut", "reset"], [20, 1, 1, 1], k=BATCH + 40)
    kinds[0] = kinds[-1] = "closed"
    fds, sound = [], {}
    for number, kind in enumerate(kinds):
        ours, theirs = connect()
        fds.append(-1 if kind == "closed" else ours.fileno())
        if kind == "sound":
            sound[number] = ours, theirs
        elif kind == "shut":
            ours.shutdown(socket.SHUT_WR)
        elif kind == "reset":
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            theirs.close()
            poll = select.poll()
            poll.register(ours, select.POLLIN)
            assert poll.poll(10_000)

    frames = [b"\0short", *(chance.randbytes(200_000) for _ in range(5))]
    short, long, *_, last = results = [write_to_each(fds, frame) for frame in frames]
    assert short == [len(frames[0]) * (kind == "sound") for kind in kinds]
    assert all(0 < long[number] < 200_000 for number in sound), "these writes were cut short"
    assert any(last[number] == 0 for number in sound), "a full buffer refuses"
    for number in range(len(kinds)):
        taken = b"".join(f[: sizes[number]] for f, sizes in zip(frames, results, strict=True))
        assert taken == (read_all(*sound[number]) if number in sound else b"")


@needs_batches
def test_many_sockets_need_no_plain_write_however_often_they_are_written_to(connect, monkeypatch):
    ends = [connect() for _ in range(BATCH + 1)]
    monkeypatch.delattr(batch_writes, "write_plainly")
    for _ in range(50):
        assert write_to_each([ours.fileno() for ours, _ in ends], b"x") == [1] * len(ends)
    assert {read_all(*pair) for pair in ends} == {b"x" * 50}


@pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() not in SYSTEM_CALLS,
    reason="batches are for Linux on x86-64 and ARM64",
)
def test_only_the_system_keeps_batches_from_working():
    """Otherwise a fault of ours could pass for a sandbox, and every test of batches would skip."""
    try:
        batch_writes.BatchWriter().close()
    except OSError as error:
        assert "io_setup" in str(error) or not Path("/proc/sys/fs/aio-nr").exists()


@needs_batches
@pytest.mark.parametrize(
    ("call", "error", "when"),
    [
        ("setup", errno.ENOSYS, "at once"),
        ("setup", errno.EPERM, "at once"),
        ("setup", errno.EAGAIN, "at once"),  # as when fs.aio-max-nr is reached
        ("submit", errno.EPERM, "at once"),
        ("get_events", errno.EPERM, "at once"),
        ("submit", errno.EAGAIN, "later"),  # as when the kernel is short of memory
    ],
)
def test_plain_writes_serve_where_a_call_is_refused(call, error, when):
    number = getattr(SYSTEM_CALLS[platform.machine()], call)
    done = subprocess.run(
        [sys.executable, "-c", IN_A_SANDBOX, str(number), str(error), when],
        cwd=Path(batch_writes.__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=30,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("pushes use plain writes") == (when == "at once")
    assert call != "setup" or os.strerror(error) in done.stderr


@pytest.mark.parametrize(("system", "machine"), [("darwin", "x86_64"), ("linux", "s390x")])
def test_no_call_is_made_by_a_number_that_means_another_there(monkeypatch, caplog, system, machine):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.delattr(batch_writes, "ctypes")
    with caplog.at_level(logging.INFO):
        assert batch_writer.__wrapped__() is None
    assert "64-bit Linux" in caplog.text
