"""`watch_rooms` and `GET /v1/counts`: a list of rooms, answered with `rooms`."""

from collections.abc import Sequence
from functools import partial

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import room_name
from presence_ws.features.counts.messages import figure_of, shown_counters, shown_figures
from presence_ws.features.counts.topics import RoomState, RoomTopic, RoomTopics, TopicListener
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.costs import MAX_WATCHED_ROOMS
from presence_ws.gateway.holdings import Names
from presence_ws.gateway.list_query import admit_list, names_in
from presence_ws.gateway.lists import ListGroup, ListPublisher
from presence_ws.gateway.message_types import OpenPage
from presence_ws.gateway.messages import items_message, json_to_keep
from presence_ws.gateway.request import Answer, ViewerRequest
from presence_ws.gateway.watchers import PageWatcher, lacking, name_list_type, too_many
from presence_ws.presence.topic_lists import ListItem, TopicList, TopicLists
from presence_ws.transport.broadcaster import Broadcaster

RoomList = TopicList[RoomState]


class RoomLists(TopicLists[RoomTopic, RoomState], TopicListener):
    notice_gap = 0.2

    def value_of(self, topic: RoomTopic, before: RoomState | None) -> RoomState | None:
        # A room that looks empty during a refill may only be waiting for its viewers.
        may_be_waiting = not topic.group.trust.is_whole and not topic.state.figures.viewers
        return topic.state if before or topic.hidden or not may_be_waiting else None

    def on_state(self, topic: RoomTopic) -> None:
        if item := self.items.get(topic.name):
            was_hidden = bool(item.value and item.value.hidden)
            super().on_state(topic)
            # A policy is in force when its change is answered.
            if topic.hidden != was_hidden:
                self.tell_lists()


class WatchRooms:
    def __init__(self, topics: RoomTopics, admission: Admission, broadcaster: Broadcaster) -> None:
        self.admission = admission
        self.lists = RoomLists(topics)
        topics.listeners.append(self.lists)
        self.publisher: ListPublisher[Names, RoomList]
        self.publisher = ListPublisher(admission, broadcaster, self.lists.open, self._message)
        self.message_type = name_list_type("watch_rooms", "rooms", partial(RoomsWatcher, self))
        self._counters = shown_counters(topics.sync.store.settings)

    def _message(self, rooms: RoomList) -> bytes:
        items = (each.encoded or self._item(each, each.value) for each in rooms.items if each.value)
        return items_message(b'"type":"rooms"', items, rooms.stale)

    def _item(self, item: ListItem[RoomState], state: RoomState) -> bytes:
        fields = {"room": state.room, **shown_figures(state)}
        counters = {name: figure_of(state, name) for name in self._counters}
        item.encoded = json_to_keep(fields | {"counters": counters})
        return item.encoded

    async def route(self, raw: ViewerRequest) -> Answer:
        identity, fields = await admit_list(self.admission, raw)

        def allowed_room(name: str) -> str:
            room = room_name(name)
            self.admission.check_room(identity, room)
            return room

        rooms = names_in(fields, "room", allowed_room, MAX_WATCHED_ROOMS)
        return (await self.publisher.poll(identity, rooms)).body(), not identity.is_user


class RoomsWatcher(PageWatcher):
    def __init__(self, feature: WatchRooms, page: OpenPage) -> None:
        self._admission = feature.admission
        self._publisher = feature.publisher
        self._page = page
        self._group: ListGroup[Names, RoomList] | None = None

    @property
    def _rooms(self) -> Names:
        return self._group.key if self._group else ()

    def watch(self, rooms: Sequence[str]) -> None:
        """They are allowed, and no name repeats."""
        self._group = self._publisher.switch(self._page, self._group, tuple(rooms) or None)

    def ask(self, names: list[str]) -> list[Refusal]:
        if len(names) > MAX_WATCHED_ROOMS:
            raise too_many(f"{MAX_WATCHED_ROOMS} rooms", room=names[MAX_WATCHED_ROOMS])
        refusals: list[Refusal] = []
        self.watch(self._affordable(self._allowed(names, refusals), refusals))
        return refusals

    def _allowed(self, names: list[str], refusals: list[Refusal]) -> dict[str, str]:
        rooms: dict[str, str] = {}  # -> as it was sent
        for name in names:
            try:
                rooms[room_name(name)] = name
            except Refusal as refusal:
                refusals.append(refusal.about(room=name))
        new, identity = lacking(list(rooms), self._rooms), self._page.who()
        try:
            if new:
                self._admission.admit_subscription(identity)
        except Refusal as refusal:
            refusals += [refusal.about(room=rooms.pop(room)) for room in new]
            return rooms
        for room in new:
            try:
                self._admission.check_room(identity, room)
            except Refusal as refusal:
                refusals.append(refusal.about(room=rooms.pop(room)))
        return rooms

    def _affordable(self, rooms: dict[str, str], refusals: list[Refusal]) -> Names:
        """All of them, or else those that are watched already, or else the old list."""
        costs, client, wanted = self._admission.costs, self._page.client, tuple(rooms)
        try:
            costs.admit_names(client, wanted, costs.holdings.growth(client, wanted, self._rooms))
        except Refusal as refusal:
            new = lacking(wanted, self._rooms)
            refusals += [refusal.about(room=rooms.pop(room)) for room in new] or [refusal]
            return self._affordable(rooms, refusals) if new else self._rooms
        return wanted

    def recheck(self) -> list[Refusal]:
        rooms, refusals, identity = [], [], self._page.who()
        for room in self._rooms:
            try:
                self._admission.check_room(identity, room)
                rooms.append(room)
            except Refusal as refusal:
                refusals.append(refusal)
        if refusals:
            self.watch(rooms)
        return refusals

    def on_writable(self) -> None:
        if self._group:
            self._group.catch_up(self._page.socket)

    def close(self) -> None:
        self.watch(())
