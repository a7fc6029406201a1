"""Kicks and bans, on their way from Redis to each node."""

import asyncio

from presence_ws.features.moderation.store import kick, lift_bans, may_enter
from presence_ws.presence.follower import PagedFollower
from tests.presence.harness import HOUR, MINUTE, ROOMS, VIEWERS, ManualNode, names

LOBBY = ROOMS[0]
ANN, BOB, _ = VIEWERS


class Actions(PagedFollower):
    kind = "m"

    def __init__(self):
        super().__init__()
        self.pages = []

    def on_rows(self, shard, rows):
        self.pages += [rows] if rows else []


class Reader(ManualNode):
    def __init__(self, harness):
        super().__init__(harness)
        self.actions = Actions()
        self.engine.follow(self.actions)


async def reader(harness):
    await (node := Reader(harness)).sync()
    return node


async def actions_for(node):
    await node.sync()
    pages, node.actions.pages = node.actions.pages, []
    return [row for page in pages for row in page]


async def test_each_node_reads_each_action_once_and_in_order(harness):
    nodes = await reader(harness), await reader(harness)
    await kick(ManualNode(harness).engine, BOB, LOBBY)
    await kick(ManualNode(harness).engine, ANN)
    for node in nodes:
        assert await actions_for(node) == [["k", BOB, LOBBY], ["k", ANN, ""]]
        assert await actions_for(node) == []


async def test_an_order_in_a_lost_reply_comes_again(harness):
    node = await reader(harness)
    await kick(ManualNode(harness).engine, ANN)
    await node.call()
    await node.lose_reply()
    assert await actions_for(node) == [["k", ANN, ""]]


async def test_catching_up_waits_for_an_order_that_is_being_read(harness):
    node = await reader(harness)
    await kick(ManualNode(harness).engine, ANN)
    # Otherwise a manual node never waits.
    node.engine.stopping = False

    async def known_after_catching_up():
        await node.engine.catch_up(ANN)
        return [row for page in node.actions.pages for row in page]

    waiting = asyncio.create_task(known_after_catching_up())
    await asyncio.sleep(0)
    # With no pause, so the call that reads the order is under way before the waiter wakes.
    while not waiting.done():
        await node.engine.group_of(ANN).call()
    assert waiting.result() == [["k", ANN, ""]]


async def test_a_flood_of_actions_comes_in_pages_with_none_lost(harness):
    node = await reader(harness)
    crowd, operator = names("user", 250), ManualNode(harness).engine
    for viewer in crowd:
        await kick(operator, viewer)
    await node.sync()
    assert len(node.actions.pages) == 2
    assert [viewer for _, viewer, _ in await actions_for(node)] == crowd


async def test_a_new_node_learns_the_bans_in_force_and_they_end_by_themselves(harness):
    caller = await reader(harness)
    ends = (await kick(ManualNode(harness).engine, ANN, LOBBY, ban_ms=2 * HOUR)).banned_until
    await harness.skip(HOUR, caller)
    assert await actions_for(Reader(harness)) == [["b", ANN, [LOBBY, str(ends)]]]
    await harness.skip(HOUR + MINUTE, caller)
    assert await actions_for(Reader(harness)) == []
    assert not {"orders", f"bans:{ANN}"} & await harness.keys()


async def test_a_lifted_ban_reaches_the_nodes(harness):
    node = await reader(harness)
    await kick(ManualNode(harness).engine, ANN, ban_ms=HOUR)
    await actions_for(node)
    await lift_bans(harness.store, ANN, None)
    [(kind, viewer, bans)] = await actions_for(node)
    assert (kind, viewer, list(bans)) == ("b", ANN, [])


async def test_actions_still_arrive_after_a_flush(harness):
    node = await reader(harness)
    await kick(ManualNode(harness).engine, ANN)
    await actions_for(node)
    await harness.replace()
    harness.now += 1
    await kick(ManualNode(harness).engine, BOB)
    assert await actions_for(node) == [["k", BOB, ""]]


async def test_a_kick_bars_resuming_until_a_new_visit_or_for_a_minute(harness):
    async def may_resume():
        return [await may_enter(harness.store, ANN, room, resume=True) for room in ROOMS]

    node = await reader(harness)
    await kick(ManualNode(harness).engine, ANN)
    assert await may_resume() == await may_resume() == [False, False]
    assert await may_enter(harness.store, BOB, LOBBY, resume=True)
    assert await may_enter(harness.store, ANN, LOBBY, resume=False)
    assert await may_resume() == [True, False]

    await harness.skip(MINUTE // 2, node)
    await kick(ManualNode(harness).engine, ANN, LOBBY)
    assert await may_resume() == [False, False]
    await harness.skip(MINUTE // 2, node)
    assert await may_resume() == [False, True]
    assert await may_enter(harness.store, ANN, LOBBY, resume=False)
    await harness.skip(MINUTE // 2, node)
    assert await may_resume() == [True, True]
    assert not {"orders", "deadlines"} & await harness.keys()
