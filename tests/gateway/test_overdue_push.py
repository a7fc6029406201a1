"""An overloaded node still tells each page its count, along with the ping."""

import asyncio
import socket
from time import monotonic
from types import SimpleNamespace

import pytest

from presence_ws.gateway.counts import CountPublisher
from presence_ws.hub.topics import RoomTopic
from presence_ws.settings import Settings
from presence_ws.transport.broadcaster import Broadcaster, BroadcastGroup
from presence_ws.transport.frames import PING, payload_of, text_frame
from presence_ws.transport.timer_wheel import TimerWheel
from presence_ws.transport.websocket import WebSocketConnection, WebSocketContext


async def test_a_ping_carries_the_count_only_once_its_push_is_overdue():
    counts, topic = CountPublisher(Settings(push_interval=10)), RoomTopic("lobby", 0)
    broadcaster, room = Broadcaster(10), counts.groups.setdefault(topic, BroadcastGroup())
    first, second = text_frame(b"1"), text_frame(b"2")
    ours, theirs = socket.socketpair()
    transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, sock=ours)
    with theirs:
        viewer = WebSocketConnection(WebSocketContext(TimerWheel(15, 30)), transport)
        viewer.handler = SimpleNamespace(
            frames_before_ping=lambda: counts.frame_for_ping(viewer, topic), on_close=lambda: None
        )
        broadcaster.publish(room, first)
        counts.add(viewer, topic)
        room.next_push = monotonic() + 3600
        broadcaster.publish(room, second)
        viewer.ping()
        assert theirs.recv(100) == first + PING

        room.changed_at -= counts.overdue_after + 1
        viewer.ping()
        assert theirs.recv(100) == second + PING
        transport.abort()


@pytest.mark.parametrize("size", [0, 123, 125, 126, 65_535, 65_536])
def test_a_frame_gives_its_message_back(size):
    assert payload_of(text_frame(b"~" * size)) == b"~" * size
