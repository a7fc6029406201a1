"""Lists of rooms that pages watch without entering. A room is read once, whatever lists name it."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from presence_ws.features.counts.topics import RoomState, RoomTopic, RoomTopics, TopicListener

# Seconds for which changes gather, so that a list is told once of many rooms.
NOTICE_GAP = 0.2


class ListedRoom:
    __slots__ = ("encoded", "is_ready", "lists", "state", "topic")

    def __init__(self, topic: RoomTopic) -> None:
        self.topic = topic
        self.lists: set[RoomList] = set()
        self.is_ready = False  # Redis has answered, or is not worth waiting for
        self.state: RoomState | None = None  # None until the figures are more than a guess
        self.encoded: bytes | None = None  # for whoever sends it; cleared when the state changes


class RoomList:
    __slots__ = ("_owner", "on_change", "rooms", "unready")

    def __init__(
        self, owner: "RoomLists", rooms: list[ListedRoom], on_change: Callable[[], None]
    ) -> None:
        self._owner = owner
        self.rooms = rooms
        self.on_change = on_change
        self.unready = sum(not room.is_ready for room in rooms)

    @property
    def is_ready(self) -> bool:
        return not self.unready

    @property
    def is_whole(self) -> bool:
        return all(room.state for room in self.rooms)

    @property
    def stale(self) -> bool:
        return any(room.state is None or room.state.stale for room in self.rooms)

    def close(self) -> None:
        self._owner.close(self)


class RoomLists(TopicListener):
    def __init__(self, topics: RoomTopics) -> None:
        topics.listeners.append(self)
        self._topics = topics
        self._rooms: dict[str, ListedRoom] = {}
        self._changed: set[ListedRoom] = set()

    def open(self, names: Sequence[str], on_change: Callable[[], None]) -> RoomList:
        """No name may repeat. `on_change` is not called before this returns."""
        rooms = [self._rooms.get(name) or self._open_room(name) for name in names]
        room_list = RoomList(self, rooms, on_change)
        for room in rooms:
            room.lists.add(room_list)
        return room_list

    def _open_room(self, name: str) -> ListedRoom:
        room = self._rooms[name] = ListedRoom(self._topics.acquire(name))
        self._topics.when_counted(room.topic, None, partial(self._on_ready, room))
        return room

    def close(self, room_list: RoomList) -> None:
        for room in room_list.rooms:
            room.lists.remove(room_list)
            if not room.lists:
                del self._rooms[room.topic.name]
                self._topics.release(room.topic)

    def _on_ready(self, room: ListedRoom) -> None:
        room.is_ready = True
        self._take_state(room)
        for room_list in tuple(room.lists):
            room_list.unready -= 1
            if room_list.is_ready:
                room_list.on_change()

    def _take_state(self, room: ListedRoom) -> None:
        topic = room.topic
        if not topic.read_at:
            return
        # A room that looks empty during a refill may only be waiting for its viewers.
        may_be_waiting = not topic.group.trust.is_whole and not topic.state.figures.viewers
        if room.state or topic.hidden or not may_be_waiting:
            room.state, room.encoded = topic.state, None

    def on_state(self, topic: RoomTopic) -> None:
        room = self._rooms.get(topic.name)
        if room and room.is_ready:
            was_hidden = bool(room.state and room.state.hidden)
            self._take_state(room)
            if not self._changed:
                asyncio.get_running_loop().call_later(NOTICE_GAP, self._tell_lists)
            self._changed.add(room)
            # A policy is in force when its change is answered.
            if topic.hidden != was_hidden:
                self._tell_lists()

    def _tell_lists(self) -> None:
        rooms, self._changed = self._changed, set()
        for room_list in set().union(*(room.lists for room in rooms)):
            room_list.on_change()
