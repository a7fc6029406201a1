"""When the acceptor tries again. The test is its clock and its loop."""

import errno
import os
import socket
from types import SimpleNamespace

import pytest

from presence_ws.transport import acceptor
from presence_ws.transport.acceptor import GATHERING, RETRY_AFTER, Acceptor
from presence_ws.transport.poller import SLICE


class ManualPort:
    def __init__(self):
        self.now, self.join_cost, self.accepted = 100.0, 0.0, 0
        self.reader = self.wait = self.timer = None
        self.socket = socket.create_server(("127.0.0.1", 0))

    def add_reader(self, fd, callback):
        self.reader, self.wait = callback, None

    def remove_reader(self, fd):
        self.reader = None

    def call_later(self, wait, callback):
        self.wait, self.timer = wait, callback

    def on_connection(self, fd, peer):
        os.close(fd)
        self.now += self.join_cost
        self.accepted += 1

    def connect(self, clients=1):
        for _ in range(clients):
            socket.create_connection(self.socket.getsockname()).close()


@pytest.fixture
def port(monkeypatch):
    port = ManualPort()
    monkeypatch.setattr(acceptor, "monotonic", lambda: port.now)
    monkeypatch.setattr(acceptor, "asyncio", SimpleNamespace(get_running_loop=lambda: port))
    with port.socket:
        Acceptor(port.on_connection).listen(port.socket)
        yield port


def test_connections_gather_only_while_they_come_in_quick_succession(port):
    for gap in (GATHERING, GATHERING, GATHERING / 4):
        port.now += gap
        port.connect()
        port.reader()
    assert (port.accepted, port.reader, port.wait) == (3, None, GATHERING)
    port.connect(2)
    port.timer()
    assert (port.accepted, port.reader) == (5, None)
    port.timer()
    assert port.reader


def test_a_crowd_is_accepted_a_slice_at_a_time(port):
    port.join_cost = 0.3 * SLICE
    port.connect(10)
    port.reader()
    assert (port.accepted, port.wait) == (4, 0)


def test_with_no_descriptor_to_be_had_it_waits_and_goes_on(port, monkeypatch):
    def exhausted(_):
        raise OSError(errno.EMFILE, "Too many open files")

    port.connect()
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "_accept", exhausted)
        port.reader()
    assert (port.reader, port.wait) == (None, RETRY_AFTER)
    port.timer()
    assert port.accepted == 1
