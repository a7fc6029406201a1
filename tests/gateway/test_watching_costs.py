"""What watches cost and keep. The node's parts run in the test's process, on a real Redis."""

import asyncio
import json
import socket
from collections import Counter
from contextlib import nullcontext

import pytest
from websockets.protocol import Protocol, Side

from presence_ws.endpoints.hub import Hub
from presence_ws.features.lobbies import ranking_topics as rankings
from presence_ws.features.lobbies.leaders import LEADERS_KEPT, LONGEST_RANKING
from presence_ws.features.lobbies.ranking import PAGE
from presence_ws.features.lobbies.ranking_topics import RankingKey
from presence_ws.gateway import polled_watches
from presence_ws.gateway.holdings import Holdings
from presence_ws.gateway.polled_watches import PolledWatches
from presence_ws.gateway.room_set import RoomSet
from presence_ws.gateway.watching import SocketWatches, WatchPublishers
from presence_ws.presence.group_sync import SYNC
from presence_ws.presence.registry import Registry
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import connect
from presence_ws.settings import Settings
from presence_ws.transport.broadcaster import Broadcaster
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.timer_wheel import TimerWheel
from presence_ws.transport.websocket import WebSocketConnection, WebSocketContext, WebSocketHandler
from tests.gateway.watching import counts
from tests.store.harness import names
from tests.support import PATIENCE, eventually

EVERY_ROOM = RoomSet(globs=("*",))


class CountingStore(Store):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.renewals = 0
        self.reads = Counter()  # of each room and user, and calls of other scripts

    async def call(self, script, shard, request):
        self.renewals += script is SYNC
        self.reads.update([*request.get("read", ()), *request.get("statuses", {}).get("read", ())])
        self.reads.update([] if script is SYNC else ["other calls"])
        return await super().call(script, shard, request)


class WatchingPage(WebSocketHandler):
    """A socket's watches, and the client's end, which is read only on demand."""

    def __init__(self, node):
        ours, self._theirs = socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        for end in (ours, self._theirs):
            end.setblocking(False)
        descriptor = Descriptor(ours.detach(), node.context.poller, asyncio.Protocol())
        self.socket = WebSocketConnection(node.context, descriptor)
        self.socket.handler = self
        self.watches = SocketWatches(node.publishers, self.socket, node.holdings, "client")
        self._parser = Protocol(Side.CLIENT)
        self._messages = []

    def on_writable(self):
        self.watches.on_writable()

    def on_close(self):
        self.watches.close()
        self._theirs.close()

    def read(self, kind):
        try:
            while True:
                self._parser.receive_data(self._theirs.recv(65536))
        except BlockingIOError:
            self._messages += [json.loads(frame.data) for frame in self._parser.events_received()]
        return [message for message in self._messages if message["type"] == kind]

    async def shows(self, kind, expected):
        await eventually(lambda: [counts(each) for each in self.read(kind)[-1:]] == [expected])


class Parts:
    def __init__(self, link, prefix):
        settings = Settings(prefix=prefix, lease=2, grace=0.05, database="none")
        self.store, self.registry = CountingStore(link, settings), Registry()
        self.sync = Sync(self.store, self.registry)
        self.hub = Hub(settings, self.sync)
        self.publishers = WatchPublishers(settings, self.hub.watches, Broadcaster())
        self.holdings = Holdings(settings.max_per_address)
        self.context = WebSocketContext(TimerWheel(15, 30))

    def close_pages(self):
        for connection in self.context.open_connections():
            connection.abort()

    async def renewals(self, number):
        """Wait for about that many of each shard."""
        enough = self.store.renewals + number * len(self.sync.shards)
        await eventually(lambda: self.store.renewals >= enough)

    def keeps_nothing(self):
        watches, shards = self.hub.watches, self.sync.shards
        return not any(
            (
                self.holdings.total,
                self.publishers.rooms.groups,
                self.publishers.top.groups,
                watches.room_lists._rooms,
                watches.rankings._topics,
                watches.statuses._users,
                watches.statuses._watches,
                *(list(self.sync.rooms.rooms_in(shard.shard)) for shard in shards),
                *(shard.feed._users or shard.feed.room_listeners for shard in shards),
            )
        )


@pytest.fixture
async def node(shared_redis, prefix, monkeypatch):
    monkeypatch.setattr(rankings, "UNWATCHED_KEPT", 0)
    link = await connect(shared_redis.url, timeout=PATIENCE)
    node = Parts(link, prefix)
    await node.hub.open()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(node.sync.run())
        watching = tasks.create_task(node.hub.watches.run())
        await asyncio.sleep(0)
        yield node
        node.close_pages()
        node.sync.stop()
        watching.cancel()
    node.context.poller.close()
    await link.close()


