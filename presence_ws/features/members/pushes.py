"""Encodes each room's window of members once for each size, and sends it to the room's sockets.

A window goes in the passes of its sockets' count group, so in a busy room the two share a write.
"""

from collections.abc import Collection
from typing import Protocol

import orjson

from presence_ws.core.errors import Refusal
from presence_ws.features.counts.pushes import CountGroup
from presence_ws.features.members.messages import encode_member, members_message
from presence_ws.features.members.topics import MemberTopic, MemberTopics
from presence_ws.features.members.windows import Member
from presence_ws.gateway.shared_cost import SharedCost
from presence_ws.settings import Settings
from presence_ws.transport.broadcaster import Broadcaster, BroadcastGroup
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.frames import text_frame

# Bytes of a window apart from who is in it, and of each member there beside their text.
EMPTY_WINDOW, SHOWN_MEMBER = 2560, 400


def window_size(frame: bytes, members: int) -> int:
    """A member's text is kept three times: as read, as encoded, and in the frame."""
    return EMPTY_WINDOW + 3 * len(frame) + members * SHOWN_MEMBER


class MemberGroup(BroadcastGroup):
    """The companion of a count group: those of its sockets that have had their first window."""

    __slots__ = ("cost", "repeated")

    def __init__(self) -> None:
        super().__init__(least_gap=0)
        self.cost = SharedCost()
        # Sockets with a second feed here, as they have while they change a room's other options.
        self.repeated: list[Descriptor] = []


class RoomWindows:
    """One topic's groups."""

    def __init__(self, topic: MemberTopic, broadcaster: Broadcaster, timezone: str) -> None:
        self._topic = topic
        self._broadcaster = broadcaster
        self._timezone = timezone
        self.groups: dict[CountGroup, MemberGroup] = {}
        # From one window to the next, most members are the same.
        self._encoded: dict[Member, orjson.Fragment] = {}

    def join(self, socket: Descriptor, counts: CountGroup) -> MemberGroup:
        group = self.groups.get(counts)
        if group is None:
            frames = {other.form.members: theirs.frame for other, theirs in self.groups.items()}
            group = self.groups[counts] = counts.companion = MemberGroup()
            self._publish([counts], frames)
        if socket in group.sockets:
            group.repeated.append(socket)
        return group

    def leave(self, socket: Descriptor, counts: CountGroup) -> None:
        group = self.groups[counts]
        if socket in group.repeated:
            group.repeated.remove(socket)
            return
        group.remove(socket)
        if not group.sockets:
            del self.groups[counts]
            counts.companion = None

    def on_state(self) -> None:
        self._publish(self.groups, {})

    def _publish(self, groups: Collection[CountGroup], frames: dict[int, bytes]) -> None:
        """`frames` has those that are current already, by size."""
        window = self._topic.window
        if window is None:
            return
        self._encoded = {
            member: self._encoded.get(member) or encode_member(member, self._timezone)
            for member in window.items
        }
        items = list(self._encoded.values())
        room, hidden = self._topic.name, self._topic.hidden
        for counts in groups:
            size = counts.form.members
            if size not in frames:
                message = members_message(room, window.first(size), items[:size], hidden)
                frames[size] = text_frame(message)
            self._broadcaster.publish_with(counts, frames[size])
            self.groups[counts].cost.resize(window_size(frames[size], min(size, len(items))))


class MemberReader(Protocol):
    """A socket, as its windows see it."""

    def pay(self, size: int) -> None: ...

    def refuse_members(self, room: str, refusal: Refusal) -> None: ...


class MemberFeed:
    """Sends a socket one room's newest members as soon as they are known, and at each change.

    `counts` is its group for the room's count, whose form says how many. It shares a group's cost.
    """

    __slots__ = ("_counts", "_group", "_is_closed", "_publisher", "_reader", "_socket", "_topic")

    def __init__(
        self,
        publisher: "MemberPublisher",
        socket: Descriptor,
        reader: MemberReader,
        room: str,
        counts: CountGroup,
    ) -> None:
        self._reader = reader
        self._publisher = publisher
        self._socket = socket
        self._counts = counts
        self._group: MemberGroup | None = None  # until the topic is current
        self._topic = publisher.topics.subscribe(room, counts.form.members)
        self._is_closed = False
        publisher.topics.when_ready(self._topic, self._start)

    def _start(self) -> None:
        if self._is_closed:
            return
        self._group = self._publisher.join(self._socket, self._topic, self._counts)
        self._group.cost.add(self)
        self._group.write_one(self._socket)

    def pay(self, size: int) -> None:
        self._reader.pay(size)

    def on_unaffordable(self, refusal: Refusal) -> None:
        if self._group:
            self._reader.refuse_members(self._topic.name, refusal)

    def on_writable(self) -> None:
        if self._group and self._group.was_skipped(self._socket):
            self._group.write_one(self._socket)

    def close(self) -> None:
        if self._group:
            self._group.cost.remove(self)
            self._group = None
            self._publisher.leave(self._socket, self._topic, self._counts)
        self._is_closed = True
        self._publisher.topics.unsubscribe(self._topic, self._counts.form.members)


class MemberPublisher:
    def __init__(self, settings: Settings, topics: MemberTopics, broadcaster: Broadcaster) -> None:
        self.topics = topics
        self._timezone = settings.timezone
        self._broadcaster = broadcaster
        self._rooms: dict[MemberTopic, RoomWindows] = {}

    def join(self, socket: Descriptor, topic: MemberTopic, counts: CountGroup) -> MemberGroup:
        if topic not in self._rooms:
            self._rooms[topic] = RoomWindows(topic, self._broadcaster, self._timezone)
            topic.on_state = self._rooms[topic].on_state
        return self._rooms[topic].join(socket, counts)

    def leave(self, socket: Descriptor, topic: MemberTopic, counts: CountGroup) -> None:
        self._rooms[topic].leave(socket, counts)
        if not self._rooms[topic].groups:
            del self._rooms[topic]
            topic.on_state = None
