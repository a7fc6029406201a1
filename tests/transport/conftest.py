import asyncio
import socket

import pytest

from presence_ws.transport import batch_writes, poller
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.timer_wheel import TimerWheel
from presence_ws.transport.websocket import WebSocketConnection, WebSocketContext


@pytest.fixture(params=["native", "portable"])
async def context(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(poller, "Selector", poller.PortableSelector)
    context = WebSocketContext(TimerWheel(15, 30))
    yield context
    context.poller.close()


@pytest.fixture(params=["batched", "plain"])
def both_ways(request, monkeypatch):
    """Runs a test with batched writes, even to one socket, and with plain ones."""
    if request.param == "plain":
        monkeypatch.setattr(batch_writes, "batch_writer", lambda: None)
    elif batch_writes.batch_writer():
        monkeypatch.setattr(batch_writes, "SMALLEST_BATCH", 1)
    else:
        pytest.skip("this system has no io_submit")


@pytest.fixture
async def pair(context):
    """`pair(protocol)` gives a server-side descriptor, and the client's end."""
    ends = []

    def pair(protocol=None):
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        theirs.setblocking(False)
        descriptor = Descriptor(ours.detach(), context.poller, protocol or asyncio.Protocol())
        descriptor.start()
        ends.append((descriptor, theirs))
        return descriptor, theirs

    yield pair
    for descriptor, theirs in ends:
        descriptor.abort()
        theirs.close()


@pytest.fixture
def connected(context, pair):
    """Makes a server-side socket. Nobody reads the client's end."""
    return lambda: WebSocketConnection(context, pair()[0])
