"""An overloaded node still tells each page its count, along with the ping."""

import asyncio
import socket
from time import monotonic

import pytest

from presence_ws.core.registry import Registry
from presence_ws.gateway.broadcaster import Broadcaster
from presence_ws.gateway.rooms import Room
from presence_ws.gateway.sockets import Sockets, ViewerSocket
from presence_ws.gateway.wire import PING, payload_of, text_frame
from presence_ws.settings import Settings


class Unlisted(ViewerSocket):
    def on_close(self):
        pass


async def test_a_ping_carries_the_count_only_once_its_push_is_overdue():
    sockets = Sockets(Settings(push_interval=10), Registry(), rooms=None, admission=None)
    broadcaster, room = Broadcaster(10), Room("lobby", 0)
    first, second = text_frame(b"1"), text_frame(b"2")
    ours, theirs = socket.socketpair()
    transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, sock=ours)
    with theirs:
        viewer = Unlisted(sockets, transport, room, "someone", "online", None)
        broadcaster.publish(room, first)
        viewer.greet()
        room.next_push = monotonic() + 3600
        broadcaster.publish(room, second)
        viewer.ping()
        assert theirs.recv(100) == first + PING

        room.changed_at -= sockets.push_overdue + 1
        viewer.ping()
        assert theirs.recv(100) == second + PING
        transport.abort()


@pytest.mark.parametrize("size", [0, 123, 125, 126, 65_535, 65_536])
def test_a_frame_gives_its_message_back(size):
    assert payload_of(text_frame(b"~" * size)) == b"~" * size
