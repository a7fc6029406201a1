"""Members: the users in a room that lists them.

`info` and `state` are JSON text, and stay text until they are put into a message. Each has the time
of its writing, in milliseconds on Redis's clock, and Redis keeps the later of two.
"""

from collections.abc import Container, Iterable
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

MAX_WINDOW = 100
# With more changes than this waiting, the state of a user who came and went unseen is given up.
MAX_UNSEEN = 1000


class Member(NamedTuple):
    viewer: str
    since: int  # a stamp: microseconds, unique in the room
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
        has_more = self.has_more or len(self.items) > size
        return self._replace(items=self.items[:size], has_more=has_more)

    def without(self, viewers: Container[str]) -> "MemberPage":
        items = tuple(member for member in self.items if member.viewer not in viewers)
        return self._replace(users=self.users - len(self.items) + len(items), items=items)

    def at_least(self, known: "MemberPage") -> "MemberPage":
        """While Redis is being refilled, whoever it lacks is more likely missing than gone."""
        by_viewer = {member.viewer: member for member in self.items + known.items}
        items = tuple(sorted(by_viewer.values(), key=attrgetter("since"), reverse=True))
        users = max(self.users, known.users, len(items))
        return MemberPage(users, items, users > len(items), self.stale)


class HeldMember:
    """What a node knows of a member whom it holds: enough to restore them if Redis loses them."""

    __slots__ = ("info", "info_at", "since", "state", "state_at", "weight")

    def __init__(self) -> None:
        self.weight = 0  # of their sockets, as on the viewer side
        self.info: str | None = None
        self.info_at = 0
        self.state: str | None = None
        self.state_at = 0
        self.since: str | None = None

    def set_info(self, info: str, now: int) -> None:
        self.info, self.info_at = info, max(now, self.info_at + 1)

    def set_state(self, state: str, now: int) -> None:
        self.state, self.state_at = state, max(now, self.state_at + 1)

    def adopt(self, stored: dict[str, Any]) -> None:
        """Take Redis's word, which includes what was written through other nodes."""
        self.since = stored["since"]
        self.state, self.state_at = stored.get("state"), stored.get("state_at", 0)

    def row(self, hold: str, *, whole: bool) -> dict[str, Any]:
        """As member_rows.lua reads it. Unless `whole`, only what the token says."""
        row: dict[str, Any] = {"hold": hold}
        if self.info:
            row |= {"info": self.info, "info_at": self.info_at}
        if whole and self.state:
            row |= {"state": self.state, "state_at": self.state_at}
        if whole and self.since:
            row["since"] = self.since
        return row


class SocketMembers:
    """The members that one node's sockets hold in one shard, by their room-side holds.

    One who has left is kept until Redis has confirmed their last row.
    """

    def __init__(self) -> None:
        self._members: dict[str, HeldMember] = {}
        self.unsent: dict[str, None] = {}

    def has_socket(self, hold: str) -> bool:
        return hold in self._members and self._members[hold].weight > 0

    def edit(self, hold: str) -> HeldMember:
        """The member, whom the caller is about to change."""
        self.unsent[hold] = None
        member = self._members.get(hold)
        if member is None:
            member = self._members[hold] = HeldMember()
        return member

    def forget_unseen(self, hold: str) -> None:
        """Their sockets came and went between two batches. Only a state is still worth sending."""
        if not self._members[hold].state or len(self.unsent) > MAX_UNSEEN:
            del self._members[hold], self.unsent[hold]

    def take(
        self, batch_holds: Iterable[str], unsent_holds: Container[str], limit: int
    ) -> list[dict[str, Any]]:
        """Rows for a batch. A row goes with its hold, so that nobody is listed without info."""
        holds = [hold for hold in batch_holds if hold in self.unsent]
        for hold in holds:
            del self.unsent[hold]
        for hold in list(islice(self.unsent, limit)):
            del self.unsent[hold]
            if hold in unsent_holds:
                self.unsent[hold] = None
            else:
                holds.append(hold)
        return [self._row(hold) for hold in holds]

    def _row(self, hold: str) -> dict[str, Any]:
        member = self._members[hold]
        return member.row(hold, whole=True) | {"weight": member.weight}

    def confirm(self, hold: str) -> None:
        if hold not in self.unsent and not self.has_socket(hold):
            self._members.pop(hold, None)

    def adopt(self, hold: str, stored: dict[str, Any]) -> None:
        # A row that is still to be sent may be newer, and will be answered in its turn.
        if hold in self._members and hold not in self.unsent:
            self._members[hold].adopt(stored)

    def resend(self) -> None:
        self.unsent = dict.fromkeys(self._members)
