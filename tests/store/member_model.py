"""What a plain model says of the members of one room, in any history that world.py makes.

Each `info` and `state` is a number that grows with every write, so "the last write wins" reads as
"never smaller". With each reply:

- the list is exactly the users in the room, newest first;
- whoever has not left keeps their place, and their `info` and `state` do not go back;
- once Redis has all that a node had to say, its users show all that it wrote, and all that it was
  ever shown of them. That holds through any loss of data.
"""

import math
from dataclasses import dataclass
from itertools import count

import orjson
from presence_ws.features.members.windows import parse_page

from presence_ws.core.ids import is_guest
from tests.store.harness import MEMBER_ROOM


@dataclass
class Least:
    """The least that the list must show of a user."""

    since: float = math.inf
    info: int = 0
    state: int = 0

    def check(self, member):
        assert member.since <= self.since, f"lost their place: {member}, {self}"
        assert _number(member.info) >= self.info, f"an older info: {member}, {self}"
        assert _number(member.state) >= self.state, f"an older state: {member}, {self}"


def _number(text):
    return orjson.loads(text)["n"] if text else 0


class MemberChecker:
    def __init__(self, harness):
        self._harness = harness
        self._numbers = count(1)
        self._shown = {}  # by user, at the last look
        self._listed = {}
        # Users whom a node that keeps no lists has held. It tells no status.
        self.unknown_status = set()

    def write(self):
        """The number and the text of a new `info` or `state`."""
        self._harness.now += 1
        number = next(self._numbers)
        return number, f'{{"n":{number},"text":"[]{{}}\\"é"}}'

    def on_event(self, event):
        if event.type == "viewer.left" and event.room == MEMBER_ROOM:
            self._shown.pop(event.viewer, None)

    def on_loss(self):
        self._shown.clear()

    def check_reply(self, reply, state):
        if "windows" not in reply:
            return
        window = parse_page(reply["windows"][0])
        users = [v for room, v in state.present if room == MEMBER_ROOM and not is_guest(v)]
        assert sorted(member.viewer for member in window.items) == sorted(users)
        assert (window.users, window.has_more, window.stale) == (len(users), False, False)
        places = [member.since for member in window.items]
        assert places == sorted(places, reverse=True)
        self._listed = {member.viewer: member for member in window.items}
        for user, member in self._listed.items():
            self._shown.get(user, Least()).check(member)
            self._shown[user] = Least(member.since, _number(member.info), _number(member.state))

    def check_acknowledged(self, socket):
        """The last reply was to the socket's node, which has nothing more to send."""
        if socket.least:
            member = self._listed[socket.viewer]
            socket.least.check(member)
            socket.least.since, socket.least.state = member.since, _number(member.state)
            assert member.status in ("online", socket.status), member

    def check_statuses(self, watching):
        """`watching` has the room, viewer and status of each socket and each beating tab."""
        for user in self._listed.keys() - self.unknown_status:
            is_online = (MEMBER_ROOM, user, "online") in watching
            assert self._listed[user].status == ("online" if is_online else "away")
