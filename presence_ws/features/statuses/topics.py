"""The statuses of users whom others watch. A user is read once, however many watch them."""

import asyncio
from collections.abc import Callable, Sequence

from presence_ws.core.ids import shard_of
from presence_ws.core.statuses import UserStatus
from presence_ws.presence.sync import Sync

# Seconds for which shards' changes of state gather, since every watch is told of them.
STATE_GAP = 0.05


class WatchedUser:
    __slots__ = ("name", "shard", "status", "watches")

    def __init__(self, name: str) -> None:
        self.name = name
        self.shard = shard_of(name)
        self.status: UserStatus | None = None  # until Redis has told
        self.watches: set[StatusWatch] = set()


class StatusWatch:
    """One watcher's users, and those of them who have changed since it last looked."""

    __slots__ = ("_owner", "changed", "on_change", "shards", "unknown", "users")

    def __init__(
        self, owner: "Statuses", users: list[WatchedUser], on_change: Callable[[], None]
    ) -> None:
        self._owner = owner
        self.users = users
        self.on_change = on_change
        self.changed: dict[WatchedUser, None] = {}
        self.unknown = sum(user.status is None for user in users)
        self.shards = sum({1 << user.shard for user in users})  # a bit for each

    @property
    def is_ready(self) -> bool:
        """Whether each user is known, or is not worth waiting for."""
        silent = self._owner.silent_shards
        if self.is_whole or not self.shards & silent:
            return self.is_whole
        return all(user.status or silent >> user.shard & 1 for user in self.users)

    @property
    def is_whole(self) -> bool:
        return not self.unknown

    @property
    def stale(self) -> bool:
        return bool(self.unknown or self.shards & self._owner.stale_shards)

    def take(self, *, only_changed: bool) -> list[UserStatus]:
        users = self.changed if only_changed else self.users
        self.changed = {}
        return [user.status for user in users if user.status]

    def close(self) -> None:
        self._owner.close(self)


class Statuses:
    def __init__(self, sync: Sync) -> None:
        self.now = sync.store.now
        # Each has a bit for a shard.
        self.stale_shards = self.silent_shards = 0
        self._feeds = [shard.feed for shard in sync.shards]
        self._users: dict[str, WatchedUser] = {}
        self._watches: set[StatusWatch] = set()
        self._unannounced_shards = 0
        for feed in self._feeds:
            feed.on_status = self._on_status
            feed.state_listeners.append(self._on_state)

    def open(self, names: Sequence[str], on_change: Callable[[], None]) -> StatusWatch:
        """No name may repeat. `on_change` is not called before this returns."""
        users = [self._users.get(name) or self._open_user(name) for name in names]
        watch = StatusWatch(self, users, on_change)
        self._watches.add(watch)
        for user in users:
            user.watches.add(watch)
        return watch

    def _open_user(self, name: str) -> WatchedUser:
        user = self._users[name] = WatchedUser(name)
        self._feeds[user.shard].watch(name)
        return user

    def close(self, watch: StatusWatch) -> None:
        self._watches.remove(watch)
        for user in watch.users:
            user.watches.remove(watch)
            if not user.watches:
                del self._users[user.name]
                self._feeds[user.shard].unwatch(user.name)

    def _on_status(self, status: UserStatus) -> None:
        user = self._users[status.viewer]
        if status == user.status:
            return
        was_unknown, user.status = user.status is None, status
        for watch in tuple(user.watches):
            watch.changed[user] = None
            watch.unknown -= was_unknown
            watch.on_change()

    def _on_state(self) -> None:
        stale = sum(feed.has_stale_statuses << n for n, feed in enumerate(self._feeds))
        silent = sum((not feed.is_answering) << n for n, feed in enumerate(self._feeds))
        changed = (stale ^ self.stale_shards) | (silent ^ self.silent_shards)
        self.stale_shards, self.silent_shards = stale, silent
        if changed and self._watches:
            if not self._unannounced_shards:
                asyncio.get_running_loop().call_later(STATE_GAP, self._announce_state)
            self._unannounced_shards |= changed

    def _announce_state(self) -> None:
        shards, self._unannounced_shards = self._unannounced_shards, 0
        for watch in tuple(self._watches):
            if watch.shards & shards:
                watch.on_change()
