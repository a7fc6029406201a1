"""The `rooms`, `top` and `viewers` messages."""

from collections.abc import Callable, Iterable

from presence_ws.core.days import format_time
from presence_ws.core.statuses import UserStatus
from presence_ws.features.lobbies.ranking_topics import RankingWatch
from presence_ws.features.lobbies.room_lists import ListedRoom, RoomList
from presence_ws.gateway.messages import figure_of, json_to_keep, shown_figures
from presence_ws.settings import Settings


def _message(head: bytes, items: Iterable[bytes], stale: bool) -> bytes:
    """Items come encoded, since many messages share each one."""
    return b'{%b,"items":[%b]%b}' % (head, b",".join(items), b',"stale":true' if stale else b"")


def viewers_message(items: Iterable[bytes], stale: bool) -> bytes:
    return _message(b'"type":"viewers"', items, stale)


def top_message(watch: RankingWatch) -> bytes:
    ranks, stale = watch.read()
    items = (json_to_keep({"room": room, "count": -rank}) for rank, room in ranks)
    return _message(b'"type":"top","glob":' + json_to_keep(watch.glob), items, stale)


class WatchEncoder:
    """Encodes what depends on the settings."""

    def __init__(self, settings: Settings, now: Callable[[], int]) -> None:
        self._counters = tuple(dict.fromkeys((*settings.counter, *settings.public_counter)))
        self._timezone = settings.timezone
        self._now = now

    def rooms_message(self, room_list: RoomList) -> bytes:
        items = (room.encoded or self._room_item(room) for room in room_list.rooms if room.state)
        return _message(b'"type":"rooms"', items, room_list.stale)

    def _room_item(self, room: ListedRoom) -> bytes:
        assert room.state, "only known rooms are listed"
        figures = shown_figures(room.state)
        counters = {name: figure_of(room.state, name) for name in self._counters}
        room.encoded = json_to_keep({"room": room.state.room, **figures, "counters": counters})
        return room.encoded

    def viewer_item(self, user: UserStatus) -> bytes:
        seen = user.left_at if user.status == "offline" else self._now()
        last_seen = None if seen is None else format_time(seen, self._timezone)
        return json_to_keep({"viewer": user.viewer, "status": user.status, "last_seen": last_seen})
