"""What a plain model says of the members of one room, in any history that world.py makes.

Each `info` and `state` is a number that grows with every write, so "the last write wins" reads as
"never smaller". With each reply:

- the list is exactly the users in the room, newest first;
- whoever has not left keeps their place, and their `info` does not go back;
- once Redis has all that a node had to say, its users show all that it wrote, and the place and
  `info` that it was ever shown of them. That holds through any loss of data. A node that has
  fallen behind the log of changes is not shown what it missed.

In the end, each shows the newest `state` among their pages that are still there.
"""

import math
from dataclasses import dataclass
from itertools import count

import orjson

from presence_ws.core.ids import is_guest
from presence_ws.features.members.store import parse_page

WINDOW = 10


@dataclass
class Least:
    """The least that the list must show of a user."""

    since: float = math.inf  # in milliseconds
    info: int = 0
    state: int = 0

    def check(self, member):
        assert member.since // 1000 <= self.since, f"lost their place: {member}, {self}"
        assert _number(member.info) >= self.info, f"an older info: {member}, {self}"
        assert _number(member.state) >= self.state, f"an older state: {member}, {self}"


def _number(text):
    return orjson.loads(text)["n"] if text else 0


class MemberChecker:
    def __init__(self, harness):
        self.room = harness.rooms[1]
        self._harness = harness
        self._numbers = count(1)
        self._shown = {}  # by user, at the last look
        self._listed = {}

    def write(self):
        """The number and the text of a new `info` or `state`."""
        self._harness.now += 1
        number = next(self._numbers)
        return number, f'{{"n":{number},"text":"[]{{}}\\"é"}}'

    def on_event(self, event, sockets):
        # The second is a leave that Redis heard of only after the return.
        if event.type in ("viewer.left", "figures.departed") and event.room == self.room:
            self._shown.pop(event.viewer, None)
            # Their node was swept, and they may enter anew through another before it is back.
            for socket in sockets:
                if socket.least and socket.viewer == event.viewer:
                    socket.least.since = math.inf

    def on_loss(self):
        self._shown.clear()

    def check_window(self, value, state):
        window = parse_page(value, WINDOW, stale=False)
        users = [v for room, v in state.present if room == self.room and not is_guest(v)]
        assert sorted(member.viewer for member in window.items) == sorted(users)
        assert (window.users, window.has_more) == (len(users), False)
        places = [member.since for member in window.items]
        assert places == sorted(places, reverse=True)
        self._listed = {member.viewer: member for member in window.items}
        for user, member in self._listed.items():
            self._shown.get(user, Least()).check(member)
            self._shown[user] = Least(member.since // 1000, _number(member.info))

    def check_acknowledged(self, socket):
        """The last reply was to the socket's node, which has nothing more to send."""
        if socket.least:
            member = self._listed[socket.viewer]
            socket.least.check(member)
            if not socket.missed_the_log:
                socket.least.since, socket.least.info = member.since // 1000, _number(member.info)
            assert member.status in ("online", socket.status), member

    def check_settled(self, watching, sockets):
        """`watching` has the room, viewer and status of each socket and each beating tab."""
        for user, member in self._listed.items():
            is_online = (self.room, user, "online") in watching
            assert member.status == ("online" if is_online else "away")
            states = [each.least.state for each in sockets if each.least and each.viewer == user]
            assert _number(member.state) == max(states, default=0)
