"""Kicks and bans, on their way from Redis to each node."""

from presence_ws.features.moderation.store import kick, lift_bans, may_enter
from tests.presence.harness import HOUR, MINUTE, ROOMS, VIEWERS, ManualNode, names

LOBBY = ROOMS[0]
ANN, BOB, _ = VIEWERS


async def actions_for(node):
    return list((await node.call())["moderation"])


async def test_each_node_reads_each_action_once_and_in_order(harness):
    nodes = await harness.node(), await harness.node()
    await kick(harness.store, BOB, LOBBY)
    await kick(harness.store, ANN)
    for node in nodes:
        assert await actions_for(node) == [["k", BOB, LOBBY], ["k", ANN, ""]]
        assert await actions_for(node) == []


async def test_an_order_in_a_lost_reply_comes_again(harness):
    node = await harness.node()
    await kick(harness.store, ANN)
    await node.send(node.request())
    assert await actions_for(node) == [["k", ANN, ""]]


async def test_a_flood_of_actions_comes_in_pages_with_none_lost(harness):
    node = await harness.node()
    crowd = names("user", 250)
    for viewer in crowd:
        await kick(harness.store, viewer)
    first, second = await node.call(), await node.call()
    assert first["due"] == 0 < second["due"]
    assert [viewer for _, viewer, _ in first["moderation"] + second["moderation"]] == crowd


async def test_a_new_node_learns_the_bans_in_force_and_they_end_by_themselves(harness):
    caller = await harness.node()
    ends = (await kick(harness.store, ANN, LOBBY, ban_ms=2 * HOUR)).banned_until
    await harness.skip(HOUR, caller)
    assert await actions_for(ManualNode(harness)) == [["b", ANN, [LOBBY, str(ends)]]]
    await harness.skip(HOUR + MINUTE, caller)
    assert await actions_for(ManualNode(harness)) == []
    assert not {"orders", f"bans:{ANN}"} & await harness.keys()


async def test_a_lifted_ban_reaches_the_nodes(harness):
    node = await harness.node()
    await kick(harness.store, ANN, ban_ms=HOUR)
    await node.call()
    await lift_bans(harness.store, ANN, None)
    [(kind, viewer, bans)] = await actions_for(node)
    assert (kind, viewer, list(bans)) == ("b", ANN, [])


async def test_actions_still_arrive_after_a_flush(harness):
    node = await harness.node()
    await kick(harness.store, ANN)
    await node.call()
    await harness.replace()
    harness.now += 1
    await kick(harness.store, BOB)
    assert await actions_for(node) == [["k", BOB, ""]]


async def test_a_kick_bars_resuming_until_a_new_visit_or_for_a_minute(harness):
    async def may_resume():
        return [await may_enter(harness.store, ANN, room, resume=True) for room in ROOMS]

    node = await harness.node()
    await kick(harness.store, ANN)
    assert await may_resume() == await may_resume() == [False, False]
    assert await may_enter(harness.store, BOB, LOBBY, resume=True)
    assert await may_enter(harness.store, ANN, LOBBY, resume=False)
    assert await may_resume() == [True, False]

    await harness.skip(MINUTE // 2, node)
    await kick(harness.store, ANN, LOBBY)
    assert await may_resume() == [False, False]
    await harness.skip(MINUTE // 2, node)
    assert await may_resume() == [False, True]
    assert await may_enter(harness.store, ANN, LOBBY, resume=False)
    await harness.skip(MINUTE // 2, node)
    assert await may_resume() == [True, True]
    assert not {"orders", "deadlines"} & await harness.keys()
