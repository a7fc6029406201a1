"""The event streams, as their consumers read them."""

import pytest

from presence_ws.features import SYNC
from presence_ws.presence.sync import Sync
from presence_ws.webhooks.consumer import EventConsumer
from tests.presence.harness import ROOMS, SHARD, VIEWERS, ShardHarness, names
from tests.support import PATIENCE, eventually

LOBBY = ROOMS[0]


@pytest.fixture
def reader(harness):
    def reader(consumer="one", consumers=("one",), claim=PATIENCE):
        return EventConsumer(Sync(harness.store, SYNC), consumer, consumers, claim)

    return reader


async def arrive(node, viewers):
    for viewer in viewers:
        node.join(LOBBY, viewer)
        await node.sync()


async def read_all(log, limit=1000):
    pages = []
    while page := await log.take(SHARD, limit):
        pages.append(page)
        assert await log.ack(page)
    return pages


async def test_pages_are_bounded_and_hold_every_event_once(harness, reader):
    node = await harness.node()
    crowd = names("user", 20)
    for viewer in crowd:
        node.join(LOBBY, viewer)
    await node.sync()
    head = (await harness.state()).last_event
    pages = await read_all(reader(), limit=7)
    events = [event for page in pages for event in page.events]
    assert max(len(page.events) for page in pages) == 7
    assert [event.number for event in events] == list(range(1, head + 1))
    assert [event.viewer for event in events if event.type == "viewer.joined"] == crowd
    assert not any(page.lost for page in pages)


async def test_a_dead_readers_page_goes_to_the_next_with_the_same_ids(harness, reader):
    await arrive(await harness.node(), VIEWERS)
    dead, next_one = reader(), reader()
    page = await dead.take(SHARD, 100)
    assert await next_one.take(SHARD, 100) is None
    await harness.redis("PEXPIRE", "claim:one", 1)
    again = await eventually(lambda: next_one.take(SHARD, 100))
    assert again.events == page.events
    assert not await dead.ack(page)


async def test_the_stream_is_trimmed_behind_the_slowest_consumer(harness, reader):
    await arrive(await harness.node(), VIEWERS)
    entries = await harness.redis("XLEN", "events")
    both = ("quick", "slow")
    await read_all(reader("quick", both))
    assert await harness.redis("XLEN", "events") == entries > 0
    await read_all(reader("slow", both))
    assert await harness.redis("XLEN", "events") == 0


async def test_the_cap_drops_the_oldest_events_and_says_how_many(harness, reader):
    node = await harness.node()
    node.store.configure(backlog=100)
    await arrive(node, names("user", 200))
    head = (await harness.state()).last_event
    [page] = await read_all(reader())
    assert 100 <= len(page.events) < head / 2
    assert page.lost == head - len(page.events)
    assert page.events[-1].number == head


async def test_a_page_from_before_a_flush_cannot_acknowledge_later_events(harness, reader):
    node, log = await harness.node(), reader()
    await arrive(node, VIEWERS)
    old = await log.take(SHARD, 100)
    await harness.replace()
    await node.sync()
    assert not await log.ack(old)
    [new] = await read_all(log)
    assert "presence.reset" in [event.type for event in new.events]
    assert not {event.id for event in old.events} & {event.id for event in new.events}


async def test_no_events_are_kept_when_nothing_reads_them(link, prefix):
    harness = ShardHarness(link, prefix, database="none")
    await arrive(await harness.node(), VIEWERS)
    assert (await harness.state()).counts == {LOBBY: 3}
    assert "events" not in await harness.keys()


async def test_events_for_webhooks_alone_are_kept_once_any_node_has_a_webhook(harness, reader):
    node = await harness.node()
    node.store.configure(webhooks=False)

    async def events_of(viewer):
        await arrive(node, [viewer])
        return [event.type for event in (await harness.state()).events if event.viewer == viewer]

    await read_all(reader("archiver"))
    assert await events_of(VIEWERS[0]) == ["viewer.joined"]
    await reader("webhook:on-another-node").take(harness.home_of(SHARD), 100)
    assert await events_of(VIEWERS[1]) == ["viewer.online", "viewer.joined"]


@pytest.mark.parametrize("delivers_between", [False, True])
async def test_a_reset_covers_the_loss_of_earlier_events_until_one_is_delivered(
    harness, reader, delivers_between
):
    await arrive(await harness.node(), names("user", 5))
    log = reader()

    async def lose_one():
        page = await log.take(SHARD, 100)
        assert await log.release(page._replace(events=page.events[1:], lost=1))
        [position] = await log.look([SHARD])
        return position

    position = await lose_one()
    assert position.owed
    await lose_one()  # while the reset is on its way
    await log.reported(position)
    assert not log.owing
    if delivers_between:
        assert await log.ack(await log.take(SHARD, 1))
    assert (await lose_one()).owed == delivers_between
