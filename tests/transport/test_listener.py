import asyncio
import socket
from contextlib import ExitStack

import pytest
import uvloop
from starlette.applications import Starlette

from presence_ws.transport.listener import Listener, accepts_per_turn
from presence_ws.transport.timer_wheel import TimerWheel


class CountingPending:
    def __init__(self):
        self.wheel, self.waiting = TimerWheel(25, 60), {}

    def enter(self, transport):
        self.waiting[transport] = None


async def most_accepted_in_a_turn(accepts, newcomers=40):
    pending, ready = CountingPending(), asyncio.Event()
    port = Listener(Starlette(), pending, accepts, ready.set)
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        address = listener.getsockname()
        serving = asyncio.create_task(port.serve_on(listener))
        await ready.wait()
        for _ in range(newcomers):
            stack.enter_context(socket.create_connection(address))
        most = 0
        async with asyncio.timeout(10):
            while (before := len(pending.waiting)) < newcomers:
                await asyncio.sleep(0)
                most = max(most, len(pending.waiting) - before)
        serving.cancel()
        for closable in [*port.servers, *pending.waiting]:
            closable.close()
    return most


@pytest.mark.parametrize(("descriptors", "accepts"), [(256, 1), (1024, 2), (1_048_576, 16)])
def test_a_turn_of_the_loop_accepts_as_many_as_the_descriptors_allow(descriptors, accepts):
    assert uvloop.run(most_accepted_in_a_turn(accepts_per_turn(descriptors))) == accepts
