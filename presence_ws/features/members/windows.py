"""Members: the users in a room that lists them. `info` and `state` are JSON text."""

from collections.abc import Container
from operator import attrgetter
from typing import NamedTuple


class Member(NamedTuple):
    viewer: str
    since: int  # a stamp, in microseconds
    info: str | None
    state: str | None
    status: str


class MemberPage(NamedTuple):
    """Part of a room's list, newest first. A window is the page that starts at the newest."""

    users: int  # in the whole list
    items: tuple[Member, ...]
    has_more: bool
    stale: bool

    def first(self, size: int) -> "MemberPage":
        if len(self.items) <= size:
            return self
        return self._replace(items=self.items[:size], has_more=True)

    def without(self, viewers: Container[str]) -> "MemberPage":
        items = tuple(member for member in self.items if member.viewer not in viewers)
        return self._replace(users=self.users - len(self.items) + len(items), items=items)

    def at_least(self, known: "MemberPage") -> "MemberPage":
        """While Redis is being refilled, whoever it lacks is more likely missing than gone."""
        by_viewer = {member.viewer: member for member in self.items + known.items}
        items = tuple(sorted(by_viewer.values(), key=attrgetter("since", "viewer"), reverse=True))
        users = max(self.users, known.users, len(items))
        return MemberPage(users, items, users > len(items), self.stale)
