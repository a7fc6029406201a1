"""Random histories around a room with a policy. seat_world.py and line_world.py have the checks.

MODEL_EXAMPLES is as in test_model.py.
"""

import secrets
from functools import partial

import pytest
from hypothesis import strategies as st

from tests.presence.harness import ShardHarness
from tests.presence.line_world import HOST, LineWorld
from tests.presence.seat_world import VIEWERS, SeatedSocket, SeatWorld
from tests.presence.test_model import check_histories, duration, fate, one, pick, step


class SeatSteps:
    def __init__(self, world):
        self.world = world
        self.sync, self.outage = world.sync, world.outage
        self.flush, self.snapshot, self.fail_over = world.flush, world.snapshot, world.fail_over

    def _node(self, index):
        return one(self.world.nodes, index)

    async def arrive(self, node, viewer, device, by_beat):
        self.world.arrive(SeatedSocket(self._node(node), viewer, device, by_beat))

    async def rush(self, first):
        """Every node has its answers before any sends its joins."""
        for number, viewer in enumerate(VIEWERS):
            await self.arrive(first + number, viewer, "laptop", by_beat=False)
        for node in self.world.nodes:
            await self.world.call(node)

    async def leave(self, index):
        if self.world.sockets:
            self.world.leave(one(self.world.sockets, index))

    async def reload(self, index, node):
        if self.world.sockets:
            socket = one(self.world.sockets, index)
            self.world.leave(socket)
            await self.arrive(node, socket.viewer, socket.device, by_beat=False)

    async def call(self, node, fate):
        await self.world.call(self._node(node), fate)

    async def wait(self, duration, node, fate):
        await self.world.wait(duration, {self._node(node): fate})

    async def deliver_late(self, index):
        if self.world.late:
            await self.world.deliver_late(index % len(self.world.late))

    async def restart(self, node):
        await self.world.restart(self._node(node))

    async def give_up(self, index):
        if self.world.waiting:
            self.world.give_up(one(self.world.waiting, index))

    async def reload_in_line(self, index, node):
        if self.world.waiting:
            page = one(self.world.waiting, index)
            self.world.give_up(page)
            await self.arrive(node, page.viewer, page.socket.device, by_beat=False)


device = st.sampled_from(["laptop", "phone"])
STEPS = [
    *step(6, "arrive", pick, st.sampled_from(VIEWERS), device, st.booleans()),
    *step(3, "rush", pick),
    *step(3, "leave", pick),
    *step(2, "reload", pick, pick),
    *step(4, "call", pick, fate),
    *step(4, "sync"),
    *step(4, "wait", duration, pick, fate),
    *step(1, "deliver_late", pick),
    *step(1, "outage", duration),
    *step(1, "restart", pick),
    *step(1, "flush"),
    *step(1, "snapshot"),
    *step(1, "fail_over"),
]
LINE_STEPS = [
    *STEPS,
    *step(3, "leave", pick),
    *step(2, "give_up", pick),
    *step(2, "reload_in_line", pick, pick),
    *step(1, "arrive", pick, st.just(HOST), device, st.booleans()),
]


async def live_through(link, history, kind=SeatWorld):
    monkeypatch = pytest.MonkeyPatch()
    world = kind(ShardHarness(link, "t" + secrets.token_hex(6)), monkeypatch)
    try:
        await world.open()
        steps = SeatSteps(world)
        for name, *arguments in history:
            await getattr(steps, name)(*arguments)
        await world.settle()
    finally:
        monkeypatch.undo()
        await world.harness.replace()


@pytest.mark.usefixtures("small_batches")
def test_nobody_loses_a_seat_and_nobody_slips_in(any_redis):
    check_histories(any_redis, STEPS, live_through, examples=8)


@pytest.mark.usefixtures("small_batches")
def test_nobody_passes_the_line_and_nobody_is_lost_from_it(any_redis):
    check_histories(any_redis, LINE_STEPS, partial(live_through, kind=LineWorld), examples=6)
