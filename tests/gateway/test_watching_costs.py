"""What watches cost and keep. The node's parts run in the test's process, on a real Redis."""

import asyncio
import json
import socket
import time
from collections import Counter
from functools import partial

import pytest
from websockets.protocol import Protocol, Side

from presence_ws.core.ids import SHARDS
from presence_ws.features import SYNC
from presence_ws.features.counts.topics import RoomTopics
from presence_ws.features.lobbies import ranking_topics as rankings
from presence_ws.features.lobbies.leaders import LEADERS_KEPT, LONGEST_RANKING
from presence_ws.features.lobbies.ranking import PAGE
from presence_ws.features.lobbies.ranking_topics import RankingKey
from presence_ws.features.lobbies.watch_rooms import RoomsWatcher, WatchRooms
from presence_ws.features.lobbies.watch_top import TopWatcher, WatchTop
from presence_ws.features.policies.follower import Policies
from presence_ws.features.statuses.topics import Statuses
from presence_ws.features.statuses.watch_viewers import ViewersWatcher, WatchViewers
from presence_ws.gateway import lists
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.room_set import RoomSet
from presence_ws.presence.polls import Polls
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import connect
from presence_ws.settings import Settings
from presence_ws.transport.broadcaster import Broadcaster
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.timer_wheel import TimerWheel
from presence_ws.transport.websocket import WebSocketConnection, WebSocketContext, WebSocketHandler
from tests.gateway.watching import counts
from tests.presence.harness import names
from tests.support import PATIENCE, eventually

EVERY_ROOM = RoomSet(globs=("*",))


class CountingStore(Store):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.renewals = 0
        self.reads = Counter()  # of each room and user, and calls of other scripts

    async def call(self, script, shard, request):
        self.renewals += script is SYNC
        self.reads.update(name for _, name, *_ in request.get("reads", ()))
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
        self.client = "client"
        self.rooms, self.top = RoomsWatcher(node.rooms, self), TopWatcher(node.top, self)
        self.viewers = ViewersWatcher(node.viewers, self)
        self._parser = Protocol(Side.CLIENT)
        self._messages = []

    def on_writable(self):
        for watcher in (self.rooms, self.top, self.viewers):
            watcher.on_writable()

    def on_close(self):
        for watcher in (self.rooms, self.top, self.viewers):
            watcher.close()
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
        settings = Settings(prefix=prefix, lease=2, grace=0.05, database="none", top_rooms="live-*")
        self.store = CountingStore(link, settings)
        self.sync = Sync(self.store, SYNC)
        self.admission = Admission(settings, self.sync, None, None)
        self.topics, self.statuses = RoomTopics(self.sync, {}), Statuses(self.sync)
        self.rankings = rankings.Rankings(self.sync, Policies(self.sync))
        shared = (self.admission, Broadcaster())
        self.rooms, self.top = WatchRooms(self.topics, *shared), WatchTop(self.rankings, *shared)
        self.viewers = WatchViewers(self.statuses, *shared)
        self.context = WebSocketContext(TimerWheel(15, 30))

    def join(self, room, viewer, status):
        self.sync.registry.connect(room, viewer, status)

    def leave(self, room, viewer):
        self.sync.registry.disconnect(*self.sync.registry.connections(room, viewer))

    def close_pages(self):
        for connection in self.context.open_connections():
            connection.abort()

    async def renewals(self, number):
        """Wait for about that many of each group."""
        enough = self.store.renewals + number * len(self.sync.groups)
        await eventually(lambda: self.store.renewals >= enough)

    def keeps_nothing(self):
        groups = self.sync.groups
        return not any(
            (
                self.admission.costs.holdings.total,
                self.rooms.publisher.groups,
                self.top.publisher.groups,
                self.rooms.lists.items or self.rooms.lists.doubted,
                self.rankings._running,
                self.statuses.lists.items or self.statuses.lists.doubted,
                self.sync.followers[self.topics.kind] != [self.topics],
                *(self.topics.all_in(group) or self.statuses.all_in(group) for group in groups),
                *("watching" in group.options for group in groups),
            )
        )


@pytest.fixture
async def node(shared_redis, prefix, monkeypatch):
    monkeypatch.setattr(rankings, "UNWATCHED_KEPT", 0)
    link = await connect(shared_redis.url, timeout=PATIENCE)
    node = Parts(link, prefix)
    await node.sync.open()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(node.sync.run())
        watching = tasks.create_task(node.rankings.run())
        await asyncio.sleep(0)
        yield node
        node.close_pages()
        node.sync.stop()
        watching.cancel()
    node.context.poller.close()
    await link.close()


