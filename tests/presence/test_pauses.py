"""Live figures after a time in which no node called Redis."""

import pytest

from presence_ws.presence.lateness import PEER_LAPSED, RETURNING
from tests.presence.harness import (
    LEASE,
    MEMBER_GLOBS,
    MEMBER_ROOM,
    MINUTE,
    RENEWAL,
    ROOMS,
    VIEWERS,
    ShardHarness,
    names,
)

LOBBY = ROOMS[0]
ANN, BOB, GUEST = VIEWERS
# The defaults, by which a heartbeat lasts much longer than a lease.
INTERVAL, TIMEOUT = 15_000, 45_000


@pytest.fixture
async def harness(link, prefix):
    timers = {"ping_interval": INTERVAL / 1000, "timeout": TIMEOUT / 1000}
    harness = ShardHarness(link, prefix, members_room=MEMBER_GLOBS, **timers)
    yield harness
    await harness.replace()


async def stop(node):
    node.registry.stop_releasing()
    await node.group.close()


@pytest.mark.parametrize("pause", [20_000, 40_000, 2 * MINUTE])
async def test_heartbeats_that_ran_out_in_a_pause_are_gone_or_marked(harness, pause):
    node, gone = await harness.node(), names("gone", 300)
    for viewer in (ANN, *gone):
        node.beat(LOBBY, viewer)
    await node.sync()
    began = harness.now
    harness.now += pause
    for passed in range(0, TIMEOUT, 1000):
        # Ann's last beat failed just before the pause ended.
        if passed and passed % INTERVAL == 0:
            node.beat(LOBBY, ANN)
        count, is_stale = (await node.figures(LOBBY))[0], node.group.trust.is_stale
        truth = 1 + len(gone) * (harness.now < began + TIMEOUT)
        assert count == truth or (count > truth and is_stale), passed
        assert not (is_stale and passed > INTERVAL + RENEWAL), passed
        harness.now += 1000
    state = await harness.state()
    assert list(state.statuses) == [ANN]
    assert {state.departed[LOBBY, viewer] for viewer in gone} == {began + TIMEOUT}


async def test_after_an_outage_they_go_once_the_nodes_have_told_what_they_heard(harness):
    first, second = await harness.node(), await harness.node()
    for viewer in (ANN, BOB):
        first.beat(LOBBY, viewer)
    await first.sync()
    for _ in range(MINUTE // LEASE):
        harness.now += LEASE
        second.beat(LOBBY, ANN)
        for node in (first, second):
            node.registry.tick()
            node.lease.on_down()
    await first.sync()
    assert first.group.trust.is_stale
    await harness.wait(2 * RENEWAL, second, first)
    state = await harness.state()
    assert state.present == {(LOBBY, ANN)} and not first.group.trust.is_stale
    assert [event.viewer for event in state.events if event.type == "viewer.left"] == [BOB]


@pytest.mark.parametrize("end", ["stopped", "killed"])
@pytest.mark.parametrize("by", ["socket", "heartbeat"])
@pytest.mark.parametrize("pause", [LEASE // 2, 70_000])
async def test_since_is_of_the_return_if_that_is_a_new_visit(harness, end, by, pause):
    async def enter():
        node = await harness.node()
        for room in ROOMS:
            (node.join if by == "socket" else node.beat)(room, ANN)
        await node.sync()
        return node

    old, began = await enter(), harness.now
    if end == "stopped":
        await stop(old)
    harness.now += pause
    new, since = await enter(), harness.now if pause > LEASE else began
    await harness.wait(LEASE + RENEWAL, new)
    # The second is of a node that refills: it must have learnt the same.
    for _ in range(2):
        keys = [*(f"room:{room}" for room in ROOMS), "online"]
        stamps = [float(await harness.redis("ZSCORE", key, ANN)) for key in keys]
        stamps.append((await new.window(MEMBER_ROOM)).items[0].since)
        assert [stamp / 1000 for stamp in stamps] == [pytest.approx(since, abs=10)] * 4
        if since == began:
            break
        await harness.replace()
        await new.sync()


@pytest.mark.parametrize("end", ["stopped", "killed"])
async def test_a_restart_is_a_fault_only_if_a_node_did_not_stop_cleanly(harness, caplog, end):
    old = await harness.node()
    for viewer in (ANN, BOB):
        old.join(LOBBY, viewer)
    await old.sync()
    if end == "stopped":
        await stop(old)
    harness.now += LEASE // 2
    await harness.change_server()
    new, causes = await harness.node(), []
    new.join(LOBBY, ANN)
    for _ in range(4 * LEASE // RENEWAL):
        await harness.wait(RENEWAL, new)
        causes.append(new.engine.monitor.current.detail)
        assert (await new.figures(LOBBY))[0] == 1 or new.group.trust.is_stale
    assert RETURNING in causes and causes[-1] is None
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    resets = [event for event in (await harness.state()).events if event.type == "presence.reset"]
    assert (PEER_LAPSED in warnings and resets) if end == "killed" else not (warnings or resets)