async def test_pages_share_reads_cost_nothing_when_idle_and_leave_nothing(node):
    node.registry.join("live-a", "ann", "online")
    await node.sync.flush()
    pages = [WatchingPage(node) for _ in range(40)]
    for number, page in enumerate(pages):
        page.watches.watch_rooms(["live-a", f"live-{number % 2}"])
        page.watches.watch_top(RankingKey("live-*", 1 + number % 2, EVERY_ROOM))
        page.watches.watch_viewers(["ann"])
    for page in pages:
        await page.shows("top", [("live-a", 1)])
        await eventually(lambda page=page: page.read("rooms") and page.read("viewers"))
    await node.renewals(3)
    assert max(node.store.reads["live-a"], node.store.reads["ann"]) <= 3
    assert node.store.reads["other calls"] < 2 * len(node.sync.shards)
    assert len(node.publishers.rooms.groups) == 2

    node.store.reads.clear()
    await node.renewals(3)
    assert not node.store.reads

    node.close_pages()
    await eventually(node.keeps_nothing)


async def test_a_ranking_looks_past_busier_rooms_and_finds_those_that_it_left_out(node):
    """All in one shard, whose scan then takes more than a page."""
    matching = names("live-", LEADERS_KEPT + 20)
    for room in names("other-", PAGE + 20):
        for viewer in ("guest:a", "guest:b"):
            node.registry.join(room, viewer, "online")
    for room in matching:
        node.registry.join(room, "guest:a", "online")
    await node.sync.flush()
    page, ranked = WatchingPage(node), [(room, 1) for room in sorted(matching)]
    page.watches.watch_top(RankingKey("live-*", LONGEST_RANKING, EVERY_ROOM))
    await page.shows("top", ranked[:LONGEST_RANKING])

    for room, _ in ranked[:-50]:
        node.registry.leave(room, "guest:a", "online")
    await page.shows("top", ranked[-50:])


async def test_a_reader_whose_rooms_are_out_of_sight_is_told_that_some_may_be_missing(node):
    *others, quietest = sorted(names("live-", LEADERS_KEPT + 20))
    for room in (*others, quietest):
        node.registry.join(room, "guest:a", "online")
    await node.sync.flush()
    page, far_down = WatchingPage(node), others[LONGEST_RANKING + 50]
    page.watches.watch_top(RankingKey("live-*", 5, RoomSet(frozenset((far_down, quietest)))))
    await page.shows("top", [(far_down, 1)])
    assert page.read("top")[-1]["stale"]

    for room in others:
        node.registry.leave(room, "guest:a", "online")
    await page.shows("top", [(quietest, 1)])
    assert "stale" not in page.read("top")[-1]


async def test_a_slow_reader_skips_states_and_then_gets_the_newest(node):
    rooms = [f"live-{number:0190}" for number in range(200)]
    slow, quick = WatchingPage(node), WatchingPage(node)
    slow.watches.watch_rooms(rooms)
    await eventually(lambda: not slow.socket.writable)
    unsent = slow.socket.transport.get_write_buffer_size()
    for page in (slow, quick):
        page.watches.watch_top(RankingKey("live-*", 1, EVERY_ROOM))
        page.watches.watch_viewers(["ann"])
    quick.watches.watch_rooms(rooms)

    for count, (viewer, status) in enumerate((("ann", "away"), ("bob", "online")), 1):
        node.registry.join(rooms[0], viewer, status)
        newest = [(rooms[0], count), *((room, 0) for room in rooms[1:])]
        await quick.shows("rooms", newest)
    await quick.shows("top", newest[:1])
    await eventually(lambda: quick.read("viewers")[-1]["items"][0]["status"] == "away")
    assert slow.socket.transport.get_write_buffer_size() == unsent

    await slow.shows("rooms", newest)
    await slow.shows("top", newest[:1])
    [statuses] = await eventually(lambda: slow.read("viewers"))
    assert statuses["items"][0]["status"] == "away"
    assert (len(slow.read("rooms")), len(slow.read("top"))) == (2, 1)


async def test_polled_watches_are_bounded_and_end_by_themselves(node, monkeypatch):
    monkeypatch.setattr(polled_watches, "MAX_POLLED_NAMES", 2)
    monkeypatch.setattr(polled_watches, "POLLED_KEPT", 1)
    polls, lists = PolledWatches(), node.hub.watches.room_lists
    for room in "abcd":
        await polls.poll(
            room, 1, lambda on_change, room=room: lists.open([room], on_change), nullcontext()
        )
        assert room in lists._rooms and len(lists._rooms) <= 2
    await eventually(node.keeps_nothing)
