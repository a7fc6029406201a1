"""How a feature follows Redis: it hears what has changed, and has the sync call read it.

The log of changes (lua/lib/changes.lua) names things by a letter for their kind. One rule covers
every failure: a follower that may have missed something reads everything again.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from presence_ws.presence.trust import Trust


class Group(Protocol):
    """A group of shards, as a follower sees it."""

    shards: range
    trust: Trust
    whole_since: float  # when it last came back from an outage or a loss

    def hurry(self) -> None:
        """Have the next call go soon, even if the group is busy."""

    def read(self, follower: "Follower", name: str) -> None: ...

    def wake(self) -> None: ...


class Follower:
    kind: str
    is_rule = False  # a node lets nobody in before it has read these

    def on_changed(self, group: Group, names: Sequence[str]) -> None:
        """From the log, once for each change or run of changes."""

    def on_hint(self, group: Group, names: Sequence[str]) -> None:
        """From a notification, which may be lost, and which anybody can send."""
        group.wake()

    def read_all(self, group: Group) -> None:
        """Changes may have been missed."""

    def on_trust(self, group: Group) -> None:
        """The group's trust has changed."""

    def argument(self, name: str) -> tuple[object, int]:
        """What its reader in Lua is given beside the name, and that read's share of a batch."""
        return None, 1

    def on_value(self, group: Group, name: str, argument: Any, value: Any) -> None:
        """The answer to a read."""


class PagedFollower(Follower):
    """Keeps a copy of a list that each shard has in order of time, such as its bans.

    The name of a change is a shard. Its reader gives `rows` after a stamp, the stamp that they go
    `through`, and whether there are `more`.
    """

    is_rule = True
    PAGE_COST = 50

    def __init__(self) -> None:
        self.read_through: dict[str, str] = {}

    def on_rows(self, shard: int, rows: list[Any]) -> None:
        raise NotImplementedError

    def on_changed(self, group: Group, names: Sequence[str]) -> None:
        for shard in names:
            group.read(self, shard)

    def read_all(self, group: Group) -> None:
        self.on_changed(group, [str(shard) for shard in group.shards])

    def argument(self, name: str) -> tuple[object, int]:
        return self.read_through.get(name, "0"), self.PAGE_COST

    def on_value(self, group: Group, name: str, argument: Any, value: Any) -> None:
        self.read_through[name] = value["through"]
        if value["more"]:
            group.read(self, name)
        self.on_rows(int(name), list(value["rows"]))


class Rider(Protocol):
    """Adds requests of its own to one group's sync calls."""

    def waiting(self) -> int: ...

    def add_to(self, request: dict[str, Any], *, may_ask: bool) -> None:
        """Without `may_ask`, the node is behind or is still refilling Redis."""

    def on_reply(self, reply: dict[str, Any], *, new_epoch: bool) -> None:
        """Comes after the reply's changes and values."""

    def on_failure(self, *, is_down: bool) -> None: ...
