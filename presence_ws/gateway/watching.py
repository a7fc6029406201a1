"""A socket's `watch_rooms`, `watch_top` and `watch_viewers`, once they are authorised."""

from collections.abc import Collection, Sequence

from presence_ws.features.lobbies.pushes import ListGroup, ListPublisher
from presence_ws.features.lobbies.ranking_topics import RankingKey, RankingWatch
from presence_ws.features.lobbies.room_lists import RoomList
from presence_ws.features.statuses.pushes import StatusPublisher, StatusWatcher
from presence_ws.gateway.holdings import LISTED_USER, Client, Holdings
from presence_ws.gateway.watch_messages import WatchEncoder, top_message
from presence_ws.gateway.watches import Watches
from presence_ws.settings import Settings
from presence_ws.transport.broadcaster import Broadcaster
from presence_ws.transport.websocket import WebSocketConnection

Names = tuple[str, ...]


class WatchPublishers:
    """What all sockets' watches share."""

    def __init__(self, settings: Settings, watches: Watches, broadcaster: Broadcaster) -> None:
        encoder = WatchEncoder(settings, watches.statuses.now)
        self.rooms: ListPublisher[Names, RoomList] = ListPublisher(
            broadcaster, watches.room_lists.open, encoder.rooms_message
        )
        self.top: ListPublisher[RankingKey, RankingWatch] = ListPublisher(
            broadcaster, watches.rankings.open, top_message
        )
        self.viewers = StatusPublisher(watches.statuses, encoder)


class SocketWatches:
    """Each new watch opens before the one that it replaces ends, so what both name stays known."""

    __slots__ = ("_holdings", "_publishers", "_rooms", "_socket", "_top", "_viewers", "client")

    def __init__(
        self,
        publishers: WatchPublishers,
        socket: WebSocketConnection,
        holdings: Holdings,
        client: Client,
    ) -> None:
        self.client = client
        self._holdings = holdings
        self._publishers = publishers
        self._socket = socket
        self._rooms: ListGroup[Names, RoomList] | None = None
        self._top: dict[str, ListGroup[RankingKey, RankingWatch]] = {}
        self._viewers: StatusWatcher | None = None

    @property
    def rooms(self) -> Names:
        return self._rooms.key if self._rooms else ()

    @property
    def globs(self) -> Collection[str]:
        return self._top.keys()

    @property
    def rankings(self) -> list[RankingKey]:
        return [group.key for group in self._top.values()]

    @property
    def viewers(self) -> Names:
        return self._viewers.viewers if self._viewers else ()

    def watch_rooms(self, rooms: Sequence[str]) -> None:
        before, self._rooms = self._rooms, None
        if rooms:
            self._rooms = self._publishers.rooms.group_for(tuple(dict.fromkeys(rooms)))
            self._holdings.add_list(self.client, self._rooms.key)
            self._rooms.add(self._socket)
        if before:
            self._holdings.remove_list(self.client, before.key)
        if before and before is not self._rooms:
            before.discard(self._socket)

    def watch_top(self, key: RankingKey) -> None:
        """If the client has no room for it, this refuses, and the old one stays."""
        glob, holdings = key.glob, self._holdings
        before = self._top.get(glob)
        if key.limit:
            holdings.check(
                self.client, holdings.growth(self.client, key, before.key if before else ())
            )
            self._top[glob] = self._publishers.top.group_for(key)
            holdings.add_list(self.client, self._top[glob].key)
            self._top[glob].add(self._socket)
        elif before:
            del self._top[glob]
        if before:
            holdings.remove_list(self.client, before.key)
        if before and before is not self._top.get(glob):
            before.discard(self._socket)

    def watch_viewers(self, viewers: Sequence[str]) -> None:
        before, self._viewers = self._viewers, None
        if viewers:
            names = tuple(dict.fromkeys(viewers))
            self._viewers = StatusWatcher(self._publishers.viewers, self._socket, names)
            self._holdings.add_names(self.client, self.viewers, LISTED_USER)
        if before:
            self._holdings.remove_names(self.client, before.viewers, LISTED_USER)
            before.close()

    def on_writable(self) -> None:
        if self._rooms:
            self._rooms.catch_up(self._socket)
        for group in self._top.values():
            group.catch_up(self._socket)
        if self._viewers:
            self._viewers.wake()

    def close(self) -> None:
        self.watch_rooms(())
        for key in self.rankings:
            self.watch_top(key._replace(limit=0))
        self.watch_viewers(())
