"""Random histories of viewers and faults against the real scripts. world.py has the checks.

For a longer search with new seeds:
MODEL_EXAMPLES=2000 pytest --timeout 0 tests/presence/test_model.py
"""

import asyncio
import os
import secrets
from functools import partial

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from presence_ws.core.ids import NO_ROOM
from presence_ws.redis.link import connect
from tests.presence.harness import (
    GRACE,
    LEASE,
    MEMBER_GLOBS,
    RENEWAL,
    ShardHarness,
)
from tests.presence.harness import SPREAD_ROOMS as ROOMS
from tests.presence.harness import SPREAD_VIEWERS as VIEWERS
from tests.presence.world import BROWSER_TAB, FATES, World
from tests.support import PATIENCE

EXAMPLES = os.environ.get("MODEL_EXAMPLES")
MOST_NODES = 3

pick = st.integers(0, 5)
room, viewer = st.sampled_from([*ROOMS, *ROOMS, NO_ROOM]), st.sampled_from(VIEWERS)
only = st.sampled_from([None, 0, 1])  # which groups
status = st.sampled_from(["online", "away"])
beat_status = st.sampled_from(["online", "away", "offline"])
tab = st.sampled_from("ab")
duration = st.sampled_from([1, RENEWAL, GRACE - 1, GRACE + 1, 3 * RENEWAL, LEASE + RENEWAL])


def one(things, index):
    return things[index % len(things)]


class Steps:
    """What can happen. A step that names a socket when there is none does nothing."""

    def __init__(self, world):
        self.world = world

    def _node(self, index):
        return one(self.world.nodes, index)

    def _sockets(self, index):
        return [one(self.world.sockets, index)] if self.world.sockets else []

    async def join(self, node, room, viewer, status):
        self.world.join(self._node(node), room, viewer, status)

    async def visit(self, node, room, viewer):
        """Too short for Redis to see."""
        self.world.leave(self.world.join(self._node(node), room, viewer))

    async def visit_in_an_outage(self, node, room, viewer):
        await self.outage(GRACE + 1)
        await self.visit(node, room, viewer)
        await self.outage(GRACE + RENEWAL)

    async def change_account(self, index, node, viewer):
        """A tab of the guest's browser signs in, signs out or becomes another user."""
        tabs = [s for s in self.world.sockets if s.browser or s.viewer == VIEWERS[2]]
        if tabs:
            self.world.leave(tab := one(tabs, index))
            self.world.join(self._node(node), tab.room, viewer, in_browser=True)

    async def sign_in_beside_a_tab(self, node, other_node, room, other_room, viewer, fate):
        self.world.join(self._node(other_node), other_room, VIEWERS[2])
        await self.sync()
        self.world.join(self._node(node), room, viewer, in_browser=True)
        await self.wait(LEASE + 3 * RENEWAL if fate == "reply lost" else 1, node, fate)

    async def beat_in_browser(self, node, room, user, status):
        self.world.beat(self._node(node), room, user, status, BROWSER_TAB)

    async def crowd(self, node, status):
        for room in ROOMS:
            for viewer in VIEWERS:
                self.world.join(self._node(node), room, viewer, status)
        await self.world.sync(self._node(node))

    async def leave(self, index):
        for socket in self._sockets(index):
            self.world.leave(socket)

    async def reload(self, index, node):
        for socket in self._sockets(index):
            self.world.reload(socket, self._node(node))

    async def switch_status(self, index):
        for socket in self._sockets(index):
            self.world.switch_status(socket)

    async def set_state(self, index):
        if members := [socket for socket in self.world.sockets if socket.least]:
            self.world.set_state(one(members, index))

    async def beat(self, node, room, viewer, status, tab):
        """Only the first viewer's pages say which tab they are."""
        self.world.beat(self._node(node), room, viewer, status, tab if viewer == VIEWERS[0] else "")

    async def close_one_of_two_tabs(self, node, room, status):
        await self.beat(node, room, VIEWERS[0], status, "a")
        await self.beat(node + 1, room, VIEWERS[0], "online", "b")
        await self.sync()
        await self.beat(node, room, VIEWERS[0], "offline", "b")
        await self.sync()
        await self.world.wait(GRACE)

    async def set_state_in_passing(self, node, viewer):
        """From a tab that closes again, and takes its state along."""
        socket = self.world.join(self._node(node), ROOMS[1], viewer)
        if socket.least:
            self.world.set_state(socket)
        await self.world.sync(socket.node, *self.world.nodes)
        self.world.leave(socket)

    async def stop_beating(self, room, viewer):
        self.world.stop_beating(room, viewer)

    async def kick(self, room, viewer):
        self.world.kick(room, viewer)

    async def like(self, node, fate):
        self.world.like(self._node(node))
        await self.call(node, fate)

    async def call(self, node, fate, only=None):
        await self.world.call(self._node(node), fate, only)

    async def sync(self):
        await self.world.sync()

    async def deliver_late(self, index):
        if self.world.late:
            await self.world.deliver_late(index % len(self.world.late))

    async def wait(self, duration, node, fate):
        await self.world.wait(duration, {self._node(node): fate})

    async def outage(self, duration):
        await self.world.outage(duration)

    async def start(self):
        if len(self.world.nodes) < MOST_NODES:
            await self.world.start()

    async def replace_node(self, node):
        self.world.kill(self._node(node))
        await self.world.start()

    async def begin_drain(self, node):
        self.world.begin_drain(self._node(node))

    async def flush(self, only):
        await self.world.flush(only)

    async def restart_redis(self):
        """With all of its data."""
        await self.world.harness.change_server()

    async def snapshot(self):
        await self.world.snapshot()

    async def roll_back(self, only, noticed):
        await self.world.roll_back(only, noticed=noticed)

    async def settle(self):
        await self.world.settle()


