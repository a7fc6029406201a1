"""Encodes each room's window of members once for each size, and sends it to the room's sockets."""

from collections.abc import Sequence

import orjson

from presence_ws.core.days import format_time
from presence_ws.core.members import Member, MemberPage
from presence_ws.core.push_options import least_gap
from presence_ws.gateway.messages import BadMessage, compact_object
from presence_ws.hub.members import MemberTopic, MemberTopics
from presence_ws.settings import Settings
from presence_ws.transport.broadcaster import Broadcaster, BroadcastGroup
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.frames import text_frame
from presence_ws.transport.websocket import WebSocketConnection

MAX_STATE = 256


def state_text(value: object) -> str:
    text = "null" if value is None else compact_object(value, MAX_STATE)
    if text is None:
        raise BadMessage(f"state must be a JSON object of up to {MAX_STATE} bytes, or null")
    return text


def encode_member(member: Member, timezone: str) -> orjson.Fragment:
    item = {
        "viewer": member.viewer,
        "info": orjson.Fragment(member.info or "null"),
        "state": orjson.Fragment(member.state or "null"),
        "status": member.status,
        "since": format_time(member.since // 1000, timezone),
    }
    return orjson.Fragment(orjson.dumps(item))


def members_message(
    room: str, page: MemberPage, items: Sequence[orjson.Fragment], **extra: object
) -> bytes:
    message = {"type": "members", "room": room, "users": page.users, "items": items, **extra}
    if page.stale:
        message["stale"] = True
    return orjson.dumps(message)


class MemberGroup(BroadcastGroup):
    """The sockets that show one room's members at one size and pace."""

    __slots__ = ("repeated", "size")

    def __init__(self, size: int, gap: float) -> None:
        super().__init__(gap)
        self.size = size
        # Sockets with a second feed here, as they have while they change a room's other options.
        self.repeated: list[Descriptor] = []

    def send_to(self, socket: WebSocketConnection) -> None:
        """As a pass would: a socket whose buffer is full is skipped."""
        if self.frame_for(socket.transport):
            self.write([socket.transport])


class RoomWindows:
    """One topic's groups."""

    def __init__(self, topic: MemberTopic, broadcaster: Broadcaster, timezone: str) -> None:
        self._topic = topic
        self._broadcaster = broadcaster
        self._timezone = timezone
        self.groups: dict[tuple[int, float], MemberGroup] = {}
        # From one window to the next, most members are the same.
        self._encoded: dict[Member, orjson.Fragment] = {}

    def join(self, socket: WebSocketConnection, size: int, gap: float) -> MemberGroup:
        group = self.groups.get((size, gap))
        if group is None:
            group = self.groups[size, gap] = MemberGroup(size, gap)
            self._publish([group])
        if socket.transport in group.sockets:
            group.repeated.append(socket.transport)
        return group

    def leave(self, socket: WebSocketConnection, group: MemberGroup) -> None:
        if socket.transport in group.repeated:
            group.repeated.remove(socket.transport)
            return
        group.remove(socket.transport)
        if not group.sockets:
            del self.groups[group.size, group.least_gap]

    def on_state(self) -> None:
        self._publish(list(self.groups.values()))

    def _publish(self, groups: list[MemberGroup]) -> None:
        window = self._topic.window
        if window is None:
            return
        self._encoded = {
            member: self._encoded.get(member) or encode_member(member, self._timezone)
            for member in window.items
        }
        items = list(self._encoded.values())
        frames = {
            size: text_frame(members_message(self._topic.room, window, items[:size]))
            for size in {group.size for group in groups}
        }
        for group in groups:
            self._broadcaster.publish(group, frames[group.size], frames[group.size])


class MemberFeed:
    """One room's members on one socket."""

    __slots__ = ("_gap", "_group", "_publisher", "_size", "_socket", "_topic")

    def __init__(
        self,
        publisher: "MemberPublisher",
        socket: WebSocketConnection,
        room: str,
        size: int,
        gap: float,
    ) -> None:
        self._publisher = publisher
        self._socket = socket
        self._size, self._gap = size, gap
        self._group: MemberGroup | None = None  # until the topic is current
        self._topic = publisher.topics.acquire(room, size)
        self._topic.when_current(self._start)

    def _start(self) -> None:
        self._group = self._publisher.join(self._socket, self._topic, self._size, self._gap)
        self._group.send_to(self._socket)

    def on_writable(self) -> None:
        if self._group and self._group.was_skipped(self._socket.transport):
            self._group.send_to(self._socket)

    def close(self) -> None:
        if self._group:
            self._publisher.leave(self._socket, self._topic, self._group)
        else:
            self._topic.stop_waiting(self._start)
        self._publisher.topics.release(self._topic, self._size)


class MemberPublisher:
    def __init__(self, settings: Settings, topics: MemberTopics, broadcaster: Broadcaster) -> None:
        self.topics = topics
        self._settings = settings
        self._broadcaster = broadcaster
        self._rooms: dict[MemberTopic, RoomWindows] = {}

    def add(self, socket: WebSocketConnection, room: str, size: int, every: float) -> MemberFeed:
        """Send the room's newest members as soon as they are known, and at each change."""
        gap = least_gap(every, self._settings.push_interval, self._settings.ping_interval)
        return MemberFeed(self, socket, room, size, gap)

    def join(
        self, socket: WebSocketConnection, topic: MemberTopic, size: int, gap: float
    ) -> MemberGroup:
        if topic not in self._rooms:
            self._rooms[topic] = RoomWindows(topic, self._broadcaster, self._settings.timezone)
            topic.on_state = self._rooms[topic].on_state
        return self._rooms[topic].join(socket, size, gap)

    def leave(self, socket: WebSocketConnection, topic: MemberTopic, group: MemberGroup) -> None:
        self._rooms[topic].leave(socket, group)
        if not self._rooms[topic].groups:
            del self._rooms[topic]
            topic.on_state = None
