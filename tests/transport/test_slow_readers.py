"""A client that stops reading costs bounded memory, and catches up with the newest frame."""

import asyncio

import pytest

from presence_ws.transport.broadcaster import Broadcaster, BroadcastGroup
from presence_ws.transport.websocket import MAX_MESSAGE, UNSENT_MESSAGES
from tests.gateway.raw import raw
from tests.support import eventually

pytestmark = pytest.mark.without_history


@pytest.mark.usefixtures("both_ways")
async def test_pushes_stop_at_the_first_frame_that_does_not_fit(connected):
    stuck, group, broadcaster = connected(), BroadcastGroup(0), Broadcaster()
    group.frame_for(stuck.transport)
    for number in range(200):
        broadcaster.publish(group, b"%20000d" % number, number)
        await eventually(lambda: not group.pushing, interval=0)
    assert not stuck.writable
    assert 0 < stuck.transport.get_write_buffer_size() <= 20_000


async def test_replies_that_pile_up_end_the_socket(connected):
    stuck, most = connected(), 0
    for _ in range(100_000):
        stuck.send(b"x" * 125)
        most = max(most, stuck.transport.get_write_buffer_size())
    assert not stuck.is_open
    assert most <= UNSENT_MESSAGES * MAX_MESSAGE


async def test_a_stalled_viewer_is_skipped_and_then_gets_the_newest_state(serve, join, operator):
    # Long messages fill the kernel's buffers sooner.
    counters = [f"counter_with_a_long_name_{number}" for number in range(16)]
    server = serve(counter=counters, push_interval=0.001, ping_interval=60, timeout=120)
    room, api = "r" * 200, operator(server)
    async with raw(server, room, receive_buffer=1024) as stalled:
        stalled.writer.transport.pause_reading()
        joined = 1
        while not await asyncio.to_thread(server.metric, "presence_skipped_writes_total"):
            assert joined < 500, "nothing was skipped"
            for _ in range(10):
                joined += 1
                await (await join(server, room)).sees(joined)
        await (await join(server, room)).sees(joined + 1)
        await api.sees(f"/v1/rooms/{room}/count", count=joined + 1)
        stalled.writer.transport.resume_reading()
        received = 1
        while (await stalled.message("count"))["count"] != joined + 1:
            received += 1
        assert received <= joined
