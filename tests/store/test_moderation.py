"""Kicks and bans, on their way from Redis to each node."""

from presence_ws.store.moderation import kick, lift_bans, may_enter
from tests.store.stage import HOUR, MINUTE, ROOMS, VIEWERS, ManualNode, names

LOBBY = ROOMS[0]
ANN, BOB, _ = VIEWERS


async def actions_for(node):
    return list((await node.call())["moderation"])


async def test_each_node_reads_each_action_once_and_in_order(stage):
    nodes = await stage.node(), await stage.node()
    await kick(stage.store, BOB, LOBBY)
    await kick(stage.store, ANN)
    for node in nodes:
        assert await actions_for(node) == [["k", BOB, LOBBY], ["k", ANN, ""]]
        assert await actions_for(node) == []


async def test_an_order_in_a_lost_reply_comes_again(stage):
    node = await stage.node()
    await kick(stage.store, ANN)
    await node.send(node.request())
    assert await actions_for(node) == [["k", ANN, ""]]


async def test_a_flood_of_actions_comes_in_pages_with_none_lost(stage):
    node = await stage.node()
    crowd = names("user", 250)
    for viewer in crowd:
        await kick(stage.store, viewer)
    first, second = await node.call(), await node.call()
    assert first["due"] == 0 < second["due"]
    assert [viewer for _, viewer, _ in first["moderation"] + second["moderation"]] == crowd


async def test_a_new_node_learns_the_bans_in_force_and_they_end_by_themselves(stage):
    caller = await stage.node()
    ends = (await kick(stage.store, ANN, LOBBY, ban_ms=2 * HOUR)).banned_until
    await stage.skip(HOUR, caller)
    assert await actions_for(ManualNode(stage)) == [["b", ANN, [LOBBY, str(ends)]]]
    await stage.skip(HOUR + MINUTE, caller)
    assert await actions_for(ManualNode(stage)) == []
    assert not {"orders", f"bans:{ANN}"} & await stage.keys()


async def test_a_lifted_ban_reaches_the_nodes(stage):
    node = await stage.node()
    await kick(stage.store, ANN, ban_ms=HOUR)
    await node.call()
    await lift_bans(stage.store, ANN, None)
    [(kind, viewer, bans)] = await actions_for(node)
    assert (kind, viewer, list(bans)) == ("b", ANN, [])


async def test_actions_still_arrive_after_a_flush(stage):
    node = await stage.node()
    await kick(stage.store, ANN)
    await node.call()
    await stage.replace()
    stage.now += 1
    await kick(stage.store, BOB)
    assert await actions_for(node) == [["k", BOB, ""]]


async def test_a_kick_bars_resuming_until_a_new_visit_or_for_a_minute(stage):
    async def may_resume():
        return [await may_enter(stage.store, ANN, room, resume=True) for room in ROOMS]

    node = await stage.node()
    await kick(stage.store, ANN)
    assert await may_resume() == await may_resume() == [False, False]
    assert await may_enter(stage.store, BOB, LOBBY, resume=True)
    assert await may_enter(stage.store, ANN, LOBBY, resume=False)
    assert await may_resume() == [True, False]

    await stage.skip(MINUTE // 2, node)
    await kick(stage.store, ANN, LOBBY)
    assert await may_resume() == [False, False]
    await stage.skip(MINUTE // 2, node)
    assert await may_resume() == [False, True]
    assert await may_enter(stage.store, ANN, LOBBY, resume=False)
    await stage.skip(MINUTE // 2, node)
    assert await may_resume() == [True, True]
    assert not {"orders", "deadlines"} & await stage.keys()