def step(weight, name, *arguments):
    return [st.tuples(st.just(name), *arguments)] * weight


fate = st.sampled_from(FATES)
# After these, the time of each leave is still known.
MILD_STEPS = [
    *step(4, "join", pick, room, viewer, status),
    *step(4, "call", pick, fate, only),
    *step(3, "sync"),
    *step(4, "wait", duration, pick, fate),
    *step(1, "crowd", pick, status),
    *step(3, "leave", pick),
    *step(2, "visit", pick, room, viewer),
    *step(1, "visit_in_an_outage", pick, room, viewer),
    *step(2, "reload", pick, pick),
    *step(2, "switch_status", pick),
    *step(2, "set_state", pick),
    *step(2, "set_state_in_passing", pick, viewer),
    *step(1, "close_one_of_two_tabs", pick, room, status),
    *step(3, "beat", pick, room, viewer, beat_status, tab),
    *step(1, "stop_beating", room, viewer),
    *step(1, "kick", room, viewer),
    *step(2, "like", pick, fate),
    *step(2, "deliver_late", pick),
    *step(1, "outage", duration),
    *step(1, "restart_redis"),
    *step(1, "start"),
    *step(1, "settle"),
]
STEPS = [
    *MILD_STEPS,
    *step(2, "change_account", pick, pick, viewer),
    *step(1, "sign_in_beside_a_tab", pick, pick, room, room, viewer, fate),
    *step(1, "beat_in_browser", pick, room, st.sampled_from(VIEWERS[:2]), beat_status),
    *step(1, "replace_node", pick),
    *step(1, "begin_drain", pick),
    *step(1, "flush", only),
    *step(1, "snapshot"),
    *step(1, "roll_back", only, st.booleans()),
]


async def live_through(link, history, **flags):
    prefix = "t" + secrets.token_hex(6)
    harness = ShardHarness(link, prefix, ROOMS, members_room=MEMBER_GLOBS, **flags)
    world = World(harness)
    try:
        await world.start()
        await world.start()
        steps = Steps(world)
        for name, *arguments in history:
            await getattr(steps, name)(*arguments)
        await world.settle()
        await world.check_nothing_is_left()
    finally:
        await harness.replace()


def check_histories(redis, steps, live_through, examples):
    @settings(
        max_examples=int(EXAMPLES or examples),
        derandomize=not EXAMPLES,
        # Shortening a history that fails takes many minutes.
        phases=list(Phase) if EXAMPLES else [Phase.generate],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(st.sampled_from(steps).flatmap(lambda chosen: chosen), min_size=40))
    def check(history):
        loop.run(live_through(link, history))

    with asyncio.Runner() as loop:
        link = loop.run(connect(redis.url, timeout=PATIENCE))
        try:
            check()
        finally:
            loop.run(link.close())


@pytest.mark.usefixtures("small_batches")
def test_every_history_keeps_the_promises_and_ends_exact(any_redis):
    check_histories(any_redis, STEPS, live_through, examples=12)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("grace", [0, GRACE])
def test_each_room_agrees_with_the_site_on_who_has_left_and_when(any_redis, grace):
    check_histories(any_redis, MILD_STEPS, partial(live_through, grace=grace / 1000), examples=4)


# Searches with new seeds found these.
PAST_FAILURES = {
    "a sign-in on a node that starts on an emptied Redis": [
        ("crowd", 0, "away"),
        ("flush", None),
        ("start",),
        ("change_account", 5, 5, VIEWERS[0]),
        ("set_state_in_passing", 5, VIEWERS[0]),
    ],
    "a rollback to before a user left the guest's browser": [
        ("sign_in_beside_a_tab", 1, 2, NO_ROOM, NO_ROOM, VIEWERS[1], "only renews"),
        ("begin_drain", 5),
        ("close_one_of_two_tabs", 2, ROOMS[0], "away"),
        ("snapshot",),
        ("settle",),
        ("roll_back", 0, False),
    ],
    "a sign-out in a refill, of a user who is in the room on another node": [
        ("snapshot",),
        ("start",),
        ("join", 1, ROOMS[1], VIEWERS[2], "away"),
        ("change_account", 4, 3, VIEWERS[0]),
        ("crowd", 2, "away"),
        ("close_one_of_two_tabs", 0, NO_ROOM, "online"),
        ("change_account", 0, 3, VIEWERS[2]),
        ("roll_back", None, True),
    ],
    "a sign-out in a refill, of a user who is online on another node": [
        ("begin_drain", 1),
        ("start",),
        ("sign_in_beside_a_tab", 5, 4, ROOMS[1], ROOMS[0], VIEWERS[1], "answered"),
        ("visit", 2, ROOMS[1], VIEWERS[2]),
        ("leave", 1),
        ("crowd", 4, "online"),
        ("flush", None),
    ],
    "two rollbacks in a row": [
        ("snapshot",),
        ("restart_redis",),
        ("sync",),
        ("roll_back", 1, False),
        ("like", 5, "only renews"),
        ("roll_back", None, False),
        ("call", 0, "answered", 1),
    ],
    "a lost read of what another node wrote of a member": [
        ("join", 4, ROOMS[1], VIEWERS[1], "away"),
        ("crowd", 1, "online"),
        ("wait", RENEWAL, 5, "frozen"),
        ("call", 0, "lost", 1),
        ("sync",),
        ("flush", 1),
    ],
}


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("name", PAST_FAILURES)
async def test_a_history_that_once_failed(link, name):
    await live_through(link, PAST_FAILURES[name])
