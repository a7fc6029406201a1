"""Encodes each room's state once, as a `count` message, and sends it to the room's sockets."""

from time import monotonic

from presence_ws import metrics
from presence_ws.gateway.messages import count_message
from presence_ws.hub.topics import RoomTopic
from presence_ws.settings import Settings
from presence_ws.transport.broadcaster import Broadcaster, BroadcastGroup
from presence_ws.transport.frames import payload_of, text_frame
from presence_ws.transport.websocket import WebSocketConnection

# A push is overdue once it has waited this many seconds longer than --push-interval.
LATE_PUSH = 2.0


class CountPublisher:
    """A TopicListener of the hub."""

    def __init__(self, settings: Settings) -> None:
        self.overdue_after = settings.push_interval + LATE_PUSH
        self.groups: dict[RoomTopic, BroadcastGroup] = {}
        self._broadcaster = Broadcaster(settings.push_interval)
        self._counters = tuple(dict.fromkeys((*settings.counter, *settings.public_counter)))
        self._interval = settings.ping_interval

    def on_state(self, topic: RoomTopic) -> None:
        group = self.groups.get(topic)
        if group is None:
            group = self.groups[topic] = BroadcastGroup()
        message = self._encode(topic)
        if message != payload_of(group.frame):
            self._broadcaster.publish(group, text_frame(message))

    def on_dropped(self, topic: RoomTopic) -> None:
        self.groups.pop(topic, None)

    def is_sending(self, topic: RoomTopic) -> bool:
        return topic in self.groups and self.groups[topic].pushing

    def message(self, topic: RoomTopic) -> bytes:
        """For a poll. The topic may have been dropped while the poll waited."""
        group = self.groups.get(topic)
        return payload_of(group.frame) if group else self._encode(topic)

    def _encode(self, topic: RoomTopic) -> bytes:
        return count_message(topic.state, self._counters, self._interval)

    def add(self, socket: WebSocketConnection, topic: RoomTopic) -> None:
        """Send the topic's state now, and every later one."""
        socket.send(_mark_sent(self.groups[topic], socket))

    def remove(self, socket: WebSocketConnection, topic: RoomTopic) -> None:
        if group := self.groups.get(topic):
            group.sockets.pop(socket, None)

    def catch_up(self, socket: WebSocketConnection, topic: RoomTopic) -> None:
        """Send the newest state to a socket that pushes skipped while its buffer was full."""
        group = self.groups.get(topic)
        if group and group.sockets.get(socket, group.frame) != group.frame:
            socket.send(_mark_sent(group, socket))

    def frame_for_ping(self, socket: WebSocketConnection, topic: RoomTopic) -> bytes:
        """A page cannot see pings, and takes a silent socket for dead.

        So the state goes along with the ping if the room is quiet, or if its push is overdue.
        """
        group, now = self.groups.get(topic), monotonic()
        if group is None or socket not in group.sockets:
            return b""
        overdue = group.waiting_time(now) > self.overdue_after
        return _mark_sent(group, socket) if group.is_quiet(now) or overdue else b""


def _mark_sent(group: BroadcastGroup, socket: WebSocketConnection) -> bytes:
    """The group's frame, which the caller is about to write."""
    group.sockets[socket] = group.frame
    metrics.PUSHES.inc()
    return group.frame
