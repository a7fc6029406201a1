"""The statuses of users whom others watch. A user is read once, however many watch them."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from presence_ws.core.statuses import ViewerStatus
from presence_ws.presence.follower import Group
from presence_ws.presence.sync import Sync
from presence_ws.presence.topic import Topic, Topics

# Seconds for which groups' changes of trust gather, since every watch is told of them.
TRUST_GAP = 0.05


class UserStatus(NamedTuple):
    viewer: str
    status: ViewerStatus
    left_at: int | None  # milliseconds; None if present, never seen or erased


class WatchedUser(Topic):
    __slots__ = ("status", "watches")

    def __init__(self, name: str, group: Group) -> None:
        super().__init__(name, group)
        self.status: UserStatus | None = None  # until Redis has told
        self.watches: set[StatusWatch] = set()


class StatusWatch:
    """One watcher's users, and those of them who have changed since it last looked."""

    __slots__ = ("_owner", "changed", "on_change", "unknown", "users")

    def __init__(
        self, owner: "Statuses", users: list[WatchedUser], on_change: Callable[[], None]
    ) -> None:
        self._owner = owner
        self.users = users
        self.on_change = on_change
        self.changed: dict[WatchedUser, None] = {}
        self.unknown = sum(user.status is None for user in users)

    @property
    def is_ready(self) -> bool:
        """Whether each user is known, or is not worth waiting for."""
        return self.is_whole or not any(
            user.status is None and user.group.trust.is_answering and user.group.trust.is_whole
            for user in reversed(self.users)
        )

    @property
    def is_whole(self) -> bool:
        return not self.unknown

    @property
    def stale(self) -> bool:
        return bool(self.unknown) or (self._owner.may_be_stale and any(u.stale for u in self.users))

    def take(self, *, only_changed: bool) -> list[UserStatus]:
        users = self.changed if only_changed else self.users
        self.changed = {}
        return [user.status for user in users if user.status]

    def close(self) -> None:
        self._owner.close(self)


class Statuses(Topics[WatchedUser]):
    kind = "u"  # as in changes.lua

    def __init__(self, sync: Sync) -> None:
        super().__init__(sync)
        self._watches: set[StatusWatch] = set()
        self._unread: set[WatchedUser] = set()  # since an outage
        self._doubted: set[Group] = set()
        self._is_announcing = False

    @property
    def may_be_stale(self) -> bool:
        return bool(self._doubted or self._unread)

    def make(self, name: str, group: Group) -> WatchedUser:
        return WatchedUser(name, group)

    def watch(self, names: Sequence[str], on_change: Callable[[], None]) -> StatusWatch:
        """No name may repeat. `on_change` is not called before this returns."""
        watch = StatusWatch(self, [self.acquire(name) for name in names], on_change)
        self._watches.add(watch)
        for user in watch.users:
            if not user.watches:
                self.sync.group_of(user.name).options["watching"] = True
                self.read(user)
            user.watches.add(watch)
        return watch

    def close(self, watch: StatusWatch) -> None:
        self._watches.remove(watch)
        for user in watch.users:
            user.watches.remove(watch)
            self.release(user)

    def on_dropped(self, topic: WatchedUser) -> None:
        self._unread.discard(topic)
        if not self._by_group[topic.group]:
            self.sync.group_of(topic.name).options.pop("watching", None)

    def read_all(self, group: Group) -> None:
        super().read_all(group)
        self._unread.update(self.all_in(group))

    def take(self, topic: WatchedUser, argument: Any, value: Any) -> bool:
        # Whoever Redis lacks after a loss would seem to be offline.
        if not topic.group.trust.is_whole:
            return False
        self._unread.discard(topic)
        before, topic.status = topic.status, UserStatus(topic.name, value[0], value[1] or None)
        for watch in topic.watches if topic.status != before else ():
            watch.changed[topic] = None
            watch.unknown -= before is None
        return topic.status != before or topic.stale

    def publish(self, topic: WatchedUser) -> None:
        for watch in tuple(topic.watches):
            watch.on_change()

    def on_trust(self, group: Group) -> None:
        """Each watch is told once, and not once for each of its users."""
        (self._doubted.add if group.trust.is_stale else self._doubted.discard)(group)
        if self._watches and not self._is_announcing:
            self._is_announcing = True
            asyncio.get_running_loop().call_later(TRUST_GAP, self._announce_trust)

    def _announce_trust(self) -> None:
        self._is_announcing = False
        for watch in tuple(self._watches):
            watch.on_change()
