"""Which of the streams' events a receiver is told of."""

import fnmatch
from collections.abc import Iterable

from presence_ws.core.globs import matcher
from presence_ws.core.ids import is_guest
from presence_ws.presence.events import RESET, Event
from presence_ws.settings import Settings
from presence_ws.settings.checks import EVENT_TYPES

# A status is a viewer's on the whole site, so these have no room.
_STATUS_TYPES = frozenset(("viewer.online", "viewer.away", "viewer.offline"))


def _types_of(glob: str, only_some_rooms: bool) -> set[str]:
    """Public types only: the streams also carry events that are meant for the archiver.

    The shards' resets are left out too, since one is sent for them all. With only some rooms, so
    are statuses, unless the glob asks for nothing else.
    """
    types = set(fnmatch.filter(EVENT_TYPES, glob)) - {RESET}
    of_rooms = types - _STATUS_TYPES
    return of_rooms if only_some_rooms and of_rooms else types


class EventFilter:
    def __init__(self, settings: Settings) -> None:
        rooms = settings.webhook_room
        self._types = {
            kind for glob in settings.webhook_event for kind in _types_of(glob, bool(rooms))
        }
        self._wants_room = matcher(rooms or ("*",))
        self._users_only = settings.webhook_users_only

    def wanted(self, events: Iterable[Event]) -> list[Event]:
        return [
            event
            for event in events
            if event.type in self._types
            and (event.room is None or self._wants_room(event.room))
            and not (self._users_only and event.viewer and is_guest(event.viewer))
        ]
