"""A crowd on the shared socket, which is sent more than counts and keeps what it is sent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

from loadtest.crowd.crowd import Crowd, CrowdViewer
from loadtest.crowd.options import CrowdOptions, SocketTarget
from loadtest.crowd.totals import CrowdTotals
from loadtest.crowd.viewer import (
    CrowdConnection,
    ReceivedCount,
    RoomView,
    SharedConnection,
    message_frame,
)
from presence_ws.core.ids import NO_ROOM

# Messages that are a whole state, and that many pages get byte for byte.
WHOLE_STATES = ("rooms", "top", "members")
FRAMES_CACHED = 1000

Message = dict[str, Any]


@dataclass(slots=True, eq=False)
class Shown:
    """A whole state, and the time in which some page showed it."""

    message: Message
    first_at: float
    until: float  # when the last page replaced it; `first_at` if none has


class SubscribedConnection(SharedConnection):
    __slots__ = ("_cache", "_on_message", "_opening", "shown")

    def __init__(
        self,
        room: RoomView,
        totals: CrowdTotals,
        target: SocketTarget,
        query: str,
        opening: Sequence[Message],
        cache: dict[bytes, Shown],
        on_message: Callable[[Message, Shown | None], None],
    ) -> None:
        super().__init__(room, totals, target, query)
        self.shown: dict[str, Shown] = {}  # by type
        self._opening = opening
        self._cache = cache
        self._on_message = on_message

    def _opened(self) -> None:
        if self._opening:
            self.send(b"".join(map(message_frame, self._opening)))
        self._opening = ()

    def _text(self, frame: bytes, payload: bytes) -> None:
        if shown := self._cache.get(frame):
            self._show(shown)
        else:
            super()._text(frame, payload)

    def _message(self, frame: bytes, message: Message) -> None:
        if message["type"] in WHOLE_STATES:
            if len(self._cache) >= FRAMES_CACHED:
                self._cache.clear()
            now = monotonic()
            shown = self._cache[frame] = Shown(message, now, now)
            self._on_message(message, shown)
            self._show(shown)
        elif message["type"] == "viewers":
            self._on_message(message, None)
            self._note(message)
        else:
            super()._message(frame, message)

    def _show(self, shown: Shown) -> None:
        kind = shown.message["type"]
        if before := self.shown.get(kind):
            before.until = monotonic()
        self.shown[kind] = shown
        self._note(shown.message)

    def _note(self, message: Message) -> None:
        self.totals.stale += "stale" in message
        # A page in a room is in once it has a count.
        if self.room.name == NO_ROOM and not self.admitted.done():
            self.admitted.set_result(None)


class SubscribedCrowd(Crowd):
    """A subclass says what its pages ask for, and checks what they get."""

    def __init__(
        self,
        crowd_options: CrowdOptions,
        on_count: Callable[[str, ReceivedCount], None] = lambda room, count: None,
    ) -> None:
        super().__init__(crowd_options, on_count)
        self._cache: dict[bytes, Shown] = {}

    def _query(self, viewer: CrowdViewer) -> str:
        """More options for the socket, each after an ampersand."""
        return ""

    def _opening(self, viewer: CrowdViewer) -> list[Message]:
        """What the page sends on each new socket."""
        return []

    def _received(self, viewer: CrowdViewer, message: Message, shown: Shown | None) -> None:
        """Each `viewers` message, and a whole state when the first page gets it."""

    def _connection(self, viewer: CrowdViewer, target: SocketTarget, query: str) -> CrowdConnection:
        return SubscribedConnection(
            viewer.room,
            self._totals,
            target,
            query + self._query(viewer),
            self._opening(viewer),
            self._cache,
            partial(self._received, viewer),
        )

    @staticmethod
    def _shown(viewer: CrowdViewer, kind: str) -> Shown | None:
        """The state of that type that the page has now."""
        connection = viewer.connection
        return connection.shown.get(kind) if isinstance(connection, SubscribedConnection) else None