async def test_pages_share_reads_cost_nothing_when_idle_and_leave_nothing(node):
    node.join("live-a", "ann", "online")
    await node.sync.flush()
    pages = [WatchingPage(node) for _ in range(40)]
    for number, page in enumerate(pages):
        page.rooms.watch(["live-a", f"live-{number % 2}"])
        page.top.watch("live-*", RankingKey("live-*", 1 + number % 2, EVERY_ROOM))
        page.viewers.watch(["ann"])
    for page in pages:
        await page.shows("top", [("live-a", 1)])
        await eventually(lambda page=page: page.read("rooms") and page.read("viewers"))
    await node.renewals(3)
    assert max(node.store.reads["live-a"], node.store.reads["ann"]) <= 3
    assert node.store.reads["other calls"] < 2 * SHARDS
    assert len(node.rooms.publisher.groups) == 2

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
            node.join(room, viewer, "online")
    for room in matching:
        node.join(room, "guest:a", "online")
    await node.sync.flush()
    page, ranked = WatchingPage(node), [(room, 1) for room in sorted(matching)]
    page.top.watch("live-*", RankingKey("live-*", LONGEST_RANKING, EVERY_ROOM))
    await page.shows("top", ranked[:LONGEST_RANKING])

    for room, _ in ranked[:-50]:
        node.leave(room, "guest:a")
    await page.shows("top", ranked[-50:])


async def test_a_reader_whose_rooms_are_out_of_sight_is_told_that_some_may_be_missing(node):
    *others, quietest = sorted(names("live-", LEADERS_KEPT + 20))
    for room in (*others, quietest):
        node.join(room, "guest:a", "online")
    await node.sync.flush()
    page, far_down = WatchingPage(node), others[LONGEST_RANKING + 50]
    page.top.watch("live-*", RankingKey("live-*", 5, RoomSet(frozenset((far_down, quietest)))))
    await page.shows("top", [(far_down, 1)])
    assert page.read("top")[-1]["stale"]

    for room in others:
        node.leave(room, "guest:a")
    await page.shows("top", [(quietest, 1)])
    assert "stale" not in page.read("top")[-1]


async def test_a_slow_reader_skips_states_and_then_gets_the_newest(node):
    rooms = [f"live-{number:0190}" for number in range(200)]
    slow, quick = WatchingPage(node), WatchingPage(node)
    slow.rooms.watch(rooms)
    await eventually(lambda: not slow.socket.writable)
    unsent = slow.socket.transport.get_write_buffer_size()
    for page in (slow, quick):
        page.top.watch("live-*", RankingKey("live-*", 1, EVERY_ROOM))
        page.viewers.watch(["ann"])
    quick.rooms.watch(rooms)

    for count, (viewer, status) in enumerate((("ann", "away"), ("bob", "online")), 1):
        node.join(rooms[0], viewer, status)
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


async def test_the_stale_mark_of_a_list_does_not_wait_for_the_budget(node):
    page = WatchingPage(node)
    page.rooms.watch(["a"])
    await page.shows("rooms", [("a", 0)])
    [group] = node.rooms.publisher.groups.values()
    group.affordable_at = time.monotonic() + 3600
    node.sync.lateness.input_delay = lambda: 10.0
    await eventually(lambda: page.read("rooms")[-1].get("stale"))


async def test_polled_watches_are_bounded_and_end_by_themselves(node, monkeypatch):
    monkeypatch.setattr(lists, "MAX_POLLED_NAMES", 2)
    monkeypatch.setattr(lists, "Polls", partial(Polls, seconds=1))
    rooms = node.rooms = WatchRooms(node.topics, node.admission, Broadcaster())
    for room in "abcd":
        await rooms.publisher.poll(Identity("203.0.113.1", None, None), (room,))
        assert room in rooms.lists.items and len(rooms.lists.items) <= 2
    await eventually(node.keeps_nothing)


async def test_a_polled_count_is_read_once_a_second_however_often_it_changes(node):
    assert (await node.topics.poll("busy")).figures.viewers == 0
    for number in range(5):
        node.join("busy", f"guest:{number}", "online")
        await node.sync.flush()
    await node.renewals(2)
    assert node.store.reads["busy"] == 1

    node.topics.find("busy").read_at -= 1
    polls = await asyncio.gather(*(node.topics.poll("busy") for _ in range(10)))
    assert [topic.figures.viewers for topic in polls] == [5] * 10
    assert node.store.reads["busy"] == 2


async def test_a_poll_and_a_socket_share_a_list_and_it_outlives_either(node):
    page, poller = WatchingPage(node), Identity("203.0.113.1", None, None)
    page.rooms.watch(["a", "b"])
    await page.shows("rooms", [("a", 0), ("b", 0)])
    node.store.reads.clear()
    group = await node.rooms.publisher.poll(poller, ("a", "b"))
    assert json.loads(group.body()) == page.read("rooms")[-1] and not node.store.reads

    node.close_pages()
    node.join("a", "ann", "online")
    await eventually(lambda: counts(json.loads(group.body())) == [("a", 1), ("b", 0)])
    assert list(node.rooms.publisher.groups.values()) == [group]
