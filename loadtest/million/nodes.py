"""Simulated nodes, many to a process. Each is a real node from its registry down to Redis."""

import asyncio
import gc
import logging
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NamedTuple, cast

from loadtest.crowd.remote import Remote
from presence_ws.features import SYNC
from presence_ws.features.counts.pushes import CountPublisher, PushForm
from presence_ws.features.counts.topics import RoomTopic, RoomTopics
from presence_ws.node import redis_timeout
from presence_ws.presence import connection
from presence_ws.presence.follower import Group
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import RedisLink, connect
from presence_ws.settings import Settings
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.poller import Poller

SHOW = "the-show"


class NodeProblems(NamedTuple):
    low_counts: int  # below the truth and not marked stale
    outages: int  # times that a node found a group of shards out of reach, or late


class _Sink:
    """Stands for a room's sockets, so that pushes are paced as usual."""

    def __init__(self) -> None:
        self.transport = Descriptor(os.open(os.devnull, os.O_WRONLY), Poller(), asyncio.Protocol())
        self.send = self.transport.write


def _viewer(node: int, index: int, room: str) -> str:
    """Half are users and half guests. The show's are not in the other rooms."""
    name = f"{node:04x}{int(room == SHOW)}{index:011x}"
    return f"guest:{name}" if index % 2 else name


class _Node(RoomTopics):
    def __init__(self, settings: Settings, link: RedisLink) -> None:
        super().__init__(Sync(Store(link, settings), SYNC), policies={})
        self._connections: dict[str, connection.Connection] = {}
        self._counts = CountPublisher(settings)
        self.listeners.append(self._counts)
        self._sink = _Sink()
        self.shown: dict[str, int | None] = {}  # None while stale
        self.truth: Mapping[str, int] = {}
        self.least: Mapping[str, int] = {}
        self.low_counts = self.outages = 0

    def enter(self, number: int, rooms: Sequence[str]) -> None:
        """Each viewer has an address of their own, and makes a page view."""
        for index, room in enumerate(rooms):
            viewer = _viewer(number, index, room)
            self._connections[viewer] = self.sync.registry.connect(room, viewer, "online")
            self.sync.registry.view(room, viewer[-16:])
        for room in dict.fromkeys(rooms):
            self.shown[room] = None
            topic = self.acquire(room)
            form = self._counts.form_for(every=0, coarse=None)
            self.when_counted(topic, None, partial(self._add_sink, topic, form))

    def _add_sink(self, topic: RoomTopic, form: PushForm) -> None:
        self._counts.add(cast(Any, self._sink), topic, form)

    def leave(self, number: int, rooms: Sequence[str]) -> None:
        for index, room in enumerate(rooms):
            self.sync.registry.disconnect(self._connections.pop(_viewer(number, index, room)))
            self.shown.pop(room, None)

    def is_exact(self) -> bool:
        return self.sync.monitor.current.state == "ok" and self.shown.items() <= self.truth.items()

    def publish(self, topic: RoomTopic) -> None:
        room, figures, stale, _ = topic.state
        if room in self.shown:
            self.shown[room] = None if stale else figures.viewers
            self.low_counts += not stale and figures.viewers < self.least.get(room, 0)
        super().publish(topic)

    def on_trust(self, group: Group) -> None:
        self.outages += not group.trust.is_answering
        super().on_trust(group)


class _Host:
    """The nodes of one process. Its public methods are what `Hosts.ask` can call."""

    def __init__(self, settings: Settings, rooms_by_node: Mapping[int, Sequence[str]]) -> None:
        # One collection here would walk the heaps of dozens of nodes, and stall them all at once.
        gc.disable()
        logging.getLogger("presence_ws").setLevel(logging.ERROR)
        self._settings = settings
        self._rooms_by_node = rooms_by_node
        self._nodes: dict[int, _Node] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}

    async def start(self) -> None:
        for number in self._rooms_by_node:
            link = await connect(str(self._settings.redis), timeout=redis_timeout(self._settings))
            node = self._nodes[number] = _Node(self._settings, link)
            await node.sync.open()
            self._tasks[number] = asyncio.create_task(node.sync.run())

    async def fill(self) -> None:
        for number, node in self._nodes.items():
            node.enter(number, self._rooms_by_node[number])
            # Let the other nodes of this process hear their replies.
            await asyncio.sleep(0.1)

    async def begin_show(self, viewers_per_node: int) -> None:
        for number, node in self._nodes.items():
            node.enter(number, [SHOW] * viewers_per_node)
            await asyncio.sleep(0)

    async def end_show(self, viewers_per_node: int) -> None:
        for number, node in self._nodes.items():
            node.leave(number, [SHOW] * viewers_per_node)
            await asyncio.sleep(0)

    async def expect(self, truth: Mapping[str, int], least: Mapping[str, int]) -> None:
        """The counts to reach, and those below which no count may fall on the way."""
        for node in self._nodes.values():
            node.truth, node.least = truth, least

    async def are_exact(self) -> bool:
        for task in self._tasks.values():
            if task.done():
                task.result()
        return all(node.is_exact() for node in self._nodes.values())

    async def kill(self, number: int) -> None:
        if node := self._nodes.pop(number, None):
            self._tasks.pop(number).cancel()
            await node.sync.store.link.close()

    async def troubles(self) -> NodeProblems:
        """Since this was last asked."""
        nodes = self._nodes.values()
        found = NodeProblems(sum(n.low_counts for n in nodes), sum(n.outages for n in nodes))
        for node in nodes:
            node.low_counts = node.outages = 0
        return found


class Hosts(AsyncExitStack):
    """The processes that the nodes run in."""

    def __init__(
        self, settings: Settings, rooms: Sequence[str], nodes: int, processes: int
    ) -> None:
        super().__init__()
        self._rooms_by_node = {number: rooms[number::nodes] for number in range(nodes)}
        self._show_per_node = 0
        numbered = list(self._rooms_by_node.items())
        self._hosts = [
            Remote(_Host, settings, dict(numbered[index::processes]))
            for index in range(min(processes, nodes))
        ]
        self.pids = [host.pid for host in self._hosts]

    async def start(self) -> None:
        for host in self._hosts:
            await self.enter_async_context(host)
        await self.ask("start")

    def truth(self) -> Counter[str]:
        staying = Counter(room for rooms in self._rooms_by_node.values() for room in rooms)
        return staying + Counter({SHOW: self._show_per_node * len(self._rooms_by_node)})

    async def begin_show(self, viewers: int) -> None:
        self._show_per_node = math.ceil(viewers / len(self._rooms_by_node))
        await self.ask("begin_show", self._show_per_node)

    async def end_show(self) -> None:
        await self.ask("end_show", self._show_per_node)
        self._show_per_node = 0

    async def ask(self, name: str, *arguments: object) -> list[Any]:
        method = getattr(_Host, name)
        return await asyncio.gather(*(host.call(method, *arguments) for host in self._hosts))

    async def kill_one(self) -> None:
        number, _ = self._rooms_by_node.popitem()
        await self.ask("kill", number)
