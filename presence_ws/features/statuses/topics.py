"""The statuses of users whom others watch. A user is read once, however many watch them."""

from typing import Any, NamedTuple

from presence_ws.core.statuses import ViewerStatus
from presence_ws.presence.follower import Group
from presence_ws.presence.sync import Sync
from presence_ws.presence.topic import Topic, Topics
from presence_ws.presence.topic_lists import TopicLists


class UserStatus(NamedTuple):
    viewer: str
    status: ViewerStatus
    left_at: int | None  # milliseconds; None if present, never seen or erased


class WatchedUser(Topic):
    __slots__ = ("status",)

    def __init__(self, name: str, group: Group) -> None:
        super().__init__(name, group)
        self.status: UserStatus | None = None  # until Redis has told


class UserLists(TopicLists[WatchedUser, UserStatus]):
    notice_gap = 0.05

    def value_of(self, topic: WatchedUser, before: UserStatus | None) -> UserStatus | None:
        return topic.status


class Statuses(Topics[WatchedUser]):
    kind = "u"  # as in changes.lua

    def __init__(self, sync: Sync) -> None:
        super().__init__(sync)
        self.lists = UserLists(self)

    def make(self, name: str, group: Group) -> WatchedUser:
        self.sync.group_of(name).options["watching"] = True
        return WatchedUser(name, group)

    def on_dropped(self, topic: WatchedUser) -> None:
        if not self._by_group[topic.group]:
            self.sync.group_of(topic.name).options.pop("watching", None)

    def take(self, topic: WatchedUser, argument: Any, value: Any) -> bool:
        # Whoever Redis lacks after a loss would seem to be offline.
        if not topic.group.trust.is_whole:
            return False
        before, topic.status = topic.status, UserStatus(topic.name, value[0], value[1] or None)
        return topic.status != before

    def publish(self, topic: WatchedUser) -> None:
        self.lists.on_state(topic)
