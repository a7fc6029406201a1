"""The newest members of each room whose list this node's viewers show.

A room has one topic, which is read at the largest size that anybody wants.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.policies import NO_POLICY, Policy
from presence_ws.features.members.store import member_page, parse_page
from presence_ws.features.members.windows import MemberPage
from presence_ws.gateway.request import MAX_WINDOW
from presence_ws.presence.follower import Group
from presence_ws.presence.polls import Polls, no_answer
from presence_ws.presence.query import LiveQuery
from presence_ws.presence.sync import Sync
from presence_ws.presence.topic import Topic, Topics

MAX_POLLED = 2000
# To read so many members costs no more than one change in a batch does.
MEMBERS_PER_CHANGE = 6
# Pages share a connection with lease renewals, which must not queue behind a storm of them.
PAGES_AT_ONCE = 8


class MemberTopic(Topic):
    def __init__(self, name: str, group: Group, hidden: bool) -> None:
        super().__init__(name, group)
        self.hidden = hidden  # Viewers may not see how many there are.
        self.page: MemberPage | None = None
        self.on_state: Callable[[], None] | None = None  # told when the window has changed
        self.sizes: Counter[int] = Counter()  # how many subscribers want each
        self.size_read = 0
        self.kicked: set[str] = set()  # from the window, since it became stale

    @property
    def window(self) -> MemberPage | None:
        page, stale = self.page, self.stale
        return page._replace(stale=stale) if page and page.stale != stale else page


class MemberTopics(Topics[MemberTopic]):
    kind = "M"  # as in members.lua

    def __init__(self, sync: Sync, policies: Mapping[str, Policy]) -> None:
        super().__init__(sync)
        self._policies = policies
        self._polls: Polls[tuple[str, int], tuple[MemberTopic, int]] = Polls(
            lambda polled: self.unsubscribe(*polled), MAX_POLLED
        )
        self._pages = asyncio.Semaphore(PAGES_AT_ONCE)

    def make(self, name: str, group: Group) -> MemberTopic:
        return MemberTopic(name, group, self.is_hidden(name))

    def argument(self, name: str) -> tuple[object, int]:
        """One more than is shown tells whether there are more. A small room costs what it has."""
        topic = self.find(name)
        size = max(topic.sizes, default=0) if topic else 0
        expected = min(size, topic.page.users) if topic and topic.page else size
        return size + 1, 1 + expected // MEMBERS_PER_CHANGE

    def take(self, topic: MemberTopic, argument: Any, value: Any) -> bool:
        size = argument - 1
        if size < max(topic.sizes, default=0):
            self.read(topic)
            return False
        page = parse_page(value, size, stale=False)
        if topic.page and not topic.group.trust.is_whole:
            page = page.at_least(topic.page.without(topic.kicked)).first(size)
        else:
            topic.kicked.clear()
        before, topic.page, topic.size_read = topic.page, page, size
        return page != before

    def publish(self, topic: MemberTopic) -> None:
        if topic.on_state:
            topic.on_state()

    def read_gap(self, topic: MemberTopic) -> float:
        return self.sync.store.settings.push_interval / 2

    def subscribe(self, room: str, size: int) -> MemberTopic:
        topic = self.acquire(room)
        topic.sizes[size] += 1
        if size > topic.size_read:
            self.read(topic)
        return topic

    def unsubscribe(self, topic: MemberTopic, size: int) -> None:
        topic.sizes -= Counter([size])
        if not topic.sizes:
            topic.waiting = None
        self.release(topic)

    def is_hidden(self, room: str) -> bool:
        return self._policies.get(room, NO_POLICY).hide_count

    def set_hidden(self, room: str, hidden: bool) -> None:
        if topic := self.find(room):
            topic.hidden = hidden
            self.publish(topic)

    def on_kick(self, viewer: str, room: str | None) -> None:
        """A stale window keeps those whom Redis lacks, but not somebody who was removed."""
        partial = (group for group in self.sync.groups if not group.trust.is_whole)
        for topic in (each for group in partial for each in self.all_in(group)):
            items = topic.page.items if topic.page and room in (None, topic.name) else ()
            if any(member.viewer == viewer for member in items):
                topic.kicked.add(viewer)
                self.on_changed(topic.group, [topic.name])

    async def page(self, room: str, after: tuple[int, str] | None, limit: int) -> MemberPage:
        """See `member_page`. However many poll a window, it is read once."""
        page = None
        if after is None and limit <= MAX_WINDOW:
            page = await self._poll(room, limit)
        elif not self.sync.group_of(room).down:
            page = await self._read_page(room, after, limit)
        if page is None:
            raise no_answer()
        return page

    async def _read_page(
        self, room: str, after: tuple[int, str] | None, limit: int
    ) -> MemberPage | None:
        try:
            async with self._pages:
                return await member_page(LiveQuery(self.sync), room, after, limit)
        except StoreUnavailable:
            return None

    async def _poll(self, room: str, size: int) -> MemberPage | None:
        self._polls.keep((room, size), lambda: (self.subscribe(room, size), size))
        # The request subscribes too, since a flood of others may push that one out while it waits.
        topic = self.subscribe(room, size)
        try:
            await self.until_ready(topic)
        finally:
            self.unsubscribe(topic, size)
        return topic.window and topic.window.first(size)
